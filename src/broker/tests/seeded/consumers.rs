//! Clients' connections, and what they do as consumers.

use super::deliveries::Handed;
use super::producers::Route;
use super::world::{LIVE, MOVED, RECEIPTS, Reader, TOPIC};
use super::*;
use crate::broker::Mail;

pub const CLIENTS: usize = 3;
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
    limit: u64,
    /// By tag.
    unsettled: BTreeMap<u64, Option<ledger::Seen>>,
}

/// What clients lose when the broker goes away.
#[derive(Default)]
pub struct Clients {
    pub connections: Vec<ConnectionId>,
    pub routes: BTreeMap<Route, LinkId>,
    pub links: BTreeMap<LinkId, Open>,
    pub transaction: Option<TransactionId>,
    /// The deliveries that have reached them, with the broker's steady time then.
    heard: BTreeMap<(LinkId, u64), (Handed, Millis)>,
}

impl Run {
    pub fn connect(&mut self, client: usize) {
        let connection = ConnectionId(self.next_id());
        match self.clients.connections.get_mut(client) {
            Some(old) => *old = connection,
            None => self.clients.connections.push(connection),
        }
        let (container_id, user) = (format!("c{client}"), crate::access::User::unrestricted());
        self.submit(
            connection,
            Command::Open {
                container_id,
                sole: false,
                user,
            },
        );
    }

    pub fn reconnect(&mut self, client: usize) {
        // The broker drops the answers that it has for a connection that ends, and the book needs them.
        if !self.turn() {
            return;
        }
        let (connection, lost) = (self.clients.connections[client], self.random.bool());
        self.submit(connection, Command::Disconnect { lost });
        self.clients
            .links
            .retain(|link, _| self.consumers[link].connection != connection);
        if client == 0 {
            self.clients.routes.clear();
            self.clients.transaction = None;
        }
        self.connect(client);
    }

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

    pub fn attach(&mut self, client: usize, reader: Reader, source: Source, credit: u64) -> LinkId {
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
        let source = Box::new(Source {
            node: source.node.or(node(&reader.address())),
            loss_tolerant: true,
            ..source
        });
        self.submit(connection, Command::AttachConsumer { link, source });
        self.grant(link, credit, false);
        link
    }

    fn some_link(&mut self) -> Option<LinkId> {
        self.random.choice(self.clients.links.keys()).copied()
    }

    pub fn grant_some(&mut self) {
        if let Some(link) = self.some_link() {
            let (more, drain) = (self.random.u64(1..12), self.random.u8(..8) == 0);
            self.grant(link, more, drain);
        }
    }

    fn grant(&mut self, link: LinkId, more: u64, drain: bool) {
        let open = self.clients.links.get_mut(&link).unwrap();
        open.limit += more;
        let limit = open.limit;
        self.submit(
            self.consumers[&link].connection,
            Command::Credit { link, limit, drain },
        );
    }

    pub fn detach_some(&mut self) {
        if let Some(link) = self.some_link() {
            let ending = pick(
                &mut self.random,
                &[Ending::Suspended, Ending::Interrupted, Ending::Failed],
            );
            self.detach(link, ending);
        }
    }

    pub fn detach(&mut self, link: LinkId, ending: Ending) {
        self.clients.links.remove(&link);
        self.submit(
            self.consumers[&link].connection,
            Command::Detach { link, ending },
        );
    }

    fn unsettled(&self) -> Vec<(LinkId, u64)> {
        let links = self.clients.links.iter();
        links
            .flat_map(|(&link, open)| open.unsettled.keys().map(move |&tag| (link, tag)))
            .collect()
    }

    pub fn settle_some(&mut self) {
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
                },
            };
            let may_transact = self.consumers[&link].connection == self.clients.connections[0];
            let transaction = self.clients.transaction.filter(|_| may_transact);
            self.settle(link, tag, outcome, transaction);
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
        let confirm = !self.consumers[&link].is_presettled
            && transaction.is_none()
            && outcome == Outcome::Accepted
            && self.random.u8(..8) == 0;
        let command = Command::Settle {
            link,
            tags: tag..=tag,
            outcome,
            transaction,
            confirm,
        };
        self.submit(self.consumers[&link].connection, command);
    }

    /// The outcomes that these commands give at once. Those in transactions are staged.
    pub fn outcomes_in(&mut self, commands: &[(ConnectionId, Command)]) -> Vec<(Handed, Outcome)> {
        let mut outcomes = Vec::new();
        for (_, command) in commands {
            if let Command::Settle {
                link,
                tags,
                outcome,
                transaction,
                ..
            } = command
            {
                let list = match transaction {
                    Some(id) => &mut self.staged.entry(*id).or_default().outcomes,
                    None => &mut outcomes,
                };
                list.push((
                    self.clients.heard[&(*link, *tags.start())].0,
                    outcome.clone(),
                ));
            }
        }
        outcomes
    }

    /// Outputs reach a client.
    pub fn hear(&mut self, mail: Mail) {
        if !self.clients.connections.contains(&mail.connection) {
            return;
        }
        for output in mail.outputs {
            match output {
                Output::Deliver(delivery) => self.hear_delivery(&delivery),
                Output::Refused { link, .. } | Output::Detached { link, .. } => {
                    self.clients.links.remove(&link);
                    self.clients.routes.retain(|_, own| *own != link);
                }
                Output::Confirmed { link, tags } => {
                    let (handed, _) = self.clients.heard[&(link, *tags.start())];
                    self.confirmed.push(handed);
                }
                answer => self.hear_answer(&answer),
            }
        }
    }

    fn was_accepted_at(&self, handed: Handed) -> bool {
        let progress = self.book.items.get(&handed.item);
        progress.is_some_and(|it| it.places.get(&handed.place) == Some(&true))
    }

    fn hear_delivery(&mut self, delivery: &Delivery) {
        let (link, consumer) = (delivery.link, self.consumers[&delivery.link]);
        if !self.clients.links.contains_key(&link) {
            return;
        }
        let weight = delivery.weight();
        self.submit(consumer.connection, Command::Written { link, weight });
        let handed = self.identify(&consumer, delivery);
        self.clients
            .heard
            .insert((link, delivery.tag), (handed, self.sim.now.steady));
        self.heard.push(handed);
        if consumer.browses {
            return;
        }
        let (stored, item) = (delivery.record.message.stored(), handed.item);
        let body = stored
            .len()
            .saturating_sub(self.letters[item.label].body().len());
        let seen = (item.stream != RECEIPTS).then(|| {
            self.ledger.delivered(ledger::Delivery {
                stream: world::STREAMS[item.stream].into(),
                id: item.label as u64,
                tick: item.tick,
                digest: ledger::digest(&stored[body..]),
                at: self.highest_wall as u64,
                // The book checks priorities.
                asked_at: 0,
                journal_id: Some(delivery.record.id),
            })
        });
        if let Some(open) = self.clients.links.get_mut(&link) {
            open.unsettled.insert(delivery.tag, seen);
        }
        if consumer.is_presettled {
            self.settle(link, delivery.tag, Outcome::Accepted, None);
        }
    }

    /// After a crash.
    pub fn check_what_was_heard_survives(&mut self) {
        for Handed { item, .. } in std::mem::take(&mut self.heard) {
            if !self.book.stored.contains_key(&item.label)
                && !self.book.duplicates.contains(&item.label)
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
