//! Connections that say nothing, say it slowly, never read, or are too many.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use duemq::amqp::frame::{AMQP_HEADER, FrameKind};
use fe2o3_amqp_types::performatives::{Flow, Performative};

use crate::access::clients::{NOWHERE, get, socket, websocket};
use crate::limits::capped::*;
use crate::support::process::wait_for;
use crate::support::raw::*;

/// All that is said until the broker hangs up.
fn last_words(mut stream: TcpStream) -> String {
    let mut words = Vec::new();
    if let Err(error) = stream.read_to_end(&mut words) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
    String::from_utf8_lossy(&words).into()
}

fn post(broker: &Capped, address: &str, length: usize) -> TcpStream {
    let mut stream = socket(broker.http);
    let headers = format!("Host: localhost\r\nConnection: close\r\nContent-Length: {length}");
    write!(
        stream,
        "POST /api/messages?address={address} HTTP/1.1\r\n{headers}\r\n\r\n"
    )
    .unwrap();
    stream
}

#[test]
fn half_open_and_slow_connections_are_closed() {
    let broker = Capped::start("limits.handshake_timeout = '1s'");
    let mut upgraded = websocket(socket(broker.http));
    let beginnings = [
        (broker.amqp, &b"AMQP\0\x01\0\0\0\0\x10\0\x02\0\0\0"[..]),
        (broker.tls, b"\x16\x03\x01\x10\x00\x01\x00\x0f\xfc"),
        (broker.http, b"GET / HTTP/1.1\r\nX: "),
    ];
    let silent = beginnings.repeat(30).into_iter();
    let silent: Vec<_> = silent.map(|(address, _)| socket(address)).collect();
    thread::scope(|scope| {
        for (address, beginning) in beginnings {
            scope.spawn(move || {
                let mut stream = socket(address);
                stream.write_all(beginning).unwrap();
                // A byte now and then must not keep it open.
                wait_for(|| {
                    thread::sleep(Duration::from_millis(20));
                    stream.write_all(b"x").err()
                });
            });
        }
        broker.still_serves();
    });
    assert!(
        silent
            .into_iter()
            .all(|stream| last_words(stream).is_empty())
    );
    assert!(upgraded.next().is_none());
    assert!(broker.log().contains("not opened within 1000 ms"));
    broker.finish();
}

#[test]
fn clients_that_never_read_are_no_longer_read() {
    // The good client sends no heartbeats while it waits for an answer.
    let broker = Capped::start("limits.idle_timeout = '5s'");
    let client = broker.connect();
    let echo = encode(&Flow {
        echo: true,
        ..client.window()
    });
    let echoes = framed(FrameKind::Amqp, 0, &echo).repeat(1000);
    // Masked with zeros.
    let header = [
        &[0x82, 0xfe],
        &(echoes.len() as u16).to_be_bytes()[..],
        &[0; 4],
    ]
    .concat();
    let upgraded = websocket(socket(broker.http)).start(open("test"), begin());
    let floods = [
        (
            upgraded.transport.into_inner(),
            [header, echoes.clone()].concat(),
        ),
        (client.transport, echoes),
        (
            socket(broker.http),
            b"GET /no/such/page HTTP/1.1\r\n\r\n".repeat(1000),
        ),
    ];
    thread::scope(|scope| {
        for (mut stream, flood) in floods {
            scope.spawn(move || {
                let patience = Some(Duration::from_secs(60));
                stream.set_write_timeout(patience).unwrap();
                let error = (0..).find_map(|_| stream.write_all(&flood).err()).unwrap();
                assert_ne!(error.kind(), ErrorKind::WouldBlock, "it was never closed");
            });
        }
        broker.still_serves();
    });
    broker.finish();
}

#[test]
fn consumers_that_take_nothing_share_one_bound() {
    let broker = Capped::within(300 * MIB, "", "");
    let mut producer = broker.connect();
    producer.producer(0, "q");
    let message = data(vec![0; 16 * 1024]);
    // With their windows shut, each would be given a MiB of the backlog.
    let mut consumers = Vec::new();
    for _ in 0..100 {
        let mut consumer = broker.connect();
        (0..4).for_each(|handle| consumer.consumer(handle, "q", 0));
        for handle in 0..4 {
            consumer.perform(&Flow {
                incoming_window: 0,
                ..consumer.credit(handle, 0, 1000)
            });
        }
        consumers.push(consumer);
    }
    for _ in 0..40 {
        (0..255).for_each(|_| producer.send_message(0, &message));
        producer.send_message(0, &data("last"));
        let last = producer.next_delivery_id - 1;
        let is_last = |it| matches!(it, Performative::Disposition(it) if it.last == Some(last));
        assert!(std::iter::from_fn(|| producer.next()).any(is_last));
    }
    // Of 160 MiB, the last was left for a consumer that works.
    let mut working = broker.connect();
    working.consumer(0, "q", 1);
    working.delivery();
    broker.finish();
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn stalled_consumers_of_large_messages_share_one_bound_and_lose_nothing() {
    const STALLED: u64 = 40;
    const SIZE: usize = 15_000_000;
    let broker = Capped::within(384 * MIB, "", "limits.idle_timeout = '1h'");
    let mut producer = broker.connect();
    producer.producer(0, "q");
    for id in 0..=STALLED {
        producer.send_frames(0, &numbered(id, SIZE), false);
        assert_eq!(producer.outcome(), accepted());
    }
    let mut consumers: Vec<_> = (0..=STALLED).map(|_| broker.connect()).collect();
    for consumer in &mut consumers {
        consumer.consumer(0, "q", 1);
    }
    // Each has the beginning of a message, and reads no further.
    for consumer in &consumers {
        consumer.transport.peek(&mut [0]).unwrap();
    }
    broker.still_serves();
    let mut ids = Vec::new();
    for consumer in consumers.iter_mut().rev() {
        let (_, message) = consumer.delivery();
        let id = u64::from_be_bytes(*message.last_chunk().unwrap());
        assert!(message.ends_with(&numbered(id, SIZE)));
        ids.push(id);
    }
    ids.sort_unstable();
    assert!(ids.into_iter().eq(0..=STALLED));
    broker.finish();
}

#[test]
fn a_body_is_refused_before_it_is_sent() {
    let anonymous = "[[user]]\nname = 'anonymous'\nsend = ['good']\nreceive = ['good']";
    let broker = Capped::start(&format!("allow_anonymous = true\n{anonymous}"));
    let answer = last_words(post(&broker, "good", 1 << 40));
    assert!(
        answer.contains(" 413 ") && answer.contains("max_message_size"),
        "{answer}"
    );
    for address in ["other", "queue://other"] {
        let answer = last_words(post(&broker, address, MIB));
        assert!(answer.contains(" 401 "), "{answer}");
    }
    broker.finish();
}

#[test]
fn unfinished_bodies_share_the_bound_on_input() {
    let limits = "limits = { max_incoming_size = '32MiB', handshake_timeout = '500ms' }";
    let broker = Capped::start(limits);
    let mut stalled: Vec<_> = (0..16).map(|_| post(&broker, "q", 16 * MIB)).collect();
    let most = vec![b' '; 15 * MIB];
    thread::scope(|scope| {
        for stream in &mut stalled {
            // On a busy machine it can be turned out before the end.
            scope.spawn(|| drop(stream.write_all(&most)));
        }
        broker.still_serves();
    });
    let mut answers = stalled.into_iter().filter_map(|stream| {
        stream.set_nonblocking(true).unwrap();
        let mut answer = [0; 2048];
        let len = stream.peek(&mut answer).ok()?;
        Some(String::from_utf8_lossy(&answer[..len]).into_owned())
    });
    assert!(answers.any(|answer| answer.contains("limits.max_incoming_size")));
    broker.finish();
}

#[test]
fn connections_never_take_the_last_descriptors() {
    let broker = Capped::within(128 * MIB, "ulimit -n 168;", "");
    assert!(broker.log().contains("leaves room for 30 connections"));
    let served: Vec<_> = (1..30).map(|_| broker.connect()).collect();
    let mut late = Client::dial(broker.amqp);
    late.greet(&open("late"));
    late.is_told(OVER_LIMIT, "limit on open files");
    let idle: Vec<_> = (0..10).map(|_| socket(broker.http)).collect();
    (idle.iter()).for_each(|stream| assert_eq!(get(stream, NOWHERE, &[]).0, 404));
    assert_eq!(get(socket(broker.http), NOWHERE, &[]).0, 429);

    // Beyond the spare places, the oldest are dropped.
    let oldest = socket(broker.amqp);
    let flood = [broker.amqp, broker.http].repeat(200).into_iter();
    let flood: Vec<_> = flood.map(socket).collect();
    assert_eq!(last_words(oldest), "");
    // This opens the journal again.
    assert_eq!(get(&idle[0], "/api/scheduled?address=good", &[]).0, 200);
    broker.still_serves();
    drop((served, idle, flood));
    wait_for(|| {
        let mut again = Client::dial(broker.amqp);
        let greeting = [
            &AMQP_HEADER[..],
            &framed(FrameKind::Amqp, 0, &encode(&open("again"))),
            &framed(FrameKind::Amqp, 0, &encode(&begin())),
        ];
        again.transport.write_all(&greeting.concat()).ok()?;
        again.transport.read_exact(&mut [0; 8]).ok()?;
        again.next();
        matches!(again.next(), Some(Performative::Begin(_))).then_some(())
    });
    assert!(!broker.log().contains("cannot accept"));
    broker.finish();
}
