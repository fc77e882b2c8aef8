//! The total for output that clients have not taken. Here it is 8 KiB, and 1 KiB is large.

use super::*;
use crate::threshold::LOWERED;

fn small_broker() -> Simulation {
    LOWERED.set(u64::MAX);
    Simulation::new("")
}

fn sized(bytes: usize) -> Draft {
    text(&" ".repeat(bytes))
}

/// A consumer on a connection of its own, which writes nothing.
fn stalled(sim: &mut Simulation, name: &str, source: Source) -> Link {
    sim.connect(name).unwrap();
    let link = sim.try_receiver(source, 0).unwrap();
    sim.inbox(link).stalled = true;
    sim.credit(link, 100, false);
    link
}

fn write(sim: &mut Simulation, (connection, link): Link) {
    let weight = sim
        .take((connection, link))
        .iter()
        .map(Delivery::weight)
        .sum();
    sim.command(connection, Command::Written { link, weight });
}

#[test]
fn large_messages_wait_their_turn_and_small_ones_pass() {
    let mut sim = small_broker();
    let links = ["a", "b", "c"].map(|name| {
        sim.put(name, [sized(9000), sized(9000)]);
        stalled(&mut sim, name, source(name))
    });
    sim.connect("other").unwrap();
    let small = sim.receiver("small");
    sim.put("small", [text("passes")]);
    assert_eq!(sim.bodies(small), ["passes"]);
    for turn in [0, 1, 2, 0, 1, 2] {
        let mut expected = [0; 3];
        expected[turn] = 1;
        assert_eq!(links.map(|link| sim.inbox(link).deliveries.len()), expected);
        write(&mut sim, links[turn]);
    }
}

#[test]
fn the_blocks_that_deliveries_keep_in_memory_count() {
    let mut sim = small_broker();
    let wanted = || text("small").property("wanted", true);
    let block = |_| [wanted(), sized(200), sized(200), sized(200)];
    sim.put("q", (0..8).flat_map(block));
    let picky = stalled(&mut sim, "picky", selecting("q", "wanted"));
    sim.connect("other").unwrap();
    sim.put("large", [sized(2000)]);
    let other = sim.receiver("large");
    assert_eq!(sim.take(other).len(), 0);
    sim.detach(picky, Ending::Closed);
    assert_eq!(sim.take(other).len(), 1);
}

#[test]
fn frames_that_wait_count_but_never_shut_deliveries_out() {
    let mut sim = small_broker();
    let deaf = sim.connection;
    let own = sim.receiver("own");
    sim.command(deaf, Command::Buffered { bytes: 9000 });
    sim.put("own", [text("a")]);
    sim.put("q", [sized(3000), sized(3000)]);
    let links = ["a", "b"].map(|name| stalled(&mut sim, name, source("q")));
    let counts = |sim: &mut Simulation| {
        [own, links[0], links[1]].map(|link| sim.inbox(link).deliveries.len())
    };
    assert_eq!(counts(&mut sim), [0, 1, 0]);
    sim.command(deaf, Command::Buffered { bytes: 0 });
    assert_eq!(counts(&mut sim), [1, 1, 1]);
}

#[test]
fn a_message_is_read_again_unless_it_has_left() {
    let mut sim = Simulation::new("");
    sim.put("q", [text("a")]);
    let browsing = Source {
        copy: true,
        ..source("q")
    };
    let browser = stalled(&mut sim, "browser", browsing);
    let delivery = sim.one(browser);
    let reload = || Command::Reload {
        link: browser.1,
        tag: delivery.tag,
        weight: delivery.weight(),
    };
    sim.command(browser.0, reload());
    assert_eq!(sim.empty("q").len(), 1);
    sim.command(browser.0, reload());
    let expected = [Some(delivery.record.message.clone()), None];
    assert_eq!(sim.inbox(browser).reloaded, expected);
}
