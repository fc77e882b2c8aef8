//! A turn: fire what is due, take commands, serve the addresses that these touched, and commit once.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::admin::controls::Controls;
use super::api::{Command, ConnectionId, Ending, Outcome, Output};
use super::connections::attach::{Attach, position_lost};
use super::connections::connection::Connection;
use super::connections::{Connections, wake_for_window};
use super::context::{ADDRESS_COST, Budget, Context, MAX_WORK, answer_to};
use super::intake::transaction::Transactions;
use super::meters::Meters;
use super::outbox::{LinkKey, Mail, Mark, Outbox};
use super::postponed::Postponed;
use super::replication::peers::Peers;
use super::router::Router;
use super::store::Store;
use super::time::{Deadline, Now, earliest};
use super::{intake, prefetch, recovery};
use crate::config::Config;
use crate::journal::{AddressId, Commit, Journal, Pressure, Recovered, Result, Severity};
use crate::message::Millis;

/// Work for one turn, shared among the addresses. Each takes a millisecond or a few.
const FIRING: Budget = Budget(1024);
const EXPIRING: Budget = Budget(8192);
const SERVING: Budget = Budget(8192);
const RELEASING: Budget = Budget(8192);
/// What it costs to attach or detach a link, which can make or delete a subscription.
const LINK_COST: usize = 64;

/// What a turn leaves for its caller to do.
pub struct Turn {
    /// Above all that this turn has written.
    pub mark: Mark,
    pub commit: Commit,
    /// When each message that it made ready was due.
    pub fired: Vec<Millis>,
    pub mail: Vec<Mail>,
    /// When the next turn is needed, even if no command comes.
    pub next: Deadline,
}

/// Its caller repeats [`Self::begin_turn`], any number of [`Self::handle`], and [`Self::end_turn`].
/// After an error it must not be used again.
///
/// Each of its parts may be given those that are listed before it, and knows none that come after.
pub struct Broker {
    pub(super) cx: Context,
    pub(super) router: Router,
    pub(super) connections: Connections,
    pub(super) peers: Peers,
    pub(super) transactions: Transactions,
    pub(super) controls: Controls,
    postponed: Postponed,
    /// Whether the last turn spent all of its budget for firing.
    is_firing_in_bulk: bool,
    /// Whether this turn went on with a fan-out from before the wall clock stepped back.
    is_following_clock: bool,
}

impl Broker {
    /// `seed` decides retry jitter and the names of temporary addresses.
    pub fn open(
        config: Arc<Config>,
        (journal, mut recovered): (Journal, Recovered),
        now: Now,
        seed: u64,
    ) -> Result<Self> {
        let controls = Controls(recovered.controls.drain(..).collect());
        let mut cx = Context {
            config: controls.over(config),
            store: Store::new(journal, recovered.next_id),
            outbox: Outbox::default(),
            now,
            // It must fit an AMQP long.
            run: xxh3_64_with_seed(&now.wall.to_le_bytes(), seed) >> 1,
            random: fastrand::Rng::with_seed(seed),
            dead_letters: Vec::new(),
            meters: Meters::new(now),
            work: 0,
            fired: Vec::new(),
            is_congested: false,
        };
        let mut router = recovery::recover(&mut cx, recovered)?;
        controls.declare(&mut cx, &mut router)?;
        Ok(Self {
            cx,
            router,
            connections: Connections::default(),
            peers: Peers::default(),
            transactions: Transactions::default(),
            controls,
            postponed: Postponed::default(),
            is_firing_in_bulk: false,
            is_following_clock: false,
        })
    }

    pub fn begin_turn(&mut self, now: Now) -> Result<()> {
        let Self { cx, router, .. } = self;
        cx.now = now;
        router.disk.check(cx)?;
        // Firing copies, so it waits for consumers to free some disk space.
        let may_fire = !router.disk.is_short(Severity::Exhausted);
        self.is_following_clock = may_fire && router.follow_clock(cx, FIRING)?;
        let takers = router.directory.timers.start_round(now);
        prefetch::prefetch_due(cx, router)?;
        cx.store.begin_stage();
        // One message can be far more than an address's share, so the totals are limited too.
        let (mut fired, mut expired) = (0, 0);
        let firing = match self.is_firing_in_bulk {
            true => Budget(FIRING.0 / cx.congestion_factor()),
            false => FIRING,
        };
        while fired < firing.0
            && expired < EXPIRING.0
            && !cx.store.has_waited_enough()
            && let Some(id) = router.directory.timers.next_in_round()
        {
            fired += ADDRESS_COST;
            if may_fire {
                fired += router.fire(cx, id, firing.share(takers), |_| true)?;
            }
            if let Some(address) = router.directory.touch(id) {
                expired += address.expire(cx, EXPIRING.share(takers))?;
            }
        }
        self.is_firing_in_bulk = fired >= firing.0;
        cx.work = 0;
        cx.store.begin_stage();
        Ok(())
    }

    /// Names a turn's commands ahead of time. Leaving this out, or any command, costs only time.
    pub fn prefetch<'a>(
        &mut self,
        commands: impl Iterator<Item = (ConnectionId, &'a Command)>,
    ) -> Result<()> {
        prefetch::prefetch(&mut self.cx, &self.router, &self.connections, commands)?;
        self.cx.store.begin_stage();
        Ok(())
    }

    /// Carries the command out in this turn, or else in a later one that comes at once.
    pub fn handle(&mut self, connection: ConnectionId, command: Command) -> Result<()> {
        let is_too_much = self.cx.work >= MAX_WORK && command.can_be_costly()
            || self.cx.store.has_waited_enough() && command.may_read();
        if !is_too_much && !self.postponed.has(connection) {
            return self.carry_out(connection, command);
        }
        // Or it would be given what the links that end before it give back.
        if let Command::Detach { link, .. } = command
            && let Some(receiver) = (self.connections.receivers).get(&LinkKey { connection, link })
            && let Some(address) = self.router.directory.touch(receiver.subscription.0)
        {
            address.withdraw_credit(&mut self.cx, receiver.subscription.1, receiver.consumer);
        }
        if let Command::Disconnect { .. } = command {
            self.connections.note_leaving(connection);
        }
        (self.postponed).push_back(&mut self.cx.outbox, connection, command);
        Ok(())
    }

    /// Whether commands are left over from earlier turns.
    pub fn is_behind(&self) -> bool {
        !self.postponed.is_empty()
    }

    /// What was postponed goes after the new commands, which are most likely other clients'.
    fn resume(&mut self) -> Result<()> {
        self.cx.work = self.cx.work.min(MAX_WORK / 2);
        self.cx.store.begin_stage();
        while self.cx.work < MAX_WORK
            && !self.cx.store.has_waited_enough()
            && let Some((connection, command)) = self.postponed.pop(&mut self.cx.outbox)
        {
            self.cx.work += 1;
            self.carry_out(connection, command)?;
        }
        Ok(())
    }

    fn carry_out(&mut self, connection: ConnectionId, command: Command) -> Result<()> {
        let (cx, router) = (&mut self.cx, &mut self.router);
        let (connections, transactions) = (&mut self.connections, &mut self.transactions);
        let key = |link| LinkKey { connection, link };
        match command {
            // A client that reconnects must not be kept out by its own lost connection.
            Command::Open {
                ref container_id,
                sole,
                ..
            } if connections.is_about_to_be_free(container_id, sole) => {
                self.postponed.push_front(connection, command)
            }
            Command::Open {
                container_id,
                sole,
                user,
            } => {
                let new = Connection::new(cx, connection, container_id, user);
                connections.open(cx, new, sole);
            }
            Command::ChangeRights { user } => {
                if let Some(found) = connections.open.get_mut(&connection) {
                    found.user = user;
                    transactions.enforce_rights(router, found);
                    connections.enforce_rights(cx, router, connection)?;
                }
            }
            Command::AttachProducer { link, target } => {
                cx.work += LINK_COST;
                Attach::new(cx, router, connections, key(link)).sender(*target)?
            }
            Command::AttachConsumer { link, source } => {
                cx.work += LINK_COST;
                Attach::new(cx, router, connections, key(link)).receiver(&source)?
            }
            Command::Send {
                link,
                ticket,
                transaction,
                content,
            } => {
                let request = content.as_ref().ok().map(|(_, request)| request);
                let Some(reply) = connections.begin_send(key(link), ticket, request) else {
                    let cause = "a send came on a link that had ended";
                    transaction.inspect(|&id| transactions.doom((connection, id), cause));
                    return Ok(());
                };
                let send = match content {
                    Ok(content) => intake::check(cx, router, connections, reply.link, content),
                    Err(refusal) => Err(refusal.into()),
                };
                let Some(id) = transaction else {
                    return intake::send(cx, router, connections, reply, send);
                };
                let result = transactions.add_send(cx, id, reply, send);
                connections.answer(cx, router, reply, result)?;
            }
            Command::Credit { link, limit, drain } => {
                if let Some((subscription, consumer)) = connections.consumer(router, key(link)) {
                    subscription.grant_credit(cx, consumer, limit, drain);
                }
            }
            Command::Written { link, weight } => {
                wake_for_window(cx, router, connection);
                if let Some((subscription, consumer)) = connections.consumer(router, key(link)) {
                    subscription.written(cx, consumer, weight);
                }
            }
            Command::Buffered { bytes } => {
                cx.outbox.set_buffered(connection, bytes);
                wake_for_window(cx, router, connection);
            }
            Command::Reload { link, tag, weight } => {
                if let Some((subscription, consumer)) = connections.consumer(router, key(link)) {
                    subscription.request_reload(consumer, tag, weight);
                }
            }
            Command::Settle {
                link,
                mut tags,
                outcome,
                transaction,
                confirm,
            } => {
                // A transaction only notes the outcome.
                let costly =
                    Some(&outcome).filter(|it| **it != Outcome::Accepted && transaction.is_none());
                if (costly.is_some() || tags.size_hint().0 > MAX_WORK)
                    && let Some((subscription, id)) = connections.consumer(router, key(link))
                    && let Some(first_left) = subscription.afford(cx, id, &tags, costly)
                {
                    let rest = Command::Settle {
                        link,
                        tags: first_left..=*tags.end(),
                        outcome: outcome.clone(),
                        transaction,
                        confirm,
                    };
                    self.postponed.push_front(connection, rest);
                    tags = *tags.start()..=first_left - 1;
                }
                // A release loses nothing, since its message has gone back anyway.
                let needed = tags.size_hint().0 * usize::from(outcome != Outcome::Released);
                let (settled, transacted) = ((tags.clone(), outcome), transaction.is_some());
                let taken = connections.take_deliveries(cx, router, key(link), settled, transacted);
                match (transaction, taken) {
                    (Some(id), taken) => {
                        transactions.add_settlement(cx, router, (connection, id), taken, needed)?
                    }
                    (None, Some(taken)) => taken.apply(cx, router)?,
                    (None, None) => {}
                }
                if confirm {
                    cx.store.journal.promise();
                    cx.outbox.push(connection, Output::Confirmed { link, tags });
                }
            }
            Command::Declare { transaction } => {
                let result = transactions.declare(cx, connections, (connection, transaction));
                let output = Output::Declared {
                    transaction,
                    result,
                };
                cx.outbox.push(connection, output);
            }
            Command::Doom { transaction, cause } => {
                transactions.doom((connection, transaction), cause)
            }
            Command::Discharge {
                transaction,
                commit,
            } => {
                let result = answer_to(match commit {
                    true => transactions.commit(cx, router, connections, (connection, transaction)),
                    false => transactions.roll_back(cx, router, (connection, transaction)),
                })?;
                let output = Output::Discharged {
                    transaction,
                    result,
                };
                cx.outbox.push(connection, output);
            }
            Command::Detach { link, ending } => {
                cx.work += LINK_COST;
                connections.detach(cx, router, key(link), ending)?
            }
            Command::Disconnect { lost } => {
                transactions.roll_back_all(cx, router, connection)?;
                let ending = match lost {
                    true => Ending::Failed,
                    false => Ending::Suspended,
                };
                connections.close(cx, router, connection, ending)?;
            }
        }
        Ok(())
    }

    pub fn end_turn(&mut self) -> Result<Turn> {
        self.resume()?;
        let is_behind = self.is_behind();
        let (cx, router, connections) = (&mut self.cx, &mut self.router, &mut self.connections);
        let pinned = cx.store.pinned.sweep();
        for waiter in cx.outbox.share_memory(pinned, cx.now.steady) {
            router.directory.wake(waiter);
        }
        cx.store.fetch_awaited()?;
        cx.store.begin_stage();
        for_each_busy(router, SERVING, |router, id, budget| {
            intake::unblock(cx, router, connections, id, budget)?;
            let Some(address) = router.directory.touch(id) else {
                return Ok(());
            };
            let mut overrun = address.advance(cx, budget)?.into_iter();
            overrun.try_for_each(|link| connections.end_link(cx, router, link, position_lost()))
        })?;
        self.peers.attach_backlogs(cx, router, connections)?;
        router.move_dead_letters(cx)?;
        cx.store.begin_stage();
        for_each_busy(router, RELEASING, |router, id, budget| {
            match router.save(cx, id, budget)? {
                true => connections.delete_address(cx, router, id),
                false => Ok(()),
            }
        })?;
        cx.store.begin_stage();
        router.merge(cx)?;
        router.directory.rest();

        let mark = Mark(cx.store.next_id());
        let commit = cx.store.commit(cx.now.steady)?;
        cx.is_congested = matches!(commit.pressure, Pressure::Tables(..) | Pressure::Full(_));
        let has_work = self.is_following_clock
            || !router.directory.busy().is_empty()
            || router.needs_merging().is_some();
        let timers = router.directory.timers.next();
        let steady = earliest(timers.steady, cx.outbox.end_turn(cx.now.steady));
        let steady = earliest(steady, cx.store.journal.deadline());
        let next = Deadline {
            wall: timers.wall,
            steady: earliest(steady, has_work.then_some(cx.now.steady)),
        };
        Ok(Turn {
            mark,
            commit,
            fired: std::mem::take(&mut cx.fired),
            mail: cx.outbox.take(),
            next: (router.disk.deadline(cx, next)).or_sooner(Deadline {
                wall: None,
                steady: is_behind.then_some(cx.now.steady),
            }),
        })
    }

    pub fn journal(&mut self) -> &mut Journal {
        &mut self.cx.store.journal
    }
}

/// Gives each its share of the budget. Includes the addresses that become busy on the way.
fn for_each_busy(
    router: &mut Router,
    budget: Budget,
    mut work: impl FnMut(&mut Router, AddressId, Budget) -> Result<()>,
) -> Result<()> {
    let share = budget.share(router.directory.busy().len());
    let mut index = 0;
    while let Some(&id) = router.directory.busy().get(index) {
        work(router, id, share)?;
        index += 1;
    }
    Ok(())
}
