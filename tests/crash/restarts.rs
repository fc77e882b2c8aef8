//! The load itself, on a broker that is only ever stopped cleanly.

use std::time::Duration;

use crate::support::TestBroker;
use crate::support::load::{CONFIG, Load, Plan};
use crate::support::process::wait_for;

#[test]
fn clean_restarts_keep_every_promise() {
    let mut broker = TestBroker::start(CONFIG);
    let load = Load::start(&Plan::new(1));
    for round in 1..=3 {
        load.point(0, &[broker.address()]);
        wait_for(|| (load.totals().accepted > 300 * round).then_some(()));
        load.point(0, &[]);
        broker.restart();
    }
    load.point(0, &[broker.address()]);
    load.drain(Duration::from_secs(30));
    let ledger = load.stop();
    ledger.verify("seed 1");
    let totals = ledger.totals();
    assert!(totals.cancelled > 0 && totals.committed > 0, "{totals:?}");
}
