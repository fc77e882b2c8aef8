//! One connection's state machine. The test plays the peer, the broker and the clock.

mod connection;
mod consuming;
mod extensions;
mod fuzz;
mod links;
mod producing;
mod reclaiming;
mod transactions;

use duemq::access::User;
use duemq::amqp::{Connection, Mechanisms, Now};
use duemq::broker::api::{Command, Delivery, LinkId, Output};
use duemq::config::Limits;
use duemq::message::{Intake, Millis, Record};
use fe2o3_amqp_types::performatives::{Attach, Begin, Open};

use crate::expect;
use crate::support::raw::*;

const WALL: Millis = 1_800_000_000_000;

pub struct Machine {
    connection: Connection,
    now: Now,
    commands: Vec<Command>,
    /// Whether [`Command::Open`] is granted without the test seeing it.
    welcomes: bool,
}

impl Machine {
    fn advance(&mut self) {
        self.connection.advance(self.now);
        if self.connection.take_credentials().is_some() {
            self.connection.on_login(Some(User::unrestricted()));
            return self.advance();
        }
        for command in self.connection.take_commands() {
            if self.welcomes && matches!(command, Command::Open { .. }) {
                self.connection.on_output(Output::Opened(Ok(())));
                return self.advance();
            }
            self.commands.push(command);
        }
    }
}

impl Transport for Machine {
    fn send(&mut self, bytes: &[u8]) {
        self.connection.buffers().0.extend_from_slice(bytes);
        self.connection.on_input(self.now);
        self.advance();
    }

    fn receive(&mut self, input: &mut Vec<u8>) -> bool {
        self.advance();
        let output = self.connection.buffers().1.split();
        input.extend_from_slice(&output);
        !output.is_empty()
    }
}

type Sim = Client<Machine>;

impl Sim {
    fn silent(limits: Limits) -> Self {
        let now = Now {
            wall: WALL,
            steady: 0,
        };
        let connection = Connection::new(
            limits,
            Mechanisms {
                anonymous: true,
                external: false,
            },
            now,
        );
        Self::over(Machine {
            connection,
            now,
            commands: Vec::new(),
            welcomes: true,
        })
    }

    fn limited(limits: Limits) -> Self {
        Self::silent(limits).start(open("test"), begin())
    }

    fn opened(open: Open, begin: Begin) -> Self {
        Self::silent(Limits::default()).start(open, begin)
    }

    fn new() -> Self {
        Self::limited(Limits::default())
    }

    fn answer(&mut self, outputs: impl IntoIterator<Item = Output>) {
        for output in outputs {
            self.transport.connection.on_output(output);
        }
        self.transport.advance();
    }

    /// Lets time pass, waking the connection only at its deadlines.
    fn wait(&mut self, millis: Millis) {
        let until = self.transport.now.steady + millis;
        while let Some(at) = self
            .transport
            .connection
            .deadline()
            .filter(|&at| at <= until)
        {
            self.transport.now.steady = at;
            self.transport.advance();
            assert_ne!(
                self.transport.connection.deadline(),
                Some(at),
                "a timer spins"
            );
        }
        self.transport.now.steady = until;
    }

    fn commands(&mut self) -> Vec<Command> {
        std::mem::take(&mut self.transport.commands)
    }

    /// The commands so far, in short.
    fn told(&mut self) -> Vec<String> {
        let describe = |command| match command {
            Command::Send {
                ticket,
                content: Ok(_),
                ..
            } => format!("send {ticket}"),
            Command::Send {
                ticket,
                content: Err(refusal),
                ..
            } => {
                format!("send {ticket} {:?}", refusal.condition)
            }
            Command::Credit {
                limit,
                drain: false,
                ..
            } => format!("credit {limit}"),
            Command::Credit {
                limit, drain: true, ..
            } => format!("drain {limit}"),
            Command::Settle {
                tags,
                outcome,
                confirm: false,
                ..
            } => format!("{outcome:?} {tags:?}"),
            Command::Settle { tags, outcome, .. } => format!("confirm {outcome:?} {tags:?}"),
            Command::Detach { ending, .. } => format!("detach {ending:?}"),
            Command::Discharge { commit, .. } => format!("commit {commit}"),
            Command::Disconnect { lost } => format!("lost {lost}"),
            Command::Buffered { bytes } => format!("buffered {} KiB", bytes / 1024),
            Command::Reload { tag, .. } => format!("reload {tag}"),
            Command::Written { .. } => "written".into(),
            Command::AttachProducer { .. } | Command::AttachConsumer { .. } => "attach".into(),
            Command::Declare { .. } => "declare".into(),
            Command::Doom { .. } => "doom".into(),
            Command::Open { .. } => "open".into(),
            Command::ChangeRights { .. } => "change rights".into(),
        };
        self.commands().into_iter().map(describe).collect()
    }

    /// Sends an attach, and gives the id that the broker is asked about.
    fn ask(&mut self, attach: &impl serde::Serialize) -> LinkId {
        self.perform(attach);
        match self.transport.commands.pop() {
            Some(Command::AttachProducer { link, .. } | Command::AttachConsumer { link, .. }) => {
                link
            }
            other => panic!("expected an attach, got {other:?}"),
        }
    }

    fn attach(&mut self, attach: &Attach) -> LinkId {
        let link = self.ask(attach);
        self.answer([attached(link)]);
        if expect!(self, Attach).initial_delivery_count.is_none() {
            expect!(self, Flow);
        }
        link
    }

    #[track_caller]
    fn hears_nothing(&mut self) {
        let frame = self.next();
        assert!(frame.is_none(), "{frame:?}");
    }
}

fn attached(link: LinkId) -> Output {
    Output::Attached {
        link,
        node: Box::default(),
    }
}

fn detached(link: LinkId) -> Output {
    Output::Detached { link, error: None }
}

fn deliver(link: LinkId, tag: u64, message: &[u8]) -> Output {
    let (message, _) = Intake::new(0).read(message, WALL, false).unwrap();
    let record = Record {
        sequence: tag + 1,
        ..Record::new(tag, WALL, message)
    };
    Output::Deliver(Delivery {
        link,
        tag,
        delivery_count: 0,
        record,
    })
}

/// Deliveries whose bodies are their tags.
fn deliveries(link: LinkId, tags: std::ops::Range<u64>) -> impl Iterator<Item = Output> {
    tags.map(move |tag| deliver(link, tag, &data(tag.to_string())))
}
