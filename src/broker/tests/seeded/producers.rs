//! The first client's sends and transactions. Its one connection gives their answers one order.

use super::deliveries::Handed;
use super::send_spec::{FIRST_TRANSACTED_NAME, SendSpec};
use super::world::{MANY, Stream, TOPIC};
use super::*;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    Anonymous,
    To(Stream),
    Sequenced(Stream),
    /// A link whose attach the broker refuses.
    Refused,
}

pub struct Producer {
    route: Route,
    /// By ticket: each send, and the turn that took it.
    sends: Vec<(Label, u64)>,
}

/// A transaction's work.
#[derive(Default)]
pub struct Staged {
    /// Those that the broker has taken.
    sends: Vec<Label>,
    /// All that the client has given.
    pub outcomes: Vec<(Handed, Outcome)>,
    commits: bool,
    /// The turn that is given its discharge, which a later one may carry out.
    pub discharged_in: u64,
}

impl Run {
    pub fn target(&mut self) -> Stream {
        match self.random.u8(..5) {
            0 => self.random.usize(..=TOPIC),
            _ => pick(&mut self.random, &self.world.favourites),
        }
    }

    pub fn send_some(&mut self) {
        let (target, count) = (self.target(), pick(&mut self.random, &[1, 1, 1, 2, 3, 10]));
        (0..count).for_each(|_| self.send(target, None));
    }

    /// A few messages each for many addresses.
    pub fn send_to_many(&mut self) {
        MANY.for_each(|target| self.send(target, Some(2500)));
    }

    fn send(&mut self, target: Stream, delay: Option<Millis>) {
        let is_lossy = self.world.lossy == Some(target);
        let mut spec = SendSpec {
            label: self.sends.len(),
            target,
            delay,
            sent_at: self.sim.now.wall,
            transaction: self.clients.transaction.filter(|_| self.random.bool()),
            ..SendSpec::default()
        }
        .vary(&mut self.random, &self.world);
        // The oracle counts each send's ticks from its own send, and a repeat that is declared
        // again goes on from the earlier one's.
        let job = |it: &SendSpec| (it.target, it.name, it.repeat);
        if spec.name.is_some() && self.sends.iter().any(|it| job(it) == job(&spec)) {
            spec.repeat = None;
        }
        let route = match self.random.u8(..8) {
            0 if self.random.u8(..12) == 0 => Route::Refused,
            0 => Route::Anonymous,
            1 | 2 if !is_lossy => Route::Sequenced(target),
            _ => Route::To(target),
        };
        if route == Route::Sequenced(target) {
            spec.is_first_try = self.random.u8(..4) > 0;
            let highest = self.highest_sequences.entry(target).or_insert(3);
            *highest += u64::from(spec.is_first_try);
            let back = if spec.is_first_try {
                0
            } else {
                self.random.u64(..3)
            };
            spec.sequence = Some(*highest - back);
        }
        let link = self.producer(route);
        self.trace(format_args!("send on {link:?}: {spec:?}"));
        let is_half_sent = spec.transaction.is_some() && self.random.u8(..60) == 0;
        if is_half_sent {
            self.clients.routes.remove(&route);
            self.note("half-sent message");
        }
        let sends = &mut self.producers.get_mut(&link).unwrap().sends;
        sends.push((spec.label, self.oracle.turn + 1));
        let connection = self.clients.connections[0];
        self.on_wire(connection, |wire| wire.send(link, &spec, is_half_sent));
        self.record_send(&spec);
        self.sends.push(spec);
    }

    fn producer(&mut self, route: Route) -> LinkId {
        if let Some(&link) = self.clients.routes.get(&route) {
            return link;
        }
        let link = self.attach_producer(route);
        self.clients.routes.insert(route, link);
        link
    }

    /// The client goes on using the link that had the name, until it hears of that link's end.
    pub fn steal_producer_name(&mut self) {
        let route = Route::Sequenced(self.target());
        if self.clients.routes.contains_key(&route) {
            self.attach_producer(route);
            self.note("stolen producer name");
        }
    }

    fn attach_producer(&mut self, route: Route) -> LinkId {
        let link = LinkId(self.next_id());
        let attach = match route {
            Route::Anonymous => frames::producer(None, None),
            Route::To(target) => frames::producer(Some(world::address(target)), None),
            Route::Sequenced(target) => frames::producer(Some(world::address(target)), Some("p")),
            Route::Refused => frames::producer(Some("topic::subscription"), None),
        };
        let connection = self.clients.connections[0];
        self.on_wire(connection, |wire| wire.attach(link, attach));
        self.producers.insert(
            link,
            Producer {
                route,
                sends: Vec::new(),
            },
        );
        link
    }

    fn record_send(&mut self, spec: &SendSpec) {
        self.highest_wall = self.highest_wall.max(spec.sent_at);
        let (id, at) = (spec.label as u64, spec.sent_at as u64);
        let transaction = spec.transaction.map(|it| it.0);
        let name = spec.name.filter(|name| *name < FIRST_TRANSACTED_NAME);
        let schedule = name.map(|name| (spec.target.to_string(), name.to_string()));
        if spec.is_cancel {
            let schedule = schedule.unwrap_or_default();
            return self.ledger.sent_cancel(id, schedule, transaction, at);
        }
        let name = |stream: Stream| world::STREAMS[stream].to_owned();
        let message = ledger::Message {
            streams: oracle::owing_streams(spec).map(name).collect(),
            optional_streams: spec.streams().chain([world::LIVE]).map(name).collect(),
            digest: ledger::digest(spec.body().as_bytes()),
            due: (spec.due()).map_or(ledger::Due::Now, |due| ledger::Due::At(due as u64)),
            repeat: (spec.repeat).map(|_| (spec.last_tick(), send_spec::PERIOD as u64)),
            schedule,
            transaction,
            ..ledger::Message::default()
        };
        self.ledger.sent(id, message, at);
    }

    /// Begins a transaction, or ends the one that is open.
    pub fn transact(&mut self) {
        let connection = self.clients.connections[0];
        let Some(transaction) = self.clients.transaction.take() else {
            let transaction = TransactionId(self.next_id());
            self.clients.transaction = Some(transaction);
            return self.on_wire(connection, |wire| wire.declare(transaction));
        };
        let commit = self.random.u8(..5) > 0;
        if commit {
            self.ledger.sent_commit(transaction.0);
        }
        let staged = self.staged.entry(transaction).or_default();
        (staged.commits, staged.discharged_in) = (commit, self.oracle.turn + 1);
        self.on_wire(connection, |wire| wire.discharge(transaction, commit));
    }

    /// Enters an output in the oracle, as soon as the broker gives it.
    pub fn enter_answer(&mut self, output: &Output) {
        if !matches!(output, Output::Deliver(_)) {
            self.trace(format_args!("  -> {output:?}"));
        }
        match output {
            Output::Sent {
                link,
                tickets,
                result,
            } => {
                for ticket in tickets.clone() {
                    self.enter_fate(self.producers[link].sends[ticket as usize], result);
                }
            }
            Output::Discharged {
                transaction,
                result,
            } => {
                let staged = self.staged.entry(*transaction).or_default();
                match (staged.commits, result) {
                    (true, Ok(())) => self.enter_commit(*transaction),
                    (true, Err(refusal)) if refusal.description.contains("ended") => {
                        self.note("commit with a dropped send")
                    }
                    (true, Err(_)) => self.note("commit refused"),
                    (false, _) => self.note("rolled back"),
                }
            }
            Output::Attached { link, node } => {
                if (self.consumers.get(link)).is_some_and(|it| it.reader.stream == world::LIVE) {
                    self.oracle.order.topic_length = node.last_sequence_id.unwrap_or(0);
                }
                if let Some(&Producer {
                    route: Route::Sequenced(target),
                    ..
                }) = self.producers.get(link)
                {
                    let expected = self.oracle.sequences.get(&target).copied();
                    assert_eq!(node.last_sequence_id, expected, "the last sequence id");
                }
            }
            _ => {}
        }
    }

    fn enter_fate(&mut self, (label, turn): (Label, u64), result: &Result<(), Refusal>) {
        let (spec, was_blocked) = (&self.sends[label], turn < self.oracle.turn);
        let name = spec.name.map(|name| (spec.target, name));
        if result.is_ok() && name.is_some_and(|it| self.oracle.committed_in.get(&it) > Some(&turn))
        {
            let why = "it undid a later commit's use of its schedule id";
            return self.report(Fault::OutOfOrder, label, why);
        }
        match (result, spec.transaction) {
            (Ok(()), Some(id)) => self.staged.entry(id).or_default().sends.push(label),
            (Ok(()), None) => self.take_effect(label),
            (Err(refusal), None)
                if spec.is_cancel && refusal.description.contains("is pending") =>
            {
                self.cancel_came_too_late(label)
            }
            (Err(refusal), _) if refusal.description.contains("disk") => {
                self.note("refused for lack of disk")
            }
            (Err(_), _) => self.note("refused"),
        }
        if was_blocked {
            self.note(
                result
                    .as_ref()
                    .map_or("refused after blocking", |()| "stored after blocking"),
            );
        }
    }

    fn enter_commit(&mut self, transaction: TransactionId) {
        let staged = self.staged.get_mut(&transaction).unwrap();
        let (sends, outcomes) = (staged.sends.clone(), std::mem::take(&mut staged.outcomes));
        let mut own = (self.sends.iter()).filter(|it| it.transaction == Some(transaction));
        if let Some(left_out) = own.find(|spec| !sends.contains(&spec.label)) {
            let why = "its transaction committed without it";
            self.report(Fault::Torn, left_out.label, why);
        }
        for (handed, outcome) in outcomes {
            if outcome == Outcome::Accepted {
                self.note("accepted in a transaction");
            }
            self.enter_outcome(handed, &outcome);
        }
        sends.into_iter().for_each(|label| self.take_effect(label));
        self.note("committed");
    }

    /// The ledger knows only what clients do. This tells it of operators and deduplication.
    pub fn explain_to_ledger(&mut self) {
        let oracle = &self.oracle;
        for SendSpec { label, .. } in &self.sends {
            if oracle.duplicates.contains(label) {
                self.ledger.void(*label as u64);
            }
            let Some(message) = self.ledger.message_mut(*label as u64) else {
                continue;
            };
            if self.fleeting.contains(label) {
                message.streams.clear();
            }
            let Some(stored) = oracle.stored.get(label) else {
                continue;
            };
            if stored.is_optional {
                message.streams.clear();
            }
            if stored.is_disturbed && message.due != ledger::Due::Now {
                message.due = ledger::Due::At(stored.due as u64);
            }
        }
    }
}
