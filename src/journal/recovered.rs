//! What a broker reads from the tables as it starts.

use rustc_hash::{FxHashMap, FxHashSet};

use super::rows::*;
use super::tables::{NUMBERING, Reader, Stored, all, select, values};
use super::{Control, JournalError, Result};

#[derive(Debug, Default)]
pub struct Recovered {
    pub next_id: u64,
    /// What ids and sequence numbers count from. It is 0 until the journal has been restored.
    pub sequence_base: u64,
    pub addresses: Vec<(AddressRow, Totals)>,
    pub subscriptions: Vec<SubscriptionRow>,
    pub unmerged_blocks: Vec<ScheduledBlock>,
    pub controls: Vec<(String, Control)>,
}

/// What each address and subscription will ask about, read for all of them at once.
pub(super) struct Owned {
    pub spans: FxHashMap<(u64, SpanKind), Vec<(u64, Span)>>,
    pub with_histories: FxHashSet<SubscriptionId>,
    pub without_merged_blocks: FxHashSet<AddressId>,
}

pub(super) fn addresses(db: &mut dyn Reader) -> Result<Vec<(AddressRow, Totals)>> {
    let totals = all::<TotalsRow>(db)?.into_iter();
    let totals = FxHashMap::from_iter(totals.map(|row| (row.address, row.totals)));
    let with_totals = |row: AddressRow| match totals.get(&row.id) {
        Some(totals) => Ok((row, *totals)),
        None => Err(JournalError::Damaged(format!(
            "the counts of {:?} are missing",
            row.name
        ))),
    };
    all(db)?.into_iter().map(with_totals).collect()
}

pub(super) fn recover(db: &mut dyn Reader) -> Result<(Recovered, Owned)> {
    let controls = all::<ControlRow>(db)?.into_iter();
    let sequence_base = NUMBERING.only(db)?;
    let IdCounter { reserved_below } = IdCounter::TABLE.only(db)?;
    let recovered = Recovered {
        next_id: reserved_below.max(sequence_base),
        sequence_base,
        addresses: addresses(db)?,
        subscriptions: all(db)?,
        unmerged_blocks: select(db, "WHERE merged = 0 ORDER BY block", ())?,
        controls: controls.map(|row| (row.address, row.control)).collect(),
    };
    let mut spans: FxHashMap<_, Vec<_>> = FxHashMap::default();
    for row in all::<SpanRow>(db)? {
        (spans.entry((row.owner, row.kind)).or_default()).push((row.first_word, row.span));
    }
    let with_histories = "SELECT id FROM stored_subscriptions
        WHERE (SELECT 1 FROM histories WHERE subscription = id LIMIT 1) IS NOT NULL";
    let without_merged_blocks = "SELECT id FROM stored_addresses
        WHERE (SELECT 1 FROM scheduled_blocks WHERE address = id AND merged = 1 LIMIT 1) IS NULL";
    let owned = Owned {
        spans,
        with_histories: FxHashSet::from_iter(values(db, with_histories, ())?),
        without_merged_blocks: FxHashSet::from_iter(values(db, without_merged_blocks, ())?),
    };
    Ok((recovered, owned))
}
