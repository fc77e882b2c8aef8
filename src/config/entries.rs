//! The `[[queue]]` or `[[topic]]` entries, and which of them apply to a name.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::error::ConfigError;
use super::pattern::Pattern;
use super::table::{Place, Table};
use super::value;

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Entries<T> {
    /// Made through the admin API. These beat the file's, and declare nothing.
    pub overlay: BTreeMap<String, T>,
    exact: BTreeMap<String, T>,
    /// The most specific first; equals in the order they were written.
    patterns: Vec<(Pattern, T)>,
}

impl<T: Default> Entries<T> {
    pub fn read(
        top: &mut Table,
        kind: &'static str,
        read_entry: impl Fn(&mut Table, &str) -> Result<T, ConfigError>,
    ) -> Result<Self, ConfigError> {
        let mut entries = Self::default();
        let mut names = BTreeSet::new();
        for mut table in top.entries(kind)? {
            let Some(name) = table.take("name", value::name)? else {
                return Err(table.place.bad_value("name", "is missing"));
            };
            if !names.insert(name.clone()) {
                return Err(ConfigError::Duplicate { kind, name });
            }
            table.place = Place::named_entry(kind, &name);
            let entry = read_entry(&mut table, &name)?;
            table.finish()?;
            if Pattern::is_wildcard(&name) {
                entries.patterns.push((Pattern::new(&name), entry));
            } else {
                entries.exact.insert(name, entry);
            }
        }
        let patterns = &mut entries.patterns;
        patterns.sort_by_cached_key(|(pattern, _)| Reverse(pattern.specificity()));
        Ok(entries)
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
        let patterns = self.patterns.iter();
        let matching = patterns.filter(|(pattern, _)| pattern.matches(name));
        layers.0.extend(matching.map(|(_, entry)| entry));
        layers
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
