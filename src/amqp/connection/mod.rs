//! The server's end of a connection.
//!
//! Its driver repeats: add to the input or hand over the broker's outputs, call
//! [`Connection::advance`], submit the commands, then write the output.

mod frames;
mod login;

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::context::{Context, Now, OUTPUT_TARGET, SMALL_OUTPUT_TARGET};
use super::fault::Fault;
use super::handshake::{Handshake, Mechanisms};
use super::open::{write_close, write_open};
use super::outgoing::Outgoing;
use super::pace::{Buffered, STALLED_AFTER};
use super::session::Session;
use super::timers::Timers;
use crate::access::{Credentials, User};
use crate::broker::api::{Command, Ending, Output, UNREPORTED_WEIGHT};
use crate::config::Limits;
use crate::message::{Condition, Millis, Refusal};

/// Nothing is read while this much waits for the socket. Deliveries alone stay below it.
const OUTPUT_LIMIT: usize = 4 * OUTPUT_TARGET;

/// Reads start small, and grow while they fill their buffer.
const SMALLEST_READ: usize = 2 * 1024;
const LARGEST_READ: usize = 256 * 1024;

/// How long a `close` waits for the broker's last answers.
const CLOSE_TIMEOUT: Millis = 5000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Handshake(Handshake),
    AwaitingOpen,
    /// The broker has yet to say whether the peer may connect.
    Opening,
    Open,
    /// Our `close` waits until the broker has answered all that it was asked.
    Closing {
        lost: bool,
    },
    Finished,
}

impl Phase {
    fn after(handshake: Handshake) -> Self {
        match handshake {
            Handshake::Done => Self::AwaitingOpen,
            next => Self::Handshake(next),
        }
    }
}

pub struct Connection {
    cx: Context,
    phase: Phase,
    container_id: String,
    mechanisms: Mechanisms,
    /// What the driver has yet to check.
    credentials: Option<Credentials>,
    user: Option<User>,
    timers: Timers,
    input: Vec<u8>,
    read_size: usize,
    /// The next frame cannot be handled until the broker has answered.
    blocked: bool,
    /// The last [`Output::Hold`].
    is_held: bool,
    /// Bytes of input that have been handled and not passed on: in commands, or unfinished.
    handled: usize,
    /// How many commands were last taken, which is a good guess at how many there will be.
    last_batch: usize,
    buffered: Buffered,
    /// [`Output::Reclaim`] has come, and has not been acted on.
    must_reclaim: bool,
    /// When it last came.
    reclaimed_at: Option<Millis>,
    /// Whether even a small write is to be reported now.
    owes_report: bool,
    channel_max: u16,
    sessions: FxHashMap<u16, Session>,
    /// The sessions with deliveries to send.
    turns: VecDeque<u16>,
    /// What the peer's `open` will be answered with, if it is not welcome.
    refusal: Option<Fault>,
    fault: Option<Fault>,
}

impl Connection {
    pub fn new(limits: Limits, mechanisms: Mechanisms, now: Now) -> Self {
        Self {
            phase: Phase::Handshake(Handshake::AnyHeader),
            container_id: env!("CARGO_PKG_NAME").into(),
            mechanisms,
            credentials: None,
            user: None,
            timers: Timers::new(now.steady.saturating_add(limits.handshake_timeout)),
            cx: Context::new(limits, now),
            input: Vec::new(),
            read_size: SMALLEST_READ,
            blocked: false,
            is_held: false,
            handled: 0,
            last_batch: 0,
            buffered: Buffered::default(),
            must_reclaim: false,
            reclaimed_at: None,
            owes_report: false,
            channel_max: 0,
            sessions: FxHashMap::default(),
            turns: VecDeque::new(),
            refusal: None,
            fault: None,
        }
    }

    /// What our `open` calls this broker.
    pub fn with_container_id(self, container_id: String) -> Self {
        Self {
            container_id,
            ..self
        }
    }

    /// Lets the peer get as far as its `open`, so that it can be told why it is turned away.
    pub fn refuse(&mut self, fault: Fault) {
        self.refusal = Some(fault);
    }

    /// The input, to append to, and the output, to take from the front of.
    pub fn buffers(&mut self) -> (&mut Vec<u8>, &mut Outgoing) {
        self.input.reserve(self.read_size);
        (&mut self.input, &mut self.cx.out)
    }

    /// False while the broker or the peer has yet to take what earlier input caused.
    pub fn wants_input(&self) -> bool {
        !matches!(
            self.phase,
            Phase::Handshake(Handshake::Checking { .. }) | Phase::Closing { .. } | Phase::Finished
        ) && !self.waits_for_broker()
            && self.cx.out.len() < OUTPUT_LIMIT
    }

    /// To be called when the input has been added to.
    pub fn on_input(&mut self, now: Now) {
        self.timers.heard(now.steady);
        self.cx.commands.reserve(self.last_batch);
        if self.input.len() >= self.read_size {
            self.read_size = (self.read_size * 4).min(LARGEST_READ);
        }
    }

    #[inline]
    pub fn on_output(&mut self, output: Output) {
        let attachment = match &output {
            _ if self.phase == Phase::Finished => return,
            Output::Opened(result) => return self.on_opened(result.clone()),
            Output::Evicted => {
                return self.shut_down(Fault::forced("an operator closed the connection"));
            }
            Output::Hold(is_held) => return self.is_held = *is_held,
            Output::Reclaim => return self.must_reclaim = true,
            Output::Deliver(delivery) => self.cx.attachments.get(&delivery.link),
            Output::Attached { link, .. }
            | Output::Refused { link, .. }
            | Output::Sent { link, .. }
            | Output::Reloaded { link, .. }
            | Output::Drained { link, .. }
            | Output::Confirmed { link, .. }
            | Output::Detached { link, .. } => self.cx.attachments.get(link),
            Output::Declared { transaction, .. } | Output::Discharged { transaction, .. } => {
                self.cx.transactions.coordinator(*transaction)
            }
        };
        if let Some(&attachment) = attachment {
            self.with_session(attachment.channel, |session, cx| {
                session.with_link(attachment.handle, cx, |link, port| {
                    link.on_output(output, port)
                });
            });
        }
    }

    /// Does all that the input, the broker's outputs and the time allow.
    pub fn advance(&mut self, now: Now) {
        self.cx.now = now;
        if self.waits_for_broker() {
            // The peer is not silent; we are not listening.
            self.timers.heard(now.steady);
        }
        if self.phase == Phase::Open
            && let Some(bytes) = self.buffered.observe(self.cx.out.len())
        {
            self.cx.commands.push(Command::Buffered { bytes });
        }
        self.read_input();
        if let Some(fault) = self.cx.unwritable.clone() {
            self.close(Ending::Failed, Some(fault));
        }
        self.check_timers(now.steady);
        self.set_output_target(now.steady);
        self.transmit();
        if std::mem::take(&mut self.must_reclaim) {
            self.reclaim();
        }
        if let Phase::Closing { lost } = self.phase
            && (self.cx.is_settled() || self.timers.must_give_up(now.steady))
        {
            write_close(self.fault.as_ref(), false, &mut self.cx);
            self.finish(lost);
        }
        if self.cx.out.is_empty() && self.timers.heartbeat_is_due(now.steady) {
            self.cx.frame(0, |_| {});
        }
        if !self.cx.out.is_empty() {
            self.timers.spoke(now.steady);
        }
    }

    /// When [`Self::advance`] must be called at the latest, on the steady clock.
    pub fn deadline(&self) -> Option<Millis> {
        self.timers.deadline()
    }

    /// If there are commands, the memory that they occupy; 0 unless they came of the peer's input.
    pub fn commands_weight(&self) -> Option<usize> {
        let weight = match self.handled.saturating_sub(self.cx.unfinished) {
            0 => 0,
            input => input + size_of_val(&self.cx.commands[..]),
        };
        self.has_commands().then_some(weight)
    }

    /// The bytes of input that are kept here, in whatever form.
    pub fn input_held(&self) -> usize {
        self.input.len() + self.cx.unfinished + self.commands_weight().unwrap_or(0)
    }

    /// How many sessions, links and transactions there are.
    pub fn endpoints(&self) -> usize {
        self.sessions.len() + self.cx.handles + self.cx.transactions.len()
    }

    /// Whether all connections together have reached `max_total_links`.
    pub fn set_crowded(&mut self, is_crowded: bool) {
        self.cx.is_crowded = is_crowded;
    }

    /// The driver has not been reading, so the peer may well have spoken.
    pub fn excuse_silence(&mut self, now: Now) {
        self.timers.heard(now.steady);
    }

    pub fn commands(&self) -> &[Command] {
        &self.cx.commands
    }

    pub fn take_commands(&mut self) -> Vec<Command> {
        self.handled = self.cx.unfinished;
        self.last_batch = self.cx.commands.len();
        self.owes_report = false;
        std::mem::take(&mut self.cx.commands)
    }

    /// Closes the connection once the peer has the answers to what it has sent.
    pub fn shut_down(&mut self, fault: Fault) {
        self.close(Ending::Interrupted, Some(fault));
    }

    /// Closes the connection without waiting for a broker that is gone.
    pub fn abort(&mut self, fault: Fault) {
        self.shut_down(fault);
        if !self.is_finished() {
            self.timers.close(self.cx.now.steady);
        }
    }

    /// The socket is gone.
    pub fn on_lost(&mut self) {
        match self.phase {
            Phase::Finished => {}
            Phase::Closing { lost } => self.finish(lost),
            _ => {
                self.end_sessions(Ending::Failed);
                self.finish(true);
            }
        }
    }

    /// Whether [`Command::Disconnect`] has been given, and only the output is left to write.
    pub fn is_finished(&self) -> bool {
        self.phase == Phase::Finished
    }

    /// Why we ended the connection, if we did.
    pub fn fault(&self) -> Option<&Fault> {
        self.fault.as_ref()
    }

    /// News of a small write is not worth waking the broker for, and goes with the next command.
    fn has_commands(&self) -> bool {
        match self.cx.commands[..] {
            [] => false,
            [Command::Written { weight, .. }] => weight >= UNREPORTED_WEIGHT || self.owes_report,
            _ => true,
        }
    }

    fn waits_for_broker(&self) -> bool {
        self.blocked || self.is_held || self.phase == Phase::Opening || self.has_commands()
    }

    fn on_opened(&mut self, result: Result<(), Refusal>) {
        match result {
            _ if self.phase != Phase::Opening => {}
            Ok(()) => {
                write_open(&self.container_id, false, &mut self.cx);
                self.timers.sent_open();
                self.phase = Phase::Open;
            }
            Err(refusal) => {
                let id_is_taken = refusal.condition == Condition::InvalidField;
                self.turn_away(Some(refusal.into()), id_is_taken);
            }
        }
    }

    fn check_timers(&mut self, now: Millis) {
        if self.timers.must_give_up(now) {
            let limit = self.cx.limits.handshake_timeout;
            let fault =
                Fault::over_limit(format!("the connection was not opened within {limit} ms"));
            self.close(Ending::Failed, Some(fault));
        } else if self.timers.peer_is_silent(now) {
            let limit = self.cx.limits.idle_timeout;
            let fault = Fault::over_limit(format!("nothing was received for {limit} ms"));
            self.close(Ending::Failed, Some(fault));
        }
        if self.timers.take_trim(now) {
            (self.read_size, self.last_batch) = (SMALLEST_READ, 0);
            self.input.shrink_to(self.input.len() + SMALLEST_READ);
            self.cx.trim();
            self.sessions.values_mut().for_each(Session::trim);
        }
    }

    fn set_output_target(&mut self, now: Millis) {
        if self.must_reclaim {
            self.reclaimed_at = Some(now);
        }
        self.cx.output_target = match self.reclaimed_at {
            Some(at) if now < at + STALLED_AFTER => SMALL_OUTPUT_TARGET,
            _ => OUTPUT_TARGET,
        };
    }

    fn reclaim(&mut self) {
        self.owes_report = true;
        let mut channels: Vec<u16> = self.sessions.keys().copied().collect();
        channels.sort_unstable();
        for channel in channels {
            self.with_session(channel, Session::reclaim);
        }
    }

    fn transmit(&mut self) {
        while self.cx.out.len() < self.cx.output_target
            && let Some(channel) = self.turns.pop_front()
        {
            self.with_session(channel, |session, cx| {
                session.listed = false;
                session.transmit(cx);
            });
        }
    }

    /// Acts on a session, and then sees to what follows: its end, or a turn to send.
    #[inline]
    fn with_session(&mut self, channel: u16, act: impl FnOnce(&mut Session, &mut Context)) {
        let Some(session) = self.sessions.get_mut(&channel) else {
            return;
        };
        act(session, &mut self.cx);
        if session.is_finished() {
            self.sessions.remove(&channel);
            self.turns.retain(|&turn| turn != channel);
        } else if !session.listed && session.can_transmit() {
            session.listed = true;
            self.turns.push_back(channel);
        }
    }

    fn close(&mut self, ending: Ending, fault: Option<Fault>) {
        match self.phase {
            Phase::Handshake(_) => {
                self.fault = fault;
                self.finish(true);
            }
            Phase::AwaitingOpen | Phase::Opening => self.turn_away(fault, false),
            Phase::Open => {
                self.fault = fault;
                self.phase = Phase::Closing {
                    lost: ending == Ending::Failed,
                };
                self.timers.close(self.cx.now.steady + CLOSE_TIMEOUT);
                self.end_sessions(ending);
            }
            Phase::Closing { .. } | Phase::Finished => {}
        }
    }

    /// A `close` can only follow an `open`.
    fn turn_away(&mut self, fault: Option<Fault>, blame_container_id: bool) {
        write_open(&self.container_id, true, &mut self.cx);
        write_close(fault.as_ref(), blame_container_id, &mut self.cx);
        self.fault = fault;
        self.finish(true);
    }

    fn end_sessions(&mut self, ending: Ending) {
        for session in self.sessions.values_mut() {
            session.end(ending, None, &mut self.cx);
        }
    }

    fn finish(&mut self, lost: bool) {
        self.phase = Phase::Finished;
        self.timers.finish();
        self.sessions.clear();
        self.cx.commands.push(Command::Disconnect { lost });
    }
}
