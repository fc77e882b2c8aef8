//! Sets of places that stay small whether they are contiguous or scattered.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::journal::{Place, Span};

const FULL: u64 = u64::MAX;

/// A bitmap in which empty words take no memory and neighbouring full words share one span.
#[derive(Debug, Clone, Default)]
pub struct PlaceSet {
    spans: BTreeMap<u64, Span>,
    len: u64,
    /// For a set that is kept in the journal: the spans that differ from it,
    /// and whether the journal has a row for each.
    #[expect(
        clippy::box_collection,
        reason = "each subscription has many sets, and stores two"
    )]
    changes: Option<Box<BTreeMap<u64, bool>>>,
}

/// The places of the bits that are set in word `word`.
pub fn places_in(word: u64, mut bits: u64) -> impl Iterator<Item = Place> {
    std::iter::from_fn(move || {
        let place = (bits != 0).then(|| word * 64 + u64::from(bits.trailing_zeros()));
        bits &= bits.wrapping_sub(1);
        place
    })
}

/// The bits of word `word` whose places are below `end`.
pub fn bits_below(word: u64, end: Place) -> u64 {
    match end.saturating_sub(word * 64) {
        count @ 0..64 => (1 << count) - 1,
        _ => FULL,
    }
}

fn span_len(first_word: u64, span: Span) -> u64 {
    (span.last_word - first_word + 1) * u64::from(span.bits.count_ones())
}

impl PlaceSet {
    /// A set that reports its changes since it was these spans.
    pub fn stored(spans: Vec<(u64, Span)>) -> Self {
        let len = spans
            .iter()
            .map(|&(first, span)| span_len(first, span))
            .sum();
        Self {
            spans: spans.into_iter().collect(),
            len,
            changes: Some(Box::default()),
        }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// What its memory is proportional to.
    pub fn spans(&self) -> usize {
        self.spans.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn word(&self, word: u64) -> u64 {
        self.span_over(word).map_or(0, |(_, span)| span.bits)
    }

    pub fn contains(&self, place: Place) -> bool {
        self.word(place / 64) >> (place % 64) & 1 == 1
    }

    /// Says whether the place was new.
    pub fn insert(&mut self, place: Place) -> bool {
        self.update_word(place / 64, |bits| bits | 1 << (place % 64))
    }

    /// Says whether the place was there.
    pub fn remove(&mut self, place: Place) -> bool {
        !self.is_empty() && self.update_word(place / 64, |bits| bits & !(1 << (place % 64)))
    }

    pub fn insert_range(&mut self, places: Range<Place>) {
        if places.is_empty() {
            return;
        }
        let (first, last) = (places.start / 64, (places.end - 1) / 64);
        if last > first + 1 {
            self.fill(first + 1, last - 1);
        }
        for word in [first, last] {
            self.update_word(word, |bits| {
                bits | bits_below(word, places.end) & !bits_below(word, places.start)
            });
        }
    }

    pub fn insert_all(&mut self, other: &Self) {
        for (&first, span) in &other.spans {
            if span.bits == FULL {
                self.fill(first, span.last_word);
            } else {
                self.update_word(first, |bits| bits | span.bits);
            }
        }
    }

    /// Says whether the word changed.
    pub fn update_word(&mut self, word: u64, update: impl FnOnce(u64) -> u64) -> bool {
        let around = self.span_over(word);
        let old = around.map_or(0, |(_, span)| span.bits);
        let bits = update(old);
        if bits == old {
            return false;
        }
        if bits == FULL {
            self.fill(word, word);
            return true;
        }
        if bits != 0
            && old != FULL
            && let Some(span) = self.spans.get_mut(&word)
        {
            span.bits = bits;
            self.len = self.len + u64::from(bits.count_ones()) - u64::from(old.count_ones());
            self.note_change(word, true);
            return true;
        }
        if let Some((first, span)) = around {
            if first < word {
                self.put(
                    first,
                    Some(Span {
                        last_word: word - 1,
                        bits: FULL,
                    }),
                );
            }
            if span.last_word > word {
                self.put(word + 1, Some(span));
            }
        }
        self.put(
            word,
            (bits != 0).then_some(Span {
                last_word: word,
                bits,
            }),
        );
        true
    }

    pub fn first(&self) -> Option<Place> {
        let (&word, span) = self.spans.first_key_value()?;
        places_in(word, span.bits).next()
    }

    pub fn last(&self) -> Option<Place> {
        let (_, span) = self.spans.last_key_value()?;
        Some(span.last_word * 64 + u64::from(span.bits.checked_ilog2()?))
    }

    /// The first place in the set from `from` on.
    pub fn next_present(&self, from: Place) -> Option<Place> {
        let word = from / 64;
        places_in(word, self.word(word) & !bits_below(word, from))
            .next()
            .or_else(|| {
                if self.word(word + 1) != 0 {
                    return places_in(word + 1, self.word(word + 1)).next();
                }
                let (&first, span) = self.spans.range(word + 1..).next()?;
                places_in(first, span.bits).next()
            })
    }

    /// The first place outside the set from `from` on.
    pub fn next_absent(&self, mut from: Place) -> Place {
        while let Some((_, span)) = self.span_over(from / 64) {
            let word = from / 64;
            match places_in(word, !span.bits & !bits_below(word, from)).next() {
                Some(place) => return place,
                None => from = (span.last_word + 1) * 64,
            }
        }
        from
    }

    /// The words that are neither empty nor full, with their bits.
    pub fn partial_words(&self) -> impl Iterator<Item = (u64, u64)> {
        let words = self.spans.iter().map(|(&word, span)| (word, span.bits));
        words.filter(|(_, bits)| *bits != FULL)
    }

    /// The spans to write, and with `None` those to delete, since the last call.
    pub fn take_changes(&mut self) -> impl Iterator<Item = (u64, Option<Span>)> + '_ {
        let changes = self
            .changes
            .as_deref_mut()
            .map(std::mem::take)
            .unwrap_or_default();
        changes.into_iter().filter_map(|(first, is_stored)| {
            let span = self.spans.get(&first).copied();
            (is_stored || span.is_some()).then_some((first, span))
        })
    }

    fn span_over(&self, word: u64) -> Option<(u64, Span)> {
        // Most work is at the end of a set, which is found without a search.
        let (&first, &span) = match self.spans.last_key_value()? {
            last if *last.0 <= word => last,
            _ => self.spans.range(..=word).next_back()?,
        };
        (span.last_word >= word).then_some((first, span))
    }

    /// Makes the words full, as one span with any full neighbours.
    fn fill(&mut self, mut first: u64, mut last: u64) {
        let full_span = |word| self.span_over(word).filter(|(_, span)| span.bits == FULL);
        if let Some((start, _)) = first.checked_sub(1).and_then(full_span) {
            first = start;
        }
        if let Some((_, span)) = full_span(last + 1) {
            last = span.last_word;
        }
        while let Some((&covered, _)) = self.spans.range(first..=last).next_back() {
            self.put(covered, None);
        }
        self.put(
            first,
            Some(Span {
                last_word: last,
                bits: FULL,
            }),
        );
    }

    fn put(&mut self, first: u64, span: Option<Span>) {
        let old = match span {
            Some(span) => self.spans.insert(first, span),
            None => self.spans.remove(&first),
        };
        self.len += span.map_or(0, |span| span_len(first, span));
        self.len -= old.map_or(0, |old| span_len(first, old));
        self.note_change(first, old.is_some());
    }

    fn note_change(&mut self, first: u64, existed: bool) {
        if let Some(changes) = &mut self.changes
            && changes
                .last_key_value()
                .is_none_or(|(last, _)| *last != first)
        {
            changes.entry(first).or_insert(existed);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn agrees_with_a_plain_set_and_with_its_saved_changes() {
        for seed in 0..60 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut set, mut model) = (PlaceSet::stored(Vec::new()), BTreeSet::new());
            let mut saved = BTreeMap::new();
            for _ in 0..200 {
                let place = random.u64(0..900);
                match random.u8(0..10) {
                    0 => {
                        let range = place..place + random.u64(0..300);
                        let mut other = PlaceSet::default();
                        other.insert_range(range.clone());
                        set.insert_all(&other);
                        model.extend(range);
                    }
                    1..5 => assert_eq!(set.insert(place), model.insert(place)),
                    5..9 => assert_eq!(set.remove(place), model.remove(&place)),
                    _ => {
                        for (first, span) in set.take_changes() {
                            match span {
                                Some(span) => drop(saved.insert(first, span)),
                                None => assert!(saved.remove(&first).is_some()),
                            }
                        }
                        assert_eq!(saved, set.spans, "seed {seed}");
                    }
                }
                let from = random.u64(0..1300);
                assert_eq!(set.len(), model.len() as u64, "seed {seed}");
                assert_eq!(set.first(), model.first().copied());
                assert_eq!(set.next_present(from), model.range(from..).next().copied());
                assert_eq!(
                    Some(set.next_absent(from)),
                    (from..).find(|p| !model.contains(p))
                );
            }
        }
    }

    #[test]
    fn a_long_run_is_two_spans() {
        let mut set = PlaceSet::default();
        for place in 0..100_001 {
            set.insert(place);
        }
        assert_eq!(set.spans.len(), 2);
    }
}
