//! Moves messages from a peer's backlogs to one connection with that peer.
//!
//! A message leaves its backlog when the peer accepts it. A refusal holds up only its own
//! topic, which is tried again from that message on.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use rustc_hash::FxHashMap;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::Instant;

use super::Backoff;
use super::lane::{Lane, State};
use crate::amqp::outcome::WireOutcome;
use crate::amqp::runs::{Run, Runs};
use crate::broker::api::{Command, ConnectionId, Delivery, LinkId, Outcome, Output};
use crate::broker::{backlog_of, carrier_name};
use crate::dial::{Change, Connection, Error, Event, Link};
use crate::server::engine::Handle;

/// Messages are encoded only while less than this waits for the socket.
const OUTPUT_TARGET: usize = 256 << 10;

/// The carrier's connection to its own broker.
struct Local {
    broker: Handle,
    id: ConnectionId,
    outputs: UnboundedReceiver<Vec<Output>>,
    commands: Vec<Command>,
}

impl Local {
    fn submit(&mut self) {
        if !self.commands.is_empty() {
            let commands = std::mem::take(&mut self.commands);
            self.broker.submit(self.id, commands, None);
        }
    }

    fn grant(&mut self, link: LinkId, limit: u64, drain: bool) {
        self.commands.push(Command::Credit { link, limit, drain });
    }

    fn settle(&mut self, link: LinkId, tags: std::ops::RangeInclusive<u64>, outcome: Outcome) {
        self.commands.push(Command::Settle {
            link,
            tags,
            outcome,
            transaction: None,
            confirm: false,
        });
    }

    fn written(&mut self, delivery: &Delivery) {
        match self.commands.last_mut() {
            Some(Command::Written { link, weight }) if *link == delivery.link => {
                *weight += delivery.weight();
            }
            _ => self.commands.push(Command::Written {
                link: delivery.link,
                weight: delivery.weight(),
            }),
        }
    }
}

/// However the task ends, what the peer has not accepted goes back in place.
impl Drop for Local {
    fn drop(&mut self) {
        self.commands.push(Command::Disconnect { lost: false });
        self.submit();
    }
}

pub struct Carrier {
    local: Local,
    remote: Connection,
    producer_name: String,
    lanes: FxHashMap<LinkId, Lane>,
    lanes_by_link: FxHashMap<Link, LinkId>,
    unsent: VecDeque<Delivery>,
    sent: u64,
    /// From delivery ids there to tags here.
    unanswered: Runs<LinkId>,
    retries: BTreeSet<(Instant, LinkId)>,
    /// Why each lane was last refused, until it gets through again.
    troubles: BTreeMap<LinkId, String>,
    has_news: bool,
}

impl Carrier {
    pub async fn open(
        broker: &Handle,
        remote: Connection,
        own_name: &str,
        peer: &str,
    ) -> Result<Self, Error> {
        let (id, outputs) = broker.connect(remote.address());
        let local = Local {
            broker: broker.clone(),
            id,
            outputs,
            commands: Vec::new(),
        };
        let producer_name = carrier_name(own_name, peer);
        let peer = peer.to_owned();
        let opened = broker.call(move |broker| broker.open_carrier(id, &peer));
        opened.await.map_err(std::io::Error::other)?;
        Ok(Self {
            local,
            remote,
            producer_name,
            lanes: FxHashMap::default(),
            lanes_by_link: FxHashMap::default(),
            unsent: VecDeque::new(),
            sent: 0,
            unanswered: Runs::default(),
            retries: BTreeSet::new(),
            troubles: BTreeMap::new(),
            has_news: false,
        })
    }

    /// Returns when a topic is held up or gets through again, with what is now wrong.
    pub async fn run_until_news(&mut self) -> Result<Option<String>, Error> {
        while !std::mem::take(&mut self.has_news) {
            let until_retry = self.retries.first().map_or(Duration::MAX, |(at, _)| {
                at.saturating_duration_since(Instant::now())
            });
            tokio::select! {
                exchanged = self.remote.exchange(until_retry) => exchanged?,
                outputs = self.local.outputs.recv() => {
                    let outputs = outputs.ok_or_else(|| ended("the broker has stopped"))?;
                    outputs.into_iter().try_for_each(|output| self.on_output(output))?;
                }
            }
            self.read()?;
            self.retry()?;
            self.send();
            self.local.submit();
        }
        let first = self.troubles.values().next();
        Ok(first.map(|first| match self.troubles.len() - 1 {
            0 => first.clone(),
            others => format!("{first} (and {others} more)"),
        }))
    }

    fn on_output(&mut self, output: Output) -> Result<(), Error> {
        match output {
            Output::Deliver(delivery) => {
                if let Some(lane) = self.lanes.get_mut(&delivery.link) {
                    lane.received = delivery.tag + 1;
                    match lane.state {
                        State::Sending(_) => self.unsent.push_back(delivery),
                        State::Draining | State::Resting => self.local.written(&delivery),
                    }
                }
            }
            Output::Attached { link, node } => {
                let backlog = node.address.as_ref().and_then(|(name, _)| backlog_of(name));
                if let Some((_, topic)) = backlog {
                    self.lanes.insert(link, Lane::new(topic));
                    self.retries.insert((Instant::now(), link));
                }
            }
            Output::Drained { link, limit } => match self.lanes.get_mut(&link) {
                Some(lane) if limit == 0 => {
                    (lane.state, lane.passed) = (State::Resting, lane.received);
                    let at = Instant::now() + lane.backoff.next();
                    self.retries.insert((at, link));
                }
                // There was no message to try the new link with.
                Some(lane) if lane.received < limit => self.recover(link),
                _ => {}
            },
            Output::Detached { link, .. } => {
                self.stop_sending(link)?;
                self.lanes.remove(&link);
                self.has_news |= self.troubles.remove(&link).is_some();
            }
            Output::Opened(Err(refusal)) | Output::Refused { refusal, .. } => {
                return Err(ended(&refusal.description));
            }
            Output::Evicted => return Err(ended("an operator closed the connection")),
            _ => {}
        }
        Ok(())
    }

    fn read(&mut self) -> Result<(), Error> {
        let mut answers = Vec::new();
        self.remote.read(|event| match event {
            Event::Disposition(answer) => {
                let outcome = answer.state.outcome.as_ref().map(WireOutcome::to_static);
                answers.extend(outcome.map(|outcome| (answer.first, answer.last, outcome)));
                Ok(())
            }
            Event::Transfer(..) => Err(Error::protocol("it sent on a link that it receives on")),
        })?;
        for (first, last, outcome) in answers {
            // Delivery ids are the low 32 bits of our count.
            let widened =
                |id| (self.sent).saturating_sub((self.sent as u32).wrapping_sub(id).into());
            let ids = widened(first)..=widened(last);
            while let Some(run) = self.unanswered.take(&ids) {
                self.on_answer(&run, &outcome)?;
            }
        }
        for change in self.remote.take_changes() {
            let (Change::Credit(link) | Change::Ended(link, _)) = change;
            match (self.lanes_by_link.get(&link), change) {
                (Some(&id), Change::Credit(_)) => self.pass_on_credit(id),
                (Some(&id), Change::Ended(_, cause)) => self.hold_up(id, &cause)?,
                (None, _) => {}
            }
        }
        Ok(())
    }

    fn on_answer(&mut self, run: &Run<LinkId>, outcome: &WireOutcome) -> Result<(), Error> {
        let cause = match outcome {
            WireOutcome::Accepted => {
                (self.local).settle(run.detail, run.partners(), Outcome::Accepted);
                self.recover(run.detail);
                return Ok(());
            }
            WireOutcome::Rejected(Some(it)) => it.description.as_ref().unwrap_or(&it.condition),
            _ => "it gave no reason",
        };
        self.hold_up(run.detail, &Error::Refused(cause.into()))
    }

    fn pass_on_credit(&mut self, id: LinkId) {
        let Some(lane) = self.lanes.get(&id) else {
            return;
        };
        let State::Sending(link) = lane.state else {
            return;
        };
        let credit = u64::from(self.remote.credit(link));
        if !self.troubles.contains_key(&id) {
            self.local.grant(id, lane.passed + credit, false);
        } else if credit > 0 {
            // One message is enough to learn whether the peer still refuses.
            self.local.grant(id, lane.passed + 1, true);
        }
    }

    fn recover(&mut self, id: LinkId) {
        if let Some(lane) = self.lanes.get_mut(&id)
            && matches!(lane.state, State::Sending(_))
            && self.troubles.remove(&id).is_some()
        {
            lane.backoff = Backoff::default();
            self.has_news = true;
            self.pass_on_credit(id);
        }
    }

    /// Gives back all that the peer has not accepted of one topic.
    fn hold_up(&mut self, id: LinkId, cause: &Error) -> Result<(), Error> {
        self.stop_sending(id)?;
        self.local.grant(id, 0, true);
        self.local.settle(id, 0..=u64::MAX, Outcome::Unsent);
        if let Some(lane) = self.lanes.get(&id) {
            let trouble = format!("topic {:?}: {cause}", lane.topic);
            self.troubles.insert(id, trouble);
            self.has_news = true;
        }
        Ok(())
    }

    fn stop_sending(&mut self, id: LinkId) -> Result<(), Error> {
        let lane = self.lanes.get_mut(&id);
        let old = lane.map(|lane| std::mem::replace(&mut lane.state, State::Draining));
        let Some(State::Sending(link)) = old else {
            return Ok(());
        };
        self.lanes_by_link.remove(&link);
        self.unanswered.forget(&id);
        let dropped = self.unsent.iter().filter(|delivery| delivery.link == id);
        dropped.for_each(|delivery| self.local.written(delivery));
        self.unsent.retain(|delivery| delivery.link != id);
        self.remote.detach(link)
    }

    fn retry(&mut self) -> Result<(), Error> {
        while let Some(&(at, id)) = self.retries.first()
            && at <= Instant::now()
        {
            self.retries.pop_first();
            if let Some(lane) = self.lanes.get_mut(&id) {
                let link = self.remote.attach(lane.attach(&self.producer_name))?;
                lane.state = State::Sending(link);
                self.lanes_by_link.insert(link, id);
            }
        }
        Ok(())
    }

    fn send(&mut self) {
        while self.remote.unwritten_bytes() < OUTPUT_TARGET
            && let Some(delivery) = self.unsent.front()
            && let Some(lane) = self.lanes.get_mut(&delivery.link)
            && let State::Sending(link) = lane.state
            && self.remote.can_send(link)
        {
            self.remote
                .send(link, None, delivery.record.message.encoded());
            self.unanswered.add(Run {
                first: self.sent,
                partner: delivery.tag,
                len: 1,
                detail: delivery.link,
            });
            self.sent += 1;
            lane.passed = delivery.tag + 1;
            self.local.written(delivery);
            self.unsent.pop_front();
        }
    }
}

/// The end of the connection to our own broker.
fn ended(cause: &str) -> Error {
    std::io::Error::other(cause).into()
}
