//! A message or a cancel, as it goes on the wire and into the ledger.

use std::sync::atomic::Ordering::SeqCst;

use bytes::BytesMut;
use duemq::message::wire::{Reader, Value, encode};

use super::super::ledger::{Delivery, Due, Id, Message, digest};
use super::{Actor, SUBSCRIPTIONS, TOPIC, now, stream};

const HEADER: u8 = 0x70;
const ANNOTATIONS: u8 = 0x72;
const APPLICATION_PROPERTIES: u8 = 0x74;
const DATA: u8 = 0x75;

#[derive(Clone)]
pub struct Letter {
    pub id: Id,
    pub address: String,
    pub message: Message,
    pub is_cancel: bool,
    pub body_size: usize,
    /// The producer's name, if it is deduplicated by sequence rather than by id.
    pub sequence_of: Option<String>,
}

impl Letter {
    pub fn new(actor: &mut Actor, address: &str) -> Self {
        let streams = if address == TOPIC {
            let sites = 0..actor.plan.sites;
            let at = |site| SUBSCRIPTIONS.map(|name| stream(site, name));
            sites.flat_map(at).collect()
        } else {
            vec![stream(actor.site, address)]
        };
        let largest = match actor.one_in(100) {
            true => actor.plan.large_body,
            false => 300,
        };
        Self {
            id: actor.next_id(),
            address: address.to_owned(),
            message: Message {
                streams,
                priority: 4,
                ..Message::default()
            },
            is_cancel: false,
            body_size: actor.random.usize(..=largest),
            sequence_of: None,
        }
    }

    pub fn named(actor: &mut Actor, address: &str, name: String) -> Self {
        let mut letter = Self::new(actor, address);
        letter.message.schedule = Some((stream(actor.site, address), name));
        letter
    }

    pub fn cancel(actor: &mut Actor, address: &str, name: String) -> Self {
        Self {
            is_cancel: true,
            ..Self::named(actor, address, name)
        }
    }

    /// Makes it due within `longest` ms. Instants are round, so that some are equal.
    pub fn delay(&mut self, actor: &mut Actor, longest: u64) {
        let delay = actor.random.u64(1..=longest);
        let due = now() + delay;
        self.message.due = match actor.one_in(4) {
            true => Due::After(delay),
            false => Due::At(due - due % 20),
        };
        actor.shared.last_due.fetch_max(due, SeqCst);
    }

    /// Enters it in the ledger as sent, and gives its bytes.
    pub fn post(&self, actor: &Actor, producer: u64) -> BytesMut {
        let mut out = self.head();
        let bare_start = out.len();
        encode::descriptor(&mut out, APPLICATION_PROPERTIES);
        encode::map(&mut out, |out| {
            encode::string(out, "address");
            encode::string(out, &self.address);
            1
        });
        encode::descriptor(&mut out, DATA);
        let body = self.id.to_be_bytes().repeat(1 + self.body_size / 8);
        encode::binary(&mut out, &body);
        let message = Message {
            digest: digest(&out[bare_start..]),
            producer,
            ..self.message.clone()
        };
        match message.schedule.clone().filter(|_| self.is_cancel) {
            Some(schedule) => {
                (actor.ledger()).sent_cancel(self.id, schedule, message.transaction, now());
            }
            None => actor.ledger().sent(self.id, message, now()),
        }
        out
    }

    fn head(&self) -> BytesMut {
        let message = &self.message;
        let (mut numbers, mut texts) = (Vec::new(), Vec::new());
        match message.due {
            Due::Now => {}
            Due::At(instant) => numbers.push(("x-opt-delivery-time", instant)),
            Due::After(delay) => numbers.push(("x-opt-delivery-delay", delay)),
        }
        if let Some((further, period)) = message.repeat {
            numbers.push(("x-opt-delivery-repeat", further));
            numbers.push(("x-opt-delivery-period", period));
        }
        match &message.schedule {
            Some((_, name)) if self.is_cancel => texts.push(("x-opt-schedule-cancel", name)),
            Some((_, name)) => texts.push(("x-opt-schedule-id", name)),
            None => {}
        }
        texts.extend(message.key.iter().map(|key| ("x-opt-key", key)));
        let id = self.id.to_string();
        if let Some(producer) = &self.sequence_of {
            texts.push(("x-opt-producer-name", producer));
            numbers.push(("x-opt-sequence-id", self.id));
        } else if message.deduplicated {
            texts.push(("x-opt-deduplication-id", &id));
        }

        let mut out = BytesMut::new();
        encode::descriptor(&mut out, HEADER);
        encode::list(&mut out, |out| {
            encode::boolean(out, self.id.is_multiple_of(2));
            encode::ubyte(out, message.priority);
            2
        });
        encode::descriptor(&mut out, ANNOTATIONS);
        encode::map(&mut out, |out| {
            for (name, number) in &numbers {
                encode::symbol(out, name);
                encode::long(out, number.cast_signed());
            }
            for (name, text) in &texts {
                encode::symbol(out, name);
                encode::string(out, text);
            }
            (numbers.len() + texts.len()) as u32
        });
        out
    }
}

/// What the ledger needs to know of a message that came.
pub fn read(stream: String, message: &[u8]) -> Delivery {
    let mut delivery = Delivery {
        stream,
        id: Id::from_be_bytes(*message.last_chunk().unwrap()),
        at: now(),
        ..Delivery::default()
    };
    let (mut sections, mut is_marked) = (Reader::new(message), false);
    while let [0, 0x53, code @ HEADER..=ANNOTATIONS, ..] = *sections.rest() {
        sections.descriptor().unwrap();
        if let (ANNOTATIONS, Value::Map(entries)) = (code, sections.read().unwrap()) {
            let number = |name| entries.get(name).and_then(|it| it.as_u64());
            delivery.journal_id = number("x-opt-journal-id");
            delivery.tick = number("x-opt-schedule-tick").map_or(0, |tick| tick - 1);
            let marks = ["x-opt-schedule-tick", "x-opt-dead-letter-reason"];
            is_marked = marks.iter().any(|name| entries.get(name).is_some());
        }
    }
    delivery.digest = match is_marked {
        true => digest(&without_marks(sections)),
        false => digest(sections.rest()),
    };
    delivery
}

/// A bare message without the properties that the broker gives a tick or a dead letter.
fn without_marks(mut bare: Reader<'_>) -> BytesMut {
    bare.descriptor().unwrap();
    let Ok(Value::Map(properties)) = bare.read() else {
        panic!("a delivery has no application properties");
    };
    let mut out = BytesMut::new();
    encode::descriptor(&mut out, APPLICATION_PROPERTIES);
    encode::map(&mut out, |out| {
        let mut count = 0;
        for (key, value) in properties.map(Result::unwrap) {
            let name = key.as_str().unwrap();
            if !name.starts_with("x_opt_") {
                encode::string(out, name);
                encode::string(out, value.as_str().unwrap());
                count += 1;
            }
        }
        count
    });
    out.extend_from_slice(bare.rest());
    out
}
