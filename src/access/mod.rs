//! Who a client is, and what it may do.

mod accounts;
mod caller;
mod lines;
mod password;
mod user;

pub use accounts::{Accounts, Credentials, Login};
pub use caller::{Caller, Stranger};
pub use password::hash_password;
pub use user::User;
