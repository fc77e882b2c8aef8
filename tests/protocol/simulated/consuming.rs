//! Messages to the peer.

use duemq::amqp::frame::FrameKind;
use duemq::broker::api::Outcome;
use fe2o3_amqp_types::definitions::SenderSettleMode;
use fe2o3_amqp_types::messaging::{self, DeliveryState, Modified, Released};
use fe2o3_amqp_types::performatives::{Disposition, Flow};
use serde_amqp::Value;

use super::*;

/// A consumer on handle 0 that has been given `count` deliveries.
fn holding(attach: &Attach, count: u32) -> (Sim, LinkId) {
    let mut sim = Sim::new();
    let link = sim.attach(attach);
    sim.perform(&sim.credit(0, 0, count));
    sim.answer(deliveries(link, 0..count.into()));
    for id in 0..count {
        assert_eq!(sim.delivery_of(&data(id.to_string())), id);
    }
    assert_eq!(sim.told(), [&format!("credit {count}"), "written"]);
    (sim, link)
}

#[test]
fn credit_counts_deliveries_that_are_on_their_way() {
    let (mut sim, _) = holding(&receiver(0, "q"), 3);
    sim.perform(&sim.credit(0, 1, 10));
    assert_eq!(sim.told(), ["credit 11"]);
}

#[test]
fn an_echo_waits_for_the_attach() {
    let mut sim = Sim::new();
    let link = sim.ask(&receiver(0, "q"));
    sim.perform(&Flow {
        echo: true,
        delivery_count: None,
        ..sim.credit(0, 0, 5)
    });
    assert_eq!(sim.told(), ["credit 5"]);
    sim.hears_nothing();
    sim.answer([attached(link)]);
    expect!(sim, Attach);
    assert_eq!(expect!(sim, Flow).link_credit, Some(5));
}

#[test]
fn a_drain_is_answered_behind_deliveries_that_wait_for_the_window() {
    let mut sim = Sim::new();
    let link = sim.attach(&receiver(0, "q"));
    sim.perform(&Flow {
        drain: true,
        incoming_window: 1,
        ..sim.credit(0, 0, 5)
    });
    sim.answer(deliveries(link, 0..2).chain([Output::Drained { link, limit: 5 }]));
    sim.delivery();
    sim.hears_nothing();
    sim.perform(&sim.window());
    sim.delivery();
    let flow = expect!(sim, Flow);
    assert_eq!(
        (flow.delivery_count, flow.link_credit, flow.drain),
        (Some(5), Some(0), true)
    );
    sim.commands();
    sim.perform(&sim.credit(0, 5, 1));
    assert_eq!(sim.told(), ["credit 3"]);
}

#[test]
fn a_drain_that_was_called_off_uses_no_credit() {
    let mut sim = Sim::new();
    let link = sim.attach(&receiver(0, "q"));
    sim.perform(&Flow {
        drain: true,
        ..sim.credit(0, 0, 5)
    });
    sim.perform(&sim.credit(0, 0, 5));
    sim.answer([Output::Drained { link, limit: 5 }]);
    sim.hears_nothing();
    assert_eq!(sim.told(), ["drain 5", "credit 5"]);
}

#[test]
fn deliveries_go_back_with_their_credit_and_none_overtakes_them() {
    let mut sim = Sim::new();
    let link = sim.attach(&receiver(0, "q"));
    sim.perform(&sim.credit(0, 0, 4));
    sim.perform(&sim.credit(0, 0, 0));
    sim.answer(deliveries(link, 0..1));
    assert_eq!(
        sim.told(),
        ["credit 4", "credit 0", "Unsent 0..=0", "written", "drain 1"]
    );
    sim.perform(&sim.credit(0, 0, 2));
    sim.answer(deliveries(link, 1..2).chain([Output::Drained { link, limit: 1 }]));
    sim.hears_nothing();
    assert_eq!(sim.told(), ["Unsent 1..=1", "written", "credit 4"]);
}

#[test]
fn a_presettled_delivery_is_accepted_with_its_last_frame() {
    let small = Open {
        max_frame_size: 512.into(),
        ..open("test")
    };
    let mut sim = Sim::opened(small, begin());
    let link = sim.attach(&Attach {
        snd_settle_mode: SenderSettleMode::Settled,
        ..receiver(0, "q")
    });
    sim.perform(&Flow {
        incoming_window: 3,
        ..sim.credit(0, 0, 3)
    });
    sim.answer((0..3).map(|tag| deliver(link, tag, &data([0; 500]))));
    assert_eq!(expect!(sim, Transfer).settled, Some(true));
    assert_eq!(sim.told(), ["credit 3", "Accepted 0..=0", "written"]);
    sim.perform(&settle(0, 2, accepted()));
    sim.perform(&detach(0, true));
    assert_eq!(sim.told(), ["Unsent 2..=2", "written", "detach Closed"]);
}

#[test]
fn settlements_in_one_read_become_one_command() {
    let (mut sim, _) = holding(&receiver(0, "q"), 5);
    let frame = |id, state| framed(FrameKind::Amqp, 0, &encode(&settle(id, id, state)));
    let mut frames: Vec<u8> = (0..3).flat_map(|id| frame(id, accepted())).collect();
    frames.extend(frame(3, DeliveryState::Released(Released {})));
    sim.transport.send(&frames);
    assert_eq!(sim.told(), ["Accepted 0..=2", "Released 3..=3"]);
}

#[test]
fn giant_backward_and_stale_ranges_touch_only_what_is_outstanding() {
    let (mut sim, _) = holding(&receiver(0, "q"), 5);
    for (first, last) in [(2, 2), (2, 2), (4, 1), (900, 999), (0, u32::MAX), (0, 4)] {
        sim.perform(&settle(first, last, accepted()));
    }
    assert_eq!(
        sim.told(),
        ["Accepted 2..=2", "Accepted 0..=1", "Accepted 3..=4"]
    );
}

#[test]
fn an_old_links_delivery_is_not_mistaken_for_a_new_ones() {
    let (mut sim, link) = holding(&receiver(0, "q"), 1);
    sim.perform(&detach(0, true));
    sim.answer([detached(link)]);
    expect!(sim, Detach);
    sim.attach(&receiver(0, "q"));
    assert_eq!(sim.told(), ["detach Closed"]);
    sim.perform(&settle(0, 0, accepted()));
    assert!(matches!(sim.commands()[..], [Command::Settle { link: old, .. }] if old == link));
}

#[test]
fn no_outcome_means_the_default_outcome() {
    let mut releasing = receiver(0, "q");
    releasing.source.as_mut().unwrap().default_outcome =
        Some(messaging::Outcome::Released(Released {}));
    for (attach, told) in [
        (receiver(0, "q"), "Accepted 0..=0"),
        (releasing, "Released 0..=0"),
    ] {
        let (mut sim, _) = holding(&attach, 1);
        sim.perform(&Disposition {
            settled: false,
            ..settle(0, 0, None)
        });
        assert!(sim.commands().is_empty());
        sim.perform(&settle(0, 0, None));
        assert_eq!(sim.told(), [told]);
    }
}

#[test]
fn a_modified_outcome_can_name_a_delay() {
    let (mut sim, link) = holding(&receiver(0, "q"), 2);
    let modified = |delay: Value| {
        DeliveryState::Modified(Modified {
            delivery_failed: Some(true),
            undeliverable_here: None,
            message_annotations: Some(
                [("x-opt-delivery-delay".into(), delay)]
                    .into_iter()
                    .collect(),
            ),
        })
    };
    sim.perform(&settle(0, 0, modified(Value::Long(250))));
    let expected = Outcome::Modified {
        failed: true,
        undeliverable_here: false,
        retry_at: Some(WALL + 250),
        annotations: None,
    };
    assert!(
        matches!(&sim.commands()[..], [Command::Settle { outcome, .. }] if *outcome == expected)
    );
    sim.perform(&settle(1, 1, modified("soon".into())));
    sim.answer([detached(link)]);
    assert_eq!(condition(expect!(sim, Detach).error), "amqp:invalid-field");
}

#[test]
fn annotations_past_their_limits_end_the_link() {
    for (size, last) in [(70_000, 0), (60_000, 19)] {
        let (mut sim, link) = holding(&receiver(0, "q"), 20);
        let added = [("x-opt-trace".into(), " ".repeat(size).into())];
        let modified = DeliveryState::Modified(Modified {
            delivery_failed: None,
            undeliverable_here: None,
            message_annotations: Some(added.into_iter().collect()),
        });
        sim.perform(&settle(0, last, modified));
        sim.answer([detached(link)]);
        let refused = condition(expect!(sim, Detach).error);
        assert_eq!(refused, "amqp:resource-limit-exceeded");
    }
}

#[test]
fn an_unsettled_outcome_is_settled_once_it_is_synced() {
    let (mut sim, link) = holding(&receiver(0, "q"), 3);
    sim.perform(&Disposition {
        settled: false,
        ..settle(1, 2, accepted())
    });
    assert_eq!(sim.told(), ["confirm Accepted 1..=2"]);
    sim.hears_nothing();
    sim.answer([Output::Confirmed { link, tags: 1..=2 }]);
    let ours = expect!(sim, Disposition);
    assert_eq!(
        (ours.first, ours.last, ours.settled, ours.state),
        (1, Some(2), true, Some(accepted()))
    );
}

#[test]
fn large_messages_are_split_and_never_interleaved() {
    let mut sim = Sim::opened(
        Open {
            max_frame_size: 512.into(),
            ..open("test")
        },
        begin(),
    );
    let links = [0, 1].map(|handle| sim.attach(&receiver(handle, "q")));
    for handle in [0, 1] {
        sim.perform(&Flow {
            incoming_window: 3,
            ..sim.credit(handle, 0, 1)
        });
    }
    let message = data((0..5000).map(|n| n as u8).collect::<Vec<_>>());
    sim.answer(links.map(|link| deliver(link, 0, &message)));
    assert_eq!(sim.told(), ["credit 1", "credit 1"]);
    sim.perform(&sim.window());
    assert_eq!(
        [sim.delivery_of(&message), sim.delivery_of(&message)],
        [0, 1]
    );
    assert!(sim.largest_frame <= 512);
}

#[test]
fn a_message_over_the_peers_limit_goes_back_and_ends_the_link() {
    let mut sim = Sim::new();
    let link = sim.attach(&Attach {
        max_message_size: Some(500),
        ..receiver(0, "q")
    });
    sim.perform(&sim.credit(0, 0, 1));
    sim.answer([deliver(link, 0, &data([0; 500]))]);
    assert_eq!(
        sim.told(),
        ["credit 1", "Unsent 0..=0", "written", "detach Failed"]
    );
    sim.answer([detached(link)]);
    assert_eq!(
        condition(expect!(sim, Detach).error),
        "amqp:link:message-size-exceeded"
    );
}

#[test]
fn only_what_leaves_for_the_socket_is_reported_and_the_rest_goes_back() {
    let mut sim = Sim::new();
    let link = sim.attach(&receiver(0, "q"));
    sim.perform(&sim.credit(0, 0, 100));
    sim.answer((0..100).map(|tag| deliver(link, tag, &data(vec![0; 100_000]))));
    assert!(matches!(
        sim.commands()[..],
        [
            _,
            Command::Written {
                weight: 300_000..310_000,
                ..
            }
        ]
    ));
    assert!(sim.transport.connection.wants_input());
    sim.transport.connection.on_lost();
    sim.transport.advance();
    assert_eq!(
        sim.told(),
        ["Unsent 3..=99", "written", "detach Failed", "lost true"]
    );
}
