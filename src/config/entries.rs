//! The `[[queue]]` or `[[topic]]` entries, and which of them apply to a name.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::name::Name;
use super::pattern::{Pattern, PatternIndex};

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Entries<T> {
    /// Made through the admin API. These beat the file's, and declare nothing.
    pub overlay: BTreeMap<String, T>,
    exact: BTreeMap<String, T>,
    /// The most specific first; equals in the order they were written.
    patterns: Vec<(Pattern, T)>,
    /// Of positions in `patterns`.
    index: PatternIndex,
}

impl<'de, T: Deserialize<'de> + Default> Deserialize<'de> for Entries<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self::default())
    }
}

/// It fills itself, since a map would forget the order in which the patterns were written.
impl<'de, T: Deserialize<'de>> Visitor<'de> for Entries<T> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("named entries")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((Name(name), entry)) = entries.next_entry()? {
            if Pattern::is_wildcard(&name) {
                self.patterns.push((Pattern::new(&name), entry));
            } else {
                self.exact.insert(name, entry);
            }
        }
        (self.patterns).sort_by_cached_key(|(pattern, _)| Reverse(pattern.specificity()));
        for (position, (pattern, _)) in (0..).zip(&self.patterns) {
            self.index.insert(pattern, position);
        }
        Ok(self)
    }
}

impl<T> Entries<T> {
    /// The file's entries, with their names.
    pub fn in_file(&self) -> impl Iterator<Item = (String, &T)> {
        let exact = self.exact.iter().map(|(name, entry)| (name.clone(), entry));
        exact.chain((self.patterns.iter()).map(|(pattern, entry)| (pattern.to_string(), entry)))
    }

    pub fn exact_names(&self) -> impl Iterator<Item = &str> {
        self.exact.keys().map(String::as_str)
    }

    pub fn all(&self) -> impl Iterator<Item = &T> {
        let patterns = self.patterns.iter().map(|(_, entry)| entry);
        self.overlay
            .values()
            .chain(self.exact.values())
            .chain(patterns)
    }

    pub fn has(&self, name: &str) -> bool {
        !self.exactly(name).0.is_empty()
    }

    /// Only the entries with exactly this name.
    pub fn exactly(&self, name: &str) -> Layers<'_, T> {
        Layers(
            self.overlay
                .get(name)
                .into_iter()
                .chain(self.exact.get(name))
                .collect(),
        )
    }

    pub fn matching(&self, name: &str) -> Layers<'_, T> {
        let mut layers = self.exactly(name);
        let positions = self.index.matching(name).into_iter();
        let matching = positions.filter_map(|position| self.patterns.get(position as usize));
        layers.0.extend(matching.map(|(_, entry)| entry));
        layers
    }
}

impl<T: PartialEq> Entries<T> {
    /// The exact names whose entries differ. `None` if the patterns do.
    pub fn changed_since<'a>(&'a self, old: &'a Self) -> Option<impl Iterator<Item = &'a String>> {
        let pairs = [(&self.exact, &old.exact), (&self.overlay, &old.overlay)];
        let changed = pairs.into_iter().flat_map(|(new, old)| {
            (new.keys().chain(old.keys())).filter(|name| new.get(*name) != old.get(*name))
        });
        (self.patterns == old.patterns).then_some(changed)
    }
}

/// The entries that apply to one name, the most specific first.
pub(super) struct Layers<'a, T>(Vec<&'a T>);

impl<T> Layers<'_, T> {
    /// A key's value in the most specific entry that sets it.
    pub fn get<V: Clone>(&self, key: impl Fn(&T) -> &Option<V>) -> Option<V> {
        self.0.iter().find_map(|entry| key(entry).clone())
    }
}
