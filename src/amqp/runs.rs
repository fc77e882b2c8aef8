//! Unsettled deliveries, held as runs so that a range costs no more than what is in it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

/// Consecutive numbers, paired with consecutive numbers of another series:
/// delivery ids with the broker's tags or tickets.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Run<T> {
    pub first: u64,
    pub partner: u64,
    /// At least 1.
    pub len: u64,
    pub detail: T,
}

impl<T> Run<T> {
    pub fn with<U>(self, detail: U) -> Run<U> {
        Run {
            first: self.first,
            partner: self.partner,
            len: self.len,
            detail,
        }
    }
}

impl<T: Clone> Run<T> {
    fn last(&self) -> u64 {
        self.first + (self.len - 1)
    }

    pub fn partners(&self) -> RangeInclusive<u64> {
        self.partner..=self.partner + (self.len - 1)
    }

    /// Keeps what is before `at`, and returns the rest.
    fn split_off(&mut self, at: u64) -> Self {
        let kept = at - self.first;
        Self {
            first: at,
            partner: self.partner + kept,
            len: std::mem::replace(&mut self.len, kept) - kept,
            detail: self.detail.clone(),
        }
    }
}

#[derive(Debug)]
pub struct Runs<T>(BTreeMap<u64, Run<T>>);

impl<T> Default for Runs<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Clone + PartialEq> Runs<T> {
    /// Adds numbers that are not held yet.
    #[inline]
    pub fn add(&mut self, run: Run<T>) {
        match self.0.values_mut().next_back() {
            Some(last)
                if last.first + last.len == run.first
                    && last.partner + last.len == run.partner
                    && last.detail == run.detail =>
            {
                last.len += run.len;
            }
            _ => self.insert(run),
        }
    }

    /// Removes and returns the lowest run of numbers within `range`.
    pub fn take(&mut self, range: &RangeInclusive<u64>) -> Option<Run<T>> {
        if range.is_empty() {
            return None;
        }
        let (&first, &last) = (range.start(), range.end());
        let straddling = self.0.range(..=first).next_back();
        let (&key, _) = straddling
            .filter(|(_, run)| run.last() >= first)
            .or_else(|| self.0.range(first..=last).next())?;
        let mut run = self.0.remove(&key)?;
        if run.first < first {
            let rest = run.split_off(first);
            self.insert(std::mem::replace(&mut run, rest));
        }
        if run.last() > last {
            self.insert(run.split_off(last + 1));
        }
        Some(run)
    }

    /// Removes and gives the runs that have this detail, in order.
    pub fn take_all(&mut self, detail: T) -> impl Iterator<Item = Run<T>> {
        let taken = self.0.extract_if(.., move |_, run| run.detail == detail);
        taken.map(|(_, run)| run)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Above all the numbers that are held.
    pub fn end(&self) -> u64 {
        self.0.values().next_back().map_or(0, |run| run.last() + 1)
    }

    pub fn forget(&mut self, detail: &T) {
        self.0.retain(|_, run| run.detail != *detail);
    }

    fn insert(&mut self, run: Run<T>) {
        self.0.insert(run.first, run);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_agree_with_a_plain_map() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut runs, mut plain) = (Runs::default(), BTreeMap::new());
        let mut partner = 0;
        for first in 0..5_000 {
            partner += 1 + u64::from(random.u8(..20) == 0);
            let detail = random.u8(..20) == 0;
            let len = 1;
            runs.add(Run {
                first,
                partner,
                len,
                detail,
            });
            plain.insert(first, (partner, detail));
            if random.u8(..10) == 0 {
                let start = first.saturating_sub(random.u64(..60));
                let range = start..=start + random.u64(..20);
                while let Some(run) = runs.take(&range) {
                    for (number, partner) in (run.first..).zip(run.partners()) {
                        assert!(range.contains(&number));
                        assert_eq!(plain.remove(&number), Some((partner, run.detail)));
                    }
                }
                assert_eq!(plain.range(range).count(), 0);
            }
        }
    }
}
