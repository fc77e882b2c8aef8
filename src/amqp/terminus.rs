//! Reads what an `attach` asks for, and makes the `attach` that answers it.

use fe2o3_amqp_types::definitions::{Fields, SenderSettleMode};
use fe2o3_amqp_types::messaging::{
    self, DistributionMode, TargetArchetype, TerminusDurability, TerminusExpiryPolicy,
};
use fe2o3_amqp_types::transaction::{Coordinator, TxnCapability};
use serde_amqp::Value;
use serde_amqp::descriptor::Descriptor;
use serde_amqp::primitives::{Array, Symbol};

use super::consumer::Wishes;
use super::options::{Options, without_options};
use super::performative::{Attach, Role};
use crate::broker::api::{Attachment, Node, Outcome, Source, SubscriptionName, Target};
use crate::message::{Kind, Refusal};

const SELECTOR: (u64, &str) = (0x468c_0000_0004, "apache.org:selector-filter:string");
const NO_LOCAL: (u64, &str) = (0x468c_0000_0003, "apache.org:no-local-filter:list");

pub enum Purpose {
    Produce(Target),
    Consume(Source, Wishes),
    Coordinate,
}

pub fn has(capabilities: &Option<Array<Symbol>>, name: &str) -> bool {
    let mut symbols = capabilities.iter().flat_map(|array| &array.0);
    symbols.any(|symbol| symbol.as_str() == name)
}

/// Also takes out of `attach` the filters that will not be applied.
pub fn purpose(attach: &mut Attach) -> Result<Purpose, Refusal> {
    if attach.role == Role::Receiver {
        return consumer(attach);
    }
    let target = match attach.target.as_deref() {
        Some(TargetArchetype::Coordinator(_)) => return Ok(Purpose::Coordinate),
        Some(TargetArchetype::Target(target)) => target,
        None => &messaging::Target::default(),
    };
    let address = target.address.as_deref();
    Ok(Purpose::Produce(Target {
        node: node(address, target.dynamic, &target.capabilities),
        producer_name: Options::read(attach.properties.as_ref(), address)?.producer_name,
    }))
}

fn node(
    address: Option<&str>,
    dynamic: bool,
    capabilities: &Option<Array<Symbol>>,
) -> Option<Node> {
    let either = |a, b| has(capabilities, a) || has(capabilities, b);
    let kind = (either("queue", "temporary-queue").then_some(Kind::Queue)).or(either(
        "topic",
        "temporary-topic",
    )
    .then_some(Kind::Topic));
    if dynamic {
        return Some(Node::Dynamic(kind.unwrap_or(Kind::Queue)));
    }
    let address = address
        .map(without_options)
        .filter(|name| !name.is_empty())?;
    Some(Node::Named {
        address: address.to_owned(),
        kind,
    })
}

fn consumer(attach: &mut Attach) -> Result<Purpose, Refusal> {
    let address = attach.source.as_ref().and_then(|it| it.address.as_deref());
    let options = Options::read(attach.properties.as_ref(), address)?;
    let subscription = |durable, capabilities: &_| {
        let shared = has(capabilities, "shared");
        (durable || shared).then(|| SubscriptionName {
            name: attach.name.split('|').next().unwrap_or_default().to_owned(),
            durable,
            shared,
            global: has(capabilities, "global"),
        })
    };
    let mut source = Source {
        presettled: attach.snd_settle_mode == SenderSettleMode::Settled,
        visibility: options.visibility,
        priority: options.priority,
        start: options.start,
        loss_tolerant: options.loss_tolerant,
        ..Source::default()
    };
    let mut wishes = Wishes {
        presettled: source.presettled,
        default_outcome: Outcome::Accepted,
        max_message_size: attach.max_message_size.filter(|&size| size > 0),
    };
    let Some(terminus) = attach.source.as_deref_mut() else {
        source.subscription = subscription(true, &attach.desired_capabilities);
        return Ok(Purpose::Consume(source, wishes));
    };
    let node = node(
        terminus.address.as_deref(),
        terminus.dynamic,
        &terminus.capabilities,
    );
    source.node = Some(node.ok_or_else(|| Refusal::invalid_field("the source has no address"))?);
    let durable = terminus.durable != TerminusDurability::None;
    source.subscription = subscription(durable, &terminus.capabilities);
    source.copy = matches!(terminus.distribution_mode, Some(DistributionMode::Copy));
    if let Some(outcome) = &terminus.default_outcome {
        wishes.default_outcome = default_outcome(outcome);
    }
    if let Some(filters) = terminus.filter.take() {
        terminus.filter = Some(apply_filters(filters, &mut source)?).filter(|it| !it.is_empty());
    }
    Ok(Purpose::Consume(source, wishes))
}

fn default_outcome(outcome: &messaging::Outcome) -> Outcome {
    match outcome {
        messaging::Outcome::Accepted(_) => Outcome::Accepted,
        messaging::Outcome::Rejected(_) => Outcome::Rejected(None),
        messaging::Outcome::Released(_) | messaging::Outcome::Declared(_) => Outcome::Released,
        messaging::Outcome::Modified(modified) => Outcome::Modified {
            failed: modified.delivery_failed == Some(true),
            undeliverable_here: modified.undeliverable_here == Some(true),
            retry_at: None,
        },
    }
}

/// Returns the filters that were applied.
fn apply_filters(filters: Fields, source: &mut Source) -> Result<Fields, Refusal> {
    let mut applied = Fields::new();
    for (key, filter) in filters {
        let Value::Described(described) = &filter else {
            continue;
        };
        let is = |(code, name): (u64, &str)| match &described.descriptor {
            Descriptor::Code(theirs) => *theirs == code,
            Descriptor::Name(theirs) => theirs.as_str() == name,
        };
        if is(SELECTOR) {
            let (Value::String(selector), None) = (&described.value, &source.selector) else {
                return Err(Refusal::invalid_field(
                    "a source takes one selector, as a string",
                ));
            };
            source.selector = Some(selector.clone()).filter(|it| !it.trim().is_empty());
        } else if is(NO_LOCAL) {
            source.no_local = true;
        } else {
            continue;
        }
        applied.insert(key, filter);
    }
    Ok(applied)
}

/// Our `attach`, to be finished by [`grant`] or [`refuse`].
pub fn reply(mut attach: Attach, max_message_size: usize) -> Attach {
    let we_send = attach.role == Role::Receiver;
    // These can be large once decoded, and the reply may have to wait for the broker.
    if let Some(source) = &mut attach.source {
        source.dynamic_node_properties = None;
        source.filter.take_if(|_| !we_send);
    }
    if let Some(TargetArchetype::Target(target)) = attach.target.as_deref_mut() {
        target.dynamic_node_properties = None;
    }
    Attach {
        role: if we_send {
            Role::Sender
        } else {
            Role::Receiver
        },
        unsettled: None,
        incomplete_unsettled: false,
        initial_delivery_count: we_send.then_some(0),
        max_message_size: (!we_send).then_some(max_message_size as u64),
        offered_capabilities: None,
        desired_capabilities: None,
        properties: None,
        ..attach
    }
}

/// A missing terminus is how a peer learns that a `detach` with the reason will follow.
pub fn refuse(reply: &mut Attach) {
    match reply.role {
        Role::Sender => reply.source = None,
        Role::Receiver => reply.target = None,
    }
}

pub fn grant(reply: &mut Attach, attachment: Attachment) {
    let address = attachment.address.map(|(name, _)| name);
    if let Some(id) = attachment.last_sequence_id {
        let name = match reply.role {
            Role::Sender => "last-sequence-number",
            Role::Receiver => "last-sequence-id",
        };
        // A long where it fits, since that is the only 64-bit type of Java.
        let id = i64::try_from(id).map_or(Value::Ulong(id), Value::Long);
        let properties = reply.properties.get_or_insert_default();
        properties.insert(name.into(), id);
    }
    if reply.role == Role::Sender {
        let source = reply.source.get_or_insert_with(|| {
            Box::new(messaging::Source {
                address: address.clone(),
                durable: TerminusDurability::UnsettledState,
                expiry_policy: TerminusExpiryPolicy::Never,
                capabilities: Some(vec![Symbol::from("topic")].into()),
                ..Default::default()
            })
        });
        if source.dynamic {
            source.address = address;
        }
        return;
    }
    let relay = || Box::new(TargetArchetype::Target(Default::default()));
    match &mut **reply.target.get_or_insert_with(relay) {
        TargetArchetype::Target(target) => {
            if target.dynamic {
                target.address = address;
            }
        }
        TargetArchetype::Coordinator(coordinator) => {
            *coordinator = Coordinator::new(Array::from(vec![
                TxnCapability::LocalTransactions,
                TxnCapability::MultiTxnsPerSsn,
                TxnCapability::MultiSsnsPerTxn,
            ]));
        }
    }
}
