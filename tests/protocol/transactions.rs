//! A commit is all or nothing, whatever happens to the links that carry its work.

use fe2o3_amqp_types::messaging::DeliveryState;
use fe2o3_amqp_types::performatives::{Flow, Performative, Transfer};
use fe2o3_amqp_types::transaction::{Declare, Discharge, TransactionId};
use serde_amqp::Value;

use crate::expect;
use crate::support::TestBroker;
use crate::support::raw::*;

const COORDINATOR: u32 = 0;
const TO_A: u32 = 1;
const OTHER: u32 = 2;
const ROLLBACK: &str = "amqp:transaction:rollback";

/// A client with an open transaction, in which it has sent to the queue `a`.
struct Controller {
    client: Client,
    name: TransactionId,
}

impl Controller {
    fn new(broker: &TestBroker) -> Self {
        let mut client = Client::connect(broker.address());
        client.perform(&coordinator(COORDINATOR));
        expect!(client, Attach);
        expect!(client, Flow);
        client.producer(TO_A, "a");
        let name = declare(&mut client);
        let mut controller = Self { client, name };
        controller.send(TO_A, false);
        controller.client.outcome();
        controller
    }

    fn send(&mut self, handle: u32, more: bool) {
        let transfer = Transfer {
            state: Some(within(&self.name, false)),
            more,
            ..self.client.transfer(handle)
        };
        self.client.perform_with(&transfer, &data("work"));
    }

    fn accept(&mut self, id: u32) {
        (self.client).perform(&settle(id, id, within(&self.name, true)));
    }

    /// Takes the one message of `address`, and detaches without settling it.
    fn take_and_detach(&mut self, address: &str, closed: bool) -> u32 {
        self.client.consumer(OTHER, address, 1);
        let (id, _) = self.client.delivery();
        self.client.perform(&detach(OTHER, closed));
        expect!(self.client, Detach);
        id
    }

    /// Gives the condition that it fails with, if any.
    fn commit(&mut self) -> Option<String> {
        let txn_id = self.name.clone();
        self.client.channel = 0;
        let id = self.client.next_delivery_id;
        (self.client).send_message(COORDINATOR, &value(&Discharge { txn_id, fail: None }));
        loop {
            if let Performative::Disposition(answer) = self.client.next().unwrap()
                && answer.first == id
            {
                return match answer.state.unwrap() {
                    DeliveryState::Rejected(rejected) => Some(condition(rejected.error)),
                    _ => None,
                };
            }
        }
    }
}

fn declare(client: &mut Client) -> TransactionId {
    client.send_message(COORDINATOR, &value(&Declare::new(None)));
    match client.outcome() {
        DeliveryState::Declared(declared) => declared.txn_id,
        other => panic!("nothing was declared: {other:?}"),
    }
}

fn put(broker: &TestBroker, address: &str) {
    let mut client = Client::connect(broker.address());
    client.producer(0, address);
    client.publish(0, &data("input"));
}

/// How many messages a queue has for a new consumer.
fn waiting(broker: &TestBroker, address: &str) -> usize {
    let mut client = Client::connect(broker.address());
    client.consumer(0, address, 0);
    client.perform(&Flow {
        drain: true,
        ..client.credit(0, 0, 100)
    });
    let frames = std::iter::from_fn(|| client.next());
    frames
        .take_while(|it| matches!(it, Performative::Transfer(_)))
        .count()
}

#[test]
fn work_that_is_dropped_fails_the_commit() {
    type Mishap = fn(&mut Controller, &TestBroker);
    let mishaps: [(&str, Mishap); 10] = [
        ("a stolen producer name", |it, broker| {
            it.client.producer(OTHER, "b?producer-name=p");
            Client::connect(broker.address()).producer(0, "b?producer-name=p");
            expect!(it.client, Detach);
            it.send(OTHER, false);
        }),
        ("a send ahead of a refused attach", |it, _| {
            it.client.perform(&sender(OTHER, "topic::subscription"));
            it.send(OTHER, false);
        }),
        ("a send after a refused attach", |it, _| {
            it.client.perform(&sender(OTHER, "b?nonsense=1"));
            it.client.refusal();
            it.send(OTHER, false);
        }),
        ("a send on a consumer's link", |it, _| {
            it.client.consumer(OTHER, "b", 0);
            it.send(OTHER, false);
        }),
        ("a send on another session's unknown link", |it, _| {
            it.client.channel = 1;
            it.client.perform(&begin());
            it.send(OTHER, false);
        }),
        ("a message whose link is detached halfway", |it, _| {
            it.client.producer(OTHER, "b");
            it.send(OTHER, true);
            it.client.perform(&detach(OTHER, true));
        }),
        ("a message that another interrupts", |it, _| {
            it.client.producer(OTHER, "b");
            it.send(OTHER, true);
            it.client.send_message(OTHER, &data("another"));
        }),
        ("a message that ends in another transaction", |it, _| {
            it.client.producer(OTHER, "b");
            let other = declare(&mut it.client);
            it.send(OTHER, true);
            it.client.perform(&Transfer {
                state: Some(within(&other, false)),
                ..continuation(OTHER)
            });
        }),
        ("an accept after a closing detach", |it, broker| {
            put(broker, "b");
            let id = it.take_and_detach("b", true);
            it.accept(id);
        }),
        ("an accept after too many detaches", |it, broker| {
            put(broker, "b");
            let ids = [(); 9].map(|()| it.take_and_detach("b", false));
            it.accept(ids[0]);
        }),
    ];
    let broker = TestBroker::start("");
    for (name, mishap) in mishaps {
        let mut controller = Controller::new(&broker);
        mishap(&mut controller, &broker);
        assert_eq!(controller.commit().as_deref(), Some(ROLLBACK), "{name}");
        assert_eq!(waiting(&broker, "a"), 0, "{name}");
    }
}

#[test]
fn a_commit_with_a_half_sent_message_fails_and_ends_its_link() {
    let broker = TestBroker::start("");
    let mut controller = Controller::new(&broker);
    controller.send(TO_A, true);
    assert_eq!(controller.commit().as_deref(), Some(ROLLBACK));
    let mut client = controller.client;
    let detach = expect!(client, Detach);
    assert_eq!(
        (detach.handle.0, &*condition(detach.error)),
        (COORDINATOR, ROLLBACK)
    );
    client.perform(&continuation(TO_A));
    assert_ne!(client.outcome(), within(&controller.name, true));
    assert_eq!(waiting(&broker, "a"), 0);
}

#[test]
fn a_message_in_several_frames_commits_and_an_aborted_one_is_left_out() {
    let broker = TestBroker::start("");
    let mut controller = Controller::new(&broker);
    for aborted in [false, true] {
        controller.send(TO_A, true);
        controller.client.perform(&Transfer {
            state: Some(within(&controller.name, false)),
            aborted,
            ..continuation(TO_A)
        });
    }
    assert_eq!(controller.commit(), None);
    assert_eq!(waiting(&broker, "a"), 2);
}

#[test]
fn an_accept_after_a_detach_that_is_not_closing_removes_its_message() {
    let broker = TestBroker::start("");
    let mut controller = Controller::new(&broker);
    let [in_it, alone] = ["b", "c"].map(|address| {
        put(&broker, address);
        controller.take_and_detach(address, false)
    });
    controller.accept(in_it);
    controller.client.perform(&settle(alone, alone, accepted()));
    assert_eq!(controller.commit(), None);
    assert_eq!(["a", "b", "c"].map(|it| waiting(&broker, it)), [1, 0, 0]);
}

#[test]
fn such_an_accept_fails_the_commit_if_another_consumer_has_the_message() {
    let broker = TestBroker::start("");
    let mut controller = Controller::new(&broker);
    put(&broker, "b");
    let id = controller.take_and_detach("b", false);
    controller.accept(id);
    let mut rival = Client::connect(broker.address());
    rival.consumer(0, "b", 1);
    rival.delivery_of(b"input");
    assert_eq!(controller.commit().as_deref(), Some(ROLLBACK));
    assert_eq!(waiting(&broker, "a"), 0);
}

#[test]
fn a_flow_that_names_a_transaction_is_refused() {
    let broker = TestBroker::start("");
    let Controller { mut client, name } = Controller::new(&broker);
    put(&broker, "b");
    client.consumer(OTHER, "b", 0);
    let properties = [("txn-id".into(), Value::Binary(name))];
    client.perform(&Flow {
        properties: Some(properties.into_iter().collect()),
        ..client.credit(OTHER, 0, 1)
    });
    let detach = expect!(client, Detach);
    assert_eq!(condition(detach.error), "amqp:not-implemented");
    assert_eq!(waiting(&broker, "b"), 1);
}
