//! The broker on a real journal and a simulated clock.

mod admin;
mod admin_schedule;
mod annotations;
mod capacity;
mod damage;
mod deduplication;
mod fan_out;
mod keys;
mod lag;
mod model;
mod names;
mod output_memory;
mod queues;
mod redeclaring;
mod repeats;
mod replicated_schedules;
mod replication;
mod retries;
mod scheduling;
mod seeded;
mod simulation;
mod stalls;
mod storage;
mod temporary;
mod topics;
mod transactions;
mod trips;

use fe2o3_amqp_types::messaging::{AmqpValue, Body};
use serde_amqp::Value;

use super::api::*;
use crate::message::sections::{header, property};
use crate::message::tests::{DAY, Decoded, Draft, NOW, decode, deliver, draft};
use crate::message::{Condition, Kind, Millis, Refusal};
use simulation::{Link, Simulation};

const NOTHING: [&str; 0] = [];
const FAILED: Outcome = Outcome::Modified {
    failed: true,
    undeliverable_here: false,
    retry_at: None,
    annotations: None,
};

fn pick<T: Copy>(random: &mut fastrand::Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn text(body: &str) -> Draft {
    draft().text(body)
}

fn after(body: &str, delay: Millis) -> Draft {
    text(body).annotation("x-opt-delivery-delay", delay)
}

fn named(body: &str, delay: Millis, id: &str) -> Draft {
    after(body, delay).annotation("x-opt-schedule-id", id)
}

fn cancel(id: &str) -> Draft {
    draft().annotation("x-opt-schedule-cancel", id)
}

fn keyed(body: &str, key: &str) -> Draft {
    text(body).annotation("x-opt-ordering-key", key)
}

fn node(address: &str) -> Option<Node> {
    Some(Node::Named {
        address: address.into(),
        kind: None,
    })
}

fn source(address: &str) -> Source {
    Source {
        node: node(address),
        ..Source::default()
    }
}

fn selecting(address: &str, selector: &str) -> Source {
    Source {
        selector: Some(selector.into()),
        ..source(address)
    }
}

fn decoded(delivery: &Delivery) -> Decoded {
    decode(&deliver(&delivery.record, delivery.delivery_count))
}

fn body(delivery: &Delivery) -> String {
    match decoded(delivery).body {
        Body::Value(AmqpValue(Value::String(text))) => text,
        other => panic!("{other:?} is not text"),
    }
}

fn bodies(deliveries: &[Delivery]) -> Vec<String> {
    deliveries.iter().map(body).collect()
}

fn annotation(delivery: &Delivery, name: &str) -> Option<Value> {
    let annotations = decoded(delivery).message_annotations?;
    annotations
        .iter()
        .find(|(key, _)| **key == name.into())
        .map(|(_, value)| value.clone())
}

#[track_caller]
fn condition<T: std::fmt::Debug>(result: Result<T, Refusal>) -> Condition {
    result.unwrap_err().condition
}
