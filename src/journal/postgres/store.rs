//! The journal's interface. A read waits for the commit before it, so each fetches what is likely
//! to be asked for next.

use std::ops::Range;

use super::batch::Batch;
use super::cache::Cache;
use super::cell::{Cell, Row, row};
use super::rows::{self, missing, named};
use super::search;
use super::session::Query;
use super::tables::Table;
use super::tidy::Tidying;
use super::writer::Writer;
use crate::journal::*;
use crate::message::Millis;

const HISTORIES_PER_READ: u32 = 256;

/// The block that holds a place, and those after it, up to 128 blocks or about 512 KiB.
const READY_BLOCKS: &str = "
    SELECT id, seals, entries, data, first_place FROM (
        SELECT b.*, r.first_place,
               sum(octet_length(b.data)) OVER (ORDER BY r.first_place) - octet_length(b.data) AS ahead
        FROM (SELECT first_place, block FROM ready_blocks
              WHERE node = $1 AND first_place >= (
                  SELECT first_place FROM ready_blocks WHERE node = $1 AND first_place <= $2
                  ORDER BY first_place DESC LIMIT 1)
              ORDER BY first_place LIMIT 128) r
        CROSS JOIN LATERAL (SELECT * FROM blocks WHERE id = r.block LIMIT 1) b) found
    WHERE ahead < 524288";

/// The owners that have nothing in a table, of those that recovery asks about one by one.
const BARE_OWNERS: [(Table, &str); 2] = [
    (
        Table::Histories,
        "SELECT id FROM cursors
         WHERE (SELECT 1 FROM histories WHERE cursor = cursors.id LIMIT 1) IS NULL",
    ),
    (
        Table::Scheduled,
        "SELECT id FROM nodes
         WHERE (SELECT 1 FROM scheduled_blocks WHERE node = nodes.id AND merged = 1 LIMIT 1) IS NULL",
    ),
];

pub struct PostgresJournal {
    writer: Writer,
    unsent: Batch,
    /// Since the last commit.
    pub(super) has_written: bool,
    cache: Cache,
    pub(super) tidying: Tidying,
    /// Of the redo rows that are stored.
    pub(super) redo_ids: Range<u64>,
}

impl PostgresJournal {
    pub(super) fn new(writer: Writer) -> Self {
        Self {
            writer,
            unsent: Batch::default(),
            has_written: false,
            cache: Cache::default(),
            tidying: Tidying::default(),
            redo_ids: 0..0,
        }
    }

    pub(super) fn put(&mut self, table: Table, mut row: Row) {
        let rest = row.split_off(table.key_length());
        self.set(table, row, Some(rest));
    }

    /// Without the `rest` of a row, this deletes it.
    pub(super) fn set(&mut self, table: Table, key: Row, rest: Option<Row>) {
        let row = rest.map(|rest| key.iter().cloned().chain(rest).collect());
        self.cache.note_write(table, &key, row.as_ref());
        self.unsent.set(table, key, row);
        self.has_written = true;
    }

    pub(super) fn read_each(&mut self, queries: Vec<Query>) -> Result<Vec<Vec<Row>>> {
        if queries.is_empty() {
            return Ok(Vec::new());
        }
        Ok(self
            .writer
            .read(std::mem::take(&mut self.unsent), queries)?)
    }

    pub(super) fn read(&mut self, sql: impl Into<String>, parameters: Row) -> Result<Vec<Row>> {
        let mut results = self.read_each(vec![Query::new(sql, parameters)])?;
        Ok(results.pop().unwrap_or_default())
    }

    pub(super) fn rows(
        &mut self,
        table: Table,
        clauses: &str,
        parameters: Row,
    ) -> Result<Vec<Row>> {
        self.read(table.select(clauses), parameters)
    }

    /// Brings the rows with these keys, or the fact that there are none, into the cache.
    fn fetch(&mut self, table: Table, mut keys: Vec<Row>) -> Result<()> {
        keys.retain(|key| self.cache.get(table, key).is_none());
        let found = self.read_each(table.get(keys.iter()))?;
        for key in keys {
            self.cache.learn(table, key, None);
        }
        for rows in found {
            self.cache.learn_rows(table, rows);
        }
        Ok(())
    }

    fn get(&mut self, table: Table, key: Row) -> Result<Option<&Row>> {
        if self.cache.get(table, &key).is_none() {
            self.fetch(table, vec![key.clone()])?;
        }
        Ok(self.cache.get(table, &key).flatten())
    }

    fn is_bare(&self, table: Table, owner: u64) -> bool {
        self.cache.owned(table, owner).is_some_and(Vec::is_empty)
    }

    /// Reads in a few queries what the broker will ask for, address by address, as it starts.
    fn preload(&mut self, recovered: &Recovered) -> Result<()> {
        let addresses = recovered.addresses.iter().map(|(row, _)| row.id.0);
        for owner in addresses.chain(recovered.subscriptions.iter().map(|row| row.id.0)) {
            self.cache.owned_mut(Table::Spans, owner);
        }
        for span in self.rows(Table::Spans, "ORDER BY 1, 2, 3", Row::new())? {
            self.cache
                .owned_mut(Table::Spans, span[0].bits())
                .push(span);
        }
        for (table, sql) in BARE_OWNERS {
            for owner in self.read(sql, Row::new())? {
                self.cache.owned_mut(table, owner[0].bits());
            }
        }
        let unmerged = recovered.unmerged_blocks.iter().map(|row| row.head.block);
        let blocks = unmerged.chain(recovered.inbox.iter().map(|block| block.id));
        let keys: Vec<_> = blocks.map(|id| row![id.0]).collect();
        for block in self
            .read_each(Table::Blocks.get(keys.iter()))?
            .into_iter()
            .flatten()
        {
            self.cache.keep_block(block);
        }
        Ok(())
    }
}

impl Journal for PostgresJournal {
    fn write(&mut self, change: Change<'_>) -> Result<()> {
        self.apply(change)
    }

    fn commit(&mut self) -> Result<()> {
        self.cache.end_turn();
        if !std::mem::take(&mut self.has_written) {
            return Ok(self.writer.check()?);
        }
        Ok(self.writer.commit(std::mem::take(&mut self.unsent))?)
    }

    fn tidy(&mut self, now: Millis) -> Result<Option<Millis>> {
        self.tidy_slice(now)
    }

    fn foresee(&mut self, lookups: &mut dyn Iterator<Item = Lookup<'_>>) -> Result<()> {
        let (mut schedule_ids, mut seen) = (Vec::new(), Vec::new());
        for lookup in lookups {
            match lookup {
                Lookup::ScheduleId(address, name) => {
                    schedule_ids.push(named(address, name.as_bytes()))
                }
                Lookup::Seen(address, id) => seen.push(named(address, id)),
            }
        }
        self.fetch(Table::Seen, seen)?;
        self.fetch(Table::ScheduleIds, schedule_ids.clone())?;
        let slots = schedule_ids
            .iter()
            .filter_map(|key| self.cache.get(Table::ScheduleIds, key)?);
        let blocks = slots.map(|slot| row![rows::slot(slot).block.0]).collect();
        self.fetch(Table::Scheduled, blocks)
    }

    fn redo(&mut self) -> Result<Vec<Vec<u8>>> {
        let rows = self.rows(Table::Redo, "ORDER BY id", Row::new())?;
        if let (Some(first), Some(last)) = (rows.first(), rows.last()) {
            self.redo_ids = first[0].bits()..last[0].bits() + 1;
        }
        Ok(rows.iter().map(|row| row[1].bytes().into()).collect())
    }

    fn recover(&mut self) -> Result<Recovered> {
        let mut all = |table, clauses| self.rows(table, clauses, Row::new());
        let totals = all(Table::Totals, "ORDER BY id")?;
        let addresses = (all(Table::Nodes, "ORDER BY id")?.into_iter().zip(&totals))
            .map(|(node, totals)| Ok((rows::address(&node), rows::totals(totals)?)));
        let counter = all(Table::Counter, "")?;
        let numbering = all(Table::Numbering, "")?;
        let no_counter = || JournalError::Damaged("the counter of ids is missing".into());
        let subscriptions = all(Table::Cursors, "ORDER BY id")?;
        let unmerged = all(Table::Scheduled, "WHERE merged = 0 ORDER BY block")?;
        let (inbox, controls) = (
            all(Table::Inbox, "ORDER BY block")?,
            all(Table::Controls, "")?,
        );
        let orphans = all(Table::Orphans, "")?;
        let recovered = Recovered {
            next_id: counter.first().ok_or_else(no_counter)?[0].bits(),
            sequence_base: numbering.first().ok_or_else(no_counter)?[0].bits(),
            addresses: addresses.collect::<Result<_>>()?,
            subscriptions: subscriptions.iter().map(rows::subscription).collect(),
            unmerged_blocks: unmerged.iter().map(rows::scheduled_block).collect(),
            inbox: inbox.iter().map(rows::inbox_block).collect::<Result<_>>()?,
            controls: controls.iter().map(rows::control).collect::<Result<_>>()?,
        };
        self.tidying.orphans = orphans.iter().map(|row| row[0].bits()).collect();
        self.preload(&recovered)?;
        Ok(recovered)
    }

    fn spans(&mut self, owner: u64, kind: SpanKind) -> Result<Vec<(u64, Span)>> {
        let kind = Cell::Int(kind as i64);
        if let Some(spans) = self.cache.owned(Table::Spans, owner) {
            return Ok(spans
                .iter()
                .filter(|row| row[1] == kind)
                .map(rows::span)
                .collect());
        }
        let clauses = "WHERE owner = $1 AND kind = $2 ORDER BY first_word";
        let spans = self.rows(Table::Spans, clauses, row![owner, kind])?;
        Ok(spans.iter().map(rows::span).collect())
    }

    fn for_each_history(
        &mut self,
        subscription: SubscriptionId,
        visit: &mut dyn FnMut(Place, History),
    ) -> Result<()> {
        const PAGE: u32 = 16 * 1024;
        let mut from = (!self.is_bare(Table::Histories, subscription.0)).then_some(0);
        while let Some(place) = from {
            let page = self.histories_from(subscription, place, PAGE)?;
            from = page.get(PAGE as usize - 1).map(|last| last[1].bits() + 1);
            page.iter()
                .for_each(|row| visit(row[1].bits(), rows::history(row)));
        }
        Ok(())
    }

    fn block(&mut self, id: BlockId) -> Result<Block> {
        let row = match self.cache.take_block(id) {
            Some(row) => Some(row),
            None => self.rows(Table::Blocks, "WHERE id = $1", row![id.0])?.pop(),
        };
        Ok(rows::block(&row.ok_or_else(|| missing(id))?))
    }

    fn ready_block(&mut self, address: AddressId, place: Place) -> Result<(Place, BlockId)> {
        if self.cache.ready(address, place).is_none() {
            self.cache.make_room_for_blocks();
            for block in self.read(READY_BLOCKS, row![address.0, place])? {
                self.cache.keep_ready(address, block[4].bits(), block);
            }
        }
        let lost = || JournalError::Damaged(format!("no block holds the message at {place}"));
        self.cache.ready(address, place).ok_or_else(lost)
    }

    fn next_expiry(&mut self, address: AddressId) -> Result<Option<(Millis, Place)>> {
        let clauses = "WHERE node = $1 AND next_expiry IS NOT NULL
                       ORDER BY next_expiry, first_place LIMIT 1";
        let found = self.rows(Table::Expiries, clauses, row![address.0])?;
        Ok(found.first().map(|row| (row[2].int(), row[1].bits())))
    }

    fn history(&mut self, subscription: SubscriptionId, place: Place) -> Result<History> {
        let key = row![subscription.0, place];
        if self.cache.get(Table::Histories, &key).is_none() {
            let ahead = self.histories_from(subscription, place, HISTORIES_PER_READ)?;
            self.cache.learn_rows(Table::Histories, ahead);
        }
        let found = self.cache.get(Table::Histories, &key).flatten();
        let lost = || JournalError::Damaged(format!("the history at {place} is missing"));
        found.map(rows::history).ok_or_else(lost)
    }

    fn annotated(&mut self, subscription: SubscriptionId) -> Result<Vec<Place>> {
        let sql = "SELECT place FROM annotations WHERE cursor = $1";
        let found = self.read(sql, row![subscription.0])?;
        Ok(found.iter().map(|row| row[0].bits()).collect())
    }

    fn annotations(
        &mut self,
        subscription: SubscriptionId,
        place: Place,
    ) -> Result<Option<Vec<u8>>> {
        let clauses = "WHERE cursor = $1 AND place = $2";
        let found = self.rows(Table::Annotations, clauses, row![subscription.0, place])?;
        Ok(found.first().map(|row| row[2].bytes().to_vec()))
    }

    fn retries(
        &mut self,
        subscription: SubscriptionId,
        limit: u32,
    ) -> Result<Vec<(Millis, Place)>> {
        let clauses =
            "WHERE cursor = $1 AND retry_at IS NOT NULL ORDER BY retry_at, place LIMIT $2";
        let found = self.rows(Table::Histories, clauses, row![subscription.0, limit])?;
        let retries = found
            .iter()
            .map(|row| (row[6].int(), row[1].bits()))
            .collect();
        self.cache.learn_rows(Table::Histories, found);
        Ok(retries)
    }

    fn scheduled_block(&mut self, id: BlockId) -> Result<Option<ScheduledBlock>> {
        Ok(self
            .get(Table::Scheduled, row![id.0])?
            .map(rows::scheduled_block))
    }

    fn merged_blocks(
        &mut self,
        address: AddressId,
        from: Head,
        limit: u32,
    ) -> Result<Vec<ScheduledBlock>> {
        if self.is_bare(Table::Scheduled, address.0) {
            return Ok(Vec::new());
        }
        let clauses = "WHERE node = $1 AND merged = 1 AND (due, message) >= ($2, $3)
                       ORDER BY due, message, block LIMIT $4";
        let parameters = row![address.0, from.due, from.message, limit];
        let found = self.rows(Table::Scheduled, clauses, parameters)?;
        Ok(found.iter().map(rows::scheduled_block).collect())
    }

    fn scheduled_blocks_after(
        &mut self,
        after: BlockId,
        filter: &BlockFilter,
        limit: u32,
    ) -> Result<Vec<(ScheduledBlock, bool)>> {
        let found = self.read_each(vec![search::blocks_after(after, filter, limit)])?;
        let judged = |row: &Row| {
            (
                rows::scheduled_block(row),
                row.last().is_some_and(Cell::flag),
            )
        };
        Ok(found.iter().flatten().map(judged).collect())
    }

    fn schedule_id(&mut self, address: AddressId, name: &str) -> Result<Option<Slot>> {
        let found = self.get(Table::ScheduleIds, named(address, name.as_bytes()))?;
        Ok(found.map(rows::slot))
    }

    fn last_sequence(&mut self, address: AddressId, producer: &str) -> Result<Option<u64>> {
        let found = self.get(Table::Producers, named(address, producer.as_bytes()))?;
        Ok(found.map(|row| row[2].bits()))
    }

    fn seen(&mut self, address: AddressId, id: &[u8], now: Millis) -> Result<Option<u64>> {
        let found = self.get(Table::Seen, named(address, id))?;
        Ok(found
            .filter(|row| row[3].int() > now)
            .map(|row| row[2].bits()))
    }
}

impl PostgresJournal {
    fn histories_from(&mut self, id: SubscriptionId, from: Place, limit: u32) -> Result<Vec<Row>> {
        let clauses = "WHERE cursor = $1 AND place >= $2 ORDER BY place LIMIT $3";
        self.rows(Table::Histories, clauses, row![id.0, from, limit])
    }
}
