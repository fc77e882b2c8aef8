//! What the broker's `open` and `attach` say, and that it is so.

use fe2o3_amqp_types::messaging::{
    Accepted, DistributionMode, Modified, Outcome, Rejected, Released, Source, Target,
    TargetArchetype, TerminusDurability, TerminusExpiryPolicy,
};
use fe2o3_amqp_types::performatives::Attach;
use serde_amqp::Value;
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;

use crate::expect;
use crate::support::TestBroker;
use crate::support::raw::*;

const NO_LOCAL: u64 = 0x468c_0000_0003;
const SELECTOR: u64 = 0x468c_0000_0004;

fn filter(code: u64, text: &str) -> Value {
    Value::Described(Box::new(Described {
        descriptor: Descriptor::Code(code),
        value: text.into(),
    }))
}

pub fn selecting(selector: &str, source: Source) -> Source {
    let mut filters = source.filter.unwrap_or_default();
    filters.insert("jms-selector".into(), filter(SELECTOR, selector));
    Source {
        filter: Some(filters),
        ..source
    }
}

/// Asks for all that a source can.
fn demanding(address: &str) -> Source {
    Source {
        address: Some(address.into()),
        durable: TerminusDurability::Configuration,
        expiry_policy: TerminusExpiryPolicy::ConnectionClose,
        timeout: 3600,
        distribution_mode: Some(DistributionMode::Move),
        filter: Some(
            [("no-local".into(), filter(NO_LOCAL, ""))]
                .into_iter()
                .collect(),
        ),
        outcomes: symbols(&["amqp:accepted:list", "vendor:deferred:list"]),
        capabilities: symbols(&["shared", "global", "vendor:magic"]),
        ..Source::default()
    }
}

/// The source that a link is granted, which is then detached.
fn granted(client: &mut Client, source: Option<Source>) -> Source {
    client.perform(&Attach {
        source: source.map(Box::new),
        ..receiver(0, "")
    });
    let source = expect!(client, Attach).source.unwrap();
    client.perform(&detach(0, false));
    expect!(client, Detach);
    *source
}

fn plain(address: &str, mode: DistributionMode, capabilities: &[&str]) -> Source {
    Source {
        address: Some(address.into()),
        expiry_policy: TerminusExpiryPolicy::LinkDetach,
        distribution_mode: Some(mode),
        outcomes: symbols(&[
            "amqp:accepted:list",
            "amqp:rejected:list",
            "amqp:released:list",
            "amqp:modified:list",
        ]),
        capabilities: symbols(capabilities),
        ..Source::default()
    }
}

fn durable(source: Source) -> Source {
    Source {
        durable: TerminusDurability::UnsettledState,
        expiry_policy: TerminusExpiryPolicy::Never,
        ..source
    }
}

#[test]
fn a_source_says_what_is_in_force() {
    use DistributionMode::{Copy, Move};
    let broker = TestBroker::start("");
    let mut client = Client::connect(broker.address());
    let named = |address| Source::builder().address(address).build();
    let browsing = Source {
        distribution_mode: Some(Copy),
        ..named("q")
    };
    let browser = Source {
        outcomes: None,
        ..plain("q", Copy, &["queue"])
    };
    let jms = Source {
        filter: demanding("").filter,
        ..plain("topic://t", Copy, &["topic", "shared", "global"])
    };
    for (asked, expected) in [
        (demanding("q"), plain("q", Move, &["queue"])),
        (browsing, browser),
        (named("topic://t"), plain("topic://t", Copy, &["topic"])),
        (demanding("topic://t"), durable(jms)),
        (
            demanding("t::s"),
            durable(plain("t::s", Move, &["topic", "shared"])),
        ),
    ] {
        assert_eq!(granted(&mut client, Some(asked)), expected);
    }
}

#[test]
fn a_look_up_tells_of_the_subscription_as_it_is() {
    let broker = TestBroker::start("");
    let mut client = Client::connect(broker.address());
    let subscription = plain("t", DistributionMode::Copy, &["topic"]);
    let subscription = selecting("a > 1", durable(subscription));
    assert_eq!(
        granted(&mut client, Some(subscription.clone())),
        subscription
    );
    assert_eq!(granted(&mut client, None), subscription);
}

#[test]
fn a_default_outcome_is_stated_only_if_the_end_of_the_link_follows_it() {
    let broker = TestBroker::start("");
    let mut client = Client::connect(broker.address());
    let failed = Outcome::Modified(Modified {
        delivery_failed: Some(true),
        undeliverable_here: None,
        message_annotations: None,
    });
    for (outcome, is_stated) in [
        (Outcome::Released(Released {}), true),
        (Outcome::Accepted(Accepted {}), false),
        (Outcome::Rejected(Rejected { error: None }), false),
        (failed, false),
    ] {
        let asked = Source {
            default_outcome: Some(outcome.clone()),
            ..demanding("q")
        };
        let stated = granted(&mut client, Some(asked)).default_outcome;
        assert_eq!(stated, is_stated.then_some(outcome));
    }
}

#[test]
fn a_target_says_what_is_in_force() {
    let broker = TestBroker::start("");
    let mut client = Client::connect(broker.address());
    let asked = Target {
        address: Some("q".into()),
        durable: TerminusDurability::UnsettledState,
        expiry_policy: TerminusExpiryPolicy::Never,
        timeout: 60,
        capabilities: symbols(&["vendor:magic"]),
        ..Target::default()
    };
    client.perform(&Attach {
        target: Some(Box::new(asked.into())),
        ..sender(0, "")
    });
    let expected = Target {
        address: Some("q".into()),
        expiry_policy: TerminusExpiryPolicy::LinkDetach,
        capabilities: symbols(&["queue"]),
        ..Target::default()
    };
    let target = expect!(client, Attach).target.unwrap();
    assert_eq!(*target, TargetArchetype::Target(expected));
}

#[test]
fn the_container_id_is_the_brokers_name() {
    let broker = TestBroker::start("name = 'east'");
    let mut client = Client::dial(broker.address());
    client.greet(&open("test"));
    assert_eq!(expect!(client, Open).container_id, "east");
}
