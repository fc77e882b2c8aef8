//! What the broker puts off as its reserve runs out. Random runs only show that this loses nothing.

use super::faults::SharedDisk;
use super::*;
use crate::threshold::LOWERED;

fn on_shared_disk() -> (Simulation, SharedDisk) {
    let (mut sim, disk) = (Simulation::on_sqlite(""), SharedDisk::default());
    sim.start(|journal| disk.wrap(journal)).unwrap();
    sim.connect("client").unwrap();
    (sim, disk)
}

#[test]
fn firing_waits_for_space_while_consumers_go_on() {
    let (mut sim, disk) = on_shared_disk();
    sim.put("q", [after("first", 1000), after("second", 3000)]);
    disk.get().shortage = Some(Severity::Scarce);
    sim.wait(2000);
    assert_eq!(sim.counts("q"), (1, 1));

    disk.get().shortage = Some(Severity::Exhausted);
    let turns = sim.turns;
    sim.wait(10_000);
    assert!(sim.turns - turns < 100, "it spins while it waits");
    assert_eq!(bodies(&sim.empty("q")), ["first"]);
    assert_eq!(sim.counts("q"), (1, 0));

    disk.get().shortage = None;
    sim.wait(1000);
    assert_eq!(sim.counts("q"), (0, 1));
    assert_eq!(bodies(&sim.empty("q")), ["second"]);
}

#[test]
fn merging_waits_for_space() {
    let (mut sim, disk) = on_shared_disk();
    let has_merged = |sim: &mut Simulation| {
        sim.run(Vec::new());
        sim.wait(5000);
        sim.query("SELECT max(merged) FROM scheduled_blocks") == ["1"]
    };
    sim.put("q", (0..200).map(|number| after("later", DAY + number)));
    disk.get().shortage = Some(Severity::Scarce);
    // From here on, these messages are enough for a merge.
    LOWERED.set(u64::MAX);
    let merged_while_scarce = has_merged(&mut sim);
    disk.get().shortage = Some(Severity::Low);
    let merged_afterwards = has_merged(&mut sim);
    LOWERED.set(0);
    assert_eq!((merged_while_scarce, merged_afterwards), (false, true));
    assert_eq!(sim.counts("q"), (200, 0));
}
