//! A parsed selector. Chains are flat, so the tree is only as deep as the text nests.

use super::field::Field;
use super::like::Pattern;
use crate::message::scalar::Number;

#[derive(Debug)]
pub struct Program {
    pub condition: Expression,
    pub fields: Vec<Field>,
    /// Whether a field is named twice, so that its value is worth keeping.
    pub rereads_fields: bool,
    /// Whether a string is read as a number or boolean where one is expected.
    pub converts_strings: bool,
}

#[derive(Debug, Clone)]
pub enum Expression {
    Null,
    Bool(bool),
    Number(Number),
    Text(String),
    /// An index into [`Program::fields`].
    Field(usize),
    Not(Box<Self>),
    All(Vec<Self>),
    Any(Vec<Self>),
    Compare(Comparison, Box<[Self; 2]>),
    /// The value and its two bounds.
    Between {
        negated: bool,
        operands: Box<[Self; 3]>,
    },
    /// `IN` or `LIKE`. It is false of what is not text, even when negated.
    TextTest {
        negated: bool,
        operand: Box<Self>,
        test: TextTest,
    },
    IsNull(Box<Self>),
    /// Operators of one precedence, from left to right.
    Arithmetic(Box<Self>, Vec<(Operator, Self)>),
}

#[derive(Debug, Clone)]
pub enum TextTest {
    /// The strings are sorted.
    In(Vec<String>),
    Like(Pattern),
}

impl TextTest {
    pub fn passes(&self, text: &[u8]) -> bool {
        match self {
            Self::In(strings) => strings
                .binary_search_by(|string| string.as_bytes().cmp(text))
                .is_ok(),
            Self::Like(pattern) => pattern.matches(&String::from_utf8_lossy(text)),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Bool,
    Number,
    Text,
}

impl Expression {
    /// Whether the value can have this type. A field's is known only from a message.
    pub fn can_be(&self, wanted: Type) -> bool {
        match self {
            Self::Null | Self::Field(_) => true,
            Self::Number(_) | Self::Arithmetic(..) => wanted == Type::Number,
            Self::Text(_) => wanted == Type::Text,
            _ => wanted == Type::Bool,
        }
    }

    pub fn negated_if(self, negated: bool) -> Self {
        if negated {
            Self::Not(Box::new(self))
        } else {
            self
        }
    }
}
