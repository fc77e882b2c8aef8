//! Who a client is, and what it may do.

mod accounts;
mod lines;
mod password;
mod user;

pub use accounts::{Accounts, Caller, Credentials, Login};
pub use password::hash_password;
pub use user::User;
