//! The patterns of `LIKE`, matched without backtracking.

use std::collections::BTreeMap;

/// A run with `_` between two `%` is searched for with a bit for each of its characters.
const MAX_SEARCHED_RUN: usize = u128::BITS as usize;

/// The runs of characters that `%` separates; there is at least one.
#[derive(Debug, Clone)]
pub struct Pattern(Vec<Run>);

#[derive(Debug, Clone)]
enum Run {
    Literal(String),
    /// `None` is `_`.
    Wild(Vec<Option<char>>),
}

impl Pattern {
    pub fn new(text: &str, escape: Option<char>) -> Result<Self, &'static str> {
        let (mut runs, mut run) = (Vec::new(), Vec::new());
        let mut letters = text.chars();
        while let Some(letter) = letters.next() {
            match letter {
                _ if Some(letter) == escape => {
                    run.push(Some(
                        letters
                            .next()
                            .ok_or("a pattern ends with its escape character")?,
                    ));
                }
                '%' if run.is_empty() && !runs.is_empty() => {}
                '%' if !runs.is_empty() && run.len() > MAX_SEARCHED_RUN && run.contains(&None) => {
                    return Err("a pattern has more than 128 characters, with a _, between two %");
                }
                '%' => runs.push(Run::new(std::mem::take(&mut run))),
                '_' => run.push(None),
                _ => run.push(Some(letter)),
            }
        }
        runs.push(Run::new(run));
        Ok(Self(runs))
    }

    /// Whether matching can take a pass over the whole text.
    pub fn searches(&self) -> bool {
        self.0.len() > 2
    }

    pub fn matches(&self, text: &str) -> bool {
        match self.0.as_slice() {
            [first, middle @ .., last] => {
                let between = first
                    .strip_prefix(text)
                    .and_then(|rest| last.strip_suffix(rest));
                // The earliest place for each run leaves the most room for the others.
                let find_all = |text| {
                    middle
                        .iter()
                        .try_fold(text, |rest, run| run.skip_past(rest))
                };
                between.and_then(find_all).is_some()
            }
            only => only.iter().all(|run| run.strip_prefix(text) == Some("")),
        }
    }
}

impl Run {
    fn new(letters: Vec<Option<char>>) -> Self {
        let literal: Option<String> = letters.iter().copied().collect();
        literal.map_or(Self::Wild(letters), Self::Literal)
    }

    fn strip_prefix<'a>(&self, text: &'a str) -> Option<&'a str> {
        match self {
            Self::Literal(literal) => text.strip_prefix(literal.as_str()),
            Self::Wild(letters) => letters
                .iter()
                .try_fold(text, |rest, &letter| rest.strip_prefix(fits(letter))),
        }
    }

    fn strip_suffix<'a>(&self, text: &'a str) -> Option<&'a str> {
        match self {
            Self::Literal(literal) => text.strip_suffix(literal.as_str()),
            Self::Wild(letters) => letters
                .iter()
                .try_rfold(text, |rest, &letter| rest.strip_suffix(fits(letter))),
        }
    }

    /// What follows the first place where this run fits.
    fn skip_past<'a>(&self, text: &'a str) -> Option<&'a str> {
        match self {
            Self::Literal(literal) => Some(text.split_once(literal.as_str())?.1),
            Self::Wild(letters) => skip_past_wild(letters, text),
        }
    }
}

/// One pass, in which bit `n` says that the text so far ends with the run's first `n + 1` letters.
fn skip_past_wild<'a>(letters: &[Option<char>], text: &'a str) -> Option<&'a str> {
    let mut places: BTreeMap<Option<char>, u128> = BTreeMap::new();
    for (place, &letter) in letters.iter().enumerate() {
        *places.entry(letter).or_default() |= 1 << place;
    }
    let places_of = |letter| places.get(&letter).copied().unwrap_or(0);
    let (wild, whole) = (places_of(None), 1 << (letters.len() - 1));
    let (mut rest, mut matched) = (text.chars(), 0_u128);
    while matched & whole == 0 {
        matched = (matched << 1 | 1) & (wild | places_of(Some(rest.next()?)));
    }
    Some(rest.as_str())
}

fn fits(wanted: Option<char>) -> impl Fn(char) -> bool {
    move |letter| wanted.is_none_or(|wanted| wanted == letter)
}
