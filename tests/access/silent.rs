//! Sockets that never log in.

use std::io::Read;

use crate::access::clients::*;
use crate::support::TestBroker;
use crate::support::raw::*;

/// Far more than the limits and their spare places.
const FLOOD: usize = 100;

fn start() -> TestBroker {
    let limits =
        "http.max_connections = 2\nlimits.max_connections = 2\nlimits.handshake_timeout = '1h'";
    TestBroker::start(&format!("{limits}\n{}", user("shop", "admin = true")))
}

#[test]
fn the_oldest_make_way_and_those_that_have_logged_in_stay() {
    let broker = start();
    let login = basic("shop", "pohs");
    let (mut early, page) = (connect(&broker, "shop"), socket(broker.http_address()));
    assert_eq!(get(&page, NOWHERE, &[&login]).0, 404);
    let floods = [broker.address(), broker.http_address()]
        .map(|address| Vec::from_iter((0..FLOOD).map(|_| socket(address))));

    assert_eq!(status(&broker, "/healthz", &[]), 200);
    assert_eq!(status(&broker, "/metrics", &[&login]), 200);
    connect(&broker, "shop").round_trip();
    early.round_trip();
    assert_eq!(get(&page, NOWHERE, &[&login]).0, 404);
    for mut oldest in floods.iter().flat_map(|flood| &flood[..FLOOD / 2]) {
        assert_eq!(oldest.read(&mut [0]).unwrap(), 0);
    }
}

#[test]
fn a_failed_login_or_a_health_check_holds_no_place() {
    let broker = start();
    let requests = [("/healthz", 200), ("/", 401)].repeat(2).into_iter();
    let _strangers = Vec::from_iter(requests.map(|(path, expected)| {
        let stranger = socket(broker.http_address());
        assert_eq!(get(&stranger, path, &[]).0, expected);
        stranger
    }));
    let login = basic("shop", "pohs");
    let pages = [(); 3].map(|()| socket(broker.http_address()));
    let statuses = (pages.each_ref()).map(|page| get(page, NOWHERE, &[&login]).0);
    assert_eq!(statuses, [404, 404, 429]);
    assert_eq!(status(&broker, "/healthz", &[]), 200);
}

#[test]
fn a_crowd_within_the_limit_may_take_its_time_to_log_in() {
    let broker = TestBroker::start(&user("shop", ""));
    let crowd = Vec::from_iter((0..FLOOD).map(|_| Client::dial(broker.address())));
    for mut client in crowd {
        assert!(client.try_password("shop", "pohs"));
    }
}
