//! Patterns over names: `.` separates words, `*` is one word and `#` any number.

use std::cmp::Reverse;

#[derive(Debug, Clone, PartialEq, Eq, serde::Deserialize)]
#[serde(from = "super::name::Name")]
pub struct Pattern {
    words: Vec<Word>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Word {
    Literal(Box<str>),
    One,
    Any,
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        let words = text.split('.').map(|word| match word {
            "*" => Word::One,
            "#" => Word::Any,
            literal => Word::Literal(literal.into()),
        });
        Self {
            words: words.collect(),
        }
    }

    /// Whether `name`, read as a pattern, would match more than itself.
    pub fn is_wildcard(name: &str) -> bool {
        name.split('.').any(|word| matches!(word, "*" | "#"))
    }

    pub fn matches(&self, name: &str) -> bool {
        self.matches_where(name, |_| true)
    }

    /// Whether it matches all that `other`, a name or a pattern, can match.
    /// It errs only towards no: `*.#` is not seen to cover `#`.
    pub fn covers(&self, other: &str) -> bool {
        self.matches_where(other, |word| word != "#")
    }

    /// Takes at worst the pattern's length times the name's.
    fn matches_where(&self, name: &str, is_one_word: impl Fn(&str) -> bool) -> bool {
        let mut pattern = self.words.as_slice();
        let mut words = name.split('.');
        // Only the latest `#` is ever given more words: it can take whatever an earlier one could.
        let mut after_any = None;
        loop {
            if let [Word::Any, rest @ ..] = pattern {
                pattern = rest;
                after_any = Some((rest, words.clone()));
                continue;
            }
            match (pattern, words.next()) {
                (_, None) => return pattern.is_empty(),
                ([Word::One, rest @ ..], Some(word)) if is_one_word(word) => pattern = rest,
                ([Word::Literal(literal), rest @ ..], Some(word)) if **literal == *word => {
                    pattern = rest;
                }
                _ => {
                    let Some((rest, untaken)) = &mut after_any else {
                        return false;
                    };
                    untaken.next();
                    (pattern, words) = (rest, untaken.clone());
                }
            }
        }
    }

    /// Greater is more specific: more literal words, then more `*`, then fewer `#`.
    pub(super) fn specificity(&self) -> (usize, usize, Reverse<usize>) {
        let count = |kind| self.words.iter().filter(|word| **word == kind).count();
        let (one, any) = (count(Word::One), count(Word::Any));
        (self.words.len() - one - any, one, Reverse(any))
    }
}

impl std::fmt::Display for Pattern {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let words = self.words.iter().map(|word| match word {
            Word::Literal(literal) => literal,
            Word::One => "*",
            Word::Any => "#",
        });
        formatter.write_str(&words.collect::<Vec<_>>().join("."))
    }
}
