//! Routing, the schedule and dispatch: state machines that take the time and return effects.

pub mod api;
