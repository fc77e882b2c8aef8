//! However much one client asks for, a turn does a bounded part of it, and the result is the same.

use super::*;
use crate::broker::subscription::VISITS;

type Commands = Vec<(ConnectionId, Command)>;

impl Simulation {
    /// Runs until the broker rests, and gives the most that `measure` changed in one turn.
    pub(super) fn greatest_step(
        &mut self,
        mut commands: Commands,
        mut measure: impl FnMut(&mut Self) -> usize,
    ) -> usize {
        let (mut before, mut greatest) = (measure(self), 0);
        loop {
            commands = self.turn(commands);
            let after = measure(self);
            greatest = greatest.max(after.abs_diff(before));
            before = after;
            if commands.is_empty() && !self.next.has_come(self.now) {
                return greatest;
            }
        }
    }

    /// Keeps the tables from catching up until the broker has noticed, and gives how many messages
    /// the next turn makes ready at queues whose names begin so. Then lets the broker finish.
    pub(super) fn growth_in_a_congested_turn(&mut self, commands: Commands, prefix: &str) -> u64 {
        let ready = |sim: &mut Self| -> u64 {
            let all = sim.broker().router.directory.addresses();
            let named = all.filter(|it| it.row.name.starts_with(prefix));
            named.map(|it| it.log.length()).sum()
        };
        self.tables_are_stuck = true;
        self.turn(commands);
        while !self.broker().cx.is_congested {
            assert!(self.next.has_come(self.now), "the work ran out");
            self.turn(Vec::new());
        }
        let before = ready(self);
        self.turn(Vec::new());
        let growth = ready(self) - before;
        self.tables_are_stuck = false;
        self.run(Vec::new());
        growth
    }

    pub(super) fn number(&mut self, sql: &str) -> usize {
        self.query(sql).concat().parse().unwrap()
    }

    /// Attaches them all in one batch, with credit that does not run out.
    fn receivers(&mut self, sources: impl Iterator<Item = Source>) -> Vec<Link> {
        let connection = self.connection;
        let (mut links, mut commands) = (Vec::new(), Vec::new());
        for source in sources {
            let (link, source) = (LinkId(self.unused_connection().0), Box::new(source));
            let (limit, drain) = (u64::MAX, false);
            commands.push((connection, Command::AttachConsumer { link, source }));
            commands.push((connection, Command::Credit { link, limit, drain }));
            links.push((connection, link));
        }
        self.run(commands);
        links
    }

    pub(super) fn transfers(
        &mut self,
        address: &str,
        drafts: impl Iterator<Item = Draft>,
    ) -> Commands {
        let link = self.sender(address);
        drafts.map(|it| self.transfer(link, &it, None)).collect()
    }
}

pub(super) fn numbered(count: usize) -> impl Iterator<Item = Draft> {
    (0..count).map(|number| text(&number.to_string()).property("n", number as i64))
}

pub(super) fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}

fn histories(sim: &mut Simulation) -> usize {
    sim.number("SELECT count(*) FROM histories")
}

/// A consumer of `q` that has this many messages unsettled.
fn holding(settings: &str, count: usize) -> (Simulation, Link) {
    let mut sim = Simulation::with_queue(settings);
    sim.put("q", numbered(count));
    let link = sim.try_receiver(source("q"), count as u64).unwrap();
    assert_eq!(sim.take(link).len(), count);
    (sim, link)
}

/// Durable subscriptions of the topic `t`, without consumers. Number `n` takes only message `n`.
fn selective_subscriptions(sim: &mut Simulation, count: usize) -> impl Fn(usize) -> Source + use<> {
    let subscriber = |number: usize| Source {
        subscription: Some(SubscriptionName {
            name: format!("s{number}"),
            durable: true,
            shared: false,
            global: true,
        }),
        ..selecting("topic://t", &format!("n = {number}"))
    };
    sim.receivers((0..count).map(subscriber));
    sim.command(sim.connection, Command::Disconnect { lost: false });
    sim.connect("client").unwrap();
    subscriber
}

#[test]
fn a_send_visits_few_of_many_idle_consumers_and_they_still_take_turns() {
    let mut sim = Simulation::new("");
    let links = sim.receivers((0..500).map(|_| source("q")));
    let sender = sim.sender("q");
    VISITS.set(0);
    numbered(20).for_each(|draft| sim.send(sender, [draft]));
    assert!(VISITS.get() <= 20 * 4, "{}", VISITS.get());
    for (number, link) in links.into_iter().enumerate().take(20) {
        assert_eq!(sim.bodies(link), [number.to_string()]);
    }
}

#[test]
fn a_send_does_not_wait_for_subscriptions_without_consumers() {
    let mut sim = Simulation::new("");
    let _ = selective_subscriptions(&mut sim, 3000);
    let live = sim.receiver("topic://t");
    for (number, transfer) in sim
        .transfers("topic://t", numbered(5))
        .into_iter()
        .enumerate()
    {
        let written = sim.turn(vec![transfer]);
        assert!(!sim.next.has_come(sim.now));
        assert_eq!(sim.bodies(live), [number.to_string()]);
        sim.run(written);
    }
}

#[test]
fn many_selectors_filter_over_many_turns_and_across_a_crash() {
    for crashes in [false, true] {
        let mut sim = Simulation::new("");
        let subscriber = selective_subscriptions(&mut sim, 300);
        sim.wait(1000);
        let mut transfers = sim.transfers("topic://t", numbered(400));
        if crashes {
            sim.turn(std::mem::take(&mut transfers));
            sim.restart_after(0);
        } else {
            let has_filtered = "SELECT count(DISTINCT owner) FROM spans WHERE kind = 1";
            assert!(sim.greatest_step(transfers, |sim| sim.number(has_filtered)) <= 150);
        }
        sim.wait(1000);
        assert_eq!(sim.counts("t"), (0, 300), "the rest has been deleted");
        assert_eq!(
            sim.query("SELECT DISTINCT backlog FROM subscriptions"),
            ["1"]
        );
        for (number, link) in sim
            .receivers((0..300).map(subscriber))
            .into_iter()
            .enumerate()
        {
            assert_eq!(sim.bodies(link), [number.to_string()]);
        }
    }
}

#[test]
fn what_a_lost_consumer_held_goes_back_over_many_turns_and_in_order() {
    let (mut sim, (lost, _)) = holding("retry_delay = '0s'", 6000);
    sim.put("q", [text("6000")]);
    sim.connect("other").unwrap();
    let heir = sim.try_receiver(source("q"), 0).unwrap();
    let (link, limit, drain) = (heir.1, u64::MAX, false);
    let commands = vec![
        (lost, Command::Disconnect { lost: true }),
        (heir.0, Command::Credit { link, limit, drain }),
    ];
    assert!(sim.greatest_step(commands, histories) <= 2000);
    let deliveries = sim.take(heir);
    assert_eq!(bodies(&deliveries), numbers(6001));
    assert!(deliveries[..6000].iter().all(|it| it.delivery_count == 1));
}

#[test]
fn a_crash_while_deliveries_go_back_loses_none() {
    let (mut sim, (lost, _)) = holding("retry_delay = '0s'", 6000);
    sim.turn(vec![(lost, Command::Disconnect { lost: true })]);
    sim.restart_after(0);
    let deliveries = sim.empty("q");
    assert_eq!(bodies(&deliveries), numbers(6000));
    assert!(deliveries.iter().all(|it| it.delivery_count == 1));
}

#[test]
fn deliveries_whose_visibility_runs_out_together_go_back_over_many_turns() {
    let (mut sim, _) = holding("visibility = '1s'\nretry_delay = '0s'", 6000);
    sim.now.steady += 2000;
    assert!(sim.greatest_step(Vec::new(), histories) <= 2000);
    assert_eq!(bodies(&sim.empty("q")), numbers(6000));
}

#[test]
fn a_block_expires_for_many_subscriptions_over_many_turns() {
    let mut sim = Simulation::new("[[queue]]\nname = '#'\nexpiry_queue = 'expired'");
    let links = sim.receivers((0..300).map(|number| source(&format!("t::s{number}"))));
    links
        .into_iter()
        .for_each(|link| sim.credit(link, 0, false));
    sim.receiver("expired");
    let short_lived = numbered(64).map(|draft| draft.header(header::TTL, 100_u32));
    sim.put("topic://t", short_lived);
    sim.now.wall += 1000;
    assert!(sim.greatest_step(Vec::new(), |sim| sim.counts("expired").1) <= 8192);
    assert_eq!(sim.counts("expired"), (0, 300 * 64));
    assert_eq!(sim.counts("t"), (0, 0));
}

#[test]
fn leftovers_are_moved_out_of_their_blocks_over_many_turns() {
    for restarts in [false, true] {
        let mut sim = Simulation::with_queue("");
        let padded = numbered(6400).map(|draft| draft.property("pad", "x".repeat(400)));
        sim.put(
            "q",
            padded.map(|draft| draft.header(header::TTL, 60_000_u32)),
        );
        let stored = |sim: &mut Simulation| sim.number("SELECT sum(length(data)) FROM blocks");
        let full = stored(&mut sim);
        let link = sim.receiver("q");
        let is_left = |number: &u64| matches!(number % 100, 7 | 8 | 30);
        let accepts = (0..6400).filter(|tag| !is_left(tag)).map(|tag| {
            let (link, tags) = (link.1, tag..=tag);
            let (outcome, transaction, confirm) = (Outcome::Accepted, None, false);
            let accept = Command::Settle {
                link,
                tags,
                outcome,
                transaction,
                confirm,
            };
            (sim.connection, accept)
        });
        sim.run(accepts.collect());
        sim.detach(link, Ending::Closed);
        if restarts {
            sim.restart_after(0);
        }
        assert!(stored(&mut sim) > full / 2);

        sim.now.steady += 2000;
        assert!(sim.greatest_step(Vec::new(), stored) <= 1 << 20);
        sim.wait(2000);
        assert!(stored(&mut sim) < full / 30);
        let left = Vec::from_iter((0..6400).filter(is_left).map(|it| it.to_string()));
        assert_eq!(
            sim.query("SELECT body FROM messages ORDER BY id").len(),
            left.len()
        );
        sim.restart_after(0);
        let link = sim.receiver("q");
        assert_eq!(sim.bodies(link), left);

        sim.detach(link, Ending::Closed);
        sim.wait(60_000);
        assert_eq!(
            sim.number("SELECT count(*) FROM blocks"),
            0,
            "they still expire"
        );
    }
}

#[test]
fn a_change_of_settings_leaves_alone_what_it_does_not_change() {
    let mut sim = Simulation::new("");
    let links = sim.receivers((0..300).map(|number| source(&format!("topic://t.{number}.#"))));
    sim.receiver("q");
    let config = "[[queue]]\nname = 'q'\nsubscribe = ['t.7.*', '#.x']";
    let config = crate::config::Config::from_toml(config).unwrap().into();
    let now = sim.now;
    let broker = sim.broker();
    broker.begin_turn(now).unwrap();
    broker.reconfigure(config).unwrap();
    assert_eq!(broker.router.directory.busy().len(), 1);
    sim.put("topic://t.7.x", [text("news")]);
    assert_eq!(sim.counts("q"), (0, 1));
    let heard = links.into_iter().map(|link| sim.take(link).len());
    assert!(heard.eq((0..300).map(|number| usize::from(number == 7))));
}

fn settling((connection, link): Link, count: u64, outcome: Outcome) -> Commands {
    let (tags, transaction, confirm) = (0..=count - 1, None, true);
    vec![(
        connection,
        Command::Settle {
            link,
            tags,
            outcome,
            transaction,
            confirm,
        },
    )]
}

#[test]
fn a_mass_rejection_takes_many_turns_and_its_detach_waits_for_it() {
    let (mut sim, link) = holding("", 6000);
    let mut commands = settling(link, 6000, Outcome::Rejected(None));
    let ending = Ending::Closed;
    commands.push((
        link.0,
        Command::Detach {
            link: link.1,
            ending,
        },
    ));
    assert!(sim.greatest_step(commands, |sim| sim.counts("q").1) <= 1000);
    assert_eq!(sim.inbox(link).detached, Some(None));
    assert_eq!(bodies(&sim.empty("q.dlq")), numbers(6000));
}

#[test]
fn a_turn_moves_few_large_dead_letters_and_a_crash_leaves_each_in_one_place() {
    let mut sim = Simulation::with_queue("");
    sim.put("q", (0..20).map(|_| text(&"x".repeat(1 << 20))));
    let link = sim.receiver("q");
    sim.turn(settling(link, 20, Outcome::Rejected(None)));
    sim.restart_after(0);
    let (left, moved) = (sim.counts("q").1, sim.counts("q.dlq").1);
    assert!((1..=6).contains(&moved), "{moved}");
    assert_eq!(left + moved, 20);
}

#[test]
fn a_mass_release_and_a_large_rollback_take_many_turns() {
    for rolls_back in [false, true] {
        let (mut sim, link) = holding("retry_delay = '0s'", 6000);
        let mut commands = settling(link, 6000, Outcome::Released);
        if rolls_back {
            let (transaction, commit) = (sim.begin(), false);
            sim.settle_in(link, 0..=5999, Outcome::Accepted, Some(transaction));
            commands = vec![(
                link.0,
                Command::Discharge {
                    transaction,
                    commit,
                },
            )];
        }
        assert!(sim.greatest_step(commands, histories) <= 2000);
        let deliveries = sim.empty("q");
        assert_eq!(bodies(&deliveries), numbers(6000));
        assert!((deliveries.iter()).all(|it| it.delivery_count == u32::from(rolls_back)));
    }
}

#[test]
fn a_connection_whose_sends_are_costly_is_held_while_another_goes_ahead() {
    let mut sim = Simulation::new("[[topic]]\nname = 't'\nmax_size = 100000");
    let subscriber = selective_subscriptions(&mut sim, 40);
    let flood = sim.transfers("topic://t", numbered(4000));
    sim.turn(flood);
    assert_eq!(sim.holds, [true]);

    let bystander = sim.unused_connection();
    let (container_id, user) = ("other".into(), crate::access::User::unrestricted());
    let (link, target) = (
        LinkId(0),
        Box::new(Target {
            node: node("q"),
            producer_name: None,
        }),
    );
    let commands = vec![
        (
            bystander,
            Command::Open {
                container_id,
                sole: false,
                user,
            },
        ),
        (bystander, Command::AttachProducer { link, target }),
        sim.transfer((bystander, link), &text("ping"), None),
    ];
    sim.turn(commands);
    assert_eq!(sim.inbox((bystander, link)).answers[&0], Ok(()));

    let published = |sim: &mut Simulation| sim.broker().cx.meters.counters.published as usize;
    assert!(published(&mut sim) < 1000);
    assert!(sim.greatest_step(Vec::new(), published) <= 300);
    assert_eq!(
        (published(&mut sim), &sim.holds[..]),
        (4001, &[true, false][..])
    );
    let link = sim.try_receiver(subscriber(39), 10).unwrap();
    assert_eq!(sim.bodies(link), ["39"]);
}

#[test]
fn a_link_whose_detach_is_postponed_gets_nothing_that_its_siblings_give_back() {
    let (mut sim, first) = holding("retry_delay = '0s'", 1);
    let links = sim.receivers((0..2000).map(|_| source("q")));
    let detach = |(connection, link)| {
        (
            connection,
            Command::Detach {
                link,
                ending: Ending::Failed,
            },
        )
    };
    sim.run([first].into_iter().chain(links).map(detach).collect());
    assert_eq!(sim.empty("q")[0].delivery_count, 1);
}

#[test]
fn a_commit_cannot_reject_more_than_a_transaction_may_send() {
    let mut sim = Simulation::new("limits.max_transaction_size = '64KiB'");
    sim.put("q", (0..10).map(|_| text(&"x".repeat(10_000))));
    let link = sim.receiver("q");
    for (tags, commits) in [(0..=1, true), (2..=9, false)] {
        let transaction = sim.begin();
        sim.settle_in(link, tags, Outcome::Rejected(None), Some(transaction));
        assert_eq!(sim.discharge(transaction, true).is_ok(), commits);
    }
    assert_eq!((sim.counts("q").1, sim.counts("q.dlq").1), (8, 2));
}

#[test]
fn a_client_that_reconnects_waits_for_what_its_lost_connection_left_to_do() {
    let (mut sim, link) = holding("", 6000);
    let mut commands = settling(link, 6000, Outcome::Rejected(None));
    commands.push((link.0, Command::Disconnect { lost: true }));
    sim.turn(commands);
    assert!(sim.broker().is_behind());
    sim.connect("client").unwrap();
    assert_eq!((sim.counts("q").1, sim.counts("q.dlq").1), (0, 6000));
    assert!(sim.connect("client").is_err());
}

#[test]
fn a_mass_rejection_gives_way_while_the_tables_are_behind() {
    let mut sim = Simulation::with_queue("");
    let padded = numbered(16_000).map(|it| it.property("pad", "x".repeat(4000)));
    sim.put("q", padded);
    let link = sim.receiver("q");
    let rejects = settling(link, 16_000, Outcome::Rejected(None));
    assert!((1..=16).contains(&sim.growth_in_a_congested_turn(rejects, "q.dlq")));
    assert_eq!((sim.counts("q").1, sim.counts("q.dlq").1), (0, 16_000));
}

#[test]
fn a_burst_of_due_messages_gives_way_while_the_tables_are_behind() {
    let mut sim = Simulation::with_queue("");
    sim.put("q", vec![after(&"x".repeat(8000), 1000); 8000]);
    sim.now.wall += 2000;
    assert!((1..=8).contains(&sim.growth_in_a_congested_turn(Vec::new(), "q")));
    assert_eq!(sim.counts("q"), (0, 8000));
}

#[test]
fn what_a_large_commit_accepts_is_deleted_a_few_cold_blocks_at_a_time() {
    let mut sim = Simulation::with_queue("");
    sim.put(
        "q",
        numbered(40_000).map(|it| it.property("pad", "x".repeat(700))),
    );
    let link = sim.receiver("q");
    let (transaction, commit) = (sim.begin(), true);
    sim.settle_in(link, 0..=39_999, Outcome::Accepted, Some(transaction));
    sim.turn(vec![(
        link.0,
        Command::Discharge {
            transaction,
            commit,
        },
    )]);
    assert!((36_000..40_000).contains(&sim.counts("q").1));
    sim.restart_after(0);
    assert_eq!(sim.counts("q"), (0, 0));
}

#[test]
fn a_change_of_one_name_reaches_all_that_go_by_it_and_no_others() {
    use crate::config::Config;
    let old = "[[queue]]\nname = 'same'\n[[queue]]\nname = 'q'\ndead_letter_queue = 'old'";
    let new = "[[queue]]\nname = 'same'\n[[queue]]\nname = 'q'\ndead_letter_queue = 'new'\n\
               [[queue]]\nname = 't::live'\nmax_size = 1";
    let mut sim = Simulation::new(old);
    let [old, new] = [old, new].map(|toml| Config::from_toml(toml).unwrap());
    let names = Vec::from_iter(new.names_changed_since(&old).unwrap());
    assert_eq!(names, ["new", "old", "q", "t::live"]);
    let patterned = Config::from_toml("[[queue]]\nname = '#'").unwrap();
    assert_eq!(patterned.names_changed_since(&old), None);

    let live = sim.receiver("topic://t");
    sim.call(|broker| {
        broker.reconfigure(new.into())?;
        assert_eq!(broker.router.directory.busy().len(), 2);
        Ok(())
    })
    .unwrap();
    let transfers = sim.transfers("topic://t", numbered(2));
    sim.run(transfers);
    assert_eq!(sim.bodies(live), ["0"]);
}
