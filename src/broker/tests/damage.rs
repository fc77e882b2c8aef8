//! Messages whose stored bytes have changed.

use rusqlite::Connection;

use super::*;
use crate::api::{PeekQuery, ScheduledQuery};
use crate::journal::sqlite::check::check;

impl Simulation {
    /// Flips a bit wherever a column holds `marker`, and restarts, so that nothing is cached.
    fn damage(&mut self, table: &str, column: &str, marker: &str) {
        self.catch_up();
        self.damage_as_it_is(table, column, marker);
    }

    fn damage_as_it_is(&mut self, table: &str, column: &str, marker: &str) {
        let Some(file) = self.journal_file() else {
            let at = format!("position('{marker}' IN {column})");
            let sql = format!(
                "UPDATE {table} SET {column} = overlay({column} PLACING '!' FROM {at})
                 WHERE {at} > 0 RETURNING 1"
            );
            assert_ne!(self.database().query(&sql), NOTHING, "no {marker}");
            return self.restart_after(0);
        };
        let db = Connection::open(file).unwrap();
        let sql = format!(
            "UPDATE {table} SET {column} = CAST(substr(bytes, 1, at - 1) || '!' || substr(bytes, at + 1) AS BLOB)
             FROM (SELECT rowid AS row, CAST({column} AS BLOB) AS bytes,
                          instr(CAST({column} AS BLOB), CAST(?1 AS BLOB)) AS at FROM {table})
             WHERE {table}.rowid = row AND at > 0"
        );
        assert!(db.execute(&sql, [marker]).unwrap() > 0, "no {marker}");
        self.restart_after(0);
    }

    /// Nothing is left, by every count, and the bytes of one block are kept.
    #[track_caller]
    fn assert_emptied(&mut self) {
        let overview = self.call(|broker| Ok(broker.overview())).unwrap();
        let counts = (overview.ready, overview.scheduled, overview.bytes);
        assert_eq!((counts, overview.counters.damaged), ((0, 0, 0), 1));
        self.wait(5000);
        let sql = "SELECT count(*), (SELECT count(*) FROM blocks) FROM damaged_blocks";
        assert_eq!(self.query(sql), ["1|0"]);
        if let Some(file) = self.journal_file() {
            let report = check(&file, &|_, _| ()).unwrap();
            assert_eq!((report.findings, report.blocks), (Vec::new(), 0));
            assert_eq!(report.damaged_blocks, 1);
        }
    }
}

/// The second of three messages can be found by its body, or by the priority in its entry.
const TARGETS: [(&str, &str); 2] = [("data", "second"), ("entries", ",9]")];

fn three(draft: impl Fn(&str) -> Draft) -> [Draft; 3] {
    let second = draft("second").header(header::PRIORITY, 9u8);
    [draft("first"), second, draft("third")]
}

#[test]
fn a_ready_message_is_passed_over_by_peeks_and_consumers() {
    for (column, marker) in TARGETS {
        let mut sim = Simulation::new("[[queue]]\nname = 'topic::q'");
        sim.put("topic://topic", three(text));
        sim.wait(1000);
        sim.damage("blocks", column, marker);
        let query: PeekQuery = serde_json::from_str(r#"{"address": "topic::q"}"#).unwrap();
        let mut peek = sim.call(|broker| broker.start_peek(query)).unwrap();
        sim.call(|broker| broker.advance_peek(&mut peek)).unwrap();
        assert_eq!(peek.into_page().items.len(), 2);
        assert_eq!(bodies(&sim.empty("topic::q")), ["first", "third"]);
        sim.assert_emptied();
    }
}

#[test]
fn an_expired_message_is_not_copied_to_the_expiry_queue() {
    let mut sim = Simulation::with_queue("expiry_queue = 'late'\ntime_to_live = '1m'");
    sim.put("q", ["first", "second", "third"].map(text));
    sim.wait(1000);
    sim.damage("blocks", "data", "second");
    sim.wait(60_000);
    assert_eq!(bodies(&sim.empty("late")), ["first", "third"]);
    sim.assert_emptied();
}

#[test]
fn a_scheduled_message_is_passed_over_by_searches_and_when_it_is_due() {
    for (column, marker) in TARGETS {
        let mut sim = Simulation::new("");
        sim.put("q", three(|body| after(body, DAY)));
        sim.wait(1000);
        sim.damage("blocks", column, marker);
        let query: ScheduledQuery = serde_json::from_str("{}").unwrap();
        let search = sim.call(|broker| broker.search_schedules(query));
        let page = search.unwrap().run(&sim.snapshot());
        assert_eq!(page.unwrap().items.len(), 2);
        assert_eq!(bodies(&sim.empty("q")), NOTHING);
        sim.wait(DAY);
        assert_eq!(bodies(&sim.empty("q")), ["first", "third"]);
        sim.assert_emptied();
    }
}

#[test]
fn a_large_message_is_not_made_sound_by_a_copy_that_is_replayed() {
    let mut sim = Simulation::new("");
    sim.put("q", [after(&format!("payment{:20000}", ""), 1000)]);
    sim.catch_up();
    // It falls due, and the broker is killed while only the log says so.
    sim.wait(1000);
    assert_eq!(
        sim.query_as_it_is("SELECT state FROM messages"),
        ["scheduled"]
    );
    sim.damage_as_it_is("bodies", "data", "payment");
    assert_eq!(bodies(&sim.empty("q")), NOTHING);
    sim.assert_emptied();
}

/// Schedules enough for a merge, each under its number as schedule id.
fn overflow_memory(sim: &mut Simulation, numbers: std::ops::Range<Millis>) {
    let body = |number| format!("<{number}>{}", " ".repeat(20_000));
    sim.put(
        "q",
        numbers.map(|number| named(&body(number), DAY + number, &number.to_string())),
    );
    sim.wait(1000);
}

#[test]
fn a_merge_drops_a_damaged_message() {
    let mut sim = Simulation::new("");
    overflow_memory(&mut sim, 0..10);
    sim.damage("bodies", "data", "<4>");
    overflow_memory(&mut sim, 10..900);
    assert_eq!(sim.counts("q"), (899, 0));
    sim.wait(2 * DAY);
    assert_eq!(sim.empty("q").len(), 899);
    sim.assert_emptied();
}

#[test]
fn the_schedule_id_of_a_damaged_message_can_be_used_again() {
    let mut sim = Simulation::new("");
    overflow_memory(&mut sim, 0..900);
    sim.damage("bodies", "data", "<4>");
    sim.wait(2 * DAY);
    assert_eq!(sim.empty("q").len(), 899);
    sim.assert_emptied();
    if let Some(file) = sim.journal_file() {
        let discard = "UPDATE damaged_blocks SET checksums = x'', entries = '', data = x''";
        let db = Connection::open(&file).unwrap();
        assert_eq!(db.execute(discard, []).unwrap(), 1);
        let report = check(&file, &|_, _| ()).unwrap();
        assert_eq!((report.findings, report.damaged_blocks), (Vec::new(), 0));
    }
    let sender = sim.sender("q");
    assert_eq!(
        condition(sim.try_send(sender, cancel("4"))),
        Condition::NotFound
    );
    sim.send(sender, [named("again", 1, "4")]);
    sim.wait(1);
    assert_eq!(bodies(&sim.empty("q")), ["again"]);
}

#[test]
fn a_changed_row_of_any_table_is_refused_by_name() {
    for (table, change) in [
        ("id_counter", "reserved_below = 1"),
        ("stored_addresses", "name = 'p'"),
        ("totals", "ready = ready + 1"),
        ("stored_subscriptions", "durable = 0"),
        ("spans", "bits = bits + 2"),
        ("histories", "attempts = 5"),
        ("ready_blocks", "next_expiry = 1"),
        ("scheduled_blocks", "pending = 0"),
    ] {
        let mut sim = Simulation::on_sqlite("");
        sim.put("q", [text("done"), text("failed"), after("later", DAY)]);
        let consumer = sim.try_receiver(source("q"), 2).unwrap();
        sim.settle_in(consumer, 0..=0, Outcome::Accepted, None);
        sim.settle_in(consumer, 1..=1, FAILED, None);
        sim.catch_up();
        sim.stop();
        let db = Connection::open(sim.path()).unwrap();
        let sql = format!("UPDATE {table} SET {change}");
        assert!(db.execute(&sql, []).unwrap() > 0, "{table}");
        let is_named = |text: &str| text.contains(table) && text.ends_with("fails its checksum");
        let findings = check(&sim.path(), &|_, _| ()).unwrap().findings;
        assert!(is_named(&findings[0]), "{findings:?}");
        // The search for expired messages reads the rows that the start does not.
        let (started, now) = (sim.start(|backend| backend), sim.now);
        let refusal = started.and_then(|()| {
            sim.broker().end_turn()?;
            sim.broker().begin_turn(now)
        });
        let refusal = refusal.unwrap_err().to_string();
        assert!(is_named(&refusal), "{refusal}");
    }
}

#[test]
fn a_wrong_time_in_a_row_without_a_checksum_makes_nothing_early() {
    let mut sim = Simulation::on_sqlite("");
    sim.put("q", [after("payment", DAY)]);
    sim.wait(1000);
    sim.stop();
    let db = Connection::open(sim.path()).unwrap();
    let sql = "UPDATE scheduled_blocks SET due = due - 65536, checksum = NULL";
    assert_eq!(db.execute(sql, []).unwrap(), 1);
    sim.restart_after(0);
    sim.wait(DAY - 1001);
    assert_eq!(bodies(&sim.empty("q")), NOTHING);
    assert_eq!(check(&sim.path(), &|_, _| ()).unwrap().findings, NOTHING);
    sim.wait(1);
    assert_eq!(bodies(&sim.empty("q")), ["payment"]);
}
