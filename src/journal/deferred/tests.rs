//! The same changes go to a bare journal and to one that puts them off, and no read can tell.

use std::fmt::Debug;

use super::*;
use crate::journal::postgres::testing::TestDatabase;
use crate::message::{Kind, Message, Record};

const KINDS: [SpanKind; 3] = [SpanKind::Released, SpanKind::Settled, SpanKind::Delivered];
const EVERY_BLOCK: BlockFilter = BlockFilter {
    address: None,
    from: (0, 0),
    to: Millis::MAX,
    least_id: 0,
    greatest_id: u64::MAX,
    only_repeats: false,
};

/// Where a journal is kept, on the back end that the environment picks.
struct Home(tempfile::TempDir, Option<TestDatabase>);

impl Home {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap(), TestDatabase::chosen())
    }

    fn open(&mut self) -> Box<dyn Journal> {
        match &mut self.1 {
            Some(database) => Box::new(database.open()),
            None => Box::new(sqlite::open(&self.0.path().join("journal.db")).unwrap().0),
        }
    }

    fn count(&self, table: &str) -> u64 {
        let sql = format!("SELECT count(*) FROM {table}");
        if let Some(database) = &self.1 {
            return database.query(&sql).concat().parse().unwrap();
        }
        let db = rusqlite::Connection::open(self.0.path().join("journal.db")).unwrap();
        db.query_row(&sql, [], |row| row.get(0)).unwrap()
    }
}

/// What a broker would remember. Each address has one subscription, whose id follows its own.
#[derive(Clone, Default)]
struct Memory {
    last_id: u64,
    addresses: Vec<(AddressId, [Place; 2])>,
    /// With the number of messages in the block.
    ready: Vec<(AddressId, Place, BlockId, u64)>,
    scheduled: Vec<ScheduledBlock>,
    inbox: Vec<BlockId>,
}

struct Run {
    /// The bare journal, and the one that puts off.
    journals: Vec<Box<dyn Journal>>,
    homes: [Home; 2],
    memory: Memory,
    committed: Memory,
    now: Millis,
    seed: u64,
    random: fastrand::Rng,
    replayed_rows: usize,
}

fn subscription_of(address: AddressId) -> SubscriptionId {
    SubscriptionId(address.0 + 1)
}

fn take_any<T>(random: &mut fastrand::Rng, items: &mut Vec<T>) -> Option<T> {
    // The newest are the ones that are still pending.
    let least = items.len().saturating_sub(random.usize(1..20));
    (!items.is_empty()).then(|| items.remove(random.usize(least..items.len())))
}

impl Run {
    fn write(&mut self, change: Change<'_>) {
        for journal in &mut self.journals {
            journal.write(change).unwrap();
        }
    }

    #[track_caller]
    fn compare<T: Debug>(&mut self, read: impl Fn(&mut dyn Journal) -> Result<T>) {
        let [bare, deferring] = [0, 1].map(|it| read(&mut *self.journals[it]).unwrap());
        let seed = self.seed;
        assert_eq!(format!("{deferring:?}"), format!("{bare:?}"), "seed {seed}");
    }

    fn id(&mut self) -> u64 {
        self.memory.last_id += 1;
        self.memory.last_id
    }

    fn add_address(&mut self) {
        let (id, subscription) = (AddressId(self.id()), SubscriptionId(self.id()));
        self.write(Change::AddAddress(&AddressRow {
            id,
            name: id.0.to_string(),
            kind: Kind::Topic,
            temporary: false,
        }));
        let row = SubscriptionRow::named(subscription, id, "all");
        self.write(Change::PutSubscription(&row));
        self.memory.addresses.push((id, [0, 1 << 56]));
    }

    fn drop_address(&mut self, index: usize) {
        let (address, _) = self.memory.addresses.remove(index);
        self.memory.ready.retain(|block| block.0 != address);
        let rows = (self.memory.scheduled).extract_if(.., |row| row.address == address);
        for row in rows.filter(|row| !row.merged).collect::<Vec<_>>() {
            self.write(Change::DropScheduled(row.head.block));
        }
        self.write(Change::DropSubscription(subscription_of(address)));
        self.write(Change::DropAddress(address));
    }

    /// Some are small enough for a redo row, and some are not.
    fn add_block(&mut self) -> (BlockId, u64) {
        let (id, count) = (self.id(), [1, 2, 64][self.random.usize(..3)]);
        let body = format!("{{}}{id}{}", " ".repeat(self.random.usize(..120)));
        let record = Record::new(id, self.now, Message::from_stored(body.into(), 2));
        let block = Block::new(vec![record; count]);
        self.write(Change::AddBlock(BlockId(id), &block));
        (BlockId(id), count as u64)
    }

    fn expiry(&mut self) -> Option<Millis> {
        self.random.bool().then(|| self.random.i64(0..1 << 40))
    }

    fn change_ready(&mut self, index: usize) {
        let (action, next_expiry) = (self.random.u8(..20), self.expiry());
        if action < 10 {
            let (block, count) = self.add_block();
            let (address, ends) = &mut self.memory.addresses[index];
            let (address, end) = (*address, &mut ends[self.random.usize(..2)]);
            let first = std::mem::replace(end, *end + count);
            self.memory.ready.push((address, first, block, count));
            return self.write(Change::AddReady {
                address,
                first,
                block,
                next_expiry,
            });
        }
        let Some(ready) = take_any(&mut self.random, &mut self.memory.ready) else {
            return;
        };
        let (address, first, block, _) = ready;
        self.compare_ready(ready);
        if action > 10 {
            return self.write(Change::DropReady {
                address,
                first,
                block,
            });
        }
        self.memory.ready.push(ready);
        self.write(Change::NextExpiry {
            address,
            first,
            next_expiry,
        });
    }

    fn change_schedule(&mut self, address: AddressId) {
        let (action, due) = (self.random.u8(..5), self.random.i64(0..1000));
        let mut row = if action < 2 {
            let (block, count) = self.add_block();
            let message = block.0;
            ScheduledBlock {
                address,
                head: Head {
                    due,
                    message,
                    block,
                },
                merged: self.random.bool(),
                size: count as u32,
                pending: 1,
                bounds: Bounds::of([((1000, message), false)].into_iter()),
            }
        } else if let Some(row) = take_any(&mut self.random, &mut self.memory.scheduled) {
            row
        } else {
            return;
        };
        let id = row.head.block;
        self.compare_block(id);
        if action > 2 {
            self.write(Change::DropScheduled(id));
        } else {
            (row.head.due, row.pending) = (due, self.random.u64(1..));
            self.write(Change::PutScheduled(&row));
            self.memory.scheduled.push(row);
        }
        self.compare(|journal| journal.scheduled_block(id));
    }

    fn change_inbox(&mut self, address: AddressId) {
        if self.random.bool() {
            let (id, _) = self.add_block();
            self.write(Change::Inbox(id, Some(&[(address, id)])));
            self.memory.inbox.push(id);
        } else if let Some(id) = take_any(&mut self.random, &mut self.memory.inbox) {
            self.write(Change::Inbox(id, None));
        }
    }

    fn change_counts(&mut self, address: AddressId) {
        let (ready, first_word) = (self.random.u64(..1000), self.random.u64(..4));
        let span = self.random.bool().then(|| Span {
            last_word: first_word,
            bits: self.random.u64(..),
        });
        let kind = KINDS[self.random.usize(..3)];
        self.write(Change::Span {
            owner: address.0,
            kind,
            first_word,
            span,
        });
        let totals = Totals {
            ready,
            ..Totals::default()
        };
        self.write(Change::Totals(address, &totals));
        self.write(Change::Backlog(subscription_of(address), ready));
    }

    fn compare_block(&mut self, id: BlockId) {
        self.compare(|journal| Ok(journal.block(id)?.encode().unwrap()));
    }

    fn compare_ready(&mut self, (address, first, id, count): (AddressId, Place, BlockId, u64)) {
        for place in [first, first + count - 1] {
            self.compare(|journal| journal.ready_block(address, place));
        }
        self.compare_block(id);
    }

    /// Each of these may make the tables catch up.
    fn compare_search(&mut self, address: AddressId) {
        let from = Head {
            due: self.random.i64(0..1000),
            message: 0,
            block: BlockId(0),
        };
        match self.random.u8(..3) {
            0 => self.compare(|journal| journal.next_expiry(address)),
            1 => self.compare(|journal| journal.merged_blocks(address, from, 8)),
            _ => self.compare(|journal| {
                let mut rows = journal.scheduled_blocks_after(BlockId(0), &EVERY_BLOCK, 9999)?;
                // The two sweep up after a deleted address at different times.
                rows.retain(|(_, passes)| *passes);
                Ok(rows)
            }),
        }
    }

    fn commit(&mut self, pause: Millis) {
        self.now += pause;
        for journal in &mut self.journals {
            journal.tidy(self.now).unwrap();
            journal.commit().unwrap();
        }
        self.committed = self.memory.clone();
    }

    /// Loses what is not committed.
    fn restart(&mut self) {
        self.journals.clear();
        let [bare, mut tables] = self.homes.each_mut().map(Home::open);
        self.replayed_rows += tables.redo().unwrap().len();
        self.journals = vec![bare, Box::new(Deferring::new(tables))];
        self.memory = self.committed.clone();
        self.compare(|journal| journal.recover());
        let memory = self.memory.clone();
        for (address, _) in memory.addresses {
            for kind in KINDS {
                self.compare(|journal| journal.spans(address.0, kind));
            }
        }
        (memory.ready.into_iter()).for_each(|ready| self.compare_ready(ready));
        for id in memory.scheduled.iter().map(|row| row.head.block) {
            self.compare(|journal| journal.scheduled_block(id));
            self.compare_block(id);
        }
        (memory.inbox.into_iter()).for_each(|id| self.compare_block(id));
    }

    fn act(&mut self) {
        if self.memory.addresses.len() < 3 {
            return self.add_address();
        }
        let index = self.random.usize(..3);
        let address = self.memory.addresses[index].0;
        match self.random.u16(..1000) {
            0..3 => self.drop_address(index),
            3..13 => self.restart(),
            13..25 => self.compare_search(address),
            25..28 => self.commit(QUIET),
            28..30 => self.commit(-MAX_LAG),
            30..300 => self.commit(3),
            300..550 => self.change_ready(index),
            550..800 => self.change_schedule(address),
            800..880 => self.change_inbox(address),
            _ => self.change_counts(address),
        }
    }
}

#[test]
fn it_behaves_as_the_bare_journal_does() {
    for seed in 1..=3 {
        let mut run = Run {
            journals: Vec::new(),
            homes: [Home::new(), Home::new()],
            memory: Memory::default(),
            committed: Memory::default(),
            now: 1_000_000,
            seed,
            random: fastrand::Rng::with_seed(seed),
            replayed_rows: 0,
        };
        run.restart();
        (0..2000).for_each(|_| run.act());
        assert!(run.replayed_rows > 20, "seed {seed}");

        // Once all is swept, neither has a row that the other lacks.
        (0..100).for_each(|_| run.commit(1000));
        let [bare, deferring] = run.homes.each_ref().map(|home| {
            [
                "orphans",
                "redo",
                "blocks",
                "ready_blocks",
                "scheduled_blocks",
                "inbox",
                "spans",
            ]
            .map(|table| home.count(table))
        });
        assert_eq!((deferring, &bare[..2]), (bare, &[0, 0][..]), "seed {seed}");
    }
}

#[test]
fn a_consumed_block_leaves_with_the_next_large_one_or_on_catching_up() {
    let mut home = Home::new();
    let mut journal = Deferring::new(home.open());
    let message = Message::from_stored(vec![b' '; 5000].into(), 0);
    let (address, large) = (AddressId(1), Block::new(vec![Record::new(1, 0, message)]));
    for first in 0..3 {
        let block = BlockId(first + 2);
        journal.write(Change::AddBlock(block, &large)).unwrap();
        let next_expiry = None;
        for change in [
            Change::AddReady {
                address,
                first,
                block,
                next_expiry,
            },
            Change::DropReady {
                address,
                first,
                block,
            },
        ] {
            journal.write(change).unwrap();
            journal.commit().unwrap();
        }
        assert!(journal.block(block).is_ok());
        assert!(journal.block(BlockId(first + 1)).is_err());
    }
    journal.catch_up().unwrap();
    assert!(journal.block(BlockId(4)).is_err());
}
