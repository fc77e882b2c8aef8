//! Addresses as other brokers write them.

use super::*;

fn named(address: &str) -> Option<Node> {
    Some(Node::Named {
        address: address.into(),
        kind: None,
    })
}

fn source(address: &str) -> Source {
    Source {
        node: named(address),
        ..Source::default()
    }
}

#[test]
fn another_brokers_address_is_refused_with_what_to_write() {
    let mut sim = Simulation::new("");
    for (address, advice) in [
        ("activemq.management", "HTTP API"),
        ("queue://activemq.management", "HTTP API"),
        ("activemq.notifications", "metrics"),
        ("topic://ActiveMQ.Scheduler.Management", "schedule-cancel"),
        ("topic://ActiveMQ.Advisory.Queue", "metrics"),
        ("ActiveMQ.Statistics.Destination.orders", "HTTP API"),
        ("ActiveMQ.DLQ", "NAME.dlq"),
        ("/exchanges/x/key", "topic://"),
        ("amq.topic", "topic://"),
        ("amq.topic/news", "topic://"),
        ("/amq/queue/orders", "/queues/"),
        ("amq.rabbitmq.reply-to", "dynamic"),
        ("$cbs", "SASL"),
        ("orders/$management", "HTTP API"),
        ("orders/$DeadLetterQueue", "NAME.dlq"),
        ("prices/Subscriptions/audit", "TOPIC::NAME"),
        ("hub/ConsumerGroups/$Default/Partitions/0", "TOPIC::NAME"),
        ("Consumer.A.VirtualTopic.Orders", "::"),
        ("topic://prices.>", "write #"),
        ("orders,invoices", "in turn"),
        ("orders; {create: always}", "name alone"),
        ("amqp://broker/orders", "prefix"),
        ("temp-queue://replies", "prefix"),
    ] {
        for refusal in [
            sim.try_sender(named(address), None).unwrap_err(),
            sim.try_receiver(source(address), 1).unwrap_err(),
        ] {
            assert_eq!(refusal.condition, Condition::NotFound, "{address}");
            assert!(refusal.description.contains(advice), "{refusal}");
        }
    }
    assert!(sim.query("SELECT name FROM addresses").is_empty());
}

#[test]
fn a_name_that_only_resembles_one_or_is_declared_is_ordinary() {
    let mut sim = Simulation::new(
        "[[queue]]\nname = 'a,b'\n[[queue]]\nname = 'q'\ndead_letter_queue = 'ActiveMQ.DLQ'",
    );
    for address in [
        "a,b",
        "a,b.dlq",
        "ActiveMQ.DLQ",
        "amq.topics",
        "subscriptions/new",
        "/shop/orders",
        "activemq.managementx",
        "a->b",
    ] {
        sim.put(address, [text("one")]);
        assert_eq!(sim.empty(address).len(), 1, "{address}");
    }
}

#[test]
fn a_queue_can_be_named_in_full_as_on_artemis() {
    let mut sim = Simulation::new("");
    let consumer = sim.receiver("orders::orders");
    sim.put("orders", [text("short")]);
    sim.put("orders::orders", [text("full")]);
    assert_eq!(sim.bodies(consumer), ["short", "full"]);
}

#[test]
fn a_subscription_can_have_its_topics_name() {
    let mut sim = Simulation::new("");
    let made = sim.receiver("topic://news::news");
    sim.detach(made, Ending::Closed);
    sim.put("queue://news", [text("queued")]);
    sim.put("topic://news", [text("published")]);
    let consumer = sim.receiver("news::news");
    assert_eq!(sim.bodies(consumer), ["published"]);
}
