//! What replication adds to a message, and what a sender can say about it.

use std::fmt;

use bytes::{BufMut, BytesMut};

use super::directives::{Directive, Directives};
use super::head::write_annotations;
use super::names::{self, Edition, Name};
use super::sections::{Section, Sections};
use super::time::check_delay;
use super::wire::{Entries, Reader, Value, encode};
use super::{Message, Millis, Record, Refusal, Request};

/// Starts the producer names of peers, and the names of the queues that hold messages for them.
pub const PEER_PREFIX: &str = "$peer.";

/// The most names in `x-opt-replication-clusters`.
const MAX_CLUSTERS: usize = 256;
/// A revision is a time in milliseconds, and then so many bits for the holder that made it.
const HOLDER_BITS: u32 = 10;
/// The most bytes that an [`Envelope`] takes.
const ENVELOPE_SIZE: usize = 112;

/// How a message departs from its topic's `replicate_to`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Replication {
    Disabled,
    To(Vec<String>),
    /// It came from a peer, and goes no further.
    Replica(Envelope),
}

/// What a peer is to do with a replica.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Store = 0,
    /// Takes the place of its pending self, if that has not fired.
    Reschedule = 1,
    Cancel = 2,
}

/// What the first broker decided about a message. It travels as a delivery annotation,
/// which is read only on a peer's link and never passed on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Envelope {
    pub action: Action,
    /// New each time a broker starts, since a journal that was replaced or restored
    /// gives out the same sequence numbers again.
    pub run: u64,
    pub sequence: u64,
    pub due_at: Option<Millis>,
    pub expires_at: Option<Millis>,
    /// A repeat's next tick; 0 if the message does not repeat.
    pub tick: u64,
    /// Whether the message's own schedule id holds. One that was sent on can have it ignored.
    pub keeps_schedule_id: bool,
    /// When the tick after the next is due, if the next was run ahead of its time.
    pub resumes_at: Option<Millis>,
    pub edition: Edition,
}

/// Identifies a replicated message that can be cancelled, and says who holds it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Replicas {
    /// Sorts by the time of sending. It is also the schedule id, if the sender gave none.
    pub id: String,
    /// Each cluster, with the message's place in its first broker's backlog for that cluster.
    pub holders: Vec<(String, Option<u64>)>,
    /// Rises with each new due time or content, and is 0 until the first.
    pub revision: u64,
}

impl Replication {
    #[inline]
    pub(super) fn read(directives: &Directives<'_>) -> Result<Option<Box<Self>>, Refusal> {
        directives.get(Name::Replicas, |directive| {
            Err::<(), _>(directive.refuse("is only for brokers to write"))
        })?;
        if directives.get(Name::DisableReplication, flag)? == Some(true) {
            return Ok(Some(Box::new(Self::Disabled)));
        }
        let clusters = directives.get(Name::ReplicationClusters, clusters)?;
        Ok(clusters
            .filter(|names| !names.is_empty())
            .map(|names| Box::new(Self::To(names))))
    }
}

fn flag(directive: Directive<'_>) -> Result<bool, Refusal> {
    let written = || directive.value.as_str()?.parse().ok();
    let flag = directive.value.as_bool().or_else(written);
    flag.ok_or_else(|| directive.refuse("must be true or false"))
}

fn clusters(directive: Directive<'_>) -> Result<Vec<String>, Refusal> {
    let names: Option<Vec<&str>> = match directive.value {
        Value::List(items) | Value::Array(items) => items
            .take(MAX_CLUSTERS + 1)
            .map(|item| item.ok()?.as_str())
            .collect(),
        other => other.as_str().map(|text| {
            let names = text.split(',').map(str::trim);
            let names = names.filter(|name| !name.is_empty());
            names.take(MAX_CLUSTERS + 1).collect()
        }),
    };
    let mut names = names
        .filter(|names| names.len() <= MAX_CLUSTERS)
        .ok_or_else(|| {
            directive.refuse(format_args!(
                "must be a list of up to {MAX_CLUSTERS} names, or names between commas"
            ))
        })?;
    names.sort_unstable();
    names.dedup();
    Ok(names.into_iter().map(String::from).collect())
}

impl Envelope {
    pub fn around(record: &Record, action: Action, run: u64, sequence: u64) -> Self {
        let message = &record.message;
        let can_be_cancelled = message
            .sections()
            .annotations
            .get(names::REPLICAS)
            .is_some();
        Self {
            action,
            run,
            sequence,
            due_at: record.due_at,
            expires_at: record.expires_at,
            tick: record.tick,
            keeps_schedule_id: can_be_cancelled && message.given_schedule_id().is_some(),
            resumes_at: record.detour().resumes_at,
            edition: message.edition(),
        }
    }

    fn read(sections: &Sections<'_>, encoded: &[u8]) -> Option<Self> {
        let mut reader = Reader::new(encoded.get(sections.kept[0].len()..)?);
        let annotations = Section::DeliveryAnnotations.map(&mut reader).ok()?;
        let Value::List(mut fields) = annotations.get(names::ENVELOPE)? else {
            return None;
        };
        let mut number = || fields.field().ok()?.as_i64().filter(|it| *it >= 0);
        let actions = [Action::Store, Action::Reschedule, Action::Cancel];
        Some(Self {
            action: *actions.get(usize::try_from(number()?).ok()?)?,
            run: number()?.cast_unsigned(),
            sequence: number()?.cast_unsigned(),
            tick: number()?.cast_unsigned(),
            due_at: number(),
            expires_at: number(),
            // Format 1 has no such field, and ignored the id of every tick.
            keeps_schedule_id: (fields.field().ok()?.as_bool())
                .unwrap_or_else(|| sections.annotations.get(names::SCHEDULE_TICK).is_none()),
            resumes_at: fields.field().ok()?.as_i64(),
            edition: (fields.field().ok()?.as_u64())
                .map_or(Some(Edition::First), Edition::numbered)?,
        })
    }

    /// That of a message on a peer's link.
    pub(super) fn expected(sections: &Sections<'_>, encoded: &[u8]) -> Result<Self, Refusal> {
        Self::read(sections, encoded).ok_or_else(|| {
            Refusal::invalid_field(format!("a peer's message needs {}", names::ENVELOPE))
        })
    }

    /// Replaces all that the first broker has dealt with: times, deduplication and the receipt.
    pub(super) fn open(self, request: &mut Request, max_delay: Millis) -> Result<(), Refusal> {
        let delay = self.due_at.unwrap_or(0) - request.arrived_at;
        check_delay("the delivery time", delay, max_delay)?;
        request.due_at = self.due_at;
        request.schedule_id.take_if(|_| !self.keeps_schedule_id);
        request.producer_name = Some(format!("{PEER_PREFIX}{:x}", self.run));
        request.sequence_id = Some(self.sequence);
        (request.deduplication_id, request.receipt_to) = (None, None);
        request.replication = Some(Box::new(Replication::Replica(self)));
        Ok(())
    }

    fn write(&self, out: &mut BytesMut) {
        encode::descriptor(out, Section::DeliveryAnnotations as u8);
        encode::map(out, |out| {
            encode::symbol(out, names::ENVELOPE);
            encode::list(out, |out| {
                for number in [self.action as u64, self.run, self.sequence, self.tick] {
                    encode::ulong(out, number);
                }
                let time = |out: &mut BytesMut, time| match time {
                    Some(time) => encode::timestamp(out, time),
                    None => encode::null(out),
                };
                time(out, self.due_at);
                time(out, self.expires_at);
                encode::boolean(out, self.keeps_schedule_id);
                time(out, self.resumes_at);
                encode::ulong(out, self.edition as u64);
                9
            });
            1
        });
    }
}

impl Replicas {
    pub fn new_id(sent_at: Millis, run: u64, message: u64) -> String {
        format!("{sent_at:011x}-{run:x}-{message:x}")
    }

    /// When the message with this id was accepted, by its first broker's clock.
    pub fn sent_at(id: &str) -> Millis {
        let time = id.split_once('-').map_or(id, |(time, _)| time);
        Millis::from_str_radix(time, 16).unwrap_or(0)
    }

    /// Marks a change. It beats each that `cluster` knew of, whatever the clocks say, and of
    /// two that cross, every holder keeps the same.
    pub fn revise(&mut self, cluster: &str, now: Millis) {
        let time = now.unsigned_abs().max((self.revision >> HOLDER_BITS) + 1);
        let holder = self.holders.iter().position(|(name, _)| name == cluster);
        self.revision = time << HOLDER_BITS | holder.unwrap_or(0) as u64;
    }

    /// The revision comes last, where release 0.1.0 takes it for a cluster that it does not know.
    fn parse(text: &str) -> Option<Self> {
        let (text, revision) = text.split_once(" @").unwrap_or((text, "0"));
        let mut words = text.split(' ');
        let holder = |word: &str| match word.split_once('=') {
            Some((name, place)) => (name.into(), place.parse().ok()),
            None => (word.into(), None),
        };
        Some(Self {
            id: words.next()?.into(),
            holders: words.map(holder).collect(),
            revision: u64::from_str_radix(revision, 16)
                .ok()
                .filter(|it| *it < 1 << 60)?,
        })
    }
}

impl fmt::Display for Replicas {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.id)?;
        self.holders.iter().try_for_each(|holder| match holder {
            (name, Some(place)) => write!(formatter, " {name}={place}"),
            (name, None) => write!(formatter, " {name}"),
        })?;
        match self.revision {
            0 => Ok(()),
            revision => write!(formatter, " @{revision:x}"),
        }
    }
}

impl Request {
    /// Set if the message came from a peer.
    pub fn envelope(&self) -> Option<Envelope> {
        match self.replication.as_deref()? {
            Replication::Replica(envelope) => Some(*envelope),
            _ => None,
        }
    }
}

impl Message {
    /// The most bytes that replication to this many peers adds to a message.
    pub fn replication_overhead(peers: usize) -> usize {
        ENVELOPE_SIZE + 96 * (peers + 2)
    }

    /// The AMQP sections.
    pub fn encoded(&self) -> &[u8] {
        self.split().1
    }

    /// The copy that waits for a peer, ready to be sent as it is.
    pub fn in_envelope(&self, envelope: &Envelope) -> Self {
        let mut out = BytesMut::with_capacity(self.stored().len() + ENVELOPE_SIZE);
        let [header, rest] = self.sections().kept;
        out.put_slice(self.split().0);
        out.put_slice(header);
        envelope.write(&mut out);
        out.put_slice(rest);
        Self::from_stored(out.freeze(), self.description_len())
    }

    pub fn envelope(&self) -> Option<Envelope> {
        Envelope::read(&self.sections(), self.encoded())
    }

    pub fn replicas(&self) -> Option<Replicas> {
        Replicas::parse(self.sections().annotations.get(names::REPLICAS)?.as_str()?)
    }

    pub fn with_replicas(&self, replicas: &Replicas) -> Self {
        self.with_annotation(names::REPLICAS, &replicas.to_string())
    }

    /// The command that cancels the message which is pending under `name`, at these holders.
    pub fn cancelling(name: &str, replicas: &Replicas) -> Self {
        let mut out = BytesMut::new();
        write_annotations(
            &mut out,
            Entries::default(),
            |_, _| false,
            |added| {
                added.string(names::SCHEDULE_CANCEL, name);
                added.string(names::REPLICAS, &replicas.to_string());
            },
        );
        encode::descriptor(&mut out, Section::Value as u8);
        encode::null(&mut out);
        Self::assemble(b"{}", [&out, &[]])
    }
}
