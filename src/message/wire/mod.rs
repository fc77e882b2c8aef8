//! AMQP's type system without copying: a reader, a guard and small encoders.

mod check;
pub mod code;
pub mod encode;
pub mod owned;
mod reader;
mod value;

pub use check::{MAX_DEPTH, check, check_all};
pub use reader::{Entries, Items, Reader};
pub use value::{Descriptor, Value};

use super::{Condition, Refusal};

/// Why bytes are not an AMQP value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("a value runs past the end of what holds it")]
    Truncated,
    #[error("0x{0:02x} is not an AMQP type code")]
    UnknownType(u8),
    #[error("values are nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("a list, map or array has a count that does not match its size")]
    WrongCount,
    #[error("a map has a key without a value")]
    OddMap,
    #[error("a descriptor is not a simple value")]
    BadDescriptor,
    #[error("a boolean or character is out of range")]
    BadScalar,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::new(Condition::DecodeError, error.to_string())
    }
}
