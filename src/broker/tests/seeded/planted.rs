//! Shows that each check can fail.

use std::panic::catch_unwind;

use super::*;
use crate::broker::{Mail, Mark};
use crate::message::Message;

impl Run {
    /// Whether a bug keeps this command from the broker.
    pub fn swallows(&self, command: &Command) -> bool {
        match (self.bug, command) {
            (Some(Bug::HidesDroppedWork), Command::Doom { .. }) => true,
            (Some(Bug::IgnoresLateAccepts), Command::Settle { link, .. }) => {
                (self.clients.detached.as_ref()).is_some_and(|it| it.link == *link)
            }
            _ => false,
        }
    }

    /// The bugs that are not the journal's or the clock's.
    pub fn tamper_with(&mut self, mail: &mut Mail) {
        let is_delivery = |output: &Output| matches!(output, Output::Deliver(_));
        match (self.bug, &mut mail.outputs[..]) {
            (Some(Bug::AcceptsBeforeSync), outputs) if !outputs.iter().any(is_delivery) => {
                mail.needs = Mark::default()
            }
            (Some(Bug::DeliversBeforeSync), outputs) if outputs.iter().all(is_delivery) => {
                mail.needs = Mark::default()
            }
            (Some(Bug::SwapsDeliveries), [.., Output::Deliver(one), Output::Deliver(other)]) => {
                std::mem::swap(one, other)
            }
            (Some(Bug::AltersMessages), [.., Output::Deliver(delivery)]) => {
                let message = &mut delivery.record.message;
                let longer = [message.stored(), &b"!"[..]].concat();
                *message = Message::from_stored(longer.into(), message.description_len());
            }
            _ => {}
        }
    }
}

#[track_caller]
fn is_found(bug: Bug, expected: &[Finding]) {
    let mut missing = expected.to_vec();
    for seed in 0..300 {
        // A journal that lies can also stop the broker, which is not what is to be shown.
        if let Ok(run) = catch_unwind(|| Run::play(seed, Some(bug)).findings) {
            missing.retain(|wanted| run.iter().all(|(found, _)| found != wanted));
        }
        if missing.is_empty() {
            return;
        }
    }
    panic!("{bug:?} never led to {missing:?}");
}

fn by_both(fault: Fault) -> [Finding; 2] {
    [Finding::Oracle(fault), Finding::Ledger(fault)]
}

#[test]
fn an_accept_before_the_sync_is_found() {
    is_found(Bug::AcceptsBeforeSync, &[Finding::Ledger(Fault::Lost)]);
}

#[test]
fn a_delivery_before_the_sync_is_found() {
    is_found(Bug::DeliversBeforeSync, &[Finding::Oracle(Fault::Invented)]);
}

#[test]
fn a_clock_that_runs_ahead_is_found() {
    is_found(Bug::ClockRunsAhead, &by_both(Fault::Early));
}

#[test]
fn swapped_deliveries_are_found() {
    is_found(Bug::SwapsDeliveries, &[Finding::Oracle(Fault::OutOfOrder)]);
}

#[test]
fn an_altered_message_is_found() {
    is_found(Bug::AltersMessages, &by_both(Fault::Altered));
}

#[test]
fn a_journal_that_drops_cancels_is_found() {
    let [oracle, ledger] = by_both(Fault::BroughtBack);
    let twice = Finding::Oracle(Fault::Duplicated);
    is_found(
        Bug::DropsCancels,
        &[oracle, ledger, twice, Finding::Unsound],
    );
}

#[test]
fn a_journal_that_drops_blocks_is_found() {
    is_found(Bug::DropsBlocks, &by_both(Fault::Lost));
}

#[test]
fn a_stored_duplicate_is_found() {
    is_found(Bug::ForgetsDeduplicationIds, &by_both(Fault::Invented));
}

#[test]
fn leftover_rows_are_found() {
    is_found(Bug::KeepsHistories, &[Finding::Leftover]);
}

#[test]
fn a_commit_without_some_of_its_work_is_found() {
    is_found(
        Bug::HidesDroppedWork,
        &[Finding::Oracle(Fault::Torn), Finding::Ledger(Fault::Lost)],
    );
}

#[test]
fn an_ignored_accept_after_a_detach_is_found() {
    is_found(
        Bug::IgnoresLateAccepts,
        &[Finding::Oracle(Fault::BroughtBack)],
    );
}
