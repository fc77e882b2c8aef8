//! Plays the engine and the connections. A turn is taken only for a command or a deadline.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::*;
use crate::broker::context::{Attempt, answer_to};
use crate::broker::time::earliest;
use crate::broker::{Broker, Deadline, Mark, Now};
use crate::config::Config;
use crate::journal::postgres::testing::TestDatabase;
use crate::journal::testing::{Home, Storage};
use crate::journal::{Backend, Durability, JournalError, Snapshot};
use crate::message::{Intake, Message};

pub type Link = (ConnectionId, LinkId);
pub type Answer = Result<(), Refusal>;

/// What a link has been told.
#[derive(Default)]
pub struct Inbox {
    pub attachment: Option<Result<Attachment, Refusal>>,
    pub deliveries: Vec<Delivery>,
    pub answers: BTreeMap<u64, Answer>,
    pub drained: Vec<u64>,
    pub reloaded: Vec<Option<Message>>,
    pub detached: Option<Option<Refusal>>,
    /// Its connection reports nothing as written.
    pub stalled: bool,
    is_presettled: bool,
    tickets: u64,
}

pub struct Simulation {
    broker: Option<Broker>,
    pub storage: Option<Storage>,
    pub config: Arc<Config>,
    pub now: Now,
    pub next: Deadline,
    /// The connection that new links belong to.
    pub connection: ConnectionId,
    ids: u64,
    inboxes: BTreeMap<Link, Inbox>,
    last_answer: Option<Answer>,
    /// Each time that a connection was told to stop reading, or to go on.
    pub holds: Vec<bool>,
    /// While set, the tables take no layer.
    pub tables_are_stuck: bool,
    pub turns: u64,
    pub syncs: u64,
    mark: Mark,
    /// How often outputs depended on earlier turns alone.
    pub mail_ahead_of_its_turn: usize,
    /// If set, each turn's time and deliveries.
    pub trace: Option<Vec<(Now, Vec<Delivery>)>>,
    home: Home,
}

impl Simulation {
    /// On the back end that the environment picks.
    pub fn new(toml: &str) -> Self {
        let mut simulation = Self::stopped(toml, Home::new());
        simulation.restart_after(0);
        simulation
    }

    /// For a test of the file itself.
    pub fn on_sqlite(toml: &str) -> Self {
        let mut simulation = Self::stopped(toml, Home::new());
        simulation.home.database = None;
        simulation.restart_after(0);
        simulation
    }

    /// Not started yet, and in a folder where syncs cost nothing, if there is one.
    pub fn in_memory(toml: &str) -> Self {
        Self::stopped(toml, Home::in_memory())
    }

    fn stopped(toml: &str, home: Home) -> Self {
        Self {
            broker: None,
            storage: None,
            config: Arc::new(Config::from_toml(toml).unwrap()),
            now: Now {
                wall: NOW,
                steady: 0,
            },
            next: Deadline::default(),
            connection: ConnectionId(0),
            ids: 0,
            inboxes: BTreeMap::new(),
            last_answer: None,
            holds: Vec::new(),
            tables_are_stuck: false,
            turns: 0,
            syncs: 0,
            mark: Mark::default(),
            mail_ahead_of_its_turn: 0,
            trace: None,
            home,
        }
    }

    /// With a `[[queue]]` called `q` that has these settings.
    pub fn with_queue(settings: &str) -> Self {
        Self::new(&format!("[[queue]]\nname = 'q'\n{settings}"))
    }

    pub fn path(&self) -> PathBuf {
        self.journal_file().expect("this test needs `on_sqlite`")
    }

    /// `None` unless the journal is a file.
    pub fn journal_file(&self) -> Option<PathBuf> {
        self.home.file()
    }

    pub fn database(&self) -> &TestDatabase {
        self.home.database.as_ref().expect("the journal is a file")
    }

    pub fn snapshot(&mut self) -> Snapshot {
        self.catch_up();
        self.home.snapshot()
    }

    pub fn catch_up(&mut self) {
        let (broker, storage) = (
            self.broker.as_mut().unwrap(),
            self.storage.as_mut().unwrap(),
        );
        storage.catch_up(broker.journal(), self.now.steady, self.now.wall);
        self.next.steady = earliest(self.next.steady, broker.journal().deadline());
    }

    /// The broker gets no chance to save anything.
    pub fn restart_after(&mut self, downtime: Millis) {
        self.now.wall += downtime;
        self.start(|journal| journal).unwrap();
        self.connect("client").unwrap();
    }

    pub fn stop(&mut self) {
        (self.broker, self.storage) = (None, None);
    }

    /// Starts a broker anew, on what `wrap` makes of the journal.
    pub fn start(&mut self, wrap: impl FnOnce(Backend) -> Backend) -> Result<(), JournalError> {
        self.stop();
        let (storage, journal) = Storage::start(wrap(self.home.open()))?;
        self.broker = Some(Broker::open(self.config.clone(), journal, self.now, 1)?);
        self.storage = Some(storage);
        Ok(())
    }

    pub fn broker(&mut self) -> &mut Broker {
        self.broker.as_mut().unwrap()
    }

    pub fn run(&mut self, mut commands: Vec<(ConnectionId, Command)>) {
        for _ in 0..100_000 {
            commands = self.turn(commands);
            if commands.is_empty() && !self.next.has_come(self.now) {
                return;
            }
        }
        panic!("the broker never comes to rest");
    }

    /// Runs `work` inside a turn, as the engine does a call.
    pub fn call<T>(&mut self, work: impl FnOnce(&mut Broker) -> Attempt<T>) -> Result<T, Refusal> {
        let broker = self.broker.as_mut().unwrap();
        broker.begin_turn(self.now).unwrap();
        let result = answer_to(work(broker)).unwrap();
        self.run(Vec::new());
        result
    }

    /// Gives the commands that connections would answer with.
    pub fn turn(&mut self, commands: Vec<(ConnectionId, Command)>) -> Vec<(ConnectionId, Command)> {
        let broker = self.broker.as_mut().unwrap();
        broker.begin_turn(self.now).unwrap();
        broker
            .prefetch(commands.iter().map(|(id, it)| (*id, it)))
            .unwrap();
        for (connection, command) in commands {
            broker.handle(connection, command).unwrap();
        }
        let turn = broker.end_turn().unwrap();
        (self.next, self.turns) = (turn.next, self.turns + 1);
        self.syncs += u64::from(turn.commit.durability == Durability::Synced);
        // A layer is applied a turn late, so that reads meet it on its way.
        let storage = self.storage.as_mut().unwrap();
        if !self.tables_are_stuck {
            storage.apply(self.now.wall).unwrap();
        }
        storage.append(turn.commit).unwrap();
        self.next.wall = earliest(self.next.wall, storage.applier.tidy(self.now.wall).unwrap());
        self.mail_ahead_of_its_turn += turn
            .mail
            .iter()
            .filter(|mail| mail.needs < self.mark)
            .count();
        self.mark = turn.mark;
        self.trace
            .iter_mut()
            .for_each(|trace| trace.push((self.now, Vec::new())));
        let outputs = turn.mail.into_iter().flat_map(|mail| {
            mail.outputs
                .into_iter()
                .map(move |output| (mail.connection, output))
        });
        outputs
            .flat_map(|(id, output)| self.file(id, output).into_iter().map(move |it| (id, it)))
            .collect()
    }

    fn file(&mut self, connection: ConnectionId, output: Output) -> Vec<Command> {
        match output {
            Output::Opened(result)
            | Output::Declared { result, .. }
            | Output::Discharged { result, .. } => self.last_answer = Some(result),
            Output::Attached { link, node } => {
                self.inbox((connection, link)).attachment = Some(Ok(*node))
            }
            Output::Refused { link, refusal } => {
                self.inbox((connection, link)).attachment = Some(Err(refusal))
            }
            Output::Sent {
                link,
                tickets,
                result,
            } => {
                for ticket in tickets {
                    assert_eq!(
                        self.inbox((connection, link))
                            .answers
                            .insert(ticket, result.clone()),
                        None
                    );
                }
            }
            Output::Drained { link, limit } => self.inbox((connection, link)).drained.push(limit),
            Output::Detached { link, error } => {
                self.inbox((connection, link)).detached = Some(error)
            }
            Output::Hold(is_held) => self.holds.push(is_held),
            Output::Confirmed { .. } | Output::Evicted | Output::Reclaim => {}
            Output::Reloaded { link, message } => {
                self.inbox((connection, link)).reloaded.push(message)
            }
            Output::Deliver(delivery) => {
                if let Some((_, deliveries)) =
                    self.trace.as_mut().and_then(|trace| trace.last_mut())
                {
                    deliveries.push(delivery.clone());
                }
                let written = Command::Written {
                    link: delivery.link,
                    weight: delivery.weight(),
                };
                let inbox = self.inbox((connection, delivery.link));
                let accepted = inbox.is_presettled.then_some(Command::Settle {
                    link: delivery.link,
                    tags: delivery.tag..=delivery.tag,
                    outcome: Outcome::Accepted,
                    transaction: None,
                    confirm: false,
                });
                inbox.deliveries.push(delivery);
                if !inbox.stalled {
                    return accepted.into_iter().chain([written]).collect();
                }
            }
        }
        Vec::new()
    }

    pub fn inbox(&mut self, link: Link) -> &mut Inbox {
        self.inboxes.entry(link).or_default()
    }

    pub fn command(&mut self, connection: ConnectionId, command: Command) {
        self.run(vec![(connection, command)]);
    }

    /// Lets time pass on both clocks.
    pub fn wait(&mut self, time: Millis) {
        let end = self.now.steady + time;
        while self.now.steady < end {
            let sleep = self.sleep_until(end);
            self.now.steady += sleep;
            self.step_wall_clock(sleep);
        }
    }

    /// How long it is to the broker's next deadline, or to `end` on the steady clock.
    pub fn sleep_until(&self, end: Millis) -> Millis {
        let wall = self.next.wall.map(|at| at - self.now.wall);
        let steady = self.next.steady.map(|at| at - self.now.steady);
        let waits = wall.into_iter().chain(steady);
        waits.fold(end - self.now.steady, Millis::min).max(0)
    }

    pub fn step_wall_clock(&mut self, by: Millis) {
        self.now.wall += by;
        if self.next.has_come(self.now) {
            self.run(Vec::new());
        }
    }

    fn id(&mut self) -> u64 {
        self.ids += 1;
        self.ids
    }

    /// An id for a connection that the broker itself opens.
    pub fn unused_connection(&mut self) -> ConnectionId {
        ConnectionId(self.id())
    }

    pub fn links_of(&self, connection: ConnectionId) -> Vec<Link> {
        let links = self.inboxes.keys().copied();
        links.filter(|link| link.0 == connection).collect()
    }

    fn ask(&mut self, command: Command) -> Answer {
        self.command(self.connection, command);
        self.last_answer.take().unwrap()
    }

    pub fn connect(&mut self, container_id: &str) -> Result<ConnectionId, Refusal> {
        self.connection = ConnectionId(self.id());
        self.ask(Command::Open {
            container_id: container_id.into(),
            sole: true,
            user: crate::access::User::unrestricted(),
        })
        .map(|()| self.connection)
    }

    fn attach(&mut self, command: impl FnOnce(LinkId) -> Command) -> Result<Link, Refusal> {
        let link = (self.connection, LinkId(self.id()));
        self.command(link.0, command(link.1));
        self.inbox(link).attachment.clone().unwrap().map(|_| link)
    }

    pub fn attachment(&mut self, link: Link) -> Attachment {
        self.inbox(link).attachment.clone().unwrap().unwrap()
    }

    /// The error that a link has ended with.
    #[track_caller]
    pub fn ending(&mut self, link: Link) -> Condition {
        self.inbox(link)
            .detached
            .clone()
            .flatten()
            .unwrap()
            .condition
    }

    pub fn try_sender(&mut self, node: Option<Node>, name: Option<&str>) -> Result<Link, Refusal> {
        let target = Box::new(Target {
            node,
            producer_name: name.map(Into::into),
        });
        self.attach(|link| Command::AttachProducer { link, target })
    }

    pub fn sender(&mut self, address: &str) -> Link {
        self.try_sender(node(address), None).unwrap()
    }

    pub fn try_receiver(&mut self, source: Source, credit: u64) -> Result<Link, Refusal> {
        let is_presettled = source.presettled;
        let link = self.attach(|link| Command::AttachConsumer {
            link,
            source: Box::new(source),
        })?;
        self.inbox(link).is_presettled = is_presettled;
        self.credit(link, credit, false);
        Ok(link)
    }

    /// With credit that does not run out.
    pub fn receiver(&mut self, address: &str) -> Link {
        self.try_receiver(source(address), u64::MAX).unwrap()
    }

    pub fn credit(&mut self, (connection, link): Link, limit: u64, drain: bool) {
        self.command(connection, Command::Credit { link, limit, drain });
    }

    pub fn detach(&mut self, (connection, link): Link, ending: Ending) {
        self.command(connection, Command::Detach { link, ending });
    }

    pub fn transfer(
        &mut self,
        link: Link,
        draft: &Draft,
        transaction: Option<TransactionId>,
    ) -> (ConnectionId, Command) {
        let content =
            Intake::new(self.config.limits.max_delay).read(&draft.encode(), self.now.wall, true);
        let tickets = &mut self.inbox(link).tickets;
        let ticket = std::mem::replace(tickets, *tickets + 1);
        (
            link.0,
            Command::Send {
                link: link.1,
                ticket,
                transaction,
                content,
            },
        )
    }

    /// `None` while the send has no answer.
    pub fn offer(
        &mut self,
        link: Link,
        draft: Draft,
        transaction: Option<TransactionId>,
    ) -> Option<Answer> {
        let ticket = self.inbox(link).tickets;
        let transfer = self.transfer(link, &draft, transaction);
        self.run(vec![transfer]);
        self.inbox(link).answers.get(&ticket).cloned()
    }

    #[track_caller]
    pub fn try_send(&mut self, link: Link, draft: Draft) -> Answer {
        self.offer(link, draft, None).unwrap()
    }

    /// Sends in large turns, and expects all to be accepted.
    #[track_caller]
    pub fn send(&mut self, link: Link, drafts: impl IntoIterator<Item = Draft>) {
        let mut drafts = drafts.into_iter().peekable();
        while drafts.peek().is_some() {
            let first = self.inbox(link).tickets;
            let transfers = drafts
                .by_ref()
                .take(2000)
                .map(|draft| self.transfer(link, &draft, None))
                .collect();
            self.run(transfers);
            let inbox = self.inbox(link);
            (first..inbox.tickets)
                .for_each(|ticket| assert_eq!(inbox.answers.remove(&ticket), Some(Ok(()))));
        }
    }

    /// Sends on a link of its own.
    #[track_caller]
    pub fn put(&mut self, address: &str, drafts: impl IntoIterator<Item = Draft>) {
        let sender = self.sender(address);
        self.send(sender, drafts);
        self.detach(sender, Ending::Closed);
    }

    /// The deliveries since the last call.
    pub fn take(&mut self, link: Link) -> Vec<Delivery> {
        std::mem::take(&mut self.inbox(link).deliveries)
    }

    pub fn bodies(&mut self, link: Link) -> Vec<String> {
        bodies(&self.take(link))
    }

    #[track_caller]
    pub fn one(&mut self, link: Link) -> Delivery {
        let [only] = self
            .take(link)
            .try_into()
            .unwrap_or_else(|all: Vec<_>| panic!("got {:?}", bodies(&all)));
        only
    }

    pub fn settle_in(
        &mut self,
        (connection, link): Link,
        tags: std::ops::RangeInclusive<u64>,
        outcome: Outcome,
        transaction: Option<TransactionId>,
    ) {
        self.command(
            connection,
            Command::Settle {
                link,
                tags,
                outcome,
                transaction,
                confirm: false,
            },
        );
    }

    pub fn settle(&mut self, link: Link, delivery: &Delivery, outcome: Outcome) {
        self.settle_in(link, delivery.tag..=delivery.tag, outcome, None);
    }

    /// Receives and accepts all that an address has ready.
    pub fn empty(&mut self, address: &str) -> Vec<Delivery> {
        let link = self
            .try_receiver(
                Source {
                    presettled: true,
                    ..source(address)
                },
                u64::MAX,
            )
            .unwrap();
        self.detach(link, Ending::Closed);
        self.take(link)
    }

    pub fn begin(&mut self) -> TransactionId {
        let transaction = TransactionId(self.id());
        self.ask(Command::Declare { transaction }).unwrap();
        transaction
    }

    pub fn discharge(&mut self, transaction: TransactionId, commit: bool) -> Answer {
        self.ask(Command::Discharge {
            transaction,
            commit,
        })
    }

    /// Each row as the `sqlite3` shell would print it.
    pub fn query(&mut self, sql: &str) -> Vec<String> {
        self.catch_up();
        self.query_as_it_is(sql)
    }

    /// Without what the tables lack.
    pub fn query_as_it_is(&self, sql: &str) -> Vec<String> {
        self.home.query(sql)
    }

    /// An address's scheduled and ready messages, by the `addresses` view.
    #[track_caller]
    pub fn counts(&mut self, address: &str) -> (usize, usize) {
        let row = self
            .query(&format!(
                "SELECT scheduled, ready FROM addresses WHERE name = '{address}'"
            ))
            .concat();
        let (scheduled, ready) = row.split_once('|').unwrap();
        (scheduled.parse().unwrap(), ready.parse().unwrap())
    }
}
