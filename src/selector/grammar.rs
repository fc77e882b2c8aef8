//! The grammar of selectors, from the loosest operator to the tightest.

use winnow::combinator::{alt, delimited, eof, opt, preceded, repeat, separated, terminated};
use winnow::prelude::*;

use super::expression::{Comparison, Expression, Operator, Program, TextTest, Type};
use super::field::Field;
use super::like::Pattern;
use super::token::{
    Error, Input, Parsed, State, expect, identifier, keyword, number, sign, space, stop, string,
};
use super::{MAX_DEPTH, MAX_IDENTIFIERS, MAX_SEARCHES};
use crate::message::Refusal;
use crate::message::scalar::Number;

type Rule = fn(&mut Input<'_>) -> Parsed<Expression>;

pub fn parse(text: &str) -> Result<Program, Refusal> {
    let input = Input {
        input: text,
        state: State::default(),
    };
    program.parse(input).map_err(|error| {
        let problem = error.inner().context().next().unwrap_or(&"it is malformed");
        let (before, rest) = text.split_at_checked(error.offset()).unwrap_or((text, ""));
        let place = match rest.chars().take(20).collect::<String>() {
            near if near.is_empty() => "at its end".to_owned(),
            near => format!(
                "at character {}, before {near:?}",
                before.chars().count() + 1
            ),
        };
        Refusal::invalid_field(format!("the selector is wrong {place}: {problem}"))
    })
}

fn program(input: &mut Input<'_>) -> Parsed<Program> {
    space(input)?;
    let mut converts_strings = false;
    // Artemis's prefixes, each of which `no_` turns off again.
    let names = || alt(("hyphenated_props:", "convert_string_expressions:"));
    while let Some((off, name)) = opt((opt("no_"), names())).parse_next(input)? {
        match name {
            "hyphenated_props:" => input.state.has_hyphenated_names = off.is_none(),
            _ => converts_strings = off.is_none(),
        }
    }
    let blank = eof.value(Expression::Bool(true));
    let whole = terminated(disjunction, expect(eof, "expected an operator or the end"));
    let condition = preceded(space, alt((blank, whole))).parse_next(input)?;
    require(input, &condition, Type::Bool)?;
    Ok(Program {
        condition,
        fields: std::mem::take(&mut input.state.fields),
        rereads_fields: input.state.rereads_fields,
        converts_strings,
    })
}

/// Refuses an operand that no message could give the right type.
fn require(input: &mut Input<'_>, operand: &Expression, wanted: Type) -> Parsed<()> {
    match wanted {
        _ if operand.can_be(wanted) => Ok(()),
        Type::Bool => stop(input, "a number or string stands where a condition must"),
        Type::Number => stop(input, "arithmetic, BETWEEN, < and > work only on numbers"),
        Type::Text => stop(input, "IN and LIKE work only on strings"),
    }
}

/// Applies a rule one level deeper. All recursion passes through here.
fn nested(input: &mut Input<'_>, rule: Rule) -> Parsed<Expression> {
    if input.state.depth == MAX_DEPTH {
        return stop(input, "it nests more than 32 deep");
    }
    input.state.depth += 1;
    let expression = rule(input);
    input.state.depth -= 1;
    expression
}

fn disjunction(input: &mut Input<'_>) -> Parsed<Expression> {
    logical_chain(input, conjunction, "OR", Expression::Any)
}

fn conjunction(input: &mut Input<'_>) -> Parsed<Expression> {
    logical_chain(input, negation, "AND", Expression::All)
}

fn logical_chain(
    input: &mut Input<'_>,
    term: Rule,
    joint: &'static str,
    join: fn(Vec<Expression>) -> Expression,
) -> Parsed<Expression> {
    let mut terms: Vec<_> = separated(1.., term, keyword(joint)).parse_next(input)?;
    if terms.len() == 1 {
        return Ok(terms.swap_remove(0));
    }
    for term in &terms {
        require(input, term, Type::Bool)?;
    }
    Ok(join(terms))
}

fn negation(input: &mut Input<'_>) -> Parsed<Expression> {
    if !has_not(input)? {
        return predicate(input);
    }
    let operand = nested(input, negation)?;
    require(input, &operand, Type::Bool)?;
    Ok(operand.negated_if(true))
}

fn has_not(input: &mut Input<'_>) -> Parsed<bool> {
    Ok(opt(keyword("NOT")).parse_next(input)?.is_some())
}

fn predicate(input: &mut Input<'_>) -> Parsed<Expression> {
    let left = sum(input)?;
    if let Some(comparison) = opt(comparison).parse_next(input)? {
        let operands = [left, sum(input)?];
        if !matches!(comparison, Comparison::Equal | Comparison::NotEqual) {
            require_numbers(input, &operands)?;
        }
        return Ok(Expression::Compare(comparison, Box::new(operands)));
    }
    if opt(keyword("IS")).parse_next(input)?.is_some() {
        let negated =
            terminated(has_not, expect(keyword("NULL"), "expected NULL")).parse_next(input)?;
        return Ok(Expression::IsNull(Box::new(left)).negated_if(negated));
    }
    let negated = has_not(input)?;
    if opt(keyword("BETWEEN")).parse_next(input)?.is_some() {
        let low = terminated(sum, expect(keyword("AND"), "expected AND")).parse_next(input)?;
        let operands = Box::new([left, low, sum(input)?]);
        require_numbers(input, &*operands)?;
        Ok(Expression::Between { negated, operands })
    } else if let Some(test) = opt(text_test).parse_next(input)? {
        require(input, &left, Type::Text)?;
        Ok(Expression::TextTest {
            negated,
            operand: Box::new(left),
            test,
        })
    } else if negated {
        stop(input, "expected BETWEEN, IN or LIKE")
    } else {
        Ok(left)
    }
}

fn require_numbers(input: &mut Input<'_>, operands: &[Expression]) -> Parsed<()> {
    operands
        .iter()
        .try_for_each(|operand| require(input, operand, Type::Number))
}

fn comparison(input: &mut Input<'_>) -> Parsed<Comparison> {
    alt((
        sign("=").value(Comparison::Equal),
        sign("<>").value(Comparison::NotEqual),
        sign("<=").value(Comparison::LessOrEqual),
        sign("<").value(Comparison::Less),
        sign(">=").value(Comparison::GreaterOrEqual),
        sign(">").value(Comparison::Greater),
    ))
    .parse_next(input)
}

fn text_test(input: &mut Input<'_>) -> Parsed<TextTest> {
    alt((
        preceded(keyword("IN"), string_list).map(TextTest::In),
        preceded(keyword("LIKE"), pattern).map(TextTest::Like),
    ))
    .parse_next(input)
}

fn required_string(input: &mut Input<'_>) -> Parsed<String> {
    expect(string, "expected a string in single quotes").parse_next(input)
}

fn string_list(input: &mut Input<'_>) -> Parsed<Vec<String>> {
    let mut strings: Vec<_> = delimited(
        expect(sign("("), "expected ("),
        separated(1.., required_string, sign(",")),
        expect(sign(")"), "expected a comma or )"),
    )
    .parse_next(input)?;
    strings.sort_unstable();
    Ok(strings)
}

fn pattern(input: &mut Input<'_>) -> Parsed<Pattern> {
    let one_character = expect(
        required_string.verify_map(|text| text.parse().ok()),
        "ESCAPE takes one character",
    );
    let escape = opt(preceded(keyword("ESCAPE"), one_character));
    let (text, escape) = (required_string, escape).parse_next(input)?;
    let pattern = Pattern::new(&text, escape).or_else(|problem| stop(input, problem))?;
    input.state.searches += usize::from(pattern.searches());
    if input.state.searches > MAX_SEARCHES {
        return stop(
            input,
            "it has more than 256 patterns with something between two %",
        );
    }
    Ok(pattern)
}

fn sum(input: &mut Input<'_>) -> Parsed<Expression> {
    let operator = alt((
        sign("+").value(Operator::Add),
        sign("-").value(Operator::Subtract),
    ));
    arithmetic_chain(input, product, operator)
}

fn product(input: &mut Input<'_>) -> Parsed<Expression> {
    let operator = alt((
        sign("*").value(Operator::Multiply),
        sign("/").value(Operator::Divide),
        sign("%").value(Operator::Remainder),
    ));
    arithmetic_chain(input, signed, operator)
}

fn arithmetic_chain<'a>(
    input: &mut Input<'a>,
    term: Rule,
    operator: impl Parser<Input<'a>, Operator, Error>,
) -> Parsed<Expression> {
    let first = term(input)?;
    let rest: Vec<_> = repeat(0.., (operator, term)).parse_next(input)?;
    if rest.is_empty() {
        return Ok(first);
    }
    for operand in rest.iter().map(|(_, operand)| operand).chain([&first]) {
        require(input, operand, Type::Number)?;
    }
    Ok(Expression::Arithmetic(Box::new(first), rest))
}

fn signed(input: &mut Input<'_>) -> Parsed<Expression> {
    if let Some(number) = opt(number).parse_next(input)? {
        return Ok(Expression::Number(number));
    }
    let Some(factor) = opt(alt((sign("+").value(1), sign("-").value(-1)))).parse_next(input)?
    else {
        return primary(input);
    };
    let operand = nested(input, signed)?;
    require(input, &operand, Type::Number)?;
    let scale = (
        Operator::Multiply,
        Expression::Number(Number::Whole(factor)),
    );
    Ok(Expression::Arithmetic(Box::new(operand), vec![scale]))
}

fn primary(input: &mut Input<'_>) -> Parsed<Expression> {
    if opt(sign("(")).parse_next(input)?.is_some() {
        let inner = nested(input, disjunction)?;
        expect(sign(")"), "expected an operator or )").parse_next(input)?;
        return Ok(inner);
    }
    let value = alt((
        string.map(Expression::Text),
        keyword("TRUE").value(Expression::Bool(true)),
        keyword("FALSE").value(Expression::Bool(false)),
        keyword("NULL").value(Expression::Null),
        field,
    ));
    expect(value, "expected a name or a value").parse_next(input)
}

fn field(input: &mut Input<'_>) -> Parsed<Expression> {
    let field = Field::named(&identifier(input)?);
    let state = &mut input.state;
    if let Some(index) = state.fields.iter().position(|known| *known == field) {
        state.rereads_fields = true;
        return Ok(Expression::Field(index));
    }
    if state.fields.len() == MAX_IDENTIFIERS {
        return stop(input, "it has more than 256 different names");
    }
    state.fields.push(field);
    Ok(Expression::Field(state.fields.len() - 1))
}
