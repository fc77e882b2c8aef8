//! Bounds what connections submit ahead of the broker, and slows senders when it must.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::broker::api::Command;

/// How many bytes of commands each line lets ahead of the broker. More would only lengthen turns.
const BYTES_AHEAD: usize = 1 << 20;
/// About forty small sends. Many senders of fewer are better off in line with their consumers, who
/// then get their messages in batches and not one by one.
const LEAST_BULK: usize = 32 << 10;
/// Senders must not go on paying for long for what the broker wrote of its own accord.
const LONGEST_LINE: Duration = Duration::from_millis(20);

/// A connection takes a permit for each byte that it submits. Bulk sends have a line of their own,
/// so that neither consumers nor light senders wait behind those who build a backlog.
#[derive(Clone)]
pub struct Lines {
    bulk: Arc<Semaphore>,
    others: Arc<Semaphore>,
}

impl Default for Lines {
    fn default() -> Self {
        let [bulk, others] = [(); 2].map(|()| Arc::new(Semaphore::new(BYTES_AHEAD)));
        Self { bulk, others }
    }
}

impl Lines {
    /// Where commands that weigh `bytes` wait, and how many permits they need.
    pub fn for_batch(&self, commands: &[Command], bytes: usize) -> (&Arc<Semaphore>, u32) {
        let line = match is_bulk(commands, bytes) {
            true => &self.bulk,
            false => &self.others,
        };
        (line, bytes.min(BYTES_AHEAD) as u32)
    }
}

pub fn is_bulk(commands: &[Command], bytes: usize) -> bool {
    bytes >= LEAST_BULK && has_sends(commands)
}

pub fn has_sends(commands: &[Command]) -> bool {
    (commands.iter()).any(|command| matches!(command, Command::Send { .. }))
}

/// Slows bulk senders, and nobody else, by keeping for a while the permits that their sends came with.
#[derive(Default)]
pub struct Throttle(VecDeque<(Instant, Vec<OwnedSemaphorePermit>)>);

impl Throttle {
    /// Keeps them for `time` after those that it has already.
    pub fn keep(&mut self, permits: Vec<OwnedSemaphorePermit>, time: Duration, now: Instant) {
        let from = self.0.back().map_or(now, |(until, _)| *until);
        let from = from.clamp(now, now + LONGEST_LINE);
        self.0.push_back((from + time, permits));
    }

    /// Gives back those whose time is up, and says how long it is until the next.
    pub fn release(&mut self, now: Instant) -> Option<Duration> {
        while self.0.pop_front_if(|(until, _)| *until <= now).is_some() {}
        self.0.front().map(|(until, _)| *until - now)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[test]
fn waits_add_up_and_permits_come_back_in_order() {
    let semaphore = Arc::new(Semaphore::new(10));
    let (mut throttle, start) = (Throttle::default(), Instant::now());
    let after = |millis| start + Duration::from_millis(millis);
    for count in [3, 4] {
        let permit = semaphore.clone().try_acquire_many_owned(count).unwrap();
        throttle.keep(vec![permit], Duration::from_millis(5), start);
    }
    let seen = [4, 5, 10].map(|millis| {
        let wait = throttle.release(after(millis));
        (wait.map(|it| it.as_millis()), semaphore.available_permits())
    });
    assert_eq!(seen, [(Some(1), 3), (Some(5), 6), (None, 10)]);
}

#[test]
fn only_bulk_sends_wait_for_bulk_sends() {
    use crate::broker::api::LinkId;
    let (lines, link) = (Lines::default(), LinkId(0));
    let send = || Command::Send {
        link,
        ticket: 0,
        transaction: None,
        content: Err(crate::message::Refusal::invalid_field("any")),
    };
    let take = |command, bytes| {
        let (line, permits) = lines.for_batch(&[command], bytes);
        line.clone().try_acquire_many_owned(permits).ok()
    };
    let kept = take(send(), 2 * BYTES_AHEAD);
    assert!(kept.is_some() && take(send(), LEAST_BULK).is_none());
    assert!(take(send(), LEAST_BULK - 1).is_some());
    assert!(take(Command::Written { link, weight: 1 }, LEAST_BULK).is_some());
}
