//! The annotations that consumers have added to a subscription's messages. The journal holds them;
//! memory knows only which places have some.

use crate::broker::place_set::PlaceSet;
use crate::broker::store::Store;
use crate::journal::{AnnotationsRow, Need, Place, Result, SubscriptionId};
use crate::message::{AddedAnnotations, Record};

pub struct Annotations {
    subscription: SubscriptionId,
    places: PlaceSet,
}

impl Annotations {
    pub fn new(subscription: SubscriptionId) -> Self {
        Self {
            subscription,
            places: PlaceSet::default(),
        }
    }

    pub fn recover(&mut self, store: &mut Store) -> Result<()> {
        let note = |row: AnnotationsRow| _ = self.places.insert(row.place);
        store.journal.for_each(self.subscription, note)
    }

    /// The most that they take in the journal.
    pub fn max_bytes(&self) -> u64 {
        self.places.len() * AddedAnnotations::MAX_BYTES as u64
    }

    #[inline]
    pub fn get(&self, store: &mut Store, place: Place) -> Result<Option<AddedAnnotations>> {
        if self.places.is_empty() || !self.places.contains(place) {
            return Ok(None);
        }
        let stored = store
            .journal
            .get::<AnnotationsRow>((self.subscription, place))?;
        Ok(stored.and_then(|row| AddedAnnotations::from_stored(row.added)))
    }

    pub fn puts_off(&self, store: &mut Store, place: Place) -> bool {
        self.places.contains(place) && store.puts_off(Need::Annotations(self.subscription, place))
    }

    /// Makes a record of the log what the subscription's consumers are to see.
    #[inline]
    pub fn apply(&self, store: &mut Store, place: Place, record: &mut Record) -> Result<()> {
        if let Some(added) = self.get(store, place)?.filter(|_| !record.damaged) {
            record.message = record.message.annotated(&added);
        }
        Ok(())
    }

    pub fn add(&mut self, store: &mut Store, place: Place, added: &AddedAnnotations) -> Result<()> {
        let merged = (self.get(store, place)?).map(|earlier| earlier.followed_by(added));
        let stored = merged.as_ref().unwrap_or(added).stored();
        self.places.insert(place);
        store.journal.put(AnnotationsRow {
            subscription: self.subscription,
            place,
            added: stored.into(),
        });
        Ok(())
    }

    pub fn remove(&mut self, store: &mut Store, place: Place) {
        if self.places.remove(place) {
            store
                .journal
                .delete::<AnnotationsRow>((self.subscription, place));
        }
    }
}
