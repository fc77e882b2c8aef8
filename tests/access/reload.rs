//! New settings for a broker that is in use.

use crate::access::clients::*;
use crate::expect;
use crate::support::TestBroker;
use crate::support::process::wait_for;
use crate::support::raw::*;

#[test]
fn connections_end_with_their_user_or_its_password() {
    let names = ["gone", "changed", "kept"];
    let mut broker = TestBroker::start(&names.map(|name| user(name, "admin = true")).concat());
    let [mut gone, mut changed, mut kept] = names.map(|name| connect(&broker, name));
    let users = user("kept", "admin = true") + "[[user]]\nname = 'changed'\npassword = 'new'";
    assert!(broker.reload(&users).unwrap().is_empty());

    assert_eq!(gone.closure(), UNAUTHORIZED);
    assert_eq!(changed.closure(), UNAUTHORIZED);
    kept.round_trip();
    assert!(Client::dial(broker.address()).try_password("changed", "new"));
    assert_eq!(
        status(
            &broker,
            NOWHERE,
            &[&basic("changed", &password_of("changed"))]
        ),
        401
    );
}

#[test]
fn a_first_user_ends_the_connections_that_needed_none() {
    let mut broker = TestBroker::start("");
    let mut client = connect(&broker, "shop");
    broker.reload(&user("shop", "")).unwrap();
    assert_eq!(client.closure(), UNAUTHORIZED);
}

#[test]
fn new_rights_apply_to_open_links_and_transactions() {
    let mut broker = TestBroker::start(&user("shop", "send = ['a', 'b']\nreceive = ['c', 'd']"));
    let mut shop = connect(&broker, "shop");
    shop.relay(0);
    let transaction = shop.send_in_transaction(&addressed("a"));
    shop.producer(2, "a");
    shop.producer(3, "b");
    shop.consumer(4, "topic://c", 1);
    shop.consumer(5, "d", 1);
    broker
        .reload(&user("shop", "send = ['b', 'd']\nreceive = ['d']"))
        .unwrap();

    for handle in [2, 4] {
        let detach = expect!(shop, Detach);
        assert_eq!(
            (detach.handle.0, &*condition(detach.error)),
            (handle, UNAUTHORIZED)
        );
    }
    shop.fails_to_commit(transaction);
    shop.publish(3, &data("x"));
    shop.send_message(0, &addressed("a"));
    assert_eq!(shop.rejection(), UNAUTHORIZED);
    let mut other = connect(&broker, "shop");
    other.producer(0, "d");
    other.publish(0, &data("granted"));
    shop.delivery_of(b"granted");
}

#[test]
fn a_larger_queue_lets_a_blocked_send_in() {
    let settings = |size| format!("[[queue]]\nname = 'q'\noverflow = 'block'\nmax_size = {size}");
    let mut broker = TestBroker::start(&settings(1));
    let mut client = Client::connect(broker.address());
    client.producer(0, "q");
    client.publish(0, &data("a"));
    client.send_message(0, &data("b"));
    // Its answer shows that the broker has the send before it.
    client.producer(1, "other");
    broker.reload(&settings(2)).unwrap();
    assert_eq!(client.outcome(), accepted());
}

#[test]
fn declarations_listeners_and_visibility_apply_at_once() {
    let mut broker = TestBroker::start("[[queue]]\nname = 'old'\nsubscribe = ['t']");
    let (mut client, mut slow) = (
        Client::connect(broker.address()),
        Client::connect(broker.address()),
    );
    client.producer(0, "topic://t");
    slow.consumer(0, "new", 2);
    let settings = "limits.max_links = 1\n[[queue]]\nname = 't::audit'\n\
                    [[queue]]\nname = 'new'\nsubscribe = ['t']\nvisibility = '20ms'";
    assert_eq!(broker.reload(settings).unwrap(), ["[limits]"]);

    client.publish(0, &data("copied"));
    slow.delivery_of(b"copied");
    slow.delivery_of(b"copied");
    client.consumer(1, "t::audit", 1);
    client.delivery_of(b"copied");
    client.producer(2, "old");
    client.publish(2, &data("first"));
    client.consumer(3, "old", 1);
    client.delivery_of(b"first");
}

#[test]
fn retention_can_start_shrink_and_stop() {
    let retain = |count| format!("[[topic]]\nname = 't'\nretain = {count}");
    let mut broker = TestBroker::start(&retain(0));
    let mut client = Client::connect(broker.address());
    client.producer(0, "t");
    client.publish(0, &data("a"));
    broker.reload(&retain(10)).unwrap();
    for body in ["b", "c", "d"] {
        client.publish(0, &data(body));
    }
    let held = |broker: &TestBroker| broker.query("SELECT address FROM messages").len();
    for (count, expected) in [(5, 3), (1, 1), (0, 0)] {
        broker.reload(&retain(count)).unwrap();
        wait_for(|| (held(&broker) == expected).then_some(()));
    }
}
