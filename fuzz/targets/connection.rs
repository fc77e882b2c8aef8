//! A connection between any peer and a broker that answers late, refuses and ends links.
//! It must keep to the protocol on one side and to the broker's interface on the other.
#![no_main]

use std::collections::{BTreeMap, VecDeque};

use duemq::access::User;
use duemq::amqp::frame::{self, AMQP_HEADER, FrameKind, SASL_HEADER};
use duemq::amqp::outcome::WireOutcome;
use duemq::amqp::performative::{Performative, Role};
use duemq::amqp::{Connection, Mechanisms, Now};
use duemq::broker::api::{Command, Delivery, LinkId, Output};
use duemq::config::Limits;
use duemq::message::{Millis, Record, Refusal};
use duemq_fuzz::frames::{data, framed};
use duemq_fuzz::script::{self, Step};
use duemq_fuzz::{NOW, bounded, take_in};

libfuzzer_sys::fuzz_target!(
    init: duemq_fuzz::seeds::write("connection"),
    |input: &[u8]| bounded(input, || check(input))
);

fn check(input: &[u8]) {
    let mut world = World::new();
    for (step, bytes) in script::read(input) {
        world.take(step, bytes);
    }
    world.is_stalled = false;
    world.answer(usize::MAX);
    world.wait(70_000);
    assert!(world.broker.is_disconnected, "a silent peer was kept");
}

struct World {
    connection: Connection,
    now: Now,
    broker: Broker,
    peer: Peer,
    is_stalled: bool,
}

impl World {
    fn new() -> Self {
        // Small, so that short inputs reach them.
        let limits = Limits {
            max_frame_size: 512,
            max_message_size: 200,
            max_channels: 2,
            max_links: 4,
            producer_credit: 4,
            ..Limits::default()
        };
        let mechanisms = Mechanisms {
            anonymous: true,
            external: true,
        };
        let now = Now {
            wall: NOW,
            steady: 0,
        };
        Self {
            connection: Connection::new(limits, mechanisms, now),
            now,
            broker: Broker::default(),
            peer: Peer::default(),
            is_stalled: false,
        }
    }

    fn take(&mut self, step: Step, bytes: &[u8]) {
        let number = bytes.first().copied().unwrap_or(0);
        match step {
            Step::Frame => self.send(&framed(FrameKind::Amqp, 0, bytes)),
            Step::FrameOnChannel1 => self.send(&framed(FrameKind::Amqp, 1, bytes)),
            Step::Bytes => self.send(bytes),
            Step::Answer => self.answer(number.into()),
            Step::Wait => self.wait(Millis::from(number).pow(2)),
            Step::Refuse => self.broker.refuses = true,
            Step::Detach => self.broker.end_link(number.into()),
            Step::Stall => self.is_stalled ^= true,
        }
    }

    fn send(&mut self, bytes: &[u8]) {
        self.connection.buffers().0.extend_from_slice(bytes);
        self.connection.on_input(self.now);
        self.advance();
    }

    fn answer(&mut self, most: usize) {
        for _ in 0..most {
            let Some(output) = self.broker.outputs.pop_front() else {
                break;
            };
            self.peer.may_hear_accepted += u64::from(matches!(
                output,
                Output::Sent { result: Ok(()), .. } | Output::Discharged { result: Ok(()), .. }
            ));
            self.connection.on_output(output);
            self.advance();
        }
    }

    /// Wakes the connection at its deadlines, passing over runs of heartbeats.
    fn wait(&mut self, millis: Millis) {
        let until = self.now.steady + millis;
        while let Some(at) = self.connection.deadline().filter(|&at| at <= until) {
            self.now.steady = at.max(self.now.steady + millis / 16).min(until);
            self.advance();
            let next = self.connection.deadline();
            assert!(
                next.is_none_or(|next| next > self.now.steady),
                "a timer spins"
            );
        }
        self.now.steady = until;
    }

    fn advance(&mut self) {
        self.connection.advance(self.now);
        if self.connection.take_credentials().is_some() {
            self.connection.on_login(Some(User::unrestricted()));
            return self.advance();
        }
        for command in self.connection.take_commands() {
            self.broker.apply(command);
        }
        if !self.is_stalled {
            self.peer.hear(&self.connection.buffers().1.split());
        }
    }
}

#[derive(Default)]
struct Peer {
    is_open: bool,
    is_closed: bool,
    may_hear_accepted: u64,
}

impl Peer {
    fn hear(&mut self, mut output: &[u8]) {
        while !output.is_empty() {
            assert!(!self.is_closed, "something followed the close");
            if output.starts_with(&AMQP_HEADER) || output.starts_with(&SASL_HEADER) {
                assert!(!self.is_open);
                output = &output[AMQP_HEADER.len()..];
                continue;
            }
            let frame = frame::read(&mut output, u32::MAX).unwrap().unwrap();
            if frame.kind == FrameKind::Sasl || frame.body.is_empty() {
                continue;
            }
            let performative = Performative::decode(frame.body).unwrap();
            let opens = matches!(performative, Performative::Open(_));
            assert_ne!(std::mem::replace(&mut self.is_open, true), opens);
            match performative {
                Performative::Close(_) => self.is_closed = true,
                Performative::Disposition(it)
                    if it.role == Role::Receiver
                        && it.state.outcome == Some(WireOutcome::Accepted) =>
                {
                    let count = u64::from(it.last.wrapping_sub(it.first)) + 1;
                    let left = self.may_hear_accepted.checked_sub(count);
                    self.may_hear_accepted = left.expect("accepted before the broker had");
                }
                _ => {}
            }
        }
    }
}

#[derive(Default)]
struct Link {
    /// The next ticket or tag.
    next: u64,
    unwritten: usize,
    settled: Vec<u64>,
    is_over: bool,
}

#[derive(Default)]
struct Broker {
    links: BTreeMap<LinkId, Link>,
    outputs: VecDeque<Output>,
    refuses: bool,
    is_disconnected: bool,
}

impl Broker {
    fn end_link(&mut self, index: usize) {
        if let Some((&link, state)) = self.links.iter_mut().nth(index % 8)
            && !std::mem::replace(&mut state.is_over, true)
        {
            let error = Some(Refusal::invalid_field("ended"));
            self.outputs.push_back(Output::Detached { link, error });
        }
    }

    fn verdict(&mut self) -> Result<(), Refusal> {
        match std::mem::take(&mut self.refuses) {
            true => Err(Refusal::invalid_field("refused")),
            false => Ok(()),
        }
    }

    fn apply(&mut self, command: Command) {
        assert!(!self.is_disconnected, "{command:?} followed the disconnect");
        let output = match command {
            Command::Open { .. } => Output::Opened(self.verdict()),
            Command::AttachProducer { link, .. } | Command::AttachConsumer { link, .. } => {
                let verdict = self.verdict();
                let state = Link {
                    is_over: verdict.is_err(),
                    ..Link::default()
                };
                assert!(self.links.insert(link, state).is_none());
                match verdict {
                    Ok(()) => Output::Attached {
                        link,
                        node: Box::default(),
                    },
                    Err(refusal) => Output::Refused { link, refusal },
                }
            }
            Command::Declare { transaction } => Output::Declared {
                transaction,
                result: self.verdict(),
            },
            Command::Discharge { transaction, .. } => Output::Discharged {
                transaction,
                result: self.verdict(),
            },
            Command::Send { link, .. }
            | Command::Credit { link, .. }
            | Command::Written { link, .. }
            | Command::Settle { link, .. }
            | Command::Detach { link, .. } => return self.apply_to(link, command),
            Command::Disconnect { .. } => return self.is_disconnected = true,
            _ => return,
        };
        self.outputs.push_back(output);
    }

    fn apply_to(&mut self, link: LinkId, command: Command) {
        let verdict = matches!(command, Command::Send { .. }).then(|| self.verdict());
        let state = self.links.get_mut(&link).expect("a link that was attached");
        let mut say = |output| self.outputs.push_back(output);
        match command {
            _ if state.is_over => {}
            Command::Send {
                ticket, content, ..
            } => {
                assert_eq!(ticket, state.next);
                state.next += 1;
                let result = content.and(verdict.unwrap());
                say(Output::Sent {
                    link,
                    tickets: ticket..=ticket,
                    result,
                });
            }
            Command::Credit { limit, drain, .. } => {
                for tag in state.next..limit.min(state.next + 3).min(32) {
                    let message = take_in(&data(vec![0; tag as usize % 3 * 300])).unwrap().0;
                    let record = Record::new(tag, NOW, message);
                    let delivery = Delivery {
                        link,
                        tag,
                        delivery_count: 0,
                        record,
                    };
                    state.next += 1;
                    state.unwritten += delivery.weight();
                    say(Output::Deliver(delivery));
                }
                if drain {
                    say(Output::Drained { link, limit });
                }
            }
            Command::Written { weight, .. } => {
                state.unwritten = state.unwritten.checked_sub(weight).unwrap();
            }
            Command::Settle { tags, confirm, .. } => {
                for tag in tags.clone() {
                    assert!(tag < state.next, "{tag} was settled and never delivered");
                    assert!(!state.settled.contains(&tag), "{tag} was settled twice");
                    state.settled.push(tag);
                }
                if confirm {
                    say(Output::Confirmed { link, tags });
                }
            }
            _ => {
                state.is_over = true;
                say(Output::Detached { link, error: None });
            }
        }
    }
}
