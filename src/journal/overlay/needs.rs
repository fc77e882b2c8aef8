//! Fetches what many addresses need from distant tables, in one trip for each kind of row.

use std::collections::BTreeSet;

use super::{EARLIEST, Overlay};
use crate::journal::Result;
use crate::journal::rows::*;
use crate::journal::tables::{self, Columns, Stored, blocks};

pub const READY_AT_OR_BEFORE: &str =
    "WHERE address = ?1 AND first_place <= ?2 ORDER BY first_place DESC LIMIT 1";
pub const PLACES_FROM: &str = "WHERE subscription = ?1 AND place >= ?2 ORDER BY place LIMIT ?3 + 0";
const HISTORIES_AHEAD: u64 = 32;

/// Whether meeting the need takes a read.
pub fn lacks(overlay: &Overlay, need: Need) -> bool {
    match need {
        Need::Ready(address, place) => overlay.ready_at_hand(address, place).is_none(),
        Need::Block(id) => !overlay.has_block(id),
        Need::History(id, place) => overlay.latest::<HistoryRow>(&(id, place)).is_none(),
        Need::Annotations(id, place) => overlay.latest::<AnnotationsRow>(&(id, place)).is_none(),
        Need::Retries(id) => overlay.lacks_page::<HistoryRow>(id.0),
        Need::Expiry(address, _) => overlay.lacks_page::<ReadyRow>(address.0),
    }
}

/// What is no longer there is passed over. So is a very large block, which is worth its own trip.
pub fn fetch(overlay: &mut Overlay, needs: impl Iterator<Item = Need>) -> Result<()> {
    let (mut ready, mut histories, mut annotations) = (Vec::new(), Vec::new(), Vec::new());
    let (mut retrying, mut expiring, mut ids) = (Vec::new(), Vec::new(), BTreeSet::new());
    for need in needs {
        match need {
            // Its block may be lacking even if its page is not.
            Need::Expiry(address, now) => expiring.push((address.0, now)),
            _ if !lacks(overlay, need) => {}
            Need::Ready(address, place) => ready.push((address, place)),
            Need::Block(id) => _ = ids.insert(id),
            Need::History(id, place) => histories.push((id, place, HISTORIES_AHEAD)),
            Need::Annotations(id, place) => annotations.push((id, place)),
            Need::Retries(id) => retrying.push(id.0),
        }
    }
    learn::<HistoryRow>(overlay, PLACES_FROM, &histories)?;
    overlay.fetch::<AnnotationsRow>(annotations)?;
    overlay.fetch_pages::<HistoryRow>(retrying)?;

    overlay.fetch_pages::<ReadyRow>(expiring.iter().map(|(owner, _)| *owner).collect())?;
    for (owner, now) in expiring {
        if !overlay.lacks_page::<ReadyRow>(owner) {
            let next = overlay.earliest::<ReadyRow>(owner, EARLIEST, 1)?.pop();
            let due = next.filter(|row| row.next_expiry <= Some(now));
            ids.extend(due.map(|row| row.block));
        }
    }

    learn::<ReadyRow>(overlay, READY_AT_OR_BEFORE, &ready)?;
    for (address, place) in ready {
        ids.extend(overlay.nearest_ready(address, place).map(|(_, id)| id));
    }

    overlay.trim_prefetched();
    ids.retain(|id| !overlay.has_block(*id));
    if !ids.is_empty() {
        let found = blocks::read_unless_huge(overlay.tables(), ids)?;
        overlay.keep_blocks(found);
    }
    Ok(())
}

fn learn<T: Stored>(overlay: &mut Overlay, clauses: &str, each: &[impl Columns]) -> Result<()> {
    if !each.is_empty() {
        let parameters = Vec::from_iter(each.iter().map(Columns::to_row));
        let sql = T::TABLE.select(clauses);
        for row in overlay.tables().rows_for_each(&sql, &parameters)? {
            overlay.learn(tables::decode::<T>(&row)?);
        }
    }
    Ok(())
}
