//! What a client asks for in one send.

use fastrand::Rng;

use super::world::{self, RECEIPTS, RED, STREAMS, Stream, TOPIC};
use super::*;

/// A send's place in [`Run::sends`]. Its body and its `message-id` carry it.
pub type Label = usize;

pub const PERIOD: Millis = 1000;
/// Operators pick messages by the remainder of their labels.
pub const BATCHES: usize = 3;
/// Transactions use only the schedule ids from here on. They reorder sends, which the ledger
/// does not allow for.
pub const FIRST_TRANSACTED_NAME: u8 = 6;
const NAMES: u8 = 9;
const MARKER: &[u8] = b"label:";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Repeat {
    Times(u64),
    Endless,
    /// Every second.
    Cron,
}

#[derive(Debug, Clone, Default)]
pub struct SendSpec {
    pub label: Label,
    pub target: Stream,
    pub sent_at: Millis,
    pub is_cancel: bool,
    pub is_unreadable: bool,
    pub name: Option<u8>,
    pub delay: Option<Millis>,
    pub repeat: Option<Repeat>,
    pub lifetime: Option<Millis>,
    pub priority: u8,
    pub key: Option<u8>,
    pub is_red: bool,
    pub deduplication_id: Option<u8>,
    pub sequence: Option<u64>,
    /// No send has had its sequence id, or a higher one.
    pub is_first_try: bool,
    pub wants_receipt: bool,
    pub transaction: Option<TransactionId>,
}

impl SendSpec {
    /// Adds options at random.
    pub fn vary(mut self, random: &mut Rng, world: &World) -> Self {
        let first_name = self.transaction.map_or(0, |_| FIRST_TRANSACTED_NAME);
        let name = first_name + random.u8(..world.names.min(NAMES - first_name));
        let name = if random.bool() {
            name
        } else {
            FIRST_TRANSACTED_NAME + name % 3
        };
        let is_lossy = world.lossy == Some(self.target);
        // A discarded send leaves no id behind, and its answer does not say so.
        self.deduplication_id = sometimes(random, 8, |it| (self.label / 40 + it.usize(..2)) as u8)
            .filter(|_| !is_lossy);
        if self.delay.is_none() && random.u8(..8) == 0 {
            (self.is_cancel, self.name) = (true, Some(name));
            return self;
        }
        let delay = sometimes(random, 2, |it| {
            pick(it, &[1, 300, 1000, 2000, 6000, 20_000])
        });
        self.delay = self.delay.or(delay);
        self.name = (random.u8(..10) < self.delay.map_or(1, |_| 5)).then_some(name);
        let repeats = [
            Repeat::Times(1),
            Repeat::Times(3),
            Repeat::Endless,
            Repeat::Cron,
        ];
        self.repeat = sometimes(random, 10, |it| pick(it, &repeats))
            .filter(|it| self.name.is_some() || matches!(it, Repeat::Times(_)))
            .filter(|_| self.delay.is_some());
        self.lifetime = sometimes(random, 8, |it| pick(it, &[100, 3000]));
        self.priority = pick(random, &[4, 4, 4, 4, 0, 9]);
        self.key = sometimes(random, 3, |it| it.u8(..2));
        self.is_red = random.bool();
        self.wants_receipt = random.u8(..12) == 0;
        self.is_unreadable = random.u8(..100) == 0;
        self
    }

    /// `None` if it is due as soon as it is stored.
    pub fn due(&self) -> Option<Millis> {
        let usual = (self.target == world::DELAYED).then_some(world::QUEUE_DELAY);
        Some(self.sent_at + self.delay.or(usual)?)
    }

    pub fn last_tick(&self) -> u64 {
        match self.repeat {
            None => 0,
            Some(Repeat::Times(further)) => further,
            Some(Repeat::Endless | Repeat::Cron) => u32::MAX.into(),
        }
    }

    /// The durable streams that it is for.
    pub fn streams(&self) -> std::ops::Range<Stream> {
        match self.target {
            TOPIC => TOPIC..RED + usize::from(self.is_red),
            queue => queue..queue + 1,
        }
    }

    pub fn body(&self) -> String {
        format!("label:{};{}", self.label, "x".repeat(self.label % 7 * 20))
    }

    pub fn draft(&self) -> Draft {
        let (further, is_cron) = match self.repeat {
            Some(Repeat::Times(further)) => (Some(further as i64), false),
            Some(Repeat::Endless) => (Some(-1), false),
            other => (None, other.is_some()),
        };
        let is_absolute = self.label.is_multiple_of(2);
        let name = self.name.map(|name| Value::from(name.to_string()));
        let annotations = [
            match self.is_cancel {
                true => ("x-opt-schedule-cancel", name),
                false => ("x-opt-schedule-id", name),
            },
            match is_absolute {
                true => (
                    "x-opt-delivery-time",
                    self.delay.and(self.due()).map(Value::from),
                ),
                false => ("x-opt-delivery-delay", self.delay.map(Value::from)),
            },
            ("x-delay", self.is_unreadable.then(|| "soon".into())),
            ("x-opt-delivery-repeat", further.map(Value::from)),
            ("x-opt-delivery-period", further.map(|_| PERIOD.into())),
            ("x-opt-delivery-cron", is_cron.then(|| "* * * * * *".into())),
            ("x-opt-key", self.key.map(|it| it.to_string().into())),
            (
                "_AMQ_DUPL_ID",
                self.deduplication_id.map(|it| it.to_string().into()),
            ),
            ("x-opt-sequence-id", self.sequence.map(Value::from)),
            (
                "x-opt-receipt-to",
                self.wants_receipt.then(|| STREAMS[RECEIPTS].into()),
            ),
        ];
        let lifetime = self.lifetime.map(|it| Value::Uint(it as u32));
        let mut draft = text(&self.body())
            .field(property::MESSAGE_ID, format!("label:{};", self.label))
            .field(property::TO, world::address(self.target))
            .header(header::PRIORITY, self.priority)
            .header(header::TTL, lifetime.unwrap_or(Value::Null))
            .property("red", self.is_red)
            .property("batch", (self.label % BATCHES) as i64);
        for (name, value) in annotations {
            if let Some(value) = value {
                draft = draft.annotation(name, value);
            }
        }
        draft
    }
}

/// Also that of a receipt, which quotes the `message-id`.
pub fn label_of(delivery: &Delivery) -> Label {
    let found = find_label(delivery.record.message.stored());
    found.expect("a delivery has no label").1
}

/// The first label, and where its marker begins.
pub fn find_label(bytes: &[u8]) -> Option<(usize, Label)> {
    let offset = find(bytes, MARKER)?;
    let rest = &bytes[offset + MARKER.len()..];
    let digits = str::from_utf8(&rest[..find(rest, b";")?]).ok()?;
    Some((offset, digits.parse().ok()?))
}

pub fn mentions(delivery: &Delivery, text: &[u8]) -> bool {
    find(delivery.record.message.stored(), text).is_some()
}

fn find(bytes: &[u8], text: &[u8]) -> Option<usize> {
    (0..bytes.len()).find(|&at| bytes[at] == text[0] && bytes[at..].starts_with(text))
}
