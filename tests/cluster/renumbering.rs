//! Ids jump ahead on a server that may lack commits, and only there. Sequence numbers go with them.

use crate::database::Database;
use crate::node::{LONG, Node};
use crate::support::process::wait_for;

/// Below any time in microseconds.
pub const JUMP: u64 = 10_u64.pow(15);

pub fn next_id(node: &Node) -> u64 {
    let sent: serde_json::Value = node.client("send jobs x --json").parse().unwrap();
    sent["id"].as_u64().unwrap()
}

/// Of a node that is started for this and stopped.
fn next_id_on(database: &Database) -> u64 {
    let node = Node::start(&database.url(), LONG);
    let id = next_id(&node);
    node.stop();
    id
}

#[test]
fn a_base_backup_gives_out_no_id_again() {
    let original = Database::start(&[]);
    next_id_on(&original);
    let backup = original.base_backup();
    original.run("halt", &[]);
    original.run("restart", &[]);
    assert!(next_id_on(&original) < JUMP);

    assert!(next_id_on(&backup) > JUMP);
    let base = || backup.sql("SELECT sequence_base FROM duemq.numbering");
    let after_the_jump = base();
    next_id_on(&backup);
    assert_eq!(base(), after_the_jump);
}

#[test]
fn a_synchronous_standby_goes_on_counting_and_a_backup_of_its_primary_does_not() {
    let primary = Database::start(&[]);
    let standby = primary.add_standby();
    next_id_on(&primary);
    let backup = primary.base_backup();
    backup.stop_waiting_for_standbys();
    assert!(next_id_on(&backup) > JUMP);

    primary.run("crash", &[]);
    standby.run("promote", &[]);
    assert!(next_id_on(&standby) < JUMP);
}

#[test]
fn an_asynchronous_standby_gives_out_no_id_again() {
    let primary = Database::start(&[]);
    let standby = primary.add_standby();
    next_id_on(&primary);
    primary.stop_waiting_for_standbys();
    next_id_on(&primary);
    let lease = "SELECT epoch, expires_at FROM duemq.leases";
    wait_for(|| (standby.sql(lease) == primary.sql(lease)).then_some(()));
    standby.run("promote", &[]);
    let lost = next_id_on(&primary);
    assert!(lost < JUMP && next_id_on(&standby) > JUMP);
}

#[test]
fn a_crash_that_the_active_node_outlasts_changes_no_number() {
    let database = Database::start(&[]);
    let node = Node::start(&database.url(), LONG);
    next_id(&node);
    database.run("crash", &[]);
    database.run("restart", &[]);
    next_id(&node);
    node.stop();
    assert!(next_id_on(&database) < JUMP);
}
