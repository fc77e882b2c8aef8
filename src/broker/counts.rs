//! Amounts by key, and their total.

use std::borrow::Borrow;
use std::collections::BTreeMap;

/// Keeps only the keys whose amount is above zero.
pub struct Counts<K> {
    by_key: BTreeMap<K, u64>,
    total: u64,
}

impl<K> Default for Counts<K> {
    fn default() -> Self {
        Self {
            by_key: BTreeMap::new(),
            total: 0,
        }
    }
}

impl<K: Ord> Counts<K> {
    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.by_key.keys()
    }

    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> u64
    where
        K: Borrow<Q>,
    {
        self.by_key.get(key).copied().unwrap_or(0)
    }

    pub fn add<Q: Ord + ToOwned<Owned = K> + ?Sized>(&mut self, key: &Q, change: i64)
    where
        K: Borrow<Q>,
    {
        self.total = self.total.saturating_add_signed(change);
        let amount = self.get(key).saturating_add_signed(change);
        match self.by_key.get_mut(key) {
            _ if amount == 0 => drop(self.by_key.remove(key)),
            Some(old) => *old = amount,
            None => drop(self.by_key.insert(key.to_owned(), amount)),
        }
    }
}
