//! Fields, capabilities and choices that AMQP 1.0 does not have.

use duemq::amqp::frame::AMQP_HEADER;
use fe2o3_amqp_types::messaging::{DistributionMode, TargetArchetype};
use serde_amqp::Value;
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;

use super::*;

/// A described list with these fields first, null up to the `count` that its type has, then more.
fn extended(code: u64, count: usize, mut fields: Vec<Value>) -> Value {
    fields.resize(count, Value::Null);
    fields.extend(["extra".into(), Value::List(vec![Value::Uint(7)])]);
    Value::Described(Box::new(Described {
        descriptor: Descriptor::Code(code),
        value: Value::List(fields),
    }))
}

fn symbol(name: &str) -> Value {
    Value::Symbol(name.into())
}

fn attach(handle: u32, receives: bool, source: Value, target: Value) -> Value {
    let name = format!("link-{handle}");
    let (handle, null) = (Value::Uint(handle), Value::Null);
    let fields = vec![
        name.into(),
        handle,
        receives.into(),
        null.clone(),
        null,
        source,
        target,
    ];
    extended(0x12, 14, fields)
}

fn error() -> Value {
    extended(0x1d, 3, vec![symbol("vendor:oops")])
}

#[test]
fn every_performative_may_have_extra_fields() {
    let mut sim = Sim::silent(Limits::default());
    sim.transport.send(&AMQP_HEADER);
    sim.perform(&extended(0x10, 10, vec!["test".into()]));
    let (zero, window) = (Value::Uint(0), Value::Uint(100));
    let session = vec![Value::Null, zero.clone(), window.clone(), window.clone()];
    sim.perform(&extended(0x11, 8, session.clone()));
    sim.header();
    expect!(sim, Open);
    expect!(sim, Begin);
    let (source, target) = (
        extended(0x28, 11, vec![]),
        extended(0x29, 7, vec!["q".into()]),
    );
    let link = sim.ask(&attach(0, false, source, target));
    sim.answer([attached(link)]);
    expect!(sim, Attach);
    expect!(sim, Flow);

    sim.perform(&extended(0x13, 11, session));
    sim.perform_with(
        &extended(0x14, 11, vec![zero.clone(), zero.clone()]),
        &data("a"),
    );
    sim.perform(&extended(0x15, 6, vec![true.into(), zero.clone()]));
    sim.perform(&extended(0x16, 3, vec![zero, true.into(), error()]));
    assert_eq!(sim.told(), ["send 0", "detach Failed"]);
    sim.answer([detached(link)]);
    assert_eq!(expect!(sim, Detach).error, None);
    sim.perform(&extended(0x17, 1, vec![error()]));
    assert_eq!(expect!(sim, End).error, None);
    sim.perform(&extended(0x18, 1, vec![]));
    assert_eq!(expect!(sim, Close).error, None);
}

#[test]
fn a_coordinator_answers_unknown_capabilities_with_its_own() {
    let mut sim = Sim::new();
    let coordinator = extended(0x30, 1, vec![symbol("vendor:nested-transactions")]);
    sim.perform(&attach(0, false, Value::Null, coordinator));
    let target = expect!(sim, Attach).target.unwrap();
    assert!(matches!(*target, TargetArchetype::Coordinator(it) if it.capabilities.is_some()));
}

#[test]
fn unknown_choices_in_a_source_count_as_none() {
    let mut sim = Sim::new();
    let mut fields = vec![Value::Null; 9];
    fields[0] = "q".into();
    fields[2] = symbol("vendor:next-tuesday");
    fields[6] = symbol("vendor:broadcast");
    fields[8] = extended(0x1234_0000_0001, 0, vec![]);
    let link = sim.ask(&attach(0, true, extended(0x28, 11, fields), Value::Null));
    sim.answer([attached(link)]);
    let source = expect!(sim, Attach).source.unwrap();
    assert_eq!(source.distribution_mode, Some(DistributionMode::Move));
    assert_eq!(source.default_outcome, None);
}
