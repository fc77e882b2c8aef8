//! The real binary under mixed load: killed, robbed of its power, and left to run.

mod checks;
mod disk;
mod episode;
mod kills;
mod punctuality;
mod restarts;
mod rig;
mod site;
mod soak;
