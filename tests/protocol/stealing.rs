//! A client comes back while the broker still has its old connection.

use fe2o3_amqp_types::messaging::{Source, TerminusDurability};
use fe2o3_amqp_types::performatives::Attach;

use super::terms::selecting;
use crate::access::clients::{password_of, socket, user};
use crate::expect;
use crate::support::TestBroker;
use crate::support::raw::*;

const EXCLUSIVE: &str = "[[queue]]\nname = '#'\nconsumers = 'exclusive'";

fn link_to(source: Source) -> Attach {
    Attach {
        source: Some(Box::new(source)),
        ..receiver(0, "")
    }
}

fn durable() -> Source {
    Source {
        address: Some("topic://t".into()),
        durable: TerminusDurability::UnsettledState,
        ..Source::default()
    }
}

fn attached(broker: &TestBroker, attach: &Attach) -> Client {
    let mut client = Client::connect(broker.address());
    client.perform(attach);
    assert!(expect!(client, Attach).source.is_some());
    client
}

#[track_caller]
fn is_stolen(mut client: Client) {
    assert_eq!(condition(expect!(client, Detach).error), "amqp:link:stolen");
    // A closing detach would otherwise delete the subscription.
    client.perform(&detach(0, true));
}

#[test]
fn the_new_link_gets_all_that_the_old_one_had() {
    let shared = Source {
        address: Some("topic://t".into()),
        capabilities: symbols(&["shared"]),
        ..Source::default()
    };
    for (settings, address, attach) in [
        ("", "topic://t", link_to(durable())),
        (EXCLUSIVE, "topic://t", link_to(shared)),
        (EXCLUSIVE, "q", receiver(0, "q")),
    ] {
        let broker = TestBroker::start(settings);
        let mut old = attached(&broker, &attach);
        let mut producer = Client::connect(broker.address());
        producer.producer(0, address);
        producer.publish(0, &data("unsettled"));
        producer.publish(0, &data("waiting"));
        old.perform(&old.credit(0, 0, 1));
        old.delivery_of(&data("unsettled"));

        let mut new = attached(&broker, &attach);
        is_stolen(old);
        new.perform(&new.credit(0, 0, 2));
        new.delivery_of(&data("unsettled"));
        new.delivery_of(&data("waiting"));
    }
}

#[test]
fn the_client_can_also_change_its_selector_or_unsubscribe() {
    let broker = TestBroker::start("");
    let first = attached(&broker, &link_to(durable()));
    let second = attached(&broker, &link_to(selecting("a = 1", durable())));
    is_stolen(first);
    let look_up = Attach {
        source: None,
        ..receiver(0, "")
    };
    let mut third = attached(&broker, &look_up);
    is_stolen(second);
    third.perform(&detach(0, true));
    assert_eq!(expect!(third, Detach).error, None);
    third.perform(&look_up);
    assert_eq!(third.refusal(), "amqp:not-found");
}

#[test]
fn links_that_can_share_a_queue_both_stay() {
    let broker = TestBroker::start("");
    let mut old = attached(&broker, &receiver(0, "q"));
    let mut new = attached(&broker, &receiver(0, "q"));
    new.producer(1, "q");
    new.publish(1, &data("a"));
    old.perform(&old.credit(0, 0, 1));
    old.delivery_of(&data("a"));
}

#[test]
fn another_user_container_or_link_name_is_refused() {
    let users = ["ann", "bob"].map(|name| user(name, "receive = ['q']"));
    let broker = TestBroker::start(&format!("{EXCLUSIVE}\n{}", users.join("\n")));
    let attach = |name, container, handle| {
        let mut client = Client::over(socket(broker.address()));
        assert!(client.try_password(name, &password_of(name)));
        let mut client = client.start(open(container), begin());
        client.perform(&receiver(handle, "q"));
        client
    };
    let mut old = attach("ann", "app", 0);
    assert!(expect!(old, Attach).source.is_some());
    for (name, container, handle) in [("bob", "app", 0), ("ann", "other", 0), ("ann", "app", 1)] {
        assert_eq!(
            attach(name, container, handle).refusal(),
            "amqp:resource-locked"
        );
    }
    old.perform(&detach(0, false));
    assert_eq!(expect!(old, Detach).error, None);
}
