//! Scheduled messages among brokers that replicate: cancels, replacements and new times.

use super::replication::{EVERYWHERE, Site, all, only_to, sites};
use super::*;
use crate::access::User;
use crate::broker::admin::Order;

#[test]
fn a_scheduled_message_keeps_its_due_time_and_fires_once_on_each_broker() {
    let [mut eu, mut us, _] = sites(EVERYWHERE);
    let repeating = text("tick")
        .property("x_opt_delivery_delay", 1000)
        .annotation("x-opt-delivery-period", 500)
        .annotation("x-opt-delivery-repeat", 1);
    eu.put([repeating]);
    us.sim.wait(600);
    eu.carry(&mut us);
    us.sim.restart_after(0);
    us.sim.wait(NOW + 999 - us.sim.now.wall);
    assert_eq!(us.got(), NOTHING);
    us.sim.wait(1);
    let fired = us.sim.empty("t::s");
    assert_eq!(bodies(&fired), ["tick"]);
    assert_eq!(annotation(&fired[0], "x-opt-replicas"), None);

    eu.sim.wait(5000);
    us.sim.wait(5000);
    eu.carry(&mut us);
    us.carry(&mut eu);
    assert_eq!((eu.got().len(), us.got().len()), (2, 1));
}

#[test]
fn replacements_and_cancels_follow_the_message_wherever_it_went() {
    let [mut eu, mut us, mut ap] = sites("");
    eu.put([
        only_to(named("cancelled", 1000, "a"), "us"),
        only_to(named("replaced", 1000, "b"), "us,ap"),
        only_to(named("cancelled by name", 1000, "c"), "us"),
        named("never left", 1000, "d"),
    ]);
    us.put([named("its own", 1000, "d")]);
    eu.carry(&mut us);
    eu.carry(&mut ap);
    eu.sim.restart_after(0);
    let new = only_to(named("new", 1000, "b"), "us");
    eu.put([cancel("a"), new, cancel("d")]);
    let user = User::unrestricted();
    let cancelled = (eu.sim).call(|broker| broker.cancel_named(user, "topic://t", "c"));
    cancelled.unwrap();
    eu.carry(&mut us);
    eu.carry(&mut ap);
    us.sim.wait(2000);
    ap.sim.wait(2000);
    assert_eq!(us.got(), ["new", "its own"]);
    assert_eq!(ap.got(), NOTHING);
}

#[test]
fn an_operators_cancel_and_new_time_follow_a_message_that_has_no_id() {
    let [mut eu, mut us, _] = sites(EVERYWHERE);
    eu.put([after("moved", 1000)]);
    eu.carry(&mut us);
    eu.move_to(NOW + 3000);
    eu.carry(&mut us);
    us.sim.wait(2900);
    assert_eq!(us.got(), NOTHING);
    us.sim.wait(100);
    assert_eq!(us.got(), ["moved"]);

    // It has fired there, so this comes too late, and so does the cancel.
    eu.move_to(NOW + 4000);
    eu.carry(&mut us);
    eu.order(Order::Cancel(all()));
    eu.put([after("cancelled there", 9000), text("next")]);
    eu.carry(&mut us);
    us.order(Order::Cancel(all()));
    us.carry(&mut eu);
    eu.sim.wait(DAY);
    us.sim.wait(DAY);
    assert_eq!(us.got(), ["next"]);
    assert_eq!(eu.got(), ["next"]);
}

#[test]
fn a_peers_new_time_does_not_take_a_message_out_of_a_running_cancel() {
    let [mut eu, mut us, _] = sites(EVERYWHERE);
    eu.put([after("moved", 1000)]);
    eu.carry(&mut us);
    let mut work = us.sim.start_job(Order::Cancel(all()));
    eu.move_to(NOW + 3000);
    eu.carry(&mut us);
    while us.sim.advance(&mut work) {}
    us.sim.wait(DAY);
    assert_eq!(work.job().affected, 1);
    assert_eq!(us.got(), NOTHING);
}

#[test]
fn what_was_cancelled_or_moved_during_an_outage_does_not_fire_after_it() {
    let [mut eu, mut us, _] = sites(EVERYWHERE);
    eu.put([after("moved", 1000)]);
    eu.move_to(NOW + 1500);
    eu.move_to(NOW + 5000);
    eu.put([named("cancelled", 1000, "a"), cancel("a")]);
    eu.put([named("old", 1000, "b"), named("new", 1000, "b")]);
    us.sim.wait(2000);
    eu.carry(&mut us);
    assert_eq!(us.got(), ["new"]);
    us.sim.wait(3000);
    assert_eq!(us.got(), ["moved"]);
}

#[test]
fn brokers_agree_when_their_changes_cross() {
    let [mut eu, mut us, mut ap] = sites(EVERYWHERE);
    eu.put([named("earlier", 1000, "a"), named("cancelled", 1000, "b")]);
    us.put([named("later", 1000, "a")]);
    eu.carry(&mut us);
    us.put([cancel("b")]);
    us.carry(&mut ap);
    us.carry(&mut eu);
    eu.carry(&mut ap);
    for mut site in [eu, us, ap] {
        site.sim.wait(2000);
        assert_eq!(site.got(), ["later"], "{}", site.name);
    }
}

#[test]
fn a_replacement_outlasts_a_late_original_from_a_clock_that_is_ahead() {
    let [mut eu, mut us, mut ap] = sites(EVERYWHERE);
    eu.sim.wait(500);
    eu.put([named("old", 1000, "a")]);
    eu.carry(&mut us);
    us.put([named("new", 1000, "a")]);
    us.carry(&mut ap);
    eu.carry(&mut ap);
    ap.sim.wait(2000);
    assert_eq!(ap.got(), ["new"]);
}

#[test]
fn a_schedule_id_that_is_used_again_replaces_nothing_that_has_fired() {
    let [mut eu, mut us, _] = sites(EVERYWHERE);
    let twice = named("tick", 400, "b")
        .annotation("x-opt-delivery-period", 500)
        .annotation("x-opt-delivery-repeat", 1);
    eu.put([named("first", 1000, "a"), twice]);
    eu.sim.wait(1000);
    eu.put([named("second", 1000, "a"), named("third", 1000, "b")]);
    // Its clock is behind, so the first two are still pending there.
    eu.carry(&mut us);
    assert_eq!(us.got(), NOTHING);
    us.sim.restart_after(0);
    for mut site in [eu, us] {
        site.sim.wait(3000);
        assert_eq!(site.got(), ["tick", "tick", "first", "second", "third"]);
    }
}

#[test]
fn a_late_replica_does_not_replace_a_later_local_message() {
    let [mut eu, mut us, _] = sites(EVERYWHERE);
    eu.put([named("earlier", 1000, "a")]);
    us.sim.wait(100);
    us.put([only_to(named("later", 1000, "a"), "us")]);
    eu.carry(&mut us);
    us.sim.wait(2000);
    assert_eq!(us.got(), ["later"]);
}

#[test]
fn changes_reach_the_backlog_of_a_peer_that_is_removed_for_a_while() {
    let [mut eu, mut us, _] = sites(EVERYWHERE);
    eu.put([named("cancelled", 1000, "a"), after("moved", 1000)]);
    let mut alone = (*eu.sim.broker().cx.config).clone();
    alone.peers.clear();
    (eu.sim.call(|broker| Ok(broker.reconfigure(alone.into())?))).unwrap();
    eu.put([cancel("a")]);
    eu.move_to(NOW + 5000);
    eu.sim.restart_after(0);
    us.sim.wait(2000);
    eu.carry(&mut us);
    assert_eq!(us.got(), NOTHING);
    us.sim.wait(3000);
    assert_eq!(us.got(), ["moved"]);
}

#[test]
fn a_peers_cancel_and_new_time_reach_the_backlog_of_one_that_is_away() {
    let [mut eu, mut us, mut ap] = sites(EVERYWHERE);
    eu.put([
        named("cancelled", 1000, "a"),
        named("spared", 1000, "b"),
        after("moved", 1000),
    ]);
    eu.carry(&mut us);
    us.put([cancel("a"), only_to(cancel("b"), "eu")]);
    us.move_to(NOW + 5000);
    us.carry(&mut eu);
    ap.sim.wait(2000);
    eu.carry(&mut ap);
    us.carry(&mut ap);
    assert_eq!(ap.got(), ["spared"]);
    for mut site in [eu, us, ap] {
        site.sim.wait(DAY);
        assert_eq!(site.got(), ["moved"]);
    }
}

#[test]
fn a_cancel_leaves_the_ticks_that_had_fired_where_it_was_sent() {
    let [mut eu, mut us, _] = sites(EVERYWHERE);
    let endless = named("tick", 1000, "a")
        .annotation("x-opt-delivery-period", 1000)
        .annotation("x-opt-delivery-repeat", -1);
    eu.put([endless]);
    eu.sim.wait(1000);
    eu.put([cancel("a")]);
    eu.carry(&mut us);
    assert_eq!(us.got(), NOTHING);
    for mut site in [eu, us] {
        site.sim.wait(DAY);
        assert_eq!(site.got(), ["tick"]);
    }
}

/// Waits until just before `due` and then until `due`, when exactly these must come.
#[track_caller]
fn assert_fires_at(site: &mut Site, due: Millis, expected: &[&str]) {
    site.sim.wait(due - 1 - site.sim.now.wall);
    assert_eq!(site.got(), NOTHING, "{}", site.name);
    site.sim.wait(1);
    assert_eq!(site.got(), expected, "{}", site.name);
}

#[test]
fn a_new_time_that_overtakes_its_message_waits_for_it() {
    let [mut eu, mut us, mut ap] = sites(EVERYWHERE);
    eu.put([after("moved", 1000).header(header::TTL, 500_u32)]);
    eu.carry(&mut us);
    us.move_to(NOW + 3000);
    us.move_to(NOW + 30 * DAY);
    us.carry(&mut ap);
    ap.sim.restart_after(8 * DAY);
    eu.carry(&mut ap);
    ap.sim.wait(NOW + 30 * DAY - 1 - ap.sim.now.wall);
    assert_eq!(ap.got(), NOTHING);
    ap.sim.wait(1);
    let fired = ap.sim.empty("t::s");
    assert_eq!(bodies(&fired), ["moved"]);
    assert_eq!(fired[0].record.expires_at, Some(NOW + 30 * DAY + 500));
}

#[test]
fn a_cancel_and_a_new_time_that_both_overtake_leave_nothing() {
    let [mut eu, mut us, mut ap] = sites(EVERYWHERE);
    eu.put([named("cancelled", 1000, "a")]);
    eu.carry(&mut us);
    us.move_to(NOW + 3000);
    us.put([cancel("a")]);
    us.carry(&mut ap);
    eu.carry(&mut ap);
    ap.sim.wait(DAY);
    assert_eq!(ap.got(), NOTHING);
}

#[test]
fn a_later_new_time_holds_though_it_comes_from_a_clock_that_is_behind() {
    let [mut eu, mut us, mut ap] = sites(EVERYWHERE);
    eu.put([after("moved", 1000)]);
    eu.carry(&mut us);
    eu.carry(&mut ap);
    eu.sim.wait(500);
    eu.move_to(NOW + 3000);
    eu.carry(&mut us);
    us.move_to(NOW + 5000);
    us.carry(&mut ap);
    us.carry(&mut eu);
    eu.carry(&mut ap);
    for mut site in [eu, us, ap] {
        assert_fires_at(&mut site, NOW + 5000, &["moved"]);
    }
}

#[test]
fn new_times_that_cross_in_any_order_end_the_same_everywhere() {
    let carry = |sites: &mut [Site; 3], from: usize, to: usize| {
        let [from, to] = sites.get_disjoint_mut([from, to]).unwrap();
        from.carry(to);
    };
    for seed in 0..24 {
        let (mut random, mut sites) = (fastrand::Rng::with_seed(seed), sites(EVERYWHERE));
        // With one time on every clock, only the order of the holders can decide.
        (sites.iter_mut()).for_each(|site| site.sim.wait(NOW + 10 - site.sim.now.wall));
        sites[0].put([after("moved", 1000)]);
        carry(&mut sites, 0, 1);
        let mut wanted = Vec::new();
        for step in 0..8 {
            let from = random.usize(..3);
            if step % 2 == 1 {
                carry(&mut sites, from, (from + random.usize(1..3)) % 3);
            } else if sites[from].due_time().is_some() {
                wanted.push(NOW + 2000 + random.i64(0..9000));
                sites[from].move_to(wanted[wanted.len() - 1]);
            }
        }
        let mut pairs = [(0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1)];
        random.shuffle(&mut pairs);
        (pairs.into_iter()).for_each(|(from, to)| carry(&mut sites, from, to));
        let due = sites[0].due_time().unwrap();
        assert!(wanted.is_empty() || wanted.contains(&due), "seed {seed}");
        for site in &mut sites {
            assert_eq!(site.due_time(), Some(due), "seed {seed} at {}", site.name);
            assert_fires_at(site, due, &["moved"]);
        }
    }
}

#[test]
fn a_repeats_new_content_that_overtakes_it_is_not_lost() {
    let [mut eu, mut us, mut ap] = sites(EVERYWHERE);
    let thrice = |body| {
        named(body, 1000, "a")
            .annotation("x-opt-delivery-period", 1000)
            .annotation("x-opt-delivery-repeat", 2)
    };
    eu.put([thrice("old")]);
    eu.carry(&mut us);
    eu.sim.wait(1500);
    us.sim.wait(1500);
    us.put([thrice("new")]);
    us.carry(&mut ap);
    us.carry(&mut eu);
    eu.carry(&mut ap);
    eu.carry(&mut us);
    for mut site in [eu, us, ap] {
        site.sim.wait(DAY);
        assert_eq!(site.got(), ["old", "new", "new"], "{}", site.name);
    }
}
