//! SASL, and what a failed login costs.

use std::thread;
use std::time::{Duration, Instant};

use duemq::access::hash_password;
use duemq::amqp::frame::{AMQP_HEADER, SASL_HEADER};

use crate::access::clients::*;
use crate::support::TestBroker;
use crate::support::raw::*;

const FAILURE_TIME: Duration = Duration::from_millis(250);

fn broker() -> TestBroker {
    let hash = hash_password("pässword".as_bytes()).unwrap();
    let shop = user("shop", "");
    TestBroker::start(&format!(
        "{shop}[[user]]\nname = 'bank'\npassword_hash = '{hash}'\n[[user]]\nname = 'robot'"
    ))
}

#[test]
fn only_the_right_password_lets_a_user_in() {
    let broker = broker();
    for (name, password, is_right) in [
        ("shop", "pohs", true),
        ("shop", "poh", false),
        ("bank", "pohs", false),
        ("bank", "pässword", true),
        ("bank", "pässword", true),
        ("bank", "", false),
        // Users without a hash are checked against another's, which must not let them in.
        ("shop", "pässword", false),
        ("robot", "pässword", false),
        ("nobody", "pässword", false),
        ("robot", "", false),
    ] {
        let (mut client, started) = (Client::dial(broker.address()), Instant::now());
        assert_eq!(
            client.try_password(name, password),
            is_right,
            "{name} {password}"
        );
        assert!(is_right || started.elapsed() >= FAILURE_TIME && client.body().is_none());
    }
}

#[test]
fn there_is_no_way_in_without_credentials() {
    let broker = broker();
    for (mechanism, response) in [
        ("ANONYMOUS", ""),
        ("EXTERNAL", ""),
        ("EXTERNAL", "robot"),
        ("PLAIN", "bank\0shop\0pohs"),
    ] {
        let mut client = Client::dial(broker.address());
        assert_eq!(client.mechanisms(), ["PLAIN"]);
        assert!(!client.choose(mechanism, response), "{mechanism}");
        assert!(client.body().is_none());
    }
    let mut client = Client::dial(broker.address());
    client.transport.send(&AMQP_HEADER);
    client.perform(&open("test"));
    assert_eq!(client.header(), SASL_HEADER);
    assert!(client.body().is_none());
}

#[test]
fn parallel_connections_guess_no_faster() {
    let broker = broker();
    let (amqp, http, started) = (broker.address(), broker.http_address(), Instant::now());
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| assert!(!Client::dial(amqp).try_password("shop", "a")));
            scope.spawn(|| assert_eq!(get(socket(http), "/", &[&basic("shop", "b")]).0, 401));
        }
    });
    assert!(started.elapsed() >= 6 * FAILURE_TIME);
    connect(&broker, "shop");
}

#[test]
fn anonymous_clients_have_the_rights_of_their_entry() {
    let users = user("shop", "") + "[[user]]\nname = 'anonymous'\nsend = ['public']";
    let mut broker = TestBroker::start(&format!("allow_anonymous = true\n{users}"));
    assert_eq!(
        Client::dial(broker.address()).mechanisms(),
        ["PLAIN", "ANONYMOUS"]
    );
    assert!(!Client::dial(broker.address()).try_password("shop", "wrong"));
    let mut client = Client::connect(broker.address());
    client.perform(&receiver(0, "public"));
    assert_eq!(client.refusal(), UNAUTHORIZED);
    client.producer(1, "public");

    broker.reload(&users).unwrap();
    while let Some(frame) = client.next() {
        if let fe2o3_amqp_types::performatives::Performative::Close(close) = frame {
            return assert_eq!(condition(close.error), UNAUTHORIZED);
        }
    }
    panic!("there was no close");
}
