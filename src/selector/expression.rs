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
    /// The strings are sorted.
    In(Box<Self>, Vec<String>),
    Like(Box<Self>, Pattern),
    IsNull(Box<Self>),
    /// Operators of one precedence, from left to right.
    Arithmetic(Box<Self>, Vec<(Operator, Self)>),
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
