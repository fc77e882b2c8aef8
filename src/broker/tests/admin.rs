//! What operators do to addresses and to ready messages.

use serde_json::json;

use super::*;
use crate::api::{
    self, CreateAddress, Job, JobState, MessageFilter, Move, PeekQuery, Purge, Redrive,
};
use crate::broker::admin::{Order, Work};
use crate::config::Config;

impl Simulation {
    pub fn start_job(&mut self, order: Order) -> Work {
        self.call(|broker| broker.start_job(1, order)).unwrap()
    }

    /// Does a slice, and says whether more is left.
    pub fn advance(&mut self, work: &mut Work) -> bool {
        self.call(|broker| Ok(broker.advance_job(work)?)).unwrap();
        work.job().state == JobState::Running
    }

    pub fn job(&mut self, order: Order) -> Job {
        let mut work = self.start_job(order);
        while self.advance(&mut work) {}
        work.job().clone()
    }

    fn create(&mut self, address: &str) {
        self.call(|broker| broker.create_address(address, CreateAddress::default()))
            .unwrap();
    }

    fn configure(
        &mut self,
        address: &str,
        settings: serde_json::Value,
    ) -> Result<api::AddressDetail, Refusal> {
        self.call(|broker| broker.configure(address, serde_json::from_value(settings).unwrap()))
    }

    fn detail(&mut self, address: &str) -> Result<api::AddressDetail, Refusal> {
        self.call(|broker| broker.address_detail(address))
    }

    fn peek(&mut self, query: PeekQuery) -> api::Page<api::MessageInfo> {
        let mut peek = self.call(|broker| broker.start_peek(query)).unwrap();
        while !peek.is_complete() {
            self.call(|broker| broker.advance_peek(&mut peek)).unwrap();
        }
        peek.into_page()
    }

    /// Rejects all that an address has ready.
    fn reject_all(&mut self, address: &str) {
        let link = self.receiver(address);
        for delivery in self.take(link) {
            self.settle(link, &delivery, Outcome::Rejected(Some("no".into())));
        }
        self.detach(link, Ending::Suspended);
    }
}

fn numbered(count: i64) -> impl Iterator<Item = Draft> {
    (0..count).map(|n| text(&n.to_string()).property("n", n))
}

fn move_to(from: &str, to: &str) -> Order {
    Order::Move(
        from.into(),
        Move {
            to: to.into(),
            filter: MessageFilter::default(),
        },
    )
}

#[test]
fn a_pause_holds_deliveries_across_a_restart_and_keeps_the_queue() {
    let mut sim = Simulation::new("");
    sim.put("q", []);
    sim.call(|broker| broker.pause("q", true)).unwrap();
    sim.restart_after(0);
    sim.wait(DAY);
    let consumer = sim.receiver("q");
    sim.put("q", [text("now"), after("later", 10)]);
    sim.wait(20);
    assert_eq!((sim.bodies(consumer), sim.counts("q")), (vec![], (0, 2)));
    sim.call(|broker| broker.pause("q", false)).unwrap();
    assert_eq!(sim.bodies(consumer), ["now", "later"]);
}

#[test]
fn a_paused_topic_holds_later_subscriptions_and_a_paused_subscription_only_itself() {
    let mut sim = Simulation::new("");
    sim.create("t::a");
    sim.call(|broker| broker.pause("t::a", true)).unwrap();
    sim.call(|broker| broker.pause("topic://t", true)).unwrap();
    let (a, b) = (sim.receiver("t::a"), sim.receiver("t::b"));
    sim.put("topic://t", [text("x")]);
    assert_eq!(sim.bodies(b), NOTHING);
    sim.call(|broker| broker.pause("topic://t", false)).unwrap();
    assert_eq!((sim.take(a).len(), sim.take(b).len()), (0, 1));
}

#[test]
fn overrides_beat_the_file_key_by_key_through_reloads_and_restarts() {
    let mut sim = Simulation::with_queue("max_size = 5\ndelivery_limit = 3");
    sim.configure("q", json!({"max_size": 1})).unwrap();
    sim.restart_after(0);
    let reloaded =
        Config::from_toml("[[queue]]\nname = 'q'\nmax_size = 6\ndelivery_limit = 4").unwrap();
    sim.call(|broker| Ok(broker.reconfigure(reloaded.into())?))
        .unwrap();
    let settings = sim.detail("q").unwrap().settings;
    assert_eq!(
        (&settings["max_size"], &settings["delivery_limit"]),
        (&json!(1), &json!(4))
    );
    let sender = sim.sender("q");
    sim.try_send(sender, text("fits")).unwrap();
    assert_eq!(
        condition(sim.try_send(sender, text("x"))),
        Condition::ResourceLimitExceeded
    );

    let cleared = sim.configure("q", json!({"max_size": null})).unwrap();
    assert_eq!(
        (&cleared.settings["max_size"], cleared.overrides.len()),
        (&json!(6), 0)
    );
    sim.try_send(sender, text("fits too")).unwrap();
}

#[test]
fn bad_settings_change_nothing_and_those_in_force_are_valid_settings() {
    let mut sim = Simulation::new(
        "[[queue]]\nname = 'a'\ndead_letter_queue = 'b'\ndelay = '90m'\nsubscribe = ['x.#']",
    );
    sim.create("b");
    sim.create("topic://t");
    for bad in [
        json!({"max_size": -1}),
        json!({"colour": 1}),
        json!({"retain": 1}),
        json!({"dead_letter_queue": "a"}),
    ] {
        assert_eq!(condition(sim.configure("b", bad)), Condition::InvalidField);
    }
    assert!(sim.detail("b").unwrap().overrides.is_empty());
    for address in ["a", "topic://t"] {
        let settings = sim.detail(address).unwrap().settings;
        assert_eq!(
            sim.configure(address, json!(settings)).unwrap().settings,
            settings
        );
    }
}

#[test]
fn an_override_that_a_new_file_makes_invalid_is_left_out_alone() {
    let mut sim = Simulation::new("");
    for (address, settings) in [
        ("a", json!({"dead_letter_queue": "b"})),
        ("c", json!({"max_size": 7})),
    ] {
        sim.create(address);
        sim.configure(address, settings).unwrap();
    }
    let reloaded = Config::from_toml("[[queue]]\nname = 'b'\ndead_letter_queue = 'a'").unwrap();
    sim.call(|broker| Ok(broker.reconfigure(reloaded.into())?))
        .unwrap();
    assert_eq!(sim.detail("a").unwrap().settings["dead_letter_queue"], "");
    assert_eq!(sim.detail("c").unwrap().settings["max_size"], 7);
    sim.configure("c", json!({"max_size": 8})).unwrap();
}

#[test]
fn deleting_takes_the_schedule_the_overrides_and_the_consumers() {
    let mut sim = Simulation::new("[[queue]]\nname = 'declared'");
    sim.put("q", [named("later", 100, "id")]);
    sim.configure("q", json!({"max_size": 9})).unwrap();
    sim.create("t::s");
    let consumers = [sim.receiver("q"), sim.receiver("t::s")];
    for (address, consumer) in ["q", "t::s"].into_iter().zip(consumers) {
        sim.call(|broker| broker.remove_address(address)).unwrap();
        assert_eq!(sim.ending(consumer), Condition::ResourceDeleted);
    }
    sim.restart_after(200);
    assert_eq!(condition(sim.detail("t::s")), Condition::NotFound);
    assert!(sim.empty("q").is_empty());
    assert_eq!(sim.detail("q").unwrap().settings["max_size"], 0);
    assert_eq!(
        condition(sim.call(|broker| broker.remove_address("declared"))),
        Condition::IllegalState
    );
}

#[test]
fn a_producer_carries_on_once_its_address_is_created_again() {
    let mut sim = Simulation::new("");
    let producer = sim.sender("q");
    for _ in 0..2 {
        sim.call(|broker| broker.remove_address("queue://q"))
            .unwrap();
        sim.receiver("topic://q");
        let refused = condition(sim.try_send(producer, text("refused")));
        assert_eq!(refused, Condition::NotFound);
        sim.create("queue://q");
        sim.send(producer, [text("stored")]);
        assert_eq!(sim.detail("queue://q").unwrap().info.producers, 1);
        assert_eq!(bodies(&sim.empty("queue://q")), ["stored"]);
    }
    sim.detach(producer, Ending::Closed);
    assert_eq!(sim.detail("queue://q").unwrap().info.producers, 0);
}

#[test]
fn a_peek_pages_in_the_order_of_delivery_and_searches_past_a_slice() {
    let mut sim = Simulation::new("");
    sim.put(
        "q",
        numbered(5000).chain([text("urgent").header(header::PRIORITY, 9_u8)]),
    );
    let query = PeekQuery {
        address: "q".into(),
        limit: Some(2),
        ..PeekQuery::default()
    };
    let first = sim.peek(query.clone());
    let second = sim.peek(PeekQuery {
        cursor: first.next,
        ..query.clone()
    });
    let found = sim.peek(PeekQuery {
        selector: Some("n = 4999".into()),
        ..query
    });
    let seen = [first.items, second.items, found.items].concat();
    let texts: Vec<_> = seen
        .into_iter()
        .filter_map(|message| message.body.text)
        .collect();
    assert_eq!(texts, ["urgent", "0", "1", "2", "4999"]);
    assert_eq!((found.next, sim.counts("q")), (None, (0, 5001)));
}

#[test]
fn a_purge_is_synced_and_leaves_what_is_sent_after_its_start() {
    let mut sim = Simulation::new("");
    sim.put(
        "q",
        numbered(3000).chain([after("scheduled", 5), after("far", DAY)]),
    );
    let mut work = sim.start_job(Order::Purge(
        "q".into(),
        Purge {
            scheduled: true,
            ..Purge::default()
        },
    ));
    sim.put("q", [text("new"), after("new too", DAY)]);
    sim.wait(10);
    let syncs = sim.syncs;
    while sim.advance(&mut work) {}
    assert!(sim.syncs >= syncs + 3);
    assert_eq!((work.job().affected, sim.counts("q")), (3002, (1, 1)));
}

#[test]
fn a_purge_of_a_topic_reaches_its_subscriptions_and_what_it_retains() {
    let mut sim = Simulation::new("[[topic]]\nname = 't'\nretain = 100");
    sim.create("t::a");
    sim.create("t::b");
    sim.put("topic://t", numbered(10));
    let filter = MessageFilter {
        selector: Some("n < 8".into()),
        limit: Some(4),
        ..MessageFilter::default()
    };
    assert_eq!(
        sim.job(Order::Purge(
            "t::a".into(),
            Purge {
                filter,
                scheduled: false
            }
        ))
        .affected,
        4
    );
    assert_eq!(
        ["t::a", "t::b"].map(|name| sim.detail(name).unwrap().info.ready),
        [6, 10]
    );
    assert_eq!(
        sim.job(Order::Purge("topic://t".into(), Purge::default()))
            .affected,
        10
    );
    sim.restart_after(0);
    assert_eq!((sim.counts("t"), sim.empty("t::b").len()), ((0, 0), 0));
}

#[test]
fn a_crash_amid_a_move_leaves_each_message_in_one_place() {
    let mut sim = Simulation::new("");
    sim.create("to");
    sim.put("from", numbered(3000));
    let mut work = sim.start_job(move_to("from", "to"));
    assert!(sim.advance(&mut work));
    sim.restart_after(0);
    assert_eq!(sim.counts("to").1 as u64, work.job().affected);
    let all = [sim.empty("to"), sim.empty("from")].concat();
    assert!(
        bodies(&all)
            .into_iter()
            .eq((0..3000).map(|n| n.to_string()))
    );
}

#[test]
fn a_move_leaves_what_a_consumer_has_and_what_has_nowhere_to_go() {
    let mut sim = Simulation::with_queue("max_size = 2\noverflow = 'discard_newest'");
    sim.create("topic://unheard");
    sim.put("from", numbered(5));
    sim.try_receiver(source("from"), 1).unwrap();
    let unheard = sim.job(move_to("from", "topic://unheard"));
    assert_eq!((unheard.affected, unheard.refused), (0, 5));
    let job = sim.job(move_to("from", "q"));
    assert_eq!(
        (job.state, job.affected, job.refused),
        (JobState::Failed, 2, 1)
    );
    assert_eq!(
        (bodies(&sim.empty("q")), sim.counts("from")),
        (vec!["1".into(), "2".into()], (0, 3))
    );
}

#[test]
fn dead_letters_go_back_to_their_own_queue_or_subscription_alone() {
    let mut sim = Simulation::new(
        "[[queue]]\nname = '#'\ndead_letter_queue = 'dead'\n[[topic]]\nname = 'kept'\nretain = 5",
    );
    for address in ["t::a", "t::b", "t::gone", "kept::a"] {
        sim.create(address);
    }
    for address in ["q", "topic://t", "topic://kept"] {
        sim.put(address, [text(address)]);
    }
    let forged = text("forged")
        .annotation("x-opt-dead-letter-reason", "rejected")
        .annotation("x-opt-ORIG-ADDRESS", "q")
        .annotation("x-opt-ORIG-QUEUE", "q");
    sim.put("dead", [forged]);
    let id = sim.empty("t::b")[0].record.id;
    for address in ["q", "t::a", "t::gone", "kept::a"] {
        sim.reject_all(address);
    }
    sim.call(|broker| broker.remove_address("t::gone")).unwrap();

    let job = sim.job(Order::Redrive("dead".into(), Redrive::default()));
    assert_eq!((job.affected, job.refused), (2, 3));
    sim.restart_after(0);
    let back = sim.empty("t::a");
    assert_eq!(
        (back.len(), back[0].record.id, back[0].delivery_count),
        (1, id, 0)
    );
    assert_eq!(annotation(&back[0], "x-opt-dead-letter-reason"), None);
    assert_eq!(bodies(&sim.empty("q")), ["q"]);
    assert_eq!(
        (sim.empty("t::b").len(), sim.counts("t"), sim.counts("dead")),
        (0, (0, 0), (0, 3))
    );
}
