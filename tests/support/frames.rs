//! Plain performatives and messages, for tests to vary.

use bytes::{BufMut, BytesMut};
use duemq::amqp::codec::{deserialize, serialize};
use duemq::amqp::frame::{self, FrameKind};
use duemq::message::wire;
use fe2o3_amqp_types::definitions::{Error, Role};
use fe2o3_amqp_types::messaging::{Accepted, DeliveryState, Outcome, Source, Target};
use fe2o3_amqp_types::performatives::{Attach, Begin, Detach, Disposition, Open, Transfer};
use fe2o3_amqp_types::transaction::{Coordinator, TransactionId, TransactionalState};
use serde::Serialize;
use serde_amqp::primitives::{Array, Symbol};

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut out = BytesMut::new();
    serialize(&mut out, value).unwrap();
    out.into()
}

pub fn framed(kind: FrameKind, channel: u16, body: &[u8]) -> Vec<u8> {
    let mut out = BytesMut::new();
    frame::write(&mut out, kind, channel, |out| out.put_slice(body));
    out.into()
}

/// A message of one data section.
pub fn data(body: impl AsRef<[u8]>) -> Vec<u8> {
    let mut out = vec![0x00, 0x53, 0x75];
    wire::encode::binary(&mut out, body.as_ref());
    out
}

/// A message whose body is one value.
pub fn value(body: &impl Serialize) -> Vec<u8> {
    [&[0x00, 0x53, 0x77], &encode(body)[..]].concat()
}

pub fn condition(error: Option<Error>) -> String {
    let symbol: Symbol = deserialize(&encode(&error.expect("an error").condition)).unwrap();
    symbol.as_str().to_owned()
}

pub fn symbols(names: &[&str]) -> Option<Array<Symbol>> {
    Some(Array(names.iter().map(|&name| name.into()).collect()))
}

pub fn accepted() -> DeliveryState {
    DeliveryState::Accepted(Accepted {})
}

pub fn open(container_id: &str) -> Open {
    Open {
        container_id: container_id.into(),
        hostname: None,
        max_frame_size: Default::default(),
        channel_max: Default::default(),
        idle_time_out: None,
        outgoing_locales: None,
        incoming_locales: None,
        offered_capabilities: None,
        desired_capabilities: None,
        properties: None,
    }
}

pub fn begin() -> Begin {
    Begin {
        remote_channel: None,
        next_outgoing_id: 0,
        incoming_window: 1 << 30,
        outgoing_window: 1 << 30,
        handle_max: Default::default(),
        offered_capabilities: None,
        desired_capabilities: None,
        properties: None,
    }
}

pub fn sender(handle: u32, address: &str) -> Attach {
    Attach {
        name: format!("link-{handle}"),
        handle: handle.into(),
        role: Role::Sender,
        snd_settle_mode: Default::default(),
        rcv_settle_mode: Default::default(),
        source: None,
        target: Some(Box::new(Target::builder().address(address).build().into())),
        unsettled: None,
        incomplete_unsettled: false,
        initial_delivery_count: Some(0),
        max_message_size: None,
        offered_capabilities: None,
        desired_capabilities: None,
        properties: None,
    }
}

pub fn receiver(handle: u32, address: &str) -> Attach {
    Attach {
        role: Role::Receiver,
        source: Some(Box::new(Source::builder().address(address).build())),
        target: None,
        initial_delivery_count: None,
        ..sender(handle, "")
    }
}

/// A frame of a delivery that is not its first.
pub fn continuation(handle: u32) -> Transfer {
    Transfer {
        handle: handle.into(),
        delivery_id: None,
        delivery_tag: None,
        message_format: None,
        settled: None,
        more: false,
        rcv_settle_mode: None,
        state: None,
        resume: false,
        aborted: false,
        batchable: false,
    }
}

pub fn settle(first: u32, last: u32, state: impl Into<Option<DeliveryState>>) -> Disposition {
    Disposition {
        role: Role::Receiver,
        first,
        last: Some(last),
        settled: true,
        state: state.into(),
        batchable: false,
    }
}

pub fn detach(handle: u32, closed: bool) -> Detach {
    Detach {
        handle: handle.into(),
        closed,
        error: None,
    }
}

pub fn coordinator(handle: u32) -> Attach {
    Attach {
        target: Some(Box::new(Coordinator::default().into())),
        ..sender(handle, "")
    }
}

pub fn within(txn_id: &TransactionId, accepts: bool) -> DeliveryState {
    let outcome = accepts.then_some(Outcome::Accepted(Accepted {}));
    DeliveryState::TransactionalState(TransactionalState {
        txn_id: txn_id.clone(),
        outcome,
    })
}
