//! The journal against plain maps, whatever is in a layer, in the log or in the tables.

use std::collections::BTreeMap;

use super::testing::{Home, Storage};
use super::*;
use crate::message::{Kind, Message, Record};
use crate::threshold::LOWERED;

const ADDRESS: AddressId = AddressId(1);
const SUBSCRIPTION: SubscriptionId = SubscriptionId(2);

#[derive(Default)]
struct Model {
    blocks: BTreeMap<BlockId, Vec<Record>>,
    ready: BTreeMap<Place, ReadyRow>,
    scheduled: BTreeMap<BlockId, ScheduledBlock>,
    histories: BTreeMap<Place, HistoryRow>,
    names: BTreeMap<String, Slot>,
}

struct Run {
    journal: Journal,
    storage: Storage,
    random: fastrand::Rng,
    model: Model,
    last_id: u64,
    now: Millis,
}

fn start(home: &Home) -> (Storage, Journal) {
    let (storage, (journal, _)) = Storage::start(home.open()).unwrap();
    (storage, journal)
}

fn record(id: u64, size: usize) -> Record {
    let stored = format!("{{}}{id:size$}");
    Record::new(id, 5, Message::from_stored(stored.into(), 2))
}

impl Run {
    fn id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn any<K: Clone, V>(random: &mut fastrand::Rng, map: &BTreeMap<K, V>) -> Option<K> {
        random.choice(map.keys()).cloned()
    }

    fn time(&mut self) -> Option<Millis> {
        (self.random.u8(..4) > 0).then(|| self.random.i64(0..20))
    }

    /// Of new messages, or of the same as another block.
    fn add_block(&mut self) -> (BlockId, Vec<Record>) {
        let id = BlockId(self.id());
        let records = match (
            self.random.u8(..6),
            Self::any(&mut self.random, &self.model.blocks),
        ) {
            (0, _) => vec![record(self.id(), 17_000)],
            (1 | 2, Some(source)) => {
                let block = self.journal.block(source).unwrap();
                self.journal.share_body(&block);
                block.records().to_vec()
            }
            _ => Vec::from_iter((0..self.random.u8(1..5)).map(|_| record(self.id(), 20))),
        };
        self.journal.add_block(id, Block::new(records.clone()));
        self.model.blocks.insert(id, records.clone());
        (id, records)
    }

    fn delete_block(&mut self, id: BlockId) {
        self.journal.delete_block(id);
        self.model.blocks.remove(&id);
    }

    fn edit(&mut self) {
        let ready = Self::any(&mut self.random, &self.model.ready);
        let scheduled = Self::any(&mut self.random, &self.model.scheduled);
        let place = self.random.u64(..40);
        match (self.random.u8(..10), ready, scheduled) {
            (0 | 1, ..) => {
                // The same place is used again, as compaction does.
                let first = place * 4;
                if let Some(old) = self.model.ready.remove(&first) {
                    self.journal.delete::<ReadyRow>((ADDRESS, first));
                    self.delete_block(old.block);
                }
                if self.random.u8(..3) > 0 {
                    let row = ReadyRow {
                        address: ADDRESS,
                        first,
                        block: self.add_block().0,
                        next_expiry: self.time(),
                    };
                    self.journal.add(row.clone());
                    self.model.ready.insert(first, row);
                }
            }
            (2, Some(first), _) => {
                let next_expiry = self.time();
                let row = self.model.ready.get_mut(&first).unwrap();
                row.next_expiry = next_expiry;
                self.journal.put(row.clone());
            }
            (3, ..) => {
                let (id, records) = self.add_block();
                let row = ScheduledBlock::of(ADDRESS, id, &records, self.random.u8(..4) > 0);
                self.journal.add(row);
                self.model.scheduled.insert(id, row);
            }
            (4, _, Some(id)) if self.random.bool() => {
                let row = self.model.scheduled.get_mut(&id).unwrap();
                row.head.due = self.random.i64(0..20);
                self.journal.put(*row);
            }
            (4 | 5, _, Some(id)) => {
                self.journal.delete::<ScheduledBlock>(id);
                self.model.scheduled.remove(&id);
                self.delete_block(id);
            }
            (6, ..) if self.random.u8(..3) == 0 => {
                self.journal.delete::<HistoryRow>((SUBSCRIPTION, place));
                self.model.histories.remove(&place);
            }
            (6 | 7, ..) => {
                let history = History {
                    retry_at: self.time(),
                    ..History::default()
                };
                let row = HistoryRow {
                    subscription: SUBSCRIPTION,
                    place,
                    history,
                };
                self.journal.put(row.clone());
                self.model.histories.insert(place, row);
            }
            _ => {
                let (name, block) = (place.to_string(), BlockId(self.id()));
                let (index, bytes) = (self.random.u32(..64), 9);
                let slot = self.random.bool().then_some(Slot {
                    block,
                    index,
                    bytes,
                });
                self.journal.set_schedule_id(ADDRESS, &name, slot);
                self.model.names.remove(&name);
                self.model.names.extend(slot.map(|slot| (name, slot)));
            }
        }
    }

    fn compare(&mut self) {
        let (journal, model, limit) = (&mut self.journal, &self.model, self.random.usize(1..6));
        if let Some(first) = Self::any(&mut self.random, &model.ready) {
            let id = model.ready[&first].block;
            let place = first + self.random.u64(..model.blocks[&id].len() as u64);
            assert_eq!(journal.ready_block(ADDRESS, place).unwrap(), (first, id));
            assert_eq!(journal.block(id).unwrap().records(), model.blocks[&id]);
        }
        let expiring = model.ready.values().filter(|row| row.point().is_some());
        let next = journal.next_expiry(ADDRESS).unwrap();
        assert_eq!(next.as_ref(), expiring.min_by_key(|row| row.point()));

        let mut retries = Vec::from_iter(model.histories.values().cloned());
        retries.retain(|row| row.history.retry_at.is_some());
        retries.sort_by_key(|row| (row.history.retry_at, row.place));
        retries.truncate(limit);
        assert_eq!(journal.retries(SUBSCRIPTION, limit).unwrap(), retries);

        let from = Head {
            due: self.random.i64(0..20),
            message: 0,
            block: BlockId(0),
        };
        let mut merged = Vec::from_iter(model.scheduled.values().copied());
        merged.retain(|row| row.merged && row.head >= from);
        merged.sort_by_key(|row| row.head);
        merged.truncate(limit);
        assert_eq!(journal.merged_blocks(ADDRESS, from, limit).unwrap(), merged);

        let after = BlockId(self.random.u64(..=self.last_id));
        let found = journal.scheduled_blocks_after(after, limit).unwrap();
        let later = model.scheduled.range(BlockId(after.0 + 1)..);
        assert!((later.take(found.len().max(1)).map(|(_, row)| row)).eq(&found));

        let name = self.random.u64(..40).to_string();
        let slot = journal.schedule_id(ADDRESS, &name).unwrap();
        assert_eq!(slot.as_ref(), model.names.get(&name));
    }

    fn end_turn(&mut self) {
        self.now += self.random.i64(0..80);
        let commit = self.journal.commit(self.now).unwrap();
        self.storage.append(commit).unwrap();
    }
}

#[test]
fn reads_agree_with_plain_maps_across_layers_and_crashes() {
    for seed in 0..6 {
        let (home, mut random) = (Home::in_memory(), fastrand::Rng::with_seed(seed));
        LOWERED.set(if seed % 2 == 0 {
            u64::MAX
        } else {
            random.u64(..)
        });
        let (storage, mut journal) = start(&home);
        journal.add_address(AddressRow {
            id: ADDRESS,
            name: "q".into(),
            kind: Kind::Queue,
            temporary: false,
        });
        let mut run = Run {
            journal,
            storage,
            random,
            model: Model::default(),
            last_id: 2,
            now: 0,
        };
        for _ in 0..2500 {
            match run.random.u16(..400) {
                0 => {
                    run.end_turn();
                    drop((run.journal, run.storage));
                    (run.storage, run.journal) = start(&home);
                }
                // In the middle of a turn, too.
                1..15 => run.storage.apply(run.now).unwrap(),
                15..60 => run.end_turn(),
                60..160 => run.compare(),
                _ => run.edit(),
            }
        }
        while run.journal.deadline().is_some() || run.now % 7 > 0 {
            run.storage.apply(run.now).unwrap();
            run.end_turn();
        }
        run.storage.catch_up(&mut run.journal, run.now, run.now);
        let large = (run.model.blocks.values()).filter(|it| Block::is_large(&it[0].message));
        let bodies = BTreeMap::from_iter(large.map(|records| (records[0].id, ())));
        let counts = "SELECT (SELECT count(*) FROM blocks), (SELECT count(*) FROM bodies),
                             (SELECT count(*) FROM schedule_ids), (SELECT count(*) FROM id_changes)";
        let (blocks, names) = (run.model.blocks.len(), run.model.names.len());
        let expected = format!("{blocks}|{}|{names}|0", bodies.len());
        assert_eq!(home.query(counts), [expected], "seed {seed}");
    }
    LOWERED.set(0);
}

#[test]
fn what_is_deleted_within_its_layer_never_reaches_a_table() {
    let (_storage, mut journal) = start(&Home::in_memory());
    let block = BlockId(7);
    journal.add_block(block, Block::new(vec![record(1, 20_000)]));
    journal.add(ReadyRow {
        address: ADDRESS,
        first: 0,
        block,
        next_expiry: Some(5),
    });
    journal.commit(0).unwrap();
    journal.delete::<ReadyRow>((ADDRESS, 0));
    journal.delete_block(block);
    let Some(Boundary::Layer(_, layer)) = journal.commit(1000).unwrap().boundary else {
        panic!("the layer has not ended");
    };
    assert_eq!(layer.weight(), 0);
}

/// A broker must read the frames and rows that an older one left when it was killed.
#[test]
fn the_encoding_of_edits_and_the_checksum_of_rows_are_fixed() {
    let (_storage, mut journal) = start(&Home::in_memory());
    let (address, subscription, block, name) =
        (ADDRESS, SUBSCRIPTION, BlockId(3), NameHash([7; 16]));
    let full = Record {
        sequence: 2,
        due_at: Some(3),
        expires_at: Some(4),
        order_key: Some(6),
        tick: 7,
        first_id: 8,
        named: true,
        delivery_limit: Some(9),
        origin: Some(10),
        ..record(1, 4)
    };
    let row = ScheduledBlock::of(address, block, std::slice::from_ref(&full), true);
    let small = journal.add_block(block, Block::new(vec![full.clone()]));
    journal.gather(block, vec![full]);
    journal.keep_damaged(block, &small).unwrap();
    journal.delete_block(block);
    journal.put(IdCounter { reserved_below: 5 });
    journal.add_address(AddressRow {
        id: address,
        name: "t".into(),
        kind: Kind::Topic,
        temporary: true,
    });
    journal.put(SubscriptionRow::named(subscription, address, "s"));
    journal.put(BacklogRow {
        subscription,
        backlog: 4,
    });
    journal.add(ReadyRow {
        address,
        first: 4,
        block,
        next_expiry: Some(5),
    });
    let span = Span {
        last_word: 4,
        bits: 300,
    };
    journal.put(SpanRow {
        owner: 1,
        kind: SpanKind::Settled,
        first_word: 3,
        span,
    });
    let history = History {
        delivery_count: 1,
        attempts: 2,
        releases: 3,
        order_key: Some(4),
        retry_at: Some(5),
    };
    journal.put(HistoryRow {
        subscription,
        place: 6,
        history,
    });
    journal.put(AnnotationsRow {
        subscription,
        place: 6,
        added: vec![8],
    });
    journal.add(row);
    let slot = Slot {
        block,
        index: 4,
        bytes: 5,
    };
    journal.put(ScheduleIdRow {
        address,
        name,
        slot,
    });
    journal.set_schedule_id(address, "id", Some(slot));
    journal.put(IdSweep {
        lap: 2,
        address: Some(address),
        name: Some(name),
    });
    journal.put(ProducerRow {
        address,
        name,
        last_sequence: 4,
        forget_at: 5,
    });
    journal.note_seen(address, b"id", 4, 5);
    let control = Control {
        paused: Some(2),
        settings: [("ttl".into(), 1.into())].into(),
    };
    journal.put(ControlRow {
        address: "t".into(),
        control,
    });
    journal.delete_subscription(subscription);

    let encoded = postcard::to_vec(&journal.commit(0).unwrap().edits).unwrap();
    let read: Vec<tables::Edit> = postcard::from_bytes(&encoded).unwrap();
    assert_eq!(postcard::to_vec(&read).unwrap(), encoded);
    let cells = tables::Columns::to_row(&(row, String::from("text"), None::<u64>));
    let sums = (
        xxhash_rust::xxh3::xxh3_64(&encoded),
        tables::checksum(&cells),
    );
    assert_eq!(
        (encoded.len(), sums),
        (387, (17437002042281216455, 2074259431))
    );
}
