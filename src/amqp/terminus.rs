//! Reads what an `attach` asks for.

use fe2o3_amqp_types::definitions::{Fields, SenderSettleMode};
use fe2o3_amqp_types::messaging::{self, DistributionMode, TargetArchetype, TerminusDurability};
use serde_amqp::Value;
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;
use serde_amqp::primitives::{Array, Symbol};

use super::consumer::ConsumerOptions;
use super::link::name_of;
use super::options::{Options, without_options};
use super::performative::{Attach, Role};
use crate::broker::api::{Node, Outcome, Source, SubscriptionName, Target};
use crate::message::{Kind, Refusal};

const REJECTED: &str = "amqp:rejected:list";
pub const OUTCOMES: [&str; 4] = [
    "amqp:accepted:list",
    REJECTED,
    "amqp:released:list",
    "amqp:modified:list",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Filter {
    Selector,
    NoLocal,
}

impl Filter {
    /// Its usual key, and the two spellings of its descriptor.
    fn names(self) -> (&'static str, u64, &'static str) {
        match self {
            Self::Selector => (
                "jms-selector",
                0x468c_0000_0004,
                "apache.org:selector-filter:string",
            ),
            Self::NoLocal => (
                "no-local",
                0x468c_0000_0003,
                "apache.org:no-local-filter:list",
            ),
        }
    }

    pub fn of(filter: &Value) -> Option<Self> {
        let Value::Described(described) = filter else {
            return None;
        };
        [Self::Selector, Self::NoLocal].into_iter().find(|known| {
            let (_, code, name) = known.names();
            match &described.descriptor {
                Descriptor::Code(theirs) => *theirs == code,
                Descriptor::Name(theirs) => theirs.as_str() == name,
            }
        })
    }

    pub fn entry(self, value: Value) -> (Symbol, Value) {
        let (key, code, _) = self.names();
        let descriptor = Descriptor::Code(code);
        let filter = Box::new(Described { descriptor, value });
        (key.into(), Value::Described(filter))
    }
}

pub enum Purpose {
    Produce(Target),
    Consume(Source, ConsumerOptions),
    Coordinate,
}

pub fn has(capabilities: &Option<Array<Symbol>>, name: &str) -> bool {
    let mut symbols = capabilities.iter().flat_map(|array| &array.0);
    symbols.any(|symbol| symbol.as_str() == name)
}

/// Whether a sender has listed the outcomes that it takes, and `rejected` is not one.
/// Most clients list none, and take all.
pub fn lacks_rejected(attach: &Attach) -> bool {
    attach.source.as_ref().is_some_and(|source| {
        let lists_some = source.outcomes.as_ref().is_some_and(|it| !it.0.is_empty());
        lists_some && !has(&source.outcomes, REJECTED)
    })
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
        link_name: Some(name_of(attach).0),
        presettled: attach.snd_settle_mode == SenderSettleMode::Settled,
        visibility: options.visibility,
        priority: options.priority,
        start: options.start,
        loss_tolerant: options.loss_tolerant,
        ..Source::default()
    };
    let mut consumer_options = ConsumerOptions {
        presettled: source.presettled,
        default_outcome: Outcome::Accepted,
        max_message_size: attach.max_message_size.filter(|&size| size > 0),
    };
    let Some(terminus) = attach.source.as_deref_mut() else {
        source.subscription = subscription(true, &attach.desired_capabilities);
        return Ok(Purpose::Consume(source, consumer_options));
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
        consumer_options.default_outcome = default_outcome(outcome);
    }
    if let Some(filters) = terminus.filter.take() {
        terminus.filter = Some(apply_filters(filters, &mut source)?).filter(|it| !it.is_empty());
    }
    Ok(Purpose::Consume(source, consumer_options))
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
            annotations: None,
        },
    }
}

/// Returns the filters that were applied.
fn apply_filters(filters: Fields, source: &mut Source) -> Result<Fields, Refusal> {
    let mut applied = Fields::new();
    for (key, filter) in filters {
        match (Filter::of(&filter), &filter) {
            (Some(Filter::Selector), Value::Described(described)) => {
                let (Value::String(selector), None) = (&described.value, &source.selector) else {
                    return Err(Refusal::invalid_field(
                        "a source takes one selector, as a string",
                    ));
                };
                source.selector = Some(selector.clone()).filter(|it| !it.trim().is_empty());
            }
            (Some(Filter::NoLocal), _) => source.no_local = true,
            _ => continue,
        }
        applied.insert(key, filter);
    }
    Ok(applied)
}
