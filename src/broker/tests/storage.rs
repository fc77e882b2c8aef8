//! The public views, syncs, and the space that the journal takes.

use super::*;

fn size_on_disk(sim: &Simulation) -> u64 {
    let files = std::fs::read_dir(sim.path().parent().unwrap()).unwrap();
    files
        .map(|file| file.unwrap().metadata().unwrap().len())
        .sum()
}

#[test]
fn the_views_show_what_is_held() {
    let mut sim = Simulation::new("");
    let reminder = named("pay the rent", 1500, "rent")
        .annotation("x-opt-key", "flat-4")
        .annotation("x-opt-ordering-key", "tenant")
        .annotation("x-opt-event-time", NOW - 1)
        .field(property::MESSAGE_ID, "m-1")
        .header(header::PRIORITY, 7u8)
        .header(header::TTL, 1000u32)
        .property("amount", 950);
    sim.put("q", [text("done"), text("failed"), reminder]);
    let consumer = sim.try_receiver(source("q"), 2).unwrap();
    sim.settle_in(consumer, 0..=0, Outcome::Accepted, None);
    sim.settle_in(consumer, 1..=1, FAILED, None);

    assert_eq!(
        sim.query(
            "SELECT address, kind, state, enqueued_at, due_at, expires_at, key, ordering_key, schedule_id,
                    message_id, event_time, priority, delivery_count, properties, body FROM messages ORDER BY id"
        ),
        [
            "q|queue|ready|2027-01-15T08:00:00.000Z||||||||4|1|{}|failed",
            "q|queue|scheduled|2027-01-15T08:00:00.000Z|2027-01-15T08:00:01.500Z|2027-01-15T08:00:02.500Z|\
             flat-4|tenant|rent|m-1|2027-01-15T07:59:59.999Z|7|0|{\"amount\":950}|pay the rent",
        ]
    );
    assert_eq!(
        sim.query("SELECT name, kind, scheduled, ready, next_due_at FROM addresses"),
        ["q|queue|1|1|2027-01-15T08:00:01.500Z"]
    );
}

#[test]
fn whatever_a_client_is_promised_asks_for_a_sync() {
    let mut sim = Simulation::new("");
    let (sender, consumer) = (sim.sender("q"), sim.receiver("q"));
    let mut syncs = |action: &dyn Fn(&mut Simulation)| {
        let before = sim.syncs;
        action(&mut sim);
        sim.syncs - before
    };
    let transient = text("").header(header::DURABLE, false);
    assert_eq!(
        syncs(&|sim| sim.send(sender, std::iter::repeat_n(transient.clone(), 500))),
        1
    );
    assert_eq!(
        syncs(&|sim| sim.send(sender, [named("", 1000, "a"), named("", 1000, "b")])),
        1
    );
    assert_eq!(syncs(&|sim| sim.send(sender, [cancel("a")])), 1);
    assert_eq!(syncs(&|sim| sim.wait(1000)), 1, "falling due");
    assert_eq!(
        syncs(&|sim| sim.settle_in(consumer, 0..=0, Outcome::Rejected(None), None)),
        1
    );
    assert_eq!(
        syncs(&|sim| sim.settle_in(consumer, 1..=99, Outcome::Accepted, None)),
        0
    );
    let confirmed = || Command::Settle {
        link: consumer.1,
        tags: 100..=100,
        outcome: Outcome::Accepted,
        transaction: None,
        confirm: true,
    };
    assert_eq!(syncs(&|sim| sim.command(consumer.0, confirmed())), 1);
}

#[test]
fn far_off_messages_pin_no_churn_and_the_file_shrinks() {
    let mut sim = Simulation::on_sqlite("");
    let padding = "x".repeat(4000);
    let delay = |number: Millis| {
        if number % 1000 == 0 {
            365 * DAY
        } else {
            number % 3 * 1000
        }
    };
    sim.put(
        "q",
        (0..15_000).map(|number| after(&padding, delay(number))),
    );
    assert!(size_on_disk(&sim) > 60_000_000);
    sim.wait(2000);
    assert_eq!(sim.empty("q").len(), 14_985);
    sim.wait(5000);
    assert!(
        size_on_disk(&sim) < 2_000_000,
        "{} bytes",
        size_on_disk(&sim)
    );
    sim.restart_after(365 * DAY);
    assert_eq!(sim.empty("q").len(), 15);
}

#[test]
fn only_messages_that_an_earlier_turn_stored_may_go_before_this_turns_sync() {
    let mut sim = Simulation::new("");
    let consumer = sim.try_receiver(source("q"), 400).unwrap();
    sim.connect("producer").unwrap();
    sim.put("q", std::iter::repeat_n(after("due", 10), 200));
    sim.wait(10);
    sim.put("q", std::iter::repeat_n(text("new"), 201));
    assert_eq!(
        (sim.take(consumer).len(), sim.mail_ahead_of_its_turn),
        (400, 0)
    );
    sim.credit(consumer, 401, false);
    assert_eq!(
        (sim.take(consumer).len(), sim.mail_ahead_of_its_turn),
        (1, 1)
    );
}

#[test]
fn large_messages_are_deleted_a_few_at_a_time() {
    let mut sim = Simulation::new("");
    sim.put("q", std::iter::repeat_n(text(&"x".repeat(1 << 20)), 40));
    let (connection, link) = sim.receiver("q");
    let all = Command::Settle {
        link,
        tags: 0..=39,
        outcome: Outcome::Accepted,
        transaction: None,
        confirm: false,
    };
    sim.turn(vec![(connection, all)]);
    // Over a network, a turn stops sooner, for the trips that reading them takes.
    let most_left = sim.journal_file().map_or(39, |_| 32);
    let (_, left) = sim.counts("q");
    assert!((32..=most_left).contains(&left), "{left}");
    sim.run(Vec::new());
    assert_eq!(sim.counts("q"), (0, 0));
}

const STORED: &str = "SELECT count(*), (SELECT count(*) FROM bodies) FROM blocks";

#[test]
fn a_large_message_is_not_written_again_when_it_falls_due() {
    let mut sim = Simulation::on_sqlite("");
    let payload = "x".repeat(1 << 20);
    sim.put("q", [after(&payload, DAY)]);
    sim.wait(DAY - 1);
    let before = size_on_disk(&sim);
    sim.wait(1);
    sim.catch_up();
    assert!(size_on_disk(&sim) < before + 700_000);
    assert_eq!(sim.query(STORED), ["1|1"]);
    let shown = sim.query("SELECT state, length(body) FROM messages");
    assert_eq!(shown, ["ready|1048576"]);
    sim.restart_after(0);
    assert!(bodies(&sim.empty("q")) == [payload]);
    assert_eq!(sim.query(STORED), ["0|0"]);
}

#[test]
fn the_queues_that_subscribe_to_a_large_message_share_it() {
    let queue = |number| format!("[[queue]]\nname = 'q{number}'\nsubscribe = ['news']\n");
    let settings = String::from_iter((0..20).map(queue)) + "[[topic]]\nname = 'news'";
    let mut sim = Simulation::new(&settings);
    let payload = "x".repeat(100_000);
    sim.put("news", [text(&payload)]);
    sim.restart_after(0);
    for left in (0..20).rev() {
        assert_eq!(sim.query(STORED), [format!("{}|1", left + 1)]);
        assert!(bodies(&sim.empty(&format!("q{left}"))) == [&*payload]);
    }
    assert_eq!(sim.query(STORED), ["0|0"]);
}

#[test]
fn the_file_shrinks_though_the_broker_is_never_quiet() {
    let mut sim = Simulation::on_sqlite("");
    sim.put("q", std::iter::repeat_n(text(&"x".repeat(100_000)), 200));
    sim.restart_after(0);
    sim.restart_after(0);
    let size = |sim: &Simulation| sim.path().metadata().unwrap().len();
    assert!(size(&sim) > 20_000_000);
    assert_eq!(sim.empty("q").len(), 200);
    for _ in 0..40 {
        sim.put("other", [text("")]);
        sim.wait(100);
    }
    assert!(size(&sim) < 2_000_000, "{} bytes", size(&sim));
}
