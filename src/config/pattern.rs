//! Patterns over names: `.` separates words, `*` is one word and `#` any number.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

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

impl Word {
    fn literal(&self) -> Option<&str> {
        match self {
            Self::Literal(literal) => Some(literal),
            Self::One | Self::Any => None,
        }
    }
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

    /// What every name that it matches begins with.
    pub fn prefix(&self) -> String {
        Vec::from_iter(self.words.iter().map_while(Word::literal)).join(".")
    }

    /// The words that an index may file it under.
    fn keys(&self) -> impl Iterator<Item = &str> {
        let literals = self.words.iter().filter_map(Word::literal);
        let has_none = literals.clone().next().is_none();
        literals.chain(has_none.then_some(EVERY_NAME))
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

/// The key of the patterns that have no literal word.
const EVERY_NAME: &str = "#";

/// Finds which of many patterns match a name, by trying only those that share a word with it.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct PatternIndex {
    /// Each pattern, with its owner's number, is under its word that had the fewest when it came.
    by_word: HashMap<Box<str>, Vec<(Pattern, u64)>>,
}

impl PatternIndex {
    pub fn insert(&mut self, pattern: &Pattern, owner: u64) {
        let crowding = |word: &&str| self.by_word.get(*word).map_or(0, Vec::len);
        let word = pattern.keys().min_by_key(crowding).unwrap_or(EVERY_NAME);
        (self.by_word.entry(word.into()).or_default()).push((pattern.clone(), owner));
    }

    pub fn remove(&mut self, pattern: &Pattern, owner: u64) {
        for word in pattern.keys() {
            if let Some(filed) = self.by_word.get_mut(word) {
                filed.retain(|(other, of)| *of != owner || other != pattern);
                if filed.is_empty() {
                    self.by_word.remove(word);
                }
            }
        }
    }

    /// The owners of the patterns that match.
    pub fn matching(&self, name: &str) -> BTreeSet<u64> {
        let words = name.split('.').chain([EVERY_NAME]);
        let candidates = words.filter_map(|word| self.by_word.get(word)).flatten();
        let matching = candidates.filter(|(pattern, _)| pattern.matches(name));
        matching.map(|&(_, owner)| owner).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_and_a_prefix_agree_with_trying_every_pattern() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut name = |words: &[&str]| {
            let picked = (0..random.usize(1..5)).map(|_| words[random.usize(..words.len())]);
            Vec::from_iter(picked).join(".")
        };
        let (mut index, mut all) = (PatternIndex::default(), Vec::new());
        for owner in 0..300 {
            all.push((Pattern::new(&name(&["a", "b", "c", "*", "#"])), owner));
            index.insert(&all[all.len() - 1].0, owner);
            if owner % 3 == 2 {
                let (pattern, owner) = all.remove(all.len() / 2);
                index.remove(&pattern, owner);
            }
            let name = name(&["a", "b", "c"]);
            let mut expected = all.iter().filter(|(pattern, _)| pattern.matches(&name));
            assert_eq!(
                index.matching(&name),
                expected.clone().map(|it| it.1).collect()
            );
            assert!(expected.all(|(pattern, _)| name.starts_with(&pattern.prefix())));
        }
    }

    #[test]
    fn patterns_with_a_word_in_common_are_filed_apart() {
        let mut index = PatternIndex::default();
        (0..1000).for_each(|owner| index.insert(&Pattern::new(&format!("a.{owner}.#")), owner));
        assert!(index.by_word.values().all(|filed| filed.len() == 1));
    }
}
