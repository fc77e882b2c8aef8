//! Works out a selector's value for one message. In three-valued logic, `None` is unknown.

use std::cmp::Ordering;

use super::expression::{Comparison, Expression, Operator, Program};
use super::field::Datum;
use crate::message::Record;
use crate::message::scalar::Number;
use crate::message::sections::Sections;
use crate::message::wire::Value;

pub struct Evaluation<'a> {
    program: &'a Program,
    record: &'a Record,
    sections: &'a Sections<'a>,
    delivery_count: u32,
    /// The fields read so far; empty if none is read twice.
    known: Vec<Option<Datum<'a>>>,
}

impl<'a> Evaluation<'a> {
    pub fn new(
        program: &'a Program,
        record: &'a Record,
        sections: &'a Sections<'a>,
        delivery_count: u32,
    ) -> Self {
        let kept = if program.rereads_fields {
            program.fields.len()
        } else {
            0
        };
        Self {
            program,
            record,
            sections,
            delivery_count,
            known: vec![None; kept],
        }
    }

    pub fn truth(&mut self, expression: &'a Expression) -> Option<bool> {
        match self.value(expression) {
            Datum::Bool(truth) => Some(truth),
            _ => None,
        }
    }

    fn value(&mut self, expression: &'a Expression) -> Datum<'a> {
        let truth = match expression {
            Expression::Number(number) => return Datum::Number(*number),
            Expression::Text(text) => return Datum::Text(text.as_bytes().into()),
            Expression::Field(index) => return self.field(*index),
            Expression::Arithmetic(first, rest) => {
                return self
                    .arithmetic(first, rest)
                    .map_or(Datum::Null, Datum::Number);
            }
            Expression::Null => None,
            Expression::Bool(truth) => Some(*truth),
            Expression::Not(operand) => self.truth(operand).map(|truth| !truth),
            Expression::All(terms) => settle(false, terms.iter().map(|term| self.truth(term))),
            Expression::Any(terms) => settle(true, terms.iter().map(|term| self.truth(term))),
            Expression::Compare(comparison, operands) => {
                let [left, right] = operands.each_ref().map(|operand| self.value(operand));
                self.compare(*comparison, &left, &right)
            }
            Expression::Between { negated, operands } => {
                let [value, low, high] = operands.each_ref().map(|operand| self.value(operand));
                let tests = match negated {
                    false => [
                        (Comparison::GreaterOrEqual, low),
                        (Comparison::LessOrEqual, high),
                    ],
                    true => [(Comparison::Less, low), (Comparison::Greater, high)],
                };
                settle(
                    *negated,
                    tests
                        .iter()
                        .map(|(test, bound)| self.compare(*test, &value, bound)),
                )
            }
            Expression::TextTest {
                negated,
                operand,
                test,
            } => match self.value(operand) {
                Datum::Null => None,
                Datum::Text(text) => Some(test.passes(&text) != *negated),
                _ => Some(false),
            },
            Expression::IsNull(operand) => Some(matches!(self.value(operand), Datum::Null)),
        };
        truth.map_or(Datum::Null, Datum::Bool)
    }

    fn field(&mut self, index: usize) -> Datum<'a> {
        let read =
            || self.program.fields[index].read(self.record, self.sections, self.delivery_count);
        match self.known.get_mut(index) {
            Some(slot) => slot.get_or_insert_with(read).clone(),
            None => read(),
        }
    }

    fn compare(&self, comparison: Comparison, left: &Datum<'_>, right: &Datum<'_>) -> Option<bool> {
        match (self.converted(left, right), self.converted(right, left)) {
            (Some(left), _) => compare(comparison, &left, right),
            (_, Some(right)) => compare(comparison, left, &right),
            _ => compare(comparison, left, right),
        }
    }

    /// A string as a value of the type of `model`, if the selector asks for that and it is one.
    fn converted(&self, value: &Datum<'_>, model: &Datum<'_>) -> Option<Datum<'static>> {
        match (value, model) {
            _ if !self.program.converts_strings => None,
            (Datum::Text(text), Datum::Number(_)) => {
                Number::read(Value::String(text)).map(Datum::Number)
            }
            (Datum::Text(text), Datum::Bool(_)) => {
                Some(Datum::Bool(text.eq_ignore_ascii_case(b"true")))
            }
            _ => None,
        }
    }

    fn arithmetic(
        &mut self,
        first: &'a Expression,
        rest: &'a [(Operator, Expression)],
    ) -> Option<Number> {
        let mut number = |operand| match self.value(operand) {
            Datum::Number(number) => Some(number),
            Datum::Text(text) if self.program.converts_strings => {
                Number::read(Value::String(&text))
            }
            _ => None,
        };
        rest.iter()
            .try_fold(number(first)?, |left, (operator, right)| {
                apply(*operator, left, number(right)?)
            })
    }
}

/// OR if `decisive` is true, else AND. Stops at the first term that decides.
fn settle(decisive: bool, terms: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let mut result = Some(!decisive);
    for term in terms {
        match term {
            Some(truth) if truth == decisive => return term,
            Some(_) => {}
            None => result = None,
        }
    }
    result
}

/// Values of unlike types make every comparison false.
fn compare(comparison: Comparison, left: &Datum<'_>, right: &Datum<'_>) -> Option<bool> {
    let equality = |equal: bool| match comparison {
        Comparison::Equal => equal,
        Comparison::NotEqual => !equal,
        _ => false,
    };
    Some(match (left, right) {
        (Datum::Null, _) | (_, Datum::Null) => return None,
        (Datum::Text(left), Datum::Text(right)) => equality(left == right),
        (Datum::Bool(left), Datum::Bool(right)) => equality(left == right),
        (Datum::Number(left), Datum::Number(right)) => {
            let order = match (left, right) {
                (Number::Whole(left), Number::Whole(right)) => Some(left.cmp(right)),
                _ => left.as_f64().partial_cmp(&right.as_f64()),
            };
            match comparison {
                Comparison::Less => order.is_some_and(Ordering::is_lt),
                Comparison::LessOrEqual => order.is_some_and(Ordering::is_le),
                Comparison::Greater => order.is_some_and(Ordering::is_gt),
                Comparison::GreaterOrEqual => order.is_some_and(Ordering::is_ge),
                Comparison::Equal | Comparison::NotEqual => {
                    equality(order == Some(Ordering::Equal))
                }
            }
        }
        _ => false,
    })
}

/// As Java's `long` and `double`, except that dividing a whole number by zero is unknown.
fn apply(operator: Operator, left: Number, right: Number) -> Option<Number> {
    if let (Number::Whole(left), Number::Whole(right)) = (left, right) {
        return Some(Number::Whole(match operator {
            Operator::Add => left.wrapping_add(right),
            Operator::Subtract => left.wrapping_sub(right),
            Operator::Multiply => left.wrapping_mul(right),
            Operator::Divide | Operator::Remainder if right == 0 => return None,
            Operator::Divide => left.wrapping_div(right),
            Operator::Remainder => left.wrapping_rem(right),
        }));
    }
    let (left, right) = (left.as_f64(), right.as_f64());
    Some(Number::Real(match operator {
        Operator::Add => left + right,
        Operator::Subtract => left - right,
        Operator::Multiply => left * right,
        Operator::Divide => left / right,
        Operator::Remainder => left % right,
    }))
}
