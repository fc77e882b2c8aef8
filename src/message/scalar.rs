//! Reads numbers, whichever type a client chose for them.

use super::wire::Value;

/// A number of any type, or its decimal text.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Number {
    Whole(i64),
    Real(f64),
}

impl Number {
    /// A value of a numeric type, or a timestamp.
    #[inline]
    pub fn of(value: Value<'_>) -> Option<Self> {
        Some(match value {
            Value::Signed(whole) | Value::Timestamp(whole) => Self::Whole(whole),
            Value::Unsigned(whole) => {
                i64::try_from(whole).map_or(Self::Real(whole as f64), Self::Whole)
            }
            Value::Float(real) => Self::Real(real.into()),
            Value::Double(real) => Self::Real(real),
            Value::Decimal(bytes) => return Self::of_decimal(bytes),
            _ => return None,
        })
    }

    /// As [`Self::of`], or decimal text; never infinite or not a number.
    pub fn read(value: Value<'_>) -> Option<Self> {
        let number = Self::of(value).or_else(|| Self::parse(value.as_str()?))?;
        number.as_f64().is_finite().then_some(number)
    }

    fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let whole = text.parse().map(Self::Whole);
        whole.or_else(|_| text.parse().map(Self::Real)).ok()
    }

    /// IEEE 754 decimals in the binary integer encoding, as AMQP prescribes.
    fn of_decimal(bytes: &[u8]) -> Option<Self> {
        let (exponent_bits, bias, digits) = match bytes.len() {
            4 => (8, 101, 7),
            8 => (10, 398, 16),
            16 => (14, 6176, 34),
            _ => return None,
        };
        let bits = bytes
            .iter()
            .fold(0, |bits, &byte| bits << 8 | u128::from(byte));
        let sign_at = bytes.len() as u32 * 8 - 1;
        let take = |from: u32, len: u32| bits >> from & ((1 << len) - 1);
        let (coefficient_bits, implied) = match take(sign_at - 4, 4) {
            0b1111 => return None,
            0b1100.. => (sign_at - exponent_bits - 2, 0b100),
            _ => (sign_at - exponent_bits, 0),
        };
        let coefficient = implied << coefficient_bits | take(0, coefficient_bits);
        if coefficient >= 10_u128.pow(digits) {
            return None;
        }
        let exponent = take(coefficient_bits, exponent_bits) as i32 - bias;
        let sign = if take(sign_at, 1) == 1 { "-" } else { "" };
        Self::parse(&format!("{sign}{coefficient}e{exponent}"))
    }

    pub fn as_f64(self) -> f64 {
        match self {
            Self::Whole(whole) => whole as f64,
            Self::Real(real) => real,
        }
    }

    /// Rounds away from zero, so that a time is not early and a negative one stays negative.
    pub fn rounded_up(self) -> i64 {
        match self {
            Self::Whole(whole) => whole,
            Self::Real(real) => real.abs().ceil().copysign(real) as i64,
        }
    }

    /// The number, if it has no fraction and is known to the last digit.
    pub fn exact(self) -> Option<i64> {
        const EXACT_BELOW: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
        match self {
            Self::Whole(whole) => Some(whole),
            Self::Real(real) => {
                (real.fract() == 0.0 && real.abs() < EXACT_BELOW).then_some(real as i64)
            }
        }
    }
}

/// Bytes in capital hexadecimal digits, as SQLite's `hex` and Qpid JMS write them.
pub fn hex(bytes: &[u8]) -> String {
    data_encoding::HEXUPPER.encode(bytes)
}
