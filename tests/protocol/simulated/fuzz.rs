//! Damaged and shuffled conversations.

use std::collections::{HashMap, VecDeque};

use duemq::amqp::frame::{AMQP_HEADER, FrameKind};
use fastrand::Rng;
use fe2o3_amqp_types::messaging::{self, Released, Source};
use fe2o3_amqp_types::performatives::{Close, Disposition, End, Flow, Transfer};
use fe2o3_amqp_types::transaction::{Declare, Discharge};
use serde_amqp::Value;

use super::*;

fn conversation() -> Vec<Vec<u8>> {
    let mut sim = Sim::new();
    let txn_id = 4u64.to_be_bytes().to_vec().into();
    let nested = Value::List(vec![
        Value::Long(-1),
        Value::Array(vec![Value::Uint(300)].into()),
    ]);
    let source = Source {
        address: Some("q?priority=1".into()),
        filter: Some([("key".into(), nested)].into_iter().collect()),
        default_outcome: Some(messaging::Outcome::Released(Released {})),
        capabilities: symbols(&["queue"]),
        ..Source::default()
    };
    let with = |transfer: Transfer, payload: &[u8]| [&encode(&transfer), payload].concat();
    let discharge = Discharge {
        txn_id: Clone::clone(&txn_id),
        fail: None,
    };
    vec![
        encode(&Open {
            max_frame_size: 512.into(),
            idle_time_out: Some(100),
            ..open("fuzz")
        }),
        encode(&begin()),
        encode(&sender(0, "q")),
        encode(&Attach {
            source: Some(Box::new(source)),
            ..receiver(1, "")
        }),
        encode(&coordinator(2)),
        with(sim.transfer(2), &value(&Declare::new(None))),
        with(
            Transfer {
                state: Some(within(&txn_id, false)),
                ..sim.transfer(0)
            },
            &data("a"),
        ),
        with(
            Transfer {
                more: true,
                ..sim.transfer(0)
            },
            &data("bc")[..4],
        ),
        with(continuation(0), &data("bc")[4..]),
        encode(&Flow {
            incoming_window: 3,
            ..sim.credit(1, 0, 5)
        }),
        encode(&sim.credit(1, 0, 1)),
        encode(&Flow {
            drain: true,
            echo: true,
            ..sim.credit(1, 1, 4)
        }),
        encode(&settle(0, 0, within(&txn_id, true))),
        encode(&Disposition {
            settled: false,
            ..settle(1, 3, accepted())
        }),
        with(sim.transfer(2), &value(&discharge)),
        encode(&detach(1, false)),
        encode(&receiver(1, "q")),
        encode(&End { error: None }),
        encode(&begin()),
        encode(&Close { error: None }),
    ]
}

/// Grants everything, some time later.
#[derive(Default)]
struct Broker {
    next_tags: HashMap<LinkId, u64>,
    outputs: VecDeque<Output>,
    disconnected: bool,
}

impl Broker {
    fn apply(&mut self, command: Command) {
        assert!(!self.disconnected, "{command:?} came after the disconnect");
        let result = Ok(());
        let output = match command {
            Command::AttachProducer { link, .. } | Command::AttachConsumer { link, .. } => {
                attached(link)
            }
            Command::Send { link, ticket, .. } => Output::Sent {
                link,
                tickets: ticket..=ticket,
                result,
            },
            Command::Credit { link, limit, drain } => {
                let next = self.next_tags.entry(link).or_default();
                for tag in *next..limit.min(*next + 3) {
                    self.outputs.push_back(deliver(link, tag, &data([0; 600])));
                    *next += 1;
                }
                return self
                    .outputs
                    .extend(drain.then_some(Output::Drained { link, limit }));
            }
            Command::Settle {
                link,
                tags,
                confirm: true,
                ..
            } => Output::Confirmed { link, tags },
            Command::Declare { transaction } => Output::Declared {
                transaction,
                result,
            },
            Command::Discharge { transaction, .. } => Output::Discharged {
                transaction,
                result,
            },
            Command::Detach { link, .. } => detached(link),
            Command::Disconnect { .. } => return self.disconnected = true,
            _ => return,
        };
        self.outputs.push_back(output);
    }
}

fn damage(bodies: &mut Vec<Vec<u8>>, random: &mut Rng) {
    let (index, other) = (random.usize(..bodies.len()), random.usize(..bodies.len()));
    let at = random.usize(..bodies[index].len());
    match random.u8(..8) {
        0 => bodies.swap(index, other),
        1 => bodies.insert(index, bodies[other].clone()),
        2 => drop(bodies.remove(index)),
        3 => bodies[index].truncate(at + 1),
        4 => bodies[index][at] ^= 1 << random.u8(..8),
        5 => bodies[index][at] = random.u8(0x40..0x46),
        6 => bodies[index][at] ^= random.u8(..16) << 4,
        _ => bodies[index][at] = random.u8(..),
    }
}

#[test]
fn no_input_panics_or_leaves_the_broker_uninformed() {
    let conversation = conversation();
    let mut clean_closes = 0;
    for seed in 0..3000 {
        let mut random = Rng::with_seed(seed);
        let mut bodies = conversation.clone();
        (0..random.u8(1..4)).for_each(|_| damage(&mut bodies, &mut random));
        let (mut sim, mut broker) = (Sim::silent(Limits::default()), Broker::default());
        let mut run_broker = |sim: &mut Sim, most: usize| {
            sim.commands()
                .into_iter()
                .for_each(|command| broker.apply(command));
            sim.answer(broker.outputs.drain(..most.min(broker.outputs.len())));
        };
        sim.transport.send(&AMQP_HEADER);
        sim.header();
        for body in bodies {
            sim.transport.send(&framed(FrameKind::Amqp, 0, &body));
            run_broker(&mut sim, random.usize(..4));
            sim.wait(random.i64(0..20));
        }
        (0..10).for_each(|_| run_broker(&mut sim, usize::MAX));
        sim.wait(70_000);
        run_broker(&mut sim, 0);
        assert!(broker.disconnected, "seed {seed}");
        let last = std::iter::from_fn(|| sim.body()).last();
        assert!(
            last.is_some_and(|body| body.starts_with(&[0x00, 0x53, 0x18])),
            "seed {seed}"
        );
        clean_closes += usize::from(sim.transport.connection.fault().is_none());
    }
    assert!(
        clean_closes > 100,
        "only {clean_closes} conversations got to their end"
    );
}
