//! What clients do as consumers.

use super::deliveries::Handed;
use super::world::{LIVE, MOVED, RECEIPTS, Reader, TOPIC};
use super::*;

const MAX_CONSUMERS: usize = 6;

#[derive(Debug, Clone, Copy)]
pub struct Consumer {
    pub connection: ConnectionId,
    pub reader: Reader,
    pub wants_red: bool,
    pub browses: bool,
    pub is_presettled: bool,
    pub has_visibility: bool,
}

#[derive(Default)]
pub struct Open {
    /// By tag.
    unsettled: BTreeMap<u64, Option<ledger::Seen>>,
}

/// A link that its client has detached, and whose deliveries it may yet accept.
pub struct Detached {
    pub link: LinkId,
    open: Open,
    /// Then an accept is ignored, and must fail its transaction.
    with_error: bool,
}

/// An outcome that is in no transaction.
pub struct GivenOutcome {
    pub link: LinkId,
    pub tag: u64,
    pub handed: Handed,
    pub outcome: Outcome,
}

impl Run {
    pub fn attach_some(&mut self) {
        if self.clients.links.len() >= MAX_CONSUMERS {
            return self.detach_some();
        }
        let stream = match (self.target(), self.random.u8(..12)) {
            (_, 0) => pick(&mut self.random, &[RECEIPTS, MOVED]),
            (TOPIC, 1..4) => LIVE,
            (TOPIC, _) => self.random.usize(TOPIC..RECEIPTS),
            (queue, _) => queue,
        };
        let random = &mut self.random;
        let reader = Reader {
            stream,
            dead: stream != LIVE && random.u8(..8) == 0,
        };
        let source = Source {
            selector: sometimes(random, 6, |_| "red".into()).filter(|_| stream != RECEIPTS),
            copy: stream < TOPIC && random.u8(..12) == 0,
            presettled: stream == LIVE || random.u8(..12) == 0,
            visibility: (self.world.visibility && random.bool()).then_some(800),
            priority: random.i32(0..2),
            start: (stream == LIVE && random.bool()).then_some(Start::First),
            ..Source::default()
        };
        let (client, credit) = (pick(random, &[0, 0, 1, 2]), pick(random, &[1, 3, 10, 50]));
        self.attach(client, reader, source, credit);
    }

    pub fn attach(&mut self, client: usize, reader: Reader, source: Source, credit: u32) -> LinkId {
        let (connection, link) = (self.clients.connections[client], LinkId(self.next_id()));
        let consumer = Consumer {
            connection,
            reader,
            wants_red: source.selector.is_some(),
            browses: source.copy,
            is_presettled: source.presettled,
            has_visibility: source.visibility.is_some(),
        };
        self.consumers.insert(link, consumer);
        self.clients.links.insert(link, Open::default());
        let address = match &source.node {
            Some(Node::Named { address, .. }) => address.clone(),
            _ => reader.address(),
        };
        let attach = frames::consumer(&address, &source);
        self.on_wire(connection, |wire| wire.attach(link, attach));
        self.grant(link, credit, false);
        link
    }

    fn some_link(&mut self) -> Option<LinkId> {
        self.random.choice(self.clients.links.keys()).copied()
    }

    pub fn grant_some(&mut self) {
        if let Some(link) = self.some_link() {
            let (more, drain) = (self.random.u32(1..12), self.random.u8(..8) == 0);
            self.grant(link, more, drain);
        }
    }

    fn grant(&mut self, link: LinkId, more: u32, drain: bool) {
        let connection = self.consumers[&link].connection;
        self.on_wire(connection, |wire| wire.grant(link, more, drain));
    }

    pub fn detach_some(&mut self) {
        if let Some(link) = self.some_link() {
            let with_error = self.random.u8(..3) == 0;
            self.detach(link, with_error);
        }
    }

    pub fn detach(&mut self, link: LinkId, with_error: bool) {
        let open = self.clients.links.remove(&link).unwrap();
        self.clients.detached = Some(Detached {
            link,
            open,
            with_error,
        });
        let connection = self.consumers[&link].connection;
        self.on_wire(connection, |wire| wire.detach(link, with_error));
    }

    /// The transaction that a link's outcomes can be given in.
    fn transaction_for(&self, link: LinkId) -> Option<TransactionId> {
        let may_transact = self.consumers[&link].connection == self.clients.connections[0];
        self.clients.transaction.filter(|_| may_transact)
    }

    fn accept_after_detach(&mut self) -> Option<()> {
        let link = self.clients.detached.as_ref()?.link;
        let transaction = self.transaction_for(link);
        let detached = self.clients.detached.as_mut();
        let detached = detached.filter(|it| !it.with_error || transaction.is_some())?;
        let (tag, seen) = detached.open.unsettled.pop_first()?;
        // The message has gone back, and can be on its way to another consumer by now.
        self.clients.heard.get_mut(&(link, tag))?.0.is_sole = false;
        if let Some(seen) = seen {
            self.ledger.acknowledged(seen, None);
        }
        self.note("accept after a detach");
        self.give_outcome((link, tag), &Outcome::Accepted, transaction);
        Some(())
    }

    fn unsettled(&self) -> Vec<(LinkId, u64)> {
        let links = self.clients.links.iter();
        links
            .flat_map(|(&link, open)| open.unsettled.keys().map(move |&tag| (link, tag)))
            .collect()
    }

    pub fn settle_some(&mut self) {
        if self.random.bool() {
            self.accept_after_detach();
        }
        let mut unsettled = self.unsettled();
        self.random.shuffle(&mut unsettled);
        unsettled.truncate(self.random.usize(1..8));
        for (link, tag) in unsettled {
            let (random, now) = (&mut self.random, self.sim.now.wall);
            let outcome = match random.u8(..10) {
                0..5 => Outcome::Accepted,
                5 | 6 => Outcome::Rejected(Some("no".into())),
                7 => Outcome::Released,
                _ => Outcome::Modified {
                    failed: random.bool(),
                    undeliverable_here: random.u8(..6) == 0,
                    retry_at: sometimes(random, 2, |it| now + it.i64(-500..3000)),
                    annotations: None,
                },
            };
            self.settle(link, tag, outcome, self.transaction_for(link));
        }
    }

    pub fn accept_all(&mut self) {
        for (link, tag) in self.unsettled() {
            self.settle(link, tag, Outcome::Accepted, None);
        }
    }

    fn settle(
        &mut self,
        link: LinkId,
        tag: u64,
        outcome: Outcome,
        transaction: Option<TransactionId>,
    ) {
        let seen = self
            .clients
            .links
            .get_mut(&link)
            .unwrap()
            .unsettled
            .remove(&tag)
            .flatten();
        if let Some(seen) = seen.filter(|_| outcome == Outcome::Accepted) {
            // Under visibility a message can be on its way to another consumer by now.
            let binding = transaction.filter(|_| !self.world.visibility);
            self.ledger.acknowledged(seen, binding.map(|it| it.0));
            let (handed, since) = self.clients.heard[&(link, tag)];
            if !handed.is_sole && self.sim.now.steady > since + 1000 {
                self.note("late accept");
            }
        }
        self.give_outcome((link, tag), &outcome, transaction);
    }

    fn give_outcome(
        &mut self,
        delivery: (LinkId, u64),
        outcome: &Outcome,
        transaction: Option<TransactionId>,
    ) {
        let is_accept = *outcome == Outcome::Accepted;
        let confirm = transaction.is_none() && is_accept && self.random.u8(..8) == 0;
        if let Some(transaction) = transaction {
            let given = (self.clients.heard[&delivery].0, outcome.clone());
            self.staged
                .entry(transaction)
                .or_default()
                .outcomes
                .push(given);
        }
        let connection = self.consumers[&delivery.0].connection;
        self.on_wire(connection, |wire| {
            wire.settle(delivery, outcome, transaction, confirm)
        });
    }

    /// The outcomes that these commands give at once.
    pub fn outcomes_in(&self, commands: &[(ConnectionId, Command)]) -> Vec<GivenOutcome> {
        let mut outcomes = Vec::new();
        for (_, command) in commands {
            if let Command::Settle {
                link,
                tags,
                outcome,
                transaction: None,
                ..
            } = command
                && *outcome != Outcome::Unsent
                && !self.consumers[link].browses
            {
                outcomes.extend(tags.clone().map(|tag| GivenOutcome {
                    link: *link,
                    tag,
                    handed: self.clients.heard[&(*link, tag)].0,
                    outcome: outcome.clone(),
                }));
            }
        }
        outcomes
    }

    fn was_accepted_at(&self, handed: Handed) -> bool {
        let progress = self.oracle.items.get(&handed.item);
        progress.is_some_and(|it| it.places.get(&handed.place) == Some(&true))
    }

    pub fn hear_delivery(&mut self, delivery: &Delivery, payload: &[u8]) {
        let (link, consumer) = (delivery.link, self.consumers[&delivery.link]);
        let handed = self.identify(&consumer, delivery);
        self.clients
            .heard
            .insert((link, delivery.tag), (handed, self.sim.now.steady));
        self.heard.push(handed);
        if consumer.browses {
            return;
        }
        let item = handed.item;
        let body = payload
            .len()
            .saturating_sub(self.sends[item.label].body().len());
        let seen = (item.stream != RECEIPTS).then(|| {
            self.ledger.delivered(ledger::Delivery {
                stream: world::STREAMS[item.stream].into(),
                id: item.label as u64,
                tick: item.tick,
                digest: ledger::digest(&payload[body..]),
                at: self.highest_wall as u64,
                // The oracle checks priorities.
                asked_at: 0,
                journal_id: Some(delivery.record.id),
            })
        });
        if consumer.is_presettled {
            seen.into_iter()
                .for_each(|seen| self.ledger.acknowledged(seen, None));
        } else if let Some(open) = self.clients.links.get_mut(&link) {
            open.unsettled.insert(delivery.tag, seen);
        }
    }

    /// After a crash.
    pub fn check_what_was_heard_survives(&mut self) {
        for Handed { item, .. } in std::mem::take(&mut self.heard) {
            if !self.oracle.stored.contains_key(&item.label)
                && !self.oracle.duplicates.contains(&item.label)
            {
                self.report(
                    Fault::Invented,
                    item.label,
                    "it was delivered, and the crash undid its send",
                );
            }
        }
        for handed in std::mem::take(&mut self.confirmed) {
            if !self.was_accepted_at(handed) {
                self.report(
                    Fault::BroughtBack,
                    handed.item.label,
                    "the crash undid a confirmed accept",
                );
            }
        }
    }
}
