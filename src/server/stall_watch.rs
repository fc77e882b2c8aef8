//! Tells clients why the broker does not answer, when its journal has stalled for long.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep};

use crate::amqp::Fault;
use crate::journal::Stalls;

/// A connection that opened or asked for something this recently may be waiting for an answer.
const RECENTLY: Duration = Duration::from_secs(10);
const INTERVAL: Duration = Duration::from_secs(1);

/// Idle connections are left to wait, since an error would gain them nothing.
pub struct StallWatch {
    stalls: Stalls,
    last_asked: Instant,
    /// Kept between turns of the connection's loop, which would else join a waiting list each time.
    stall: BoxFuture<'static, &'static str>,
}

impl StallWatch {
    pub fn new(stalls: Stalls) -> Self {
        Self {
            stall: next_stall(&stalls),
            stalls,
            last_asked: Instant::now(),
        }
    }

    /// Why a new connection is turned away, if it is.
    pub fn refusal(&self) -> Option<Fault> {
        self.stalls.long().now_or_never().map(Fault::forced)
    }

    pub fn note_request(&mut self) {
        self.last_asked = Instant::now();
    }

    /// Safe to cancel.
    pub async fn expired(&mut self) -> Fault {
        loop {
            let cause = (&mut self.stall).await;
            self.stall = next_stall(&self.stalls);
            if self.last_asked.elapsed() < RECENTLY {
                return Fault::forced(cause);
            }
        }
    }
}

fn next_stall(stalls: &Stalls) -> BoxFuture<'static, &'static str> {
    let stall = stalls.long();
    sleep(INTERVAL).then(|()| stall).boxed()
}
