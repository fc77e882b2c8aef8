//! Which table each kind of row is in. `migrations/` explains the columns.

use serde::{Deserialize, Serialize};

use super::blocks::{BLOCKS, BODIES, DAMAGED_BLOCKS};
use super::cell::{Cells, columns};
use super::{Columns, Row, Sink, Table};
use crate::journal::block::BlockEdit;
use crate::journal::layer::{Change, Changes, Keyed, Point};
use crate::journal::rows::*;
use crate::journal::{Bounds, Control, Result};

/// A type whose values are the rows of a table.
pub trait Stored: Keyed<Key: Columns> + Columns {
    const TABLE: &'static Table;
    fn changes(rows: &Rows) -> &Changes<Self>;
    fn edit(change: Change<Self>) -> Edit;
}

/// Rows that are also found in order of time, by [`Keyed::point`].
pub trait Timed: Stored {
    /// For the rows that have a point and belong to `?1`.
    const CONDITION: &str;
    /// The columns of a point.
    const ORDER: &str;
}

macro_rules! schema {
    ($($field:ident: $variant:ident($type:ty) in $name:literal ($columns:literal)
        by $key_columns:literal: $key_type:ty = |$row:ident| $key:expr $(, at $point:expr)?;)*) => {
        /// One change to the journal. The log holds these in postcard's encoding, so the order of
        /// variants and fields, here and in the types within, is part of the journal's format.
        #[derive(Clone, Serialize, Deserialize)]
        pub enum Edit {
            Block(BlockEdit),
            $($variant(Change<$type>),)*
        }

        /// The net change to each table but those of blocks.
        #[derive(Default)]
        pub struct Rows {
            $($field: Changes<$type>,)*
        }

        impl Rows {
            /// Gives back what is not its concern.
            pub fn absorb(&mut self, edit: Edit) -> Option<BlockEdit> {
                match edit {
                    Edit::Block(edit) => return Some(edit),
                    $(Edit::$variant(change) => self.$field.absorb(change),)*
                }
                None
            }

            pub fn count(&self) -> usize {
                0 $(+ self.$field.len())*
            }

            pub fn write_to(&self, sink: &mut dyn Sink) -> Result<()> {
                $(self.$field.write_to(sink)?;)*
                Ok(())
            }
        }

        /// Every table that has rows when a journal is at rest.
        pub const ALL: &[&Table] =
            &[&BODIES, &BLOCKS, &DAMAGED_BLOCKS, &NUMBERING, $(<$type>::TABLE),*];

        $(
            impl Keyed for $type {
                type Key = $key_type;

                fn key(&self) -> Self::Key {
                    let $row = self;
                    $key
                }

                $(fn point(&self) -> Option<(u64, Point)> {
                    let $row = self;
                    $point
                })?
            }

            impl Stored for $type {
                const TABLE: &'static Table =
                    &Table::new($name, $key_columns, concat!($columns, " checksum"));

                fn changes(rows: &Rows) -> &Changes<Self> {
                    &rows.$field
                }

                fn edit(change: Change<Self>) -> Edit {
                    Edit::$variant(change)
                }
            }
        )*
    };
}

/// Only a restore writes this, so no edit in an older log can set it back.
pub const NUMBERING: Table = Table::new("numbering", "", "sequence_base checksum");

schema! {
    id_counter: IdCounter(IdCounter) in "id_counter" ("reserved_below") by "": () = |_row| ();

    addresses: Address(AddressRow) in "stored_addresses" ("id *name *kind temporary")
        by "id": AddressId = |row| row.id;

    totals: Totals(TotalsRow) in "totals"
        ("address has_producers *lane_lengths ready ready_bytes released_time scheduled \
          scheduled_bytes next_due")
        by "address": AddressId = |row| row.address;

    subscriptions: Subscription(SubscriptionRow) in "stored_subscriptions"
        ("id address *name *jms_key durable shared *selector no_local overrun")
        by "id": SubscriptionId = |row| row.id;

    backlogs: Backlog(BacklogRow) in "backlogs" ("subscription backlog")
        by "subscription": SubscriptionId = |row| row.subscription;

    ready: Ready(ReadyRow) in "ready_blocks" ("address first_place block next_expiry")
        by "address first_place": (AddressId, Place) = |row| (row.address, row.first),
        at row.next_expiry.map(|at| (row.address.0, (at, row.first, 0)));

    spans: Span(SpanRow) in "spans" ("owner kind first_word last_word bits")
        by "owner kind first_word": (u64, SpanKind, u64) =
        |row| (row.owner, row.kind, row.first_word);

    histories: History(HistoryRow) in "histories"
        ("subscription place delivery_count attempts releases order_key retry_at")
        by "subscription place": (SubscriptionId, Place) = |row| (row.subscription, row.place),
        at row.history.retry_at.map(|at| (row.subscription.0, (at, row.place, 0)));

    annotations: Annotations(AnnotationsRow) in "annotations" ("subscription place *added")
        by "subscription place": (SubscriptionId, Place) = |row| (row.subscription, row.place);

    scheduled: Scheduled(ScheduledBlock) in "scheduled_blocks"
        ("address due message block merged size pending last_due least_id greatest_id has_repeats")
        by "block": BlockId = |row| row.head.block,
        at row.merged.then_some((row.address.0, row.head.point()));

    schedule_ids: ScheduleId(ScheduleIdRow) in "schedule_ids" ("address *hash block slot bytes")
        by "address *hash": (AddressId, NameHash) = |row| (row.address, row.name);

    id_changes: IdChanges(IdChangesRow) in "id_changes" ("id lap *changes")
        by "id": u64 = |row| row.id;

    id_sweep: IdSweep(IdSweep) in "id_sweep" ("lap address *hash") by "": () = |_row| ();

    producers: Producer(ProducerRow) in "producers" ("address *hash last_sequence forget_at")
        by "address *hash": (AddressId, NameHash) = |row| (row.address, row.name);

    seen_ids: Seen(SeenRow) in "seen_ids" ("address *hash message forget_at")
        by "address *hash": (AddressId, NameHash) = |row| (row.address, row.id);

    controls: Control(ControlRow) in "controls" ("*address paused *settings")
        by "*address": String = |row| row.address.clone();

    orphans: Orphan(Orphan) in "orphans" ("owner") by "owner": u64 = |row| row.0;
}

columns! {
    IdCounter { reserved_below }
    AddressRow { id, name, kind, temporary }
    TotalsRow { address, totals }
    Totals {
        has_producers, lane_lengths, ready, ready_bytes, released_time, scheduled, scheduled_bytes,
        next_due
    }
    SubscriptionRow { id, address, name, jms_key, durable, shared, selector, no_local, overrun }
    BacklogRow { subscription, backlog }
    ReadyRow { address, first, block, next_expiry }
    SpanRow { owner, kind, first_word, span }
    Span { last_word, bits }
    HistoryRow { subscription, place, history }
    History { delivery_count, attempts, releases, order_key, retry_at }
    AnnotationsRow { subscription, place, added }
    ScheduledBlock { address, head, merged, size, pending, bounds }
    Head { due, message, block }
    Bounds { last_due, least_id, greatest_id, has_repeats }
    ScheduleIdRow { address, name, slot }
    Slot { block, index, bytes }
    IdChangesRow { id, lap, changes }
    IdSweep { lap, address, name }
    ProducerRow { address, name, last_sequence, forget_at }
    SeenRow { address, id, message, forget_at }
    ControlRow { address, control }
    Control { paused, settings }
    Orphan { 0 }
}

impl Timed for ReadyRow {
    const CONDITION: &str = "address = ?1 AND next_expiry IS NOT NULL";
    const ORDER: &str = "next_expiry first_place";
}

impl Timed for HistoryRow {
    const CONDITION: &str = "subscription = ?1 AND retry_at IS NOT NULL";
    const ORDER: &str = "retry_at place";
}

impl Timed for ScheduledBlock {
    const CONDITION: &str = "address = ?1 AND merged = 1";
    const ORDER: &str = "due message block";
}
