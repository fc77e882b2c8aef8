//! Frames and messages that no client library would send.

use std::io::Write;
use std::thread;

use bytes::{BufMut, BytesMut};
use duemq::amqp::codec::{code, composite};
use duemq::amqp::frame::{FrameKind, SASL_HEADER};
use duemq::message::wire::encode as wire;
use fe2o3_amqp_types::performatives::Transfer;

use crate::expect;
use crate::limits::capped::*;
use crate::support::raw::*;

const DECODE_ERROR: &str = "amqp:decode-error";
const TOO_LARGE: &str = "amqp:link:message-size-exceeded";

/// A `begin` that has `value` among its properties.
fn begin_with(value: &[u8]) -> Vec<u8> {
    let mut out = BytesMut::new();
    composite(&mut out, code::BEGIN, 8, |out| {
        out.put_slice(&[0x40, 0x43, 0x43, 0x43, 0x40, 0x40, 0x40]);
        wire::map(out, |out| {
            wire::symbol(out, "key");
            out.put_slice(value);
            1
        });
    });
    framed(FrameKind::Amqp, 1, &out)
}

fn nested(depth: usize) -> Vec<u8> {
    [[0x00, 0x53, 0x01].repeat(depth), vec![0x40]].concat()
}

#[test]
fn huge_sizes_and_deep_nesting_are_refused() {
    let broker = Capped::start("");
    let huge_frame = [0xff, 0xff, 0xff, 0xff, 2, 0, 0, 0];
    let mut client = broker.connect();
    client.transport.send(&huge_frame);
    client.is_told("amqp:connection:framing-error", "over the limit");
    let mut client = Client::dial(broker.amqp);
    client.transport.send(&[SASL_HEADER, huge_frame].concat());
    client.header();
    assert!(client.body().is_some() && client.body().is_none());

    for (value, words) in [
        (&b"\xb0\xff\xff\xff\xff"[..], "past the end"),
        (b"\xd0\0\0\0\x04\xff\xff\xff\xff", "past the end"),
        (b"\xd1\0\0\0\x04\xff\xff\xff\xfe", "past the end"),
        (b"\xf0\0\0\0\x05\xff\xff\xff\xff\x40", "count"),
        (&nested(300_000), "nested"),
    ] {
        let mut client = broker.connect();
        client.producer(0, "q");
        client.send_message(0, &[&[0x00, 0x53, 0x77], value].concat());
        client.is_told(DECODE_ERROR, words);
        client.transport.send(&begin_with(value));
        client.is_told(DECODE_ERROR, words);
    }

    let mut client = broker.connect();
    client.producer(0, "q");
    let properties = std::collections::BTreeMap::from([("a", "a".repeat(256 * 1024))]);
    client.send_message(0, &[&[0x00, 0x53, 0x74], &encode(&properties)[..]].concat());
    client.is_told(TOO_LARGE, "properties");
    let mut client = Client::dial(broker.amqp);
    client.greet(&open(&"x".repeat(513)));
    client.is_told(OVER_LIMIT, "container id");
    broker.finish();
}

/// The library's decoder takes the size of an array's second list for a type code. With a size
/// of 0xc0 it reads a list, whose count and items are then what the guard knew as other things.
#[test]
fn nesting_cannot_hide_in_an_array() {
    let broker = Capped::start("");
    // A ushort and a binary; or 0x60 items, the first a binary that ends inside the next value.
    let second = [&[0xc0, 2, 0x60, 0xa0, 193, 0xa0, 186][..], &[0; 186]].concat();
    let array = [&[0xe0, 0xc5, 2, 0xc0, 1, 0], &second[..]].concat();
    let mut value = BytesMut::new();
    wire::list(&mut value, |out| {
        out.put_slice(&array);
        wire::binary(out, &nested(300_000));
        2
    });
    let mut client = broker.connect();
    client.transport.send(&begin_with(&value));
    expect!(client, Begin);
    broker.finish();
}

#[test]
fn a_message_without_end_is_refused_on_one_link_or_many() {
    let broker = Capped::start("limits.max_message_size = '1MiB'");
    let mut client = broker.connect();
    client.producer(0, "q");
    client.send_frames(0, &vec![0; 3 * MIB], true);
    client.is_told(TOO_LARGE, "1048576");
    expect!(client, Detach);
    (1..9).for_each(|handle| client.producer(handle, "q"));
    (1..9).for_each(|handle| client.send_frames(handle, &vec![0; MIB], true));
    client.is_told(OVER_LIMIT, "unfinished messages");
    broker.finish();
}

#[test]
fn unfinished_messages_on_many_connections_share_one_bound() {
    let limits = "limits = { max_incoming_size = '32MiB', handshake_timeout = '500ms' }";
    let broker = Capped::within(200 * MIB, "", limits);
    let half = vec![0; 15 * MIB];
    let connect = || {
        let mut client = broker.connect();
        client.producer(0, "q");
        client
    };
    // 300 MiB in all. Each gets its turn as the earlier ones are turned out.
    let mut stalled: Vec<Client> = (0..20).map(|_| connect()).collect();
    thread::scope(|scope| {
        for client in &mut stalled {
            scope.spawn(|| {
                let first = Transfer {
                    more: true,
                    ..client.transfer(0)
                };
                for chunk in half.chunks(MIB / 2) {
                    let frame = framed(FrameKind::Amqp, 0, &[&encode(&first), chunk].concat());
                    // On a busy machine it can be turned out sooner.
                    let _ = client.transport.write_all(&frame);
                }
            });
        }
        broker.still_serves();
    });
    assert!(broker.log().contains("limits.max_incoming_size"));
    let mut honest = connect();
    honest.send_frames(0, &data(&half[..MIB]), false);
    assert_eq!(honest.outcome(), accepted());
    broker.finish();
}

#[test]
fn giant_ranges_cost_nothing_and_credit_is_enforced() {
    let broker = Capped::start(
        "limits.producer_credit = 4\n[[queue]]\nname = 'full'\nmax_size = 1\noverflow = 'block'",
    );
    let mut client = broker.connect();
    client.producer(0, "q");
    client.publish(0, &data("x"));
    client.perform(&receiver(1, "q"));
    client.perform(&client.credit(1, 0, u32::MAX));
    assert!(client.next_but_flows().is_some());
    client.delivery_of(&data("x"));
    for (first, last) in [(0, u32::MAX), (1 << 31, 5), (u32::MAX, 0), (9, 3)].repeat(500) {
        client.perform(&settle(first, last, accepted()));
    }
    client.perform(&detach(1, true));
    assert!(expect!(client, Detach).error.is_none());

    // Sends that wait for room get no credit back.
    client.producer(2, "full");
    (0..10).for_each(|_| client.send_message(2, &data("x")));
    client.is_told("amqp:link:transfer-limit-exceeded", "credit");
    broker.finish();
}
