//! The HTTP listener's login, guards and bounds, and AMQP over WebSocket.

use std::io::{Read, Write};

use crate::access::clients::*;
use crate::expect;
use crate::support::TestBroker;
use crate::support::raw::*;

const UPGRADE: [&str; 5] = [
    "Connection: Upgrade",
    "Upgrade: websocket",
    "Sec-WebSocket-Version: 13",
    "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==",
    "Sec-WebSocket-Protocol: amqp",
];

#[test]
fn only_the_health_check_needs_no_login() {
    let broker = TestBroker::start(&user("shop", ""));
    for path in [
        "/",
        "/metrics",
        "/api/overview",
        "/healthz/../metrics",
        NOWHERE,
    ] {
        let (status, head) = get(socket(broker.http_address()), path, &[]);
        assert_eq!(status, 401, "{path}");
        assert!(head.contains("www-authenticate: basic"));
    }
    assert_ne!(status(&broker, "/healthz", &[]), 401);
    for (header, expected) in [
        (&*basic("shop", "pohs"), 404),
        (&basic("shop", "wrong"), 401),
        (&basic("nobody", "pohs"), 401),
        ("Authorization: Basic !", 401),
        ("Authorization: Bearer c2hvcDpwb2hz", 401),
    ] {
        assert_eq!(status(&broker, NOWHERE, &[header]), expected, "{header}");
    }
}

#[test]
fn pages_of_other_origins_are_kept_out_with_or_without_users() {
    let lists =
        "http.allowed_hosts = ['MQ.example']\nhttp.allowed_origins = ['https://app.example/']\n";
    let login = basic("shop", "pohs");
    for users in [String::new(), user("shop", "admin = true")] {
        let broker = TestBroker::start(&format!("{lists}{users}"));
        for (headers, is_let_in) in [
            (&["Host: 127.0.0.1:1"][..], true),
            (&["Host: [::1]:1", "Origin: http://[::1]:1"], true),
            (&["Host: mq.EXAMPLE:1"], true),
            (&["Origin: http://localhost"], true),
            (
                &["Origin: https://app.example", "Sec-Fetch-Site: cross-site"],
                true,
            ),
            (
                &["Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: document"],
                true,
            ),
            (
                &["Host: other.example", "Origin: http://other.example"],
                false,
            ),
            (&["Host: localhost.other.example"], false),
            (&["Host: 127.0.0.1.other.example"], false),
            (&["Origin: http://other.example"], false),
            (&["Origin: http://localhost:3000"], false),
            (&["Origin: http://app.example"], false),
            (&["Origin: null"], false),
            (
                &["Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: image"],
                false,
            ),
            (
                &["Sec-Fetch-Site: same-site", "Sec-Fetch-Dest: iframe"],
                false,
            ),
        ] {
            let statuses = [&[&*login][..], &UPGRADE]
                .map(|more| status(&broker, NOWHERE, &[headers, more].concat()));
            let expected = if is_let_in { [404, 101] } else { [403, 403] };
            assert_eq!(statuses, expected, "{headers:?}");
        }
    }
}

#[test]
fn behind_a_proxy_with_tls_a_page_without_it_is_another_origin() {
    let broker = TestBroker::start("allow_anonymous = true");
    let statuses = ["Origin: https://localhost", "Origin: http://localhost"]
        .map(|origin| status(&broker, NOWHERE, &[origin, "X-Forwarded-Proto: https"]));
    assert_eq!(statuses, [404, 403]);
}

#[test]
fn responses_forbid_inline_code_and_framing() {
    let broker = TestBroker::start("");
    let (_, head) = get(socket(broker.http_address()), "/", &[]);
    for part in ["script-src 'self';", "frame-ancestors 'none'", "nosniff"] {
        assert!(head.contains(part) && !head.contains("unsafe-"), "{head}");
    }
}

#[test]
fn connections_and_headers_are_bounded() {
    let broker = TestBroker::start("http.max_connections = 1");
    let mut first = socket(broker.http_address());
    assert_eq!(get(&first, NOWHERE, &[]).0, 404);
    assert_eq!(status(&broker, NOWHERE, &[]), 429);
    let head = format!("GET / HTTP/1.1\r\nX: {}", "x".repeat(64 * 1024));
    first.write_all(&head.as_bytes()[..64 * 1024]).unwrap();
    let mut rest = String::new();
    first.read_to_string(&mut rest).unwrap();
    assert!(rest.contains("HTTP/1.1 431"), "{rest}");

    let broker = TestBroker::start("limits.handshake_timeout = '50ms'");
    let mut slow = socket(broker.http_address());
    slow.write_all(b"GET / HT").unwrap();
    slow.read_to_end(&mut Vec::new())
        .expect("it was not closed");
}

#[test]
fn a_websocket_logs_in_by_sasl_and_is_told_when_the_broker_stops() {
    let mut broker = TestBroker::start(&user("shop", "send = ['q']\nreceive = ['q']"));
    assert_eq!(status(&broker, "/", &UPGRADE[..4]), 400);
    assert!(!websocket(socket(broker.http_address())).try_password("shop", "wrong"));
    let mut client = websocket(socket(broker.http_address())).log_in("shop");
    client.round_trip();
    let ping = tungstenite::Message::Ping("there?".into());
    tungstenite::WebSocket::send(&mut client.transport, ping).unwrap();
    assert_eq!(
        client.transport.read().unwrap(),
        tungstenite::Message::Pong("there?".into())
    );
    client.perform(&sender(2, "other"));
    assert_eq!(client.refusal(), UNAUTHORIZED);

    let mut idle = websocket(socket(broker.http_address())).log_in("shop");
    client.transport.close(None).unwrap();
    assert!(client.transport.read().unwrap().is_close());
    drop(client);
    broker.stop();
    assert_eq!(idle.closure(), "amqp:connection:forced");
}

#[test]
fn websockets_count_towards_the_connection_limit() {
    let broker = TestBroker::start("limits.max_connections = 1");
    let _first = Client::connect(broker.address());
    let mut second = websocket(socket(broker.http_address()));
    second.greet(&open("second"));
    expect!(second, Open);
    assert_eq!(second.closure(), "amqp:resource-limit-exceeded");
}

#[test]
fn a_body_that_never_comes_is_not_waited_for() {
    let broker = TestBroker::start("limits.idle_timeout = '200ms'");
    let headers = "Host: localhost\r\nContent-Type: application/json\r\nContent-Length: 9";
    let mut slow = socket(broker.http_address());
    write!(
        slow,
        "POST /api/messages?address=q HTTP/1.1\r\n{headers}\r\n\r\n{{"
    )
    .unwrap();
    let mut response = String::new();
    slow.read_to_string(&mut response).unwrap();
    assert!(response.starts_with("HTTP/1.1 400"), "{response}");
}

#[test]
fn an_anonymous_client_is_asked_to_log_in_for_what_it_may_not_do() {
    let users = user("shop", "") + "[[user]]\nname = 'anonymous'";
    let broker = TestBroker::start(&format!("allow_anonymous = true\n{users}"));
    assert_eq!(status(&broker, "/", &[]), 200);
    assert_eq!(status(&broker, "/api/overview", &[]), 401);
    assert_eq!(
        status(&broker, "/api/overview", &[&basic("shop", "pohs")]),
        403
    );
}
