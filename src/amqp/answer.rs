//! The `attach` that answers a peer's. Its own terminus is echoed; ours says what is in force.

use fe2o3_amqp_types::definitions::SenderSettleMode;
use fe2o3_amqp_types::messaging::{
    DistributionMode, Outcome, Source, Target, TargetArchetype, TerminusDurability,
    TerminusExpiryPolicy,
};
use fe2o3_amqp_types::transaction::{Coordinator, TxnCapability};
use serde_amqp::Value;
use serde_amqp::primitives::{Array, Symbol};

use super::performative::{Attach, Role};
use super::terminus::{Filter, OUTCOMES};
use crate::broker::api::{Attachment, EffectiveSource};
use crate::config::TEMPORARY_PREFIX;
use crate::message::Kind;

/// Our `attach`, to be finished by [`grant`] or [`refuse`].
pub fn begin(mut attach: Attach, max_message_size: usize) -> Attach {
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
        let asked = reply.source.take().unwrap_or_default();
        let presettled = reply.snd_settle_mode == SenderSettleMode::Settled;
        reply.source = Some(Box::new(source(*asked, presettled, attachment)));
        return;
    }
    reply.target = Some(Box::new(match reply.target.take().map(|it| *it) {
        Some(TargetArchetype::Coordinator(_)) => coordinator().into(),
        Some(TargetArchetype::Target(asked)) => target(asked, attachment).into(),
        None => target(Target::default(), attachment).into(),
    }));
}

fn source(asked: Source, presettled: bool, attachment: Attachment) -> Source {
    let EffectiveSource {
        durable,
        shared,
        global,
        browses,
        copies,
        no_local,
        selector,
    } = attachment.source;
    let kind = attachment.address.as_ref().map(kind_capability);
    let sharing = [shared.then_some("shared"), global.then_some("global")];

    let mut filters = asked.filter.unwrap_or_default();
    // Only the answer to a look-up has filters that were not asked for.
    let is_look_up = asked.address.is_none() && !asked.dynamic;
    if is_look_up {
        filters
            .as_inner_mut()
            .extend(selector.map(|text| Filter::Selector.entry(text.into())));
        filters
            .as_inner_mut()
            .extend(no_local.then(|| Filter::NoLocal.entry(Value::List(Vec::new()))));
    }
    let is_in_force = |filter: &Value| no_local || Filter::of(filter) != Some(Filter::NoLocal);
    filters.as_inner_mut().retain(|_, it| is_in_force(it));

    let takes_outcomes = !presettled && !browses;
    Source {
        address: (asked.address.filter(|_| !asked.dynamic))
            .or(attachment.address.map(|(name, _)| name)),
        durable: match durable {
            true => TerminusDurability::UnsettledState,
            false => TerminusDurability::None,
        },
        expiry_policy: match durable {
            true => TerminusExpiryPolicy::Never,
            false => TerminusExpiryPolicy::LinkDetach,
        },
        timeout: 0,
        dynamic: asked.dynamic,
        dynamic_node_properties: None,
        distribution_mode: Some(match copies {
            true => DistributionMode::Copy,
            false => DistributionMode::Move,
        }),
        filter: Some(filters).filter(|it| !it.is_empty()),
        // The field also promises the fate of what is unsettled when the link ends. That always
        // comes back, since it may never have left the client's prefetch buffer.
        default_outcome: (asked.default_outcome)
            .filter(|it| takes_outcomes && matches!(it, Outcome::Released(_))),
        outcomes: symbols(OUTCOMES.into_iter().filter(|_| takes_outcomes)),
        capabilities: symbols(kind.into_iter().chain(sharing.into_iter().flatten())),
    }
}

/// The broker keeps nothing of a producer's link, however long its queue or topic lasts.
fn target(asked: Target, attachment: Attachment) -> Target {
    Target {
        capabilities: symbols(attachment.address.as_ref().map(kind_capability)),
        address: match asked.dynamic {
            true => attachment.address.map(|(name, _)| name),
            false => asked.address,
        },
        durable: TerminusDurability::None,
        expiry_policy: TerminusExpiryPolicy::LinkDetach,
        timeout: 0,
        dynamic: asked.dynamic,
        dynamic_node_properties: None,
    }
}

fn coordinator() -> Coordinator {
    Coordinator::new(Array::from(vec![
        TxnCapability::LocalTransactions,
        TxnCapability::MultiTxnsPerSsn,
        TxnCapability::MultiSsnsPerTxn,
    ]))
}

fn kind_capability((name, kind): &(String, Kind)) -> &'static str {
    match (kind, name.starts_with(TEMPORARY_PREFIX)) {
        (Kind::Queue, false) => "queue",
        (Kind::Topic, false) => "topic",
        (Kind::Queue, true) => "temporary-queue",
        (Kind::Topic, true) => "temporary-topic",
    }
}

fn symbols(names: impl IntoIterator<Item = &'static str>) -> Option<Array<Symbol>> {
    let symbols: Vec<_> = names.into_iter().map(Symbol::from).collect();
    (!symbols.is_empty()).then(|| symbols.into())
}
