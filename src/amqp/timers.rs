//! A connection's timeouts, all on the steady clock.

use crate::message::Millis;

/// A peer cannot make us send heartbeats more often than this.
const SHORTEST_HEARTBEAT: Millis = 10;

/// How long buffers that have grown are kept.
const TRIM_AFTER: Millis = 1000;

pub struct Timers {
    /// When the handshake or the close has taken too long.
    pub give_up_at: Option<Millis>,
    idle_timeout: Option<Millis>,
    heartbeat: Option<Millis>,
    /// No frame may come before our `open`, not even an empty one.
    has_sent_open: bool,
    last_heard: Millis,
    last_spoke: Millis,
    trim_at: Option<Millis>,
}

impl Timers {
    pub fn new(give_up_at: Millis) -> Self {
        Self {
            give_up_at: Some(give_up_at),
            idle_timeout: None,
            heartbeat: None,
            has_sent_open: false,
            last_heard: 0,
            last_spoke: 0,
            trim_at: None,
        }
    }

    /// The handshake is over. Either timeout can be 0, for none.
    pub fn open(&mut self, our_timeout: Millis, peer_timeout: Millis) {
        self.give_up_at = None;
        self.idle_timeout = (our_timeout > 0).then_some(our_timeout);
        self.heartbeat = (peer_timeout > 0).then(|| (peer_timeout / 2).max(SHORTEST_HEARTBEAT));
    }

    pub fn sent_open(&mut self) {
        self.has_sent_open = true;
    }

    /// Nothing more will be read.
    pub fn close(&mut self, give_up_at: Millis) {
        self.give_up_at = Some(give_up_at);
        self.idle_timeout = None;
    }

    /// Nothing more will be written.
    pub fn finish(&mut self) {
        (self.give_up_at, self.idle_timeout, self.heartbeat) = (None, None, None);
    }

    pub fn heard(&mut self, now: Millis) {
        self.last_heard = now;
        self.trim_at.get_or_insert(now + TRIM_AFTER);
    }

    pub fn spoke(&mut self, now: Millis) {
        self.last_spoke = now;
        self.trim_at.get_or_insert(now + TRIM_AFTER);
    }

    pub fn must_give_up(&self, now: Millis) -> bool {
        self.give_up_at.is_some_and(|at| at <= now)
    }

    pub fn peer_is_silent(&self, now: Millis) -> bool {
        self.silent_at().is_some_and(|at| at <= now)
    }

    pub fn heartbeat_is_due(&self, now: Millis) -> bool {
        self.heartbeat_at().is_some_and(|at| at <= now)
    }

    pub fn take_trim(&mut self, now: Millis) -> bool {
        self.trim_at.take_if(|at| *at <= now).is_some()
    }

    pub fn deadline(&self) -> Option<Millis> {
        let times = [
            self.give_up_at,
            self.silent_at(),
            self.heartbeat_at(),
            self.trim_at,
        ];
        times.into_iter().flatten().min()
    }

    fn silent_at(&self) -> Option<Millis> {
        Some(self.last_heard.saturating_add(self.idle_timeout?))
    }

    fn heartbeat_at(&self) -> Option<Millis> {
        Some(self.last_spoke + self.heartbeat.filter(|_| self.has_sent_open)?)
    }
}
