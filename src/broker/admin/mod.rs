//! What operators see of the broker and do to it. Each request runs inside a turn and does
//! a bounded amount of work; [`Work`] spreads longer work over many turns.

pub(super) mod addresses;
mod browse;
pub(super) mod connections;
pub(super) mod controls;
mod filter;
pub(super) mod overview;
mod page;
mod peek;
pub(super) mod publish;
mod ready_work;
mod schedule_work;
mod schedules;
mod slice;
mod target;
mod timeline;
mod view;
mod work;

pub use browse::ScheduleSearch;
pub use peek::Peek;
pub use timeline::Buckets;
pub use work::{Order, Work};

pub use super::context::{Attempt, answer_to};
pub use super::meters::Meters;
