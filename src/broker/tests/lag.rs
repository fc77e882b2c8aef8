//! What others see of a journal whose tables lag behind its log.

use std::ops::ControlFlow;
use std::path::Path;

use rusqlite::Connection;

use super::*;
use crate::journal::sqlite::backup::{backup, restore};
use crate::journal::sqlite::check::check;

impl Simulation {
    fn shown(&self) -> usize {
        let count = self.query_as_it_is("SELECT count(*) FROM messages");
        count.concat().parse().unwrap()
    }

    /// Sends to `q` a message a millisecond, of which every other one is scheduled.
    fn trickle(&mut self, count: usize) {
        let sender = self.sender("q");
        for number in 0..count {
            self.wait(1);
            self.send(sender, [after("body", number as Millis % 2 * DAY)]);
        }
    }
}

fn findings(file: &Path) -> Vec<String> {
    check(file, &|_, _| ()).unwrap().findings
}

#[test]
fn the_views_catch_up_by_themselves_when_sends_stop() {
    let mut sim = Simulation::new("");
    sim.trickle(4);
    assert_eq!(sim.shown(), 0, "nothing was put off");
    sim.wait(250);
    assert_eq!(sim.shown(), 4);
}

#[test]
fn the_views_keep_up_with_sends_that_never_pause() {
    let mut sim = Simulation::new("");
    for sent in (100..=600).step_by(100) {
        sim.trickle(100);
        assert!(sim.shown() + 250 >= sent, "{} of {sent}", sim.shown());
    }
}

#[test]
fn the_views_do_not_wait_for_a_clock_that_has_stepped_back() {
    let mut sim = Simulation::new("");
    sim.trickle(4);
    sim.step_wall_clock(-DAY);
    sim.wait(250);
    assert_eq!(sim.shown(), 4);
}

#[test]
fn the_views_catch_up_at_the_start_after_a_kill() {
    let mut sim = Simulation::new("");
    sim.trickle(4);
    sim.restart_after(0);
    assert_eq!(sim.shown(), 4);
}

#[test]
fn a_backup_of_a_busy_broker_shows_all_that_was_accepted() {
    let mut sim = Simulation::on_sqlite("");
    sim.trickle(300);
    sim.put("q", [text(&" ".repeat(20_000))]);
    assert!((1..300).contains(&sim.shown()));
    assert_eq!(findings(&sim.path()), NOTHING);

    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("copy.db");
    let go_on = &mut |_, _| ControlFlow::Continue(());
    backup(&sim.path(), &copy, false, go_on).unwrap();
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    let sql = "SELECT ready, scheduled, (SELECT count(*) FROM messages) FROM addresses";
    let db = Connection::open(&copy).unwrap();
    let counts = db.query_row(sql, [], |row| row.try_into());
    assert_eq!(counts, Ok((151, 150, 301)));
    assert_eq!(findings(&copy), NOTHING);

    sim.trickle(10);
    sim.stop();
    restore(&copy, &sim.path(), go_on).unwrap();
    sim.restart_after(DAY);
    assert_eq!(sim.empty("q").len(), 301);
}
