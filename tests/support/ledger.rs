//! What clients told a broker and what it told them, and the promises checked against that.
//! Record each thing as it happens, drain every stream, and call [`Ledger::verify`].
//!
//! This is plain data and needs only `std`, so unit tests include it too.

use std::collections::{BTreeMap, BTreeSet, HashMap};

#[path = "ledger/check.rs"]
mod check;
#[path = "ledger/order.rs"]
mod order;

/// The test's own name for a message, a cancel or a transaction. No two share one.
pub type Id = u64;
/// On the broker's wall clock.
pub type Millis = u64;

/// A queue or a durable subscription, at one broker. The default promises no order.
#[derive(Clone, Debug, Default)]
pub struct Stream {
    pub order: Order,
    /// Where its messages may end up instead.
    pub dead_letters: Option<String>,
    /// A message that comes twice is a fault.
    pub no_duplicates: bool,
}

/// The order of first deliveries.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Order {
    #[default]
    Any,
    /// Among messages with the same key and priority.
    PerKey,
    /// Among all, higher priorities first. It needs one consumer at a time.
    Total,
}

#[derive(Clone, Debug, Default)]
pub struct Message {
    /// The streams that must deliver it, if it is accepted.
    pub streams: Vec<String>,
    /// Others that may: it can expire there, say, or the subscription is a live one.
    pub optional_streams: Vec<String>,
    /// See [`digest`].
    pub digest: u64,
    /// The sends of one producer reach the broker in the order in which they are recorded.
    pub producer: u64,
    /// The same for all the messages of a topic.
    pub priority: u8,
    pub key: Option<String>,
    pub due: Due,
    /// Further deliveries, and the time between them.
    pub repeat: Option<(u64, Millis)>,
    /// The address and the schedule id. Sends and cancels of one schedule must take effect in
    /// the order in which they are recorded.
    pub schedule: Option<(String, String)>,
    /// However often it is sent, it must be stored once.
    pub deduplicated: bool,
    pub transaction: Option<Id>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Due {
    #[default]
    Now,
    At(Millis),
    After(Millis),
}

#[derive(Clone, Debug, Default)]
pub struct Delivery {
    pub stream: String,
    pub id: Id,
    /// Which delivery of a repeat this is, from 0.
    pub tick: u64,
    pub digest: u64,
    pub at: Millis,
    /// The broker chose it no earlier than this, since the consumer had not asked before.
    pub asked_at: Millis,
    /// The broker's id, which tells a second copy from a redelivery.
    pub journal_id: Option<u64>,
}

/// A delivery that has been recorded.
#[derive(Clone, Copy, Debug)]
pub struct Seen(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// Accepted, and neither acknowledged, cancelled nor replaced.
    Lost,
    Early,
    /// Never sent, rejected, rolled back, or meant for another stream.
    Invented,
    Altered,
    /// Delivered after a cancel, a replacement or a committed acknowledgement.
    BroughtBack,
    OutOfOrder,
    /// Part of a transaction took effect.
    Torn,
    Duplicated,
}

#[derive(Clone, Debug)]
pub struct Violation {
    pub fault: Fault,
    pub id: Id,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub sent: usize,
    pub accepted: usize,
    pub rejected: usize,
    pub unknown: usize,
    pub cancelled: usize,
    pub committed: usize,
    pub delivered: usize,
    pub acknowledged: usize,
}

/// Steps order what the clock is too coarse for.
#[derive(Clone, Copy, Debug)]
struct Moment {
    step: u64,
    at: Millis,
}

#[derive(Clone, Copy, Debug)]
enum Answer {
    Unknown,
    Accepted(Moment),
    Rejected,
}

#[derive(Debug)]
struct Request {
    /// None for a cancel.
    message: Option<Message>,
    transaction: Option<Id>,
    sent: Moment,
    /// How many sends of it may have been stored.
    attempts: usize,
    answer: Answer,
}

#[derive(Debug)]
struct Acknowledgement {
    seen: Seen,
    transaction: Option<Id>,
    /// How many deliveries had been recorded.
    after: usize,
}

#[derive(Debug, Default)]
pub struct Ledger {
    streams: HashMap<String, Stream>,
    requests: BTreeMap<Id, Request>,
    schedules: HashMap<(String, String), Vec<Id>>,
    /// Those whose commit was asked for.
    commits: HashMap<Id, Answer>,
    deliveries: Vec<Delivery>,
    acknowledgements: Vec<Acknowledgement>,
    step: u64,
}

pub fn digest(bytes: &[u8]) -> u64 {
    let mut hasher = std::hash::DefaultHasher::new();
    std::hash::Hasher::write(&mut hasher, bytes);
    std::hash::Hasher::finish(&hasher)
}

impl Ledger {
    pub fn declare(&mut self, name: &str, stream: Stream) {
        self.streams.insert(name.to_owned(), stream);
    }

    /// Call this before the message leaves, and again for a resend. Until it is answered, it may
    /// be delivered or not. A schedule id that is in use makes it a replacement.
    pub fn sent(&mut self, id: Id, message: Message, at: Millis) {
        if let Some(request) = self.requests.get_mut(&id) {
            request.attempts += 1;
            if let Answer::Rejected = request.answer {
                request.answer = Answer::Unknown;
            }
            return;
        }
        let (schedule, transaction) = (message.schedule.clone(), message.transaction);
        self.request(id, Some(message), schedule, transaction, at);
    }

    pub fn sent_cancel(
        &mut self,
        id: Id,
        schedule: (String, String),
        transaction: Option<Id>,
        at: Millis,
    ) {
        self.request(id, None, Some(schedule), transaction, at);
    }

    /// Call this before the commit leaves. A transaction that never gets here must leave no trace.
    pub fn sent_commit(&mut self, transaction: Id) {
        self.commits.insert(transaction, Answer::Unknown);
    }

    /// Of a message, a cancel or a commit. Within a transaction, only the commit's answer counts.
    pub fn accepted(&mut self, id: Id, at: Millis) {
        let moment = self.moment(at);
        let answer = match self.commits.get_mut(&id) {
            Some(answer) => answer,
            None => &mut self.requests.get_mut(&id).expect("never sent").answer,
        };
        if !matches!(answer, Answer::Accepted(_)) {
            *answer = Answer::Accepted(moment);
        }
    }

    /// Of a message, a cancel or a commit.
    pub fn rejected(&mut self, id: Id) {
        if let Some(answer) = self.commits.get_mut(&id) {
            *answer = Answer::Rejected;
            return;
        }
        let request = self.requests.get_mut(&id).expect("never sent");
        request.attempts -= 1;
        if request.attempts == 0 {
            request.answer = Answer::Rejected;
        }
    }

    /// For a message or a cancel that is known to have had no effect, whatever its answer.
    pub fn void(&mut self, id: Id) {
        self.requests.get_mut(&id).expect("never sent").answer = Answer::Rejected;
    }

    /// To record what others have done to a message, such as an operator.
    pub fn message_mut(&mut self, id: Id) -> Option<&mut Message> {
        self.requests.get_mut(&id)?.message.as_mut()
    }

    pub fn delivered(&mut self, delivery: Delivery) -> Seen {
        self.deliveries.push(delivery);
        Seen(self.deliveries.len() - 1)
    }

    /// Call this before the outcome leaves. The message may come again, unless this is in a
    /// transaction that commits. One that is never acknowledged counts as lost.
    pub fn acknowledged(&mut self, seen: Seen, transaction: Option<Id>) {
        self.acknowledgements.push(Acknowledgement {
            seen,
            transaction,
            after: self.deliveries.len(),
        });
    }

    pub fn totals(&self) -> Totals {
        let is_accepted = |answer: &&Answer| matches!(answer, Answer::Accepted(_));
        let mut totals = Totals {
            committed: self.commits.values().filter(is_accepted).count(),
            delivered: self.deliveries.len(),
            acknowledged: self.acknowledgements.len(),
            ..Totals::default()
        };
        for request in self.requests.values() {
            totals.sent += usize::from(request.message.is_some());
            match (&request.message, self.answer(request)) {
                (Some(_), Answer::Accepted(_)) => totals.accepted += 1,
                (Some(_), Answer::Rejected) => totals.rejected += 1,
                (Some(_), Answer::Unknown) => totals.unknown += 1,
                (None, Answer::Accepted(_)) => totals.cancelled += 1,
                (None, _) => {}
            }
        }
        totals
    }

    /// The kinds of fault found. What is still on its way shows as `Lost` or `Torn`.
    pub fn faults(&self) -> Vec<Fault> {
        let kinds: BTreeSet<_> = self.violations().iter().map(|it| it.fault).collect();
        Vec::from_iter(kinds)
    }

    /// Panics at any violation. `run` says how to repeat the run: its seed, for example.
    #[track_caller]
    pub fn verify(&self, run: &str) {
        let violations = self.violations();
        let describe = |it: &Violation| {
            let request = self.requests.get(&it.id);
            format!("{:?}: {} {}\n  {request:?}\n", it.fault, it.id, it.detail)
        };
        assert!(
            violations.is_empty(),
            "{run}: {} violations of the kinds {:?}\n{}",
            violations.len(),
            self.faults(),
            violations.iter().take(10).map(describe).collect::<String>(),
        );
    }

    fn request(
        &mut self,
        id: Id,
        message: Option<Message>,
        schedule: Option<(String, String)>,
        transaction: Option<Id>,
        at: Millis,
    ) {
        if let Some(schedule) = schedule {
            self.schedules.entry(schedule).or_default().push(id);
        }
        let request = Request {
            message,
            transaction,
            sent: self.moment(at),
            attempts: 1,
            answer: Answer::Unknown,
        };
        assert!(self.requests.insert(id, request).is_none(), "{id} is taken");
    }

    fn moment(&mut self, at: Millis) -> Moment {
        self.step += 1;
        let step = self.step;
        Moment { step, at }
    }

    fn answer(&self, request: &Request) -> Answer {
        match (request.answer, request.transaction) {
            (Answer::Rejected, _) | (_, None) => request.answer,
            (_, Some(transaction)) => self.commit(transaction),
        }
    }

    fn commit(&self, transaction: Id) -> Answer {
        *self.commits.get(&transaction).unwrap_or(&Answer::Rejected)
    }
}

impl Message {
    /// When a tick is due, if the broker got the message at `arrival`.
    fn due_at(&self, arrival: Millis, tick: u64) -> Millis {
        let first = match self.due {
            Due::Now => arrival,
            Due::At(instant) => instant,
            Due::After(delay) => arrival + delay,
        };
        let period = self.repeat.map_or(0, |(_, period)| period);
        first.saturating_add(tick.saturating_mul(period))
    }

    fn last_tick(&self) -> u64 {
        self.repeat.map_or(0, |(further, _)| further)
    }
}
