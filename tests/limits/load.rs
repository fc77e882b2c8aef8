//! Many connections, many queues, and the largest messages from many senders at once.

use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use fe2o3_amqp_types::performatives::Performative;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::access::clients::{socket, websocket};
use crate::expect;
use crate::limits::capped::*;
use crate::support::ledger::{Ledger, Stream};
use crate::support::raw::*;

fn size<T>(small: T, full: T) -> T {
    match std::env::var_os("DUEMQ_FULL_SIZE") {
        Some(_) => full,
        None => small,
    }
}

/// Checks how much more memory the broker keeps for each of a further `count` connections, once
/// they have each sent and received some messages and a large one. Earlier ones fill its caches.
fn check_memory_for_each<T: Transport>(count: usize, dial: impl Fn(&Capped) -> Client<T>) {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    )
    .unwrap();
    let broker = Capped::within(
        2048 * MIB,
        "",
        "limits = { max_connections = 11_000, idle_timeout = '1h' }",
    );
    let (small, large) = (data([0; 256]), data(vec![0; 100_000]));
    let mut clients = Vec::new();
    let mut add = |count: usize| {
        for _ in 0..count {
            let mut client = dial(&broker).start(open("test"), begin());
            client.perform(&sender(0, "q"));
            client.perform(&receiver(1, "q"));
            client.perform(&client.credit(1, 0, 10));
            for message in [&small; 9].into_iter().chain([&large]) {
                client.send_message(0, message);
            }
            let mut delivered = 0;
            while delivered < 10 {
                let frame = client.next().unwrap();
                delivered += usize::from(matches!(frame, Performative::Transfer(it) if !it.more));
            }
            client.perform(&settle(0, 9, accepted()));
            clients.push(client);
        }
    };
    // Buffers are given back after a second, and the allocator's pages when it next looks.
    let mut readings = std::iter::repeat_with(|| {
        thread::sleep(Duration::from_secs(3));
        broker.status("RssAnon")
    });
    let first = size(count, count / 5);
    add(first);
    let before = readings.by_ref().take(2).min().unwrap();
    add(count);
    // Among few connections, the allocator's slack weighs more. A kept buffer would still show.
    let limit = size(96, 32) * 1024;
    let shares = readings.map(|now| now.saturating_sub(before) / count);
    let each = (shares
        .take(10)
        .inspect(|each| println!("{each} bytes each")))
    .find(|each| *each < limit)
    .expect("the memory should fall");
    println!(
        "{} connections: {each} bytes for each of the last {count}",
        first + count
    );
    clients.iter_mut().for_each(Client::catch_up);
    broker.finish();
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn many_idle_connections_take_little_memory() {
    check_memory_for_each(size(400, 8334), |broker| Client::dial(broker.amqp));
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn idle_tls_connections_take_little_memory() {
    check_memory_for_each(size(400, 2000), Capped::dial_tls);
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn idle_websockets_take_little_memory() {
    check_memory_for_each(size(400, 2000), |broker| websocket(socket(broker.http)));
}

#[test]
fn many_queues_each_deliver_their_message() {
    let count: u32 = size(500, 10_000);
    let broker = Capped::within(256 * MIB, "", "");
    let (mut producer, mut consumer) = (broker.connect(), broker.connect());
    let mut ledger = Ledger::default();
    let name = |handle: u32| format!("q{handle}");
    for batch in Vec::from_iter(0..count).chunks(100) {
        for &handle in batch {
            let message = numbered(handle.into(), 100);
            ledger.declare(&name(handle), Stream::default());
            note_sent(&mut ledger, &name(handle), handle.into(), &message);
            producer.perform(&sender(handle, &name(handle)));
            producer.send_message(handle, &message);
        }
        let answers = std::iter::from_fn(|| producer.next()).filter_map(|frame| match frame {
            Performative::Disposition(it) => Some(it),
            _ => None,
        });
        for answer in answers.take(batch.len()) {
            assert_eq!(answer.state, Some(accepted()));
            ledger.accepted(answer.first.into(), 0);
        }
    }
    for handle in 0..count {
        consumer.perform(&receiver(handle, &name(handle)));
        consumer.perform(&consumer.credit(handle, 0, 1));
        expect!(consumer, Attach);
        consumer.take_into(&mut ledger, &name(handle), 100);
    }
    ledger.verify("many queues");
    assert_eq!(ledger.totals().accepted, count as usize);
    broker.finish();
}

/// Together they are many times the input memory, and each has two under way on one connection.
#[test]
fn large_messages_from_many_senders_all_arrive() {
    let (senders, bytes, input_memory) = size((12, 2 * MIB, MIB), (16, 64 * MIB, 256 * MIB));
    let limits = format!(
        "limits = {{ max_message_size = {bytes}, max_incoming_size = {input_memory}, handshake_timeout = '1m' }}"
    );
    let broker = Capped::within(size(128, 1200) * MIB, "", &limits);
    let mut ledger = Ledger::default();
    ledger.declare("q", Stream::default());
    let ledger = Mutex::new(ledger);
    thread::scope(|scope| {
        for sender in 0..senders {
            let (mut client, ledger) = (broker.connect(), &ledger);
            scope.spawn(move || {
                let ids = [2 * sender, 2 * sender + 1];
                let messages = ids.map(|id| numbered(id, bytes));
                (0..2).for_each(|handle| client.producer(handle, "q"));
                for (handle, (id, message)) in (0..).zip(ids.iter().zip(&messages)) {
                    note_sent(&mut ledger.lock().unwrap(), "q", *id, message);
                    client.send_frames(handle, &message[..bytes / 2], true);
                }
                for (handle, (id, message)) in (0..).zip(ids.iter().zip(&messages)) {
                    client.send_rest(handle, &message[bytes / 2..], false);
                    assert_eq!(client.outcome(), accepted());
                    ledger.lock().unwrap().accepted(*id, 0);
                }
            });
        }
        broker.still_serves();
    });
    let (mut ledger, mut consumer) = (ledger.into_inner().unwrap(), broker.connect());
    consumer.consumer(0, "q", 1000);
    (0..2 * senders).for_each(|_| consumer.take_into(&mut ledger, "q", bytes));
    ledger.verify("large messages");
    broker.finish();
}
