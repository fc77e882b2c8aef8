//! Brokers that replicate to each other, with the test as their carriers.

use super::*;
use crate::access::User;
use crate::api::{Reschedule, ScheduledFilter, Time};
use crate::broker::admin::Order;
use crate::broker::{backlog_of, carrier_name};
use crate::message::{Action, Envelope, Intake};

const NAMES: [&str; 3] = ["eu", "us", "ap"];
const PEER: &str = "url = 'amqp://127.0.0.1:1'\nmax_backlog = '1MiB'";
pub(super) const EVERYWHERE: &str = "replicate_to = ['eu', 'us', 'ap']";

pub(super) struct Site {
    pub name: &'static str,
    pub sim: Simulation,
}

/// Each with the topic `t`, its subscription `s`, and a clock that differs by a millisecond.
pub(super) fn sites(topic: &str) -> [Site; 3] {
    [0, 1, 2].map(|index| site(NAMES[index], topic, index as Millis))
}

fn site(name: &'static str, topic: &str, started_after: Millis) -> Site {
    let peers = NAMES.into_iter().filter(|peer| *peer != name);
    let peers: String = peers
        .map(|peer| format!("[[peer]]\nname = '{peer}'\n{PEER}\n"))
        .collect();
    let mut sim = Simulation::new(&format!(
        "name = '{name}'\n{peers}[[queue]]\nname = 't::s'\n[[topic]]\nname = 't'\n{topic}"
    ));
    sim.restart_after(started_after);
    Site { name, sim }
}

impl Site {
    pub fn put(&mut self, drafts: impl IntoIterator<Item = Draft>) {
        self.sim.put("topic://t", drafts);
    }

    pub fn try_put(&mut self, address: &str, draft: Draft) -> Result<(), Refusal> {
        let link = self.sim.sender(address);
        self.sim.try_send(link, draft)
    }

    pub fn got(&mut self) -> Vec<String> {
        bodies(&self.sim.empty("t::s"))
    }

    /// Sends all that waits for a peer. With `is_answered`, what that accepts is settled.
    fn send_to(&mut self, to: &mut Site, is_answered: bool) -> Result<(), Refusal> {
        let carrier = self.sim.unused_connection();
        let opened = (self.sim).call(|broker| Ok(broker.open_carrier(carrier, to.name)?));
        opened.unwrap();
        let mut result = Ok(());
        for link in self.sim.links_of(carrier) {
            let (backlog, _) = self.sim.attachment(link).address.unwrap();
            let topic = format!("topic://{}", backlog_of(&backlog).unwrap().1);
            let name = carrier_name(self.name, to.name);
            let (connection, remote) = to.sim.try_sender(node(&topic), Some(&name))?;
            self.sim.credit(link, u64::MAX, false);
            for (ticket, delivery) in (0..).zip(self.sim.take(link)) {
                let payload = delivery.record.message.encoded();
                let mut intake = Intake::new(to.sim.broker().cx.config.limits.max_delay);
                let send = Command::Send {
                    link: remote,
                    ticket,
                    transaction: None,
                    content: intake.read_as(payload, to.sim.now.wall, false, true),
                };
                to.sim.command(connection, send);
                match to.sim.inbox((connection, remote)).answers.remove(&ticket) {
                    Some(Ok(())) if is_answered => {
                        self.sim.settle(link, &delivery, Outcome::Accepted);
                    }
                    Some(Err(refusal)) => result = Err(refusal),
                    _ => {}
                }
            }
        }
        (self.sim).command(carrier, Command::Disconnect { lost: false });
        result
    }

    pub fn carry(&mut self, to: &mut Site) {
        self.send_to(to, true).unwrap();
    }

    /// Each peer's backlog and lag.
    fn lags(&mut self) -> Vec<(String, u64, u64)> {
        let peers = self.sim.call(|broker| Ok(broker.peer_status()?)).unwrap();
        let lags = peers.into_iter().map(|it| (it.name, it.backlog, it.lag_ms));
        lags.collect()
    }

    pub fn order(&mut self, order: Order) {
        let done = self.sim.call(|broker| {
            let mut work = broker.start_job(1, order)?;
            broker.advance_job(&mut work)?;
            Ok(work.job().affected)
        });
        assert_eq!(done, Ok(1));
    }

    /// Of the next scheduled message.
    pub fn due_time(&mut self) -> Option<Millis> {
        let overview = self.sim.call(|broker| Ok(broker.overview())).unwrap();
        overview.next_due_at.map(|time| time.0)
    }

    pub fn move_to(&mut self, at: Millis) {
        self.order(Order::Reschedule(Reschedule {
            filter: all(),
            at: Some(Time(at)),
            after: None,
            shift: None,
        }));
    }
}

pub(super) fn all() -> ScheduledFilter {
    ScheduledFilter {
        all: true,
        ..ScheduledFilter::default()
    }
}

pub(super) fn only_to(draft: Draft, clusters: &str) -> Draft {
    draft.annotation("x-opt-replication-clusters", clusters)
}

#[test]
fn a_message_makes_one_hop_and_its_bare_part_is_untouched() {
    let [mut eu, mut us, mut ap] = sites(EVERYWHERE);
    let sent = text("1").property("x_opt_delivery_delay", 0);
    eu.put([sent, text("2")]);
    us.put([text("3")]);
    eu.carry(&mut us);
    us.carry(&mut ap);
    us.carry(&mut eu);
    assert_eq!(ap.got(), ["3"]);
    let (there, here) = (us.sim.empty("t::s"), eu.sim.empty("t::s"));
    assert_eq!(bodies(&there), ["3", "1", "2"]);
    assert_eq!(bodies(&here), ["1", "2", "3"]);
    let (copy, original) = (&there[1].record.message, &here[0].record.message);
    assert_eq!(copy.stored(), original.stored());
}

#[test]
fn what_is_sent_again_after_crashes_is_stored_once() {
    let [mut eu, mut us, _] = sites(EVERYWHERE);
    eu.put([text("1"), text("2")]);
    eu.send_to(&mut us, false).unwrap();
    eu.sim.restart_after(10);
    us.sim.restart_after(10);
    eu.put([text("3")]);
    eu.send_to(&mut us, false).unwrap();
    eu.carry(&mut us);
    assert_eq!(us.got(), ["1", "2", "3"]);
    assert_eq!(eu.lags(), [("ap".into(), 3, 10), ("us".into(), 0, 0)]);
}

#[test]
fn a_new_journals_messages_are_not_taken_for_duplicates() {
    let [mut eu, mut us, _] = sites(EVERYWHERE);
    eu.put([text("1"), text("2"), text("3")]);
    eu.carry(&mut us);
    let mut eu = site("eu", EVERYWHERE, 5);
    eu.put([text("4")]);
    eu.carry(&mut us);
    assert_eq!(us.got(), ["1", "2", "3", "4"]);
}

#[test]
fn a_messages_own_list_overrides_the_topics() {
    let [mut eu, mut us, mut ap] = sites("replicate_to = ['us']");
    eu.put([
        text("default"),
        only_to(text("ap"), "eu, ap"),
        only_to(text("here"), "eu"),
        only_to(text("empty"), ""),
        text("local").property("x_opt_disable_replication", true),
    ]);
    eu.carry(&mut us);
    eu.carry(&mut ap);
    assert_eq!(eu.got().len(), 5);
    assert_eq!(us.got(), ["default", "empty"]);
    assert_eq!(ap.got(), ["ap"]);
}

#[test]
fn what_cannot_be_replicated_is_refused_at_the_send() {
    let [mut eu, ..] = sites(EVERYWHERE);
    let too_large = text(&"x".repeat((16 << 20) - 100));
    for (address, draft, words) in [
        ("topic://t", only_to(text("1"), "us,mars"), "mars"),
        ("queue://q", only_to(text("2"), "us"), "only lasting topics"),
        ("topic://t?x", only_to(text("3"), "us"), "question mark"),
        ("topic://t", too_large, "a replicated one may have"),
    ] {
        let refusal = eu.try_put(address, draft).unwrap_err();
        assert!(refusal.description.contains(words), "{refusal}");
    }
    assert_eq!(eu.got(), NOTHING);
    assert_eq!(eu.lags(), [("ap".into(), 0, 0), ("us".into(), 0, 0)]);
}

#[test]
fn a_client_cannot_speak_for_a_peer_or_reach_a_backlog() {
    let [mut eu, ..] = sites(EVERYWHERE);
    let claimed = text("1")
        .annotation("x-opt-producer-name", "$peer.1")
        .annotation("x-opt-sequence-id", 9);
    let content = Intake::new(DAY)
        .read(&claimed.encode(), NOW, false)
        .unwrap();
    let user = User::unrestricted();
    let over_http = eu
        .sim
        .call(|broker| Ok(broker.publish_all(user, "topic://t", vec![content])?.1));
    assert_eq!(condition(over_http.unwrap()), Condition::UnauthorizedAccess);
    let refused = eu.try_put("topic://t", claimed);
    assert_eq!(condition(refused), Condition::UnauthorizedAccess);
    let marked = text("2").annotation("x-opt-replicas", "id us");
    let refused = eu.try_put("topic://t", marked);
    assert_eq!(condition(refused), Condition::InvalidField);
    let sender = eu.sim.try_sender(node("$peer.us.t"), None);
    assert_eq!(condition(sender), Condition::UnauthorizedAccess);
    let receiver = eu.sim.try_receiver(source("$peer.us.t"), 1);
    assert_eq!(condition(receiver), Condition::UnauthorizedAccess);
}

#[test]
fn only_committed_sends_are_replicated() {
    let [mut eu, mut us, _] = sites(EVERYWHERE);
    let link = eu.sim.sender("topic://t");
    for (body, commit) in [("rolled back", false), ("committed", true)] {
        let transaction = eu.sim.begin();
        eu.sim.offer(link, text(body), Some(transaction));
        eu.carry(&mut us);
        assert_eq!(us.got(), NOTHING);
        eu.sim.discharge(transaction, commit).unwrap();
    }
    eu.carry(&mut us);
    assert_eq!(us.got(), ["committed"]);
}

#[test]
fn deduplication_and_receipts_belong_to_the_first_broker() {
    let [mut eu, mut us, _] = sites(&format!("{EVERYWHERE}\ndeduplication_window = '1s'"));
    let once = |body| {
        text(body)
            .property("_AMQ_DUPL_ID", "id")
            .property("x_opt_receipt_to", "receipts")
    };
    eu.put([once("1"), once("duplicate")]);
    eu.sim.wait(2000);
    eu.put([once("2")]);
    eu.carry(&mut us);
    assert_eq!(us.got(), ["1", "2"]);
    assert_eq!(eu.sim.empty("receipts").len(), 3);
    assert_eq!(us.sim.empty("receipts").len(), 0);
}

#[test]
fn a_full_peer_loses_nothing_and_keeps_the_order() {
    let mut eu = site("eu", EVERYWHERE, 0);
    let mut us = site("us", "max_size = 2", 1);
    eu.put(["1", "2", "3", "4"].map(text));
    let refused = eu.send_to(&mut us, true);
    assert_eq!(condition(refused), Condition::ResourceLimitExceeded);
    assert_eq!(us.got(), ["1", "2"]);
    eu.carry(&mut us);
    assert_eq!(us.got(), ["3", "4"]);
}

#[test]
fn a_backlog_is_outside_max_size_and_every_pattern() {
    let pattern = "[[queue]]\nname = '*.#.t'\nmax_size = 1\ntime_to_live = '1s'";
    let mut eu = site("eu", &format!("{EVERYWHERE}\nmax_size = 1\n{pattern}"), 0);
    let mut us = site("us", "", 1);
    for body in ["1", "2", "3"] {
        eu.put([text(body)]);
        assert_eq!(eu.got(), [body]);
    }
    eu.sim.wait(DAY);
    eu.carry(&mut us);
    assert_eq!(us.got(), ["1", "2", "3"]);
}

#[test]
fn a_lifetime_does_not_start_again_at_the_peer() {
    let [mut eu, mut us, mut ap] = sites(EVERYWHERE);
    eu.put([text("1").header(header::TTL, 1000_u32)]);
    us.sim.wait(600);
    eu.carry(&mut us);
    us.sim.wait(600);
    eu.sim.wait(1200);
    eu.carry(&mut ap);
    assert_eq!((us.got(), ap.got()), (vec![], vec![]));
}

#[test]
fn an_envelope_from_a_client_means_nothing() {
    let [mut eu, mut us, mut ap] = sites(EVERYWHERE);
    let record = text("1").record();
    let envelope = Envelope::around(&record, Action::Cancel, 1, 1);
    let forged = record.message.in_envelope(&envelope);
    let (connection, link) = eu.sim.sender("topic://t");
    let send = Command::Send {
        link,
        ticket: 0,
        transaction: None,
        content: Intake::new(DAY).read(forged.encoded(), NOW, false),
    };
    eu.sim.command(connection, send);
    eu.carry(&mut us);
    eu.carry(&mut ap);
    assert_eq!([eu.got(), us.got(), ap.got()], [["1"]; 3]);
}

#[test]
fn a_backlog_that_is_empty_and_unused_goes_and_comes_back() {
    let [mut eu, mut us, _] = sites("");
    for body in ["1", "2"] {
        eu.put([only_to(text(body), "us")]);
        eu.carry(&mut us);
        assert_eq!(us.got(), [body]);
        eu.sim.wait(DAY);
        assert_eq!(eu.sim.query("SELECT name FROM addresses"), ["t"]);
    }
}

#[test]
fn a_full_backlog_refuses_only_the_sends_that_would_add_to_it() {
    let others = "[[topic]]\nname = 'quiet'\nreplicate_to = ['us']";
    let mut eu = site("eu", &format!("{EVERYWHERE}\n{others}"), 0);
    let (mut us, mut ap) = (site("us", "", 1), site("ap", "", 2));
    let large = || text(&"x".repeat(50_000));
    let once = || text("once").property("_AMQ_DUPL_ID", "id");
    eu.put([named("cancelled", DAY, "a"), once()]);
    let mut accepted = 1;
    while eu.try_put("topic://t", large()).is_ok() {
        eu.carry(&mut ap);
        accepted += 1;
        assert!(accepted < 30);
    }
    assert_eq!(accepted, 20);

    eu.sim.restart_after(0);
    let refusal = eu.try_put("topic://t", text("refused")).unwrap_err();
    assert_eq!(refusal.condition, Condition::ResourceLimitExceeded);
    assert!(refusal.description.contains("peer \"us\""), "{refusal}");
    let (link, transaction) = (eu.sim.sender("topic://t"), eu.sim.begin());
    eu.sim.offer(link, text("refused"), Some(transaction));
    eu.sim.discharge(transaction, true).unwrap_err();

    eu.put([cancel("a"), once(), only_to(text("elsewhere"), "ap")]);
    eu.sim.put("topic://quiet", [large(), large()]);
    eu.sim.put("queue://q", [large()]);
    eu.carry(&mut us);
    eu.put([text("again")]);
    eu.carry(&mut us);
    us.sim.wait(2 * DAY);
    assert_eq!(us.got().len(), accepted + 1);
}

#[test]
fn a_carrier_gets_one_link_for_each_backlog_whenever_that_is_made() {
    let [mut eu, ..] = sites(&format!(
        "{EVERYWHERE}\n[[topic]]\nname = 'new.*'\n{EVERYWHERE}"
    ));
    let carrier = eu.sim.unused_connection();
    let content = Intake::new(DAY)
        .read(&text("a").encode(), NOW, false)
        .unwrap();
    let opened = eu.sim.call(|broker| {
        let (_, sent) = broker.publish_all(User::unrestricted(), "topic://new.a", vec![content])?;
        broker.open_carrier(carrier, "us")?;
        Ok(sent?)
    });
    opened.unwrap();
    eu.sim.put("topic://new.b", [text("b")]);
    let mut backlogs = Vec::new();
    for link in eu.sim.links_of(carrier) {
        backlogs.extend(eu.sim.attachment(link).address.map(|(name, _)| name));
    }
    backlogs.sort();
    let backlogs: Vec<_> = backlogs.iter().filter_map(|it| backlog_of(it)).collect();
    assert_eq!(backlogs, [("us", "new.a"), ("us", "new.b"), ("us", "t")]);
}
