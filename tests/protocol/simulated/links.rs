//! Attaching and detaching.

use duemq::broker::api::{self, Attachment, Node, Start, SubscriptionName};
use duemq::message::{Condition, Kind, Refusal};
use fe2o3_amqp_types::messaging::{
    DistributionMode, Source, Target, TargetArchetype, TerminusDurability,
};
use serde_amqp::Value;
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;

use super::*;

fn receiving_from(source: Source) -> Attach {
    Attach {
        source: Some(Box::new(source)),
        ..receiver(0, "")
    }
}

/// What the broker is asked for, and the answer if it attaches the link to a topic `t`.
fn consume(attach: &Attach) -> (api::Source, Attach) {
    let mut sim = Sim::new();
    sim.perform(attach);
    let Some(Command::AttachConsumer { link, source }) = sim.commands().pop() else {
        panic!("the broker was not asked");
    };
    let node = Box::new(Attachment {
        address: Some(("t".into(), Kind::Topic)),
        ..Attachment::default()
    });
    sim.answer([Output::Attached { link, node }]);
    (*source, expect!(sim, Attach))
}

#[test]
fn a_jms_subscription_is_understood() {
    let (source, reply) = consume(&Attach {
        name: "audit|global2".into(),
        ..receiving_from(Source {
            address: Some("t?start=first&visibility=30s".into()),
            durable: TerminusDurability::UnsettledState,
            distribution_mode: Some(DistributionMode::Copy),
            capabilities: symbols(&["topic", "shared", "global"]),
            ..Source::default()
        })
    });
    let expected = api::Source {
        link_name: source.link_name,
        node: Some(Node::Named {
            address: "t".into(),
            kind: Some(Kind::Topic),
        }),
        subscription: Some(SubscriptionName {
            name: "audit".into(),
            durable: true,
            shared: true,
            global: true,
        }),
        copy: true,
        start: Some(Start::First),
        visibility: Some(30_000),
        ..Default::default()
    };
    assert_eq!(source, expected);
    assert_eq!(
        reply.source.unwrap().address.unwrap(),
        "t?start=first&visibility=30s"
    );
}

#[test]
fn a_null_source_looks_a_subscription_up() {
    let (source, reply) = consume(&Attach {
        name: "audit|global".into(),
        source: None,
        desired_capabilities: symbols(&["shared", "global"]),
        ..receiver(0, "")
    });
    let subscription = source.subscription.unwrap();
    assert!(source.node.is_none() && subscription.durable && subscription.global);
    assert_eq!(reply.source.unwrap().address.unwrap(), "t");
}

#[test]
fn only_the_filters_that_are_applied_are_echoed() {
    let described = |descriptor, text: &str| {
        Value::Described(Box::new(Described {
            descriptor,
            value: text.into(),
        }))
    };
    let filters = [
        (
            "mine".into(),
            described(Descriptor::Code(0x468c_0000_0004), "a > 1"),
        ),
        (
            "jms-selector".into(),
            described(Descriptor::Name("other".into()), "b"),
        ),
        (
            "local".into(),
            described(
                Descriptor::Name("apache.org:no-local-filter:list".into()),
                "",
            ),
        ),
    ];
    let filter = Some(filters.into_iter().collect());
    let (source, reply) = consume(&receiving_from(Source {
        address: Some("t".into()),
        filter,
        ..Source::default()
    }));
    assert_eq!(
        (source.selector.as_deref(), source.no_local),
        (Some("a > 1"), true)
    );
    let echoed = reply.source.unwrap().filter.unwrap();
    assert_eq!(
        echoed.keys().map(|key| key.as_str()).collect::<Vec<_>>(),
        ["mine"]
    );
}

#[test]
fn a_dynamic_source_is_told_its_address() {
    let (source, reply) = consume(&receiving_from(Source {
        dynamic: true,
        ..Source::default()
    }));
    assert_eq!(source.node, Some(Node::Dynamic(Kind::Queue)));
    assert_eq!(reply.source.unwrap().address.unwrap(), "t");
}

#[test]
fn a_target_is_told_its_address_and_last_sequence_id() {
    let mut sim = Sim::new();
    let target = Target {
        dynamic: true,
        capabilities: symbols(&["temporary-topic"]),
        ..Target::default()
    };
    let properties = Some([("producer-name".into(), "p".into())].into_iter().collect());
    sim.perform(&Attach {
        target: Some(Box::new(target.into())),
        properties,
        ..sender(0, "")
    });
    let Some(Command::AttachProducer { link, target }) = sim.commands().pop() else {
        panic!("the broker was not asked");
    };
    assert_eq!(
        *target,
        api::Target {
            node: Some(Node::Dynamic(Kind::Topic)),
            producer_name: Some("p".into())
        }
    );
    let node = Box::new(Attachment {
        address: Some(("t".into(), Kind::Topic)),
        last_sequence_id: Some(41),
        ..Attachment::default()
    });
    sim.answer([Output::Attached { link, node }]);
    let reply = expect!(sim, Attach);
    assert!(
        matches!(*reply.target.unwrap(), TargetArchetype::Target(it) if it.address == Some("t".into()))
    );
    let properties: Vec<_> = reply.properties.unwrap().into_iter().collect();
    assert_eq!(properties, [("last-sequence-id".into(), Value::Long(41))]);
}

#[test]
fn a_refused_link_ignores_what_was_sent_behind_it() {
    let mut sim = Sim::new();
    let link = sim.ask(&sender(0, "q"));
    sim.answer([Output::Refused {
        link,
        refusal: Refusal::new(Condition::NotFound, "no"),
    }]);
    assert_eq!(sim.refusal(), "amqp:not-found");
    sim.send_message(0, &data("x"));
    sim.perform(&detach(0, true));
    sim.hears_nothing();
    assert!(sim.commands().is_empty());
    sim.attach(&sender(0, "q"));
}

#[test]
fn a_bad_source_is_refused_without_the_broker() {
    for attach in [receiver(0, "q?colour=red"), receiver(0, "")] {
        let mut sim = Sim::new();
        sim.perform(&attach);
        assert_eq!(sim.refusal(), "amqp:invalid-field");
        assert!(sim.commands().is_empty());
    }
}

#[test]
fn a_name_is_stolen_only_in_its_own_direction() {
    let mut sim = Sim::new();
    let named = |attach| Attach {
        name: "same".into(),
        ..attach
    };
    let first = sim.attach(&named(receiver(0, "q")));
    sim.attach(&named(sender(1, "q")));
    assert!(sim.commands().is_empty());
    let second = sim.ask(&named(receiver(2, "q")));
    assert_eq!(sim.told(), ["detach Suspended"]);
    sim.answer([detached(first), attached(second)]);
    let stolen = expect!(sim, Detach);
    assert_eq!(
        (stolen.handle.0, condition(stolen.error).as_str()),
        (0, "amqp:link:stolen")
    );
    assert_eq!(expect!(sim, Attach).handle.0, 2);
}

#[test]
fn a_detach_is_answered_by_the_broker_and_its_handle_then_reused() {
    let mut sim = Sim::new();
    let link = sim.attach(&receiver(0, "q"));
    sim.perform(&detach(0, false));
    sim.perform(&receiver(0, "q"));
    assert_eq!(sim.told(), ["detach Suspended"]);
    sim.hears_nothing();
    sim.answer([detached(link)]);
    assert!(!expect!(sim, Detach).closed);
    assert_eq!(sim.told(), ["attach"]);
}

#[test]
fn a_handle_in_use_closes_the_connection() {
    let mut sim = Sim::new();
    let link = sim.attach(&receiver(0, "q"));
    sim.perform(&sender(0, "q"));
    sim.answer([detached(link)]);
    assert_eq!(sim.closure(), "amqp:session:handle-in-use");
    assert_eq!(sim.told(), ["detach Failed", "lost true"]);
}

#[test]
fn links_over_the_limit_are_refused_and_cannot_pile_up() {
    let mut sim = Sim::limited(Limits {
        max_links: 1,
        ..Limits::default()
    });
    let link = sim.attach(&sender(0, "q"));
    for handle in 1..=1024 {
        sim.perform(&sender(handle, "q"));
        assert_eq!(sim.refusal(), "amqp:resource-limit-exceeded");
    }
    sim.perform(&sender(2000, "q"));
    sim.answer([detached(link)]);
    assert_eq!(sim.closure(), "amqp:resource-limit-exceeded");
}

#[test]
fn no_answer_is_over_the_peers_frame_size() {
    let mut sim = Sim::opened(
        Open {
            max_frame_size: 512.into(),
            ..open("test")
        },
        begin(),
    );
    let link = sim.ask(&sender(0, "q"));
    sim.answer([Output::Refused {
        link,
        refusal: Refusal::invalid_field("é".repeat(999)),
    }]);
    assert_eq!(sim.refusal(), "amqp:invalid-field");
    let link = sim.ask(&sender(1, &"q".repeat(600)));
    sim.answer([attached(link)]);
    sim.answer([detached(link)]);
    assert_eq!(sim.closure(), "amqp:frame-size-too-small");
    assert!(sim.largest_frame <= 512);
}
