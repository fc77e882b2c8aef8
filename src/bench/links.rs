//! The attach frames that a plan calls for.

use fe2o3_amqp_types::definitions::Fields;
use fe2o3_amqp_types::messaging::{
    Source, Target, TargetArchetype, TerminusDurability, TerminusExpiryPolicy,
};
use fe2o3_amqp_types::primitives::{Array, Symbol, Value};
use fe2o3_amqp_types::transaction::{Coordinator, TxnCapability};
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;

use super::plan::{Deduplication, Plan};
use crate::amqp::performative::{Attach, Role};
use crate::dial::attach;

const SELECTOR_FILTER: u64 = 0x0000_468c_0000_0004;

/// One link for each address, in order, and then the coordinator if there are transactions.
pub fn for_producer(plan: &Plan, producer_name: &str) -> Vec<Attach> {
    let mut targets: Vec<TargetArchetype> = Vec::new();
    for address in plan.address_names() {
        let target = Target::builder().address(address);
        targets.push(target.capabilities(kind(plan.topic)).build().into());
    }
    if plan.transaction.is_some() {
        let capabilities = Array(vec![TxnCapability::LocalTransactions]);
        targets.push(Coordinator::new(capabilities).into());
    }
    let properties = (plan.dedup == Some(Deduplication::Sequence))
        .then(|| Fields::from_iter([("producer-name".into(), producer_name.into())]));
    let link = |(target, handle)| Attach {
        initial_delivery_count: Some(0),
        properties: properties.clone(),
        ..attach(handle, Role::Sender, Source::default(), target)
    };
    targets.into_iter().zip(0..).map(link).collect()
}

pub fn for_consumer(plan: &Plan, index: u16) -> Vec<Attach> {
    let (addresses, is_topic) = match &plan.subscriber_queues {
        Some(prefix) => (vec![format!("{prefix}-{index}")], false),
        None => (plan.address_names(), plan.topic),
    };
    let link = |(address, handle)| {
        let mut source = Source::builder().address(address);
        source = source.capabilities(kind(is_topic));
        if plan.durable {
            source = source
                .durable(TerminusDurability::UnsettledState)
                .expiry_policy(TerminusExpiryPolicy::Never);
        }
        if let Some(percent) = plan.select {
            let selector = Described {
                descriptor: Descriptor::Code(SELECTOR_FILTER),
                value: Value::String(format!("bucket < {percent}")),
            };
            source = source.add_to_filter("jms-selector", selector);
        }
        let target = Target::default().into();
        attach(handle, Role::Receiver, source.build(), target)
    };
    addresses.into_iter().zip(0..).map(link).collect()
}

fn kind(is_topic: bool) -> Vec<Symbol> {
    vec![if is_topic { "topic" } else { "queue" }.into()]
}
