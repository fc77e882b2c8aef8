//! Our `open` and `close`.

use fe2o3_amqp_types::definitions::Fields;
use serde_amqp::Value;
use serde_amqp::primitives::Symbol;

use super::context::Context;
use super::fault::Fault;
use super::performative::{Close, Open};
use crate::config::Limits;

pub const SOLE_CONNECTION: &str = "sole-connection-for-container";

const CAPABILITIES: [&str; 4] = [
    "ANONYMOUS-RELAY",
    "DELAYED_DELIVERY",
    "SHARED-SUBS",
    SOLE_CONNECTION,
];

pub fn channel_max(limits: &Limits) -> u16 {
    limits.max_channels.saturating_sub(1)
}

/// `failing` warns the peer that a `close` with the reason comes next.
pub fn write_open(container_id: &str, failing: bool, cx: &mut Context) {
    let mut properties = Fields::new();
    properties.insert("product".into(), "DueMQ".into());
    properties.insert("version".into(), env!("CARGO_PKG_VERSION").into());
    if failing {
        properties.insert("amqp:connection-establishment-failed".into(), true.into());
    }
    let limits = &cx.limits;
    // The specification asks for half of the real timeout, to leave the peer some slack.
    let idle_time_out =
        u32::try_from(limits.idle_timeout.saturating_add(1) / 2).unwrap_or(u32::MAX);
    let open = Open {
        container_id: container_id.into(),
        hostname: None,
        max_frame_size: limits.max_frame_size.into(),
        channel_max: channel_max(limits).into(),
        idle_time_out: (idle_time_out > 0).then_some(idle_time_out),
        outgoing_locales: None,
        incoming_locales: None,
        offered_capabilities: Some(CAPABILITIES.map(Symbol::from).to_vec().into()),
        desired_capabilities: None,
        properties: Some(properties),
    };
    cx.perform(0, &open);
}

/// `blame_container_id` is how Qpid JMS learns that its client id is taken.
pub fn write_close(fault: Option<&Fault>, blame_container_id: bool, cx: &mut Context) {
    let mut error = fault.map(|fault| fault.to_error(cx.peer_max_frame_size));
    if let Some(error) = &mut error
        && blame_container_id
    {
        let field = Value::Symbol("container-id".into());
        error
            .info
            .get_or_insert_default()
            .insert("invalid-field".into(), field);
    }
    cx.unwritable = None;
    cx.perform(0, &Close { error });
}
