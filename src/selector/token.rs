//! The words, literals and signs of a selector. Each parser also takes the space after it.

use icu_properties::CodePointMapData;
use icu_properties::props::GeneralCategory;
use winnow::ascii::{digit0, digit1, hex_digit1};
use winnow::combinator::{alt, cut_err, fail, opt, preceded, repeat, terminated};
use winnow::error::{ContextError, ErrMode};
use winnow::prelude::*;
use winnow::stream::Stateful;
use winnow::token::{one_of, take_till, take_while};

use super::field::Field;
use crate::message::scalar::Number;

pub type Input<'a> = Stateful<&'a str, State>;
/// The context says what is wrong.
pub type Error = ErrMode<ContextError<&'static str>>;
pub type Parsed<T> = Result<T, Error>;

#[derive(Debug, Default)]
pub struct State {
    pub depth: usize,
    pub searches: usize,
    pub fields: Vec<Field>,
    pub rereads_fields: bool,
    pub has_hyphenated_names: bool,
}

const RESERVED: [&str; 11] = [
    "NOT", "AND", "OR", "BETWEEN", "LIKE", "IN", "IS", "ESCAPE", "NULL", "TRUE", "FALSE",
];

/// Ends the parse.
pub fn stop<T>(input: &mut Input<'_>, problem: &'static str) -> Parsed<T> {
    cut_err(fail.context(problem)).parse_next(input)
}

/// Ends the parse unless `parser` matches.
pub fn expect<'a, T>(
    parser: impl Parser<Input<'a>, T, Error>,
    problem: &'static str,
) -> impl Parser<Input<'a>, T, Error> {
    cut_err(parser.context(problem))
}

pub fn space(input: &mut Input<'_>) -> Parsed<()> {
    take_while(0.., char::is_whitespace)
        .void()
        .parse_next(input)
}

pub fn sign<'a>(text: &'static str) -> impl Parser<Input<'a>, (), Error> {
    (text, space).void()
}

pub fn keyword<'a>(name: &'static str) -> impl Parser<Input<'a>, (), Error> {
    word.verify(move |word: &str| word.eq_ignore_ascii_case(name))
        .void()
}

/// Java's letters, currency signs and connectors, and whatever else Unicode calls alphabetic.
fn is_word_start(letter: char) -> bool {
    use GeneralCategory::{ConnectorPunctuation, CurrencySymbol};
    letter.is_alphabetic() || matches!(category(letter), ConnectorPunctuation | CurrencySymbol)
}

fn is_word_part(letter: char) -> bool {
    use GeneralCategory::{Control, Format, NonspacingMark, SpacingMark};
    match category(letter) {
        Format | NonspacingMark | SpacingMark => true,
        Control => !letter.is_whitespace(),
        _ => is_word_start(letter) || letter.is_numeric(),
    }
}

fn category(letter: char) -> GeneralCategory {
    CodePointMapData::<GeneralCategory>::new().get(letter)
}

fn word<'a>(input: &mut Input<'a>) -> Parsed<&'a str> {
    let is_hyphenated = input.state.has_hyphenated_names;
    let is_part = |letter| is_word_part(letter) || is_hyphenated && matches!(letter, '-' | '.');
    let letters = (one_of(is_word_start), take_while(0.., is_part)).take();
    terminated(letters, space).parse_next(input)
}

pub fn identifier(input: &mut Input<'_>) -> Parsed<String> {
    let is_free = |word: &str| !RESERVED.iter().any(|name| word.eq_ignore_ascii_case(name));
    alt((word.verify(is_free).map(String::from), quoted('"'))).parse_next(input)
}

pub fn string(input: &mut Input<'_>) -> Parsed<String> {
    quoted('\'').parse_next(input)
}

/// Within quotes, two quotes stand for one.
fn quoted<'a>(quote: char) -> impl Parser<Input<'a>, String, Error> {
    let piece = alt((take_till(1.., quote), preceded(quote, quote.take())));
    let close = (expect(quote, "a quote is not closed"), space);
    preceded(quote, terminated(repeat(0.., piece), close))
}

/// A Java literal, with the minus sign that the least `long` needs.
pub fn number(input: &mut Input<'_>) -> Parsed<Number> {
    let exponent = (one_of(['e', 'E']), opt(one_of(['+', '-'])), digit1);
    let mantissa = alt(((digit1, opt(('.', digit0))).void(), ('.', digit1).void()));
    let digits = alt((
        ('0', one_of(['x', 'X']), hex_digit1).void(),
        (mantissa, opt(exponent)).void(),
    ));
    let text = (opt('-'), digits).take().parse_next(input)?;
    let suffix = take_while(0.., is_word_part).parse_next(input)?;
    match number_of(&text.to_ascii_lowercase(), &suffix.to_ascii_lowercase()) {
        Some(number) => space.value(number).parse_next(input),
        None => stop(input, "a number is malformed or too large"),
    }
}

fn number_of(text: &str, suffix: &str) -> Option<Number> {
    let digits = text.trim_start_matches('-');
    let sign = if digits.len() < text.len() { -1 } else { 1 };
    // As in Java, hexadecimal and octal digits give the bits of a long.
    let bits = |digits, radix| {
        let bits = u64::from_str_radix(digits, radix).ok()?;
        Some(Number::Whole(bits.cast_signed().wrapping_mul(sign)))
    };
    let is_real = digits.contains(['.', 'e']);
    let number = match (digits.strip_prefix("0x"), suffix, is_real) {
        (Some(digits), "" | "l", _) => bits(digits, 16)?,
        (None, "" | "l", false) if digits.starts_with('0') => bits(digits, 8)?,
        (None, "" | "l", false) => Number::Whole(text.parse().ok()?),
        (None, "" | "d", _) => Number::Real(text.parse().ok()?),
        (None, "f", _) => Number::Real(text.parse::<f32>().ok()?.into()),
        _ => return None,
    };
    number.as_f64().is_finite().then_some(number)
}
