//! What a connection gives up while the broker is short of memory for output.

use fe2o3_amqp_types::performatives::{Flow, Performative};

use super::*;

/// Two consumers on one session. The first has been given two messages, and sent part of one.
fn half_way(message: &[u8]) -> (Sim, [LinkId; 2]) {
    let mut sim = Sim::new();
    let links = [0, 1].map(|handle| sim.attach(&receiver(handle, "q")));
    for handle in [0, 1] {
        sim.perform(&Flow {
            incoming_window: 1,
            ..sim.credit(handle, 0, 5)
        });
    }
    sim.answer((0..2).map(|tag| deliver(links[0], tag, message)));
    assert!(expect!(sim, Transfer).more);
    sim.hears_nothing();
    sim.commands();
    (sim, links)
}

fn stall(sim: &mut Sim, link: LinkId) {
    sim.answer([Output::Reclaim]);
    assert!(sim.commands().is_empty());
    sim.wait(500);
    sim.answer([Output::Reclaim]);
    assert_eq!(
        sim.told(),
        ["Unsent 1..=1", "written", "drain 2", "written"]
    );
    sim.answer([Output::Drained { link, limit: 2 }]);
    assert!(sim.commands().is_empty());
    sim.wait(500);
}

fn large() -> Vec<u8> {
    data((0..300_000).map(|n| (n % 251) as u8).collect::<Vec<_>>())
}

#[test]
fn a_stalled_link_gives_up_its_messages_and_goes_on_where_it_was() {
    let (mut sim, [link, other]) = half_way(&large());
    let mut received = sim.payload.clone();
    stall(&mut sim, link);
    sim.perform(&sim.window());
    sim.answer(deliveries(other, 0..1));
    assert_eq!(sim.told(), ["reload 0"]);
    sim.hears_nothing();

    let message = Some(Intake::new(0).read(&large(), WALL, false).unwrap().0);
    sim.answer([Output::Reloaded { link, message }]);
    assert!(!expect!(sim, Transfer).more);
    received.extend(&sim.payload);
    assert!(received.ends_with(&large()));
    sim.delivery_of(&data("0"));
    assert!(sim.told().contains(&"credit 6".into()));
}

#[test]
fn a_delivery_whose_message_has_left_meanwhile_is_aborted() {
    let (mut sim, [link, _]) = half_way(&large());
    stall(&mut sim, link);
    sim.perform(&sim.window());
    let message = None;
    sim.answer([Output::Reloaded { link, message }]);
    assert!(expect!(sim, Transfer).aborted);
    sim.perform(&settle(0, 0, accepted()));
    assert_eq!(sim.told(), ["reload 0", "Unsent 0..=0", "credit 6"]);
}

#[test]
fn the_session_goes_on_if_a_link_ends_during_its_reload() {
    let (mut sim, [link, other]) = half_way(&large());
    stall(&mut sim, link);
    sim.perform(&sim.window());
    sim.answer(deliveries(other, 0..1));
    sim.perform(&detach(0, true));
    sim.delivery_of(&data("0"));
}

#[test]
fn a_link_that_makes_progress_keeps_its_messages() {
    let (mut sim, _) = half_way(&data(vec![0; 2_000_000]));
    for _ in 0..3 {
        sim.answer([Output::Reclaim]);
        sim.perform(&Flow {
            incoming_window: 9,
            ..sim.window()
        });
        (0..9).for_each(|_| _ = expect!(sim, Transfer));
        sim.wait(499);
    }
    assert!(sim.told().iter().all(|it| it.starts_with("buffered")));
}

#[test]
fn a_slow_link_holds_a_large_message_a_piece_at_a_time() {
    let sent = data((0..4_000_000).map(|n| (n % 251) as u8).collect::<Vec<_>>());
    let stored = Intake::new(0).read(&sent, WALL, false).unwrap().0;
    let whole = Delivery::weight_of(&stored);
    let (mut sim, [link, _]) = half_way(&sent);
    let (mut received, mut more) = (sim.payload.clone(), true);
    let (mut held, mut reloads) = (2 * whole, 0);
    // A frame of 32 KiB in each step is slow, and no stall.
    for step in 0.. {
        sim.wait(50);
        sim.answer([Output::Reclaim]);
        let mut is_reloading = false;
        for command in sim.commands() {
            match command {
                Command::Written { weight, .. } => held -= weight,
                Command::Reload { .. } => is_reloading = true,
                _ => {}
            }
        }
        assert!(step < 10 || held <= 1 << 20, "{held} at step {step}");
        if is_reloading {
            (held, reloads) = (held + whole, reloads + 1);
            let message = Some(stored.clone());
            sim.answer([Output::Reloaded { link, message }]);
        } else if !more {
            break;
        } else {
            sim.perform(&Flow {
                incoming_window: 1,
                ..sim.window()
            });
        }
        if let Some(Performative::Transfer(transfer)) = sim.next() {
            more = transfer.more;
            received.extend(&sim.payload);
        }
    }
    assert!(received.ends_with(&sent));
    assert_eq!((held, reloads), (0, 3));
}

#[test]
fn frames_that_the_socket_does_not_take_are_reported() {
    let mut sim = Sim::new();
    let link = sim.attach(&receiver(0, "q"));
    sim.perform(&sim.credit(0, 0, 1));
    sim.answer([deliver(link, 0, &data(vec![0; 100 * 1024]))]);
    sim.wait(1000);
    assert_eq!(sim.told(), ["credit 1", "written", "buffered 100 KiB"]);
    sim.delivery();
    sim.hears_nothing();
    assert_eq!(sim.told(), ["buffered 0 KiB"]);
}
