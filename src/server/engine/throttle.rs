//! Slows senders, and nobody else, by keeping for a while the permits that their sends came with.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use tokio::sync::OwnedSemaphorePermit;

/// Senders must not go on paying for long for what the broker wrote of its own accord.
const LONGEST_LINE: Duration = Duration::from_millis(20);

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
    let semaphore = std::sync::Arc::new(tokio::sync::Semaphore::new(10));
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
