//! Routing, the schedule and dispatch: a state machine that takes the time and commands,
//! writes to a journal, and gives outputs and its next deadline.

mod address;
pub mod admin;
mod admission;
pub mod api;
mod blocking;
mod connections;
mod context;
mod damage;
mod directory;
mod foreign;
mod foresight;
mod inbox;
mod intake;
mod log;
mod naming;
mod outbox;
mod output_memory;
mod pinned;
mod place_set;
mod receivers;
mod recovery;
mod reload;
mod replication;
mod rights;
mod room;
mod routing;
mod schedule;
mod senders;
mod settlement;
mod store;
mod subscription;
mod temporary;
#[cfg(test)]
mod tests;
mod time;
mod transaction;
mod turn;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use rustc_hash::FxHashMap;

pub use outbox::{Mail, Mark};
pub use replication::{backlog_of, carrier_name};
pub use time::{Deadline, Now};
pub use turn::Turn;

use crate::config::Config;
use crate::journal::{AddressId, Deferring, Journal, Result, Shortage};
use api::{Command, ConnectionId, Output};
use context::{Context, answer_to};
use outbox::LinkKey;
use subscription::{ConsumerId, Subscription};

/// Its caller repeats [`Self::begin_turn`], any number of [`Self::handle`], and [`Self::end_turn`].
/// After an error it must not be used again.
pub struct Broker {
    config: Arc<Config>,
    cx: Context,
    directory: directory::Directory,
    connections: FxHashMap<ConnectionId, connections::Connection>,
    containers: HashMap<String, connections::Container>,
    senders: FxHashMap<LinkKey, senders::Sender>,
    receivers: FxHashMap<LinkKey, receivers::Receiver>,
    links_attached: u64,
    blocked_bytes: usize,
    transaction_bytes: usize,
    temporary: temporary::TemporarySpace,
    /// The address whose merge is under way.
    merging: Option<AddressId>,
    /// What this turn has added to schedules, as a budget counts it.
    newly_scheduled: usize,
    merging_owed: usize,
    /// Why the journal had no room, when it was last asked.
    shortage: Option<Shortage>,
    controls: admin::Controls,
    replication: replication::Replication,
    /// Where each connection comes from.
    peers: FxHashMap<ConnectionId, SocketAddr>,
}

impl Broker {
    /// `seed` decides retry jitter and the names of temporary addresses.
    pub fn open(
        config: Arc<Config>,
        journal: Box<dyn Journal>,
        now: Now,
        seed: u64,
    ) -> Result<Self> {
        let mut journal = Deferring::new(journal);
        let mut recovered = journal.recover()?;
        let controls = admin::Controls::from_iter(std::mem::take(&mut recovered.controls));
        let cx = Context {
            store: store::Store::new(journal, recovered.next_id),
            outbox: outbox::Outbox::default(),
            now,
            random: fastrand::Rng::with_seed(seed),
            departures: Vec::new(),
            meters: admin::Meters::new(now),
        };
        let mut broker = Self {
            config: controls.over(config),
            controls,
            replication: replication::Replication::new(seed, now),
            peers: FxHashMap::default(),
            cx,
            directory: directory::Directory::default(),
            connections: FxHashMap::default(),
            containers: HashMap::new(),
            senders: FxHashMap::default(),
            receivers: FxHashMap::default(),
            links_attached: 0,
            blocked_bytes: 0,
            transaction_bytes: 0,
            temporary: temporary::TemporarySpace::default(),
            merging: None,
            newly_scheduled: 0,
            merging_owed: 0,
            shortage: None,
        };
        broker.recover(recovered)?;
        broker.declare()?;
        Ok(broker)
    }

    pub fn handle(&mut self, connection: ConnectionId, command: Command) -> Result<()> {
        let key = |link| LinkKey { connection, link };
        match command {
            Command::Open {
                container_id,
                sole,
                user,
            } => self.open_connection(connection, container_id, sole, user),
            Command::ChangeRights { user } => self.change_rights(connection, user)?,
            Command::AttachProducer { link, target } => {
                self.attach(key(link), |broker| broker.attach_sender(key(link), *target))?
            }
            Command::AttachConsumer { link, source } => self.attach(key(link), |broker| {
                broker.attach_receiver(key(link), &source)
            })?,
            Command::Send {
                link,
                ticket,
                transaction,
                content,
                ..
            } => self.send(key(link), ticket, transaction, content)?,
            Command::Credit { link, limit, drain } => {
                if let Some((subscription, consumer, cx)) = self.consumer(key(link)) {
                    subscription.grant_credit(cx, consumer, limit, drain);
                }
            }
            Command::Written { link, weight } => {
                self.wake_for_room(connection);
                if let Some((subscription, consumer, cx)) = self.consumer(key(link)) {
                    subscription.written(cx, consumer, weight);
                }
            }
            Command::Buffered { bytes } => {
                self.cx.outbox.set_buffered(connection, bytes);
                self.wake_for_room(connection);
            }
            Command::Reload { link, tag, weight } => {
                if let Some((subscription, consumer, _)) = self.consumer(key(link)) {
                    subscription.request_reload(consumer, tag, weight);
                }
            }
            Command::Settle {
                link,
                tags,
                outcome,
                transaction,
                confirm,
            } => {
                self.settle_tags(key(link), tags.clone(), outcome, transaction)?;
                if confirm {
                    self.cx.store.must_sync = true;
                    self.cx
                        .outbox
                        .push(connection, Output::Confirmed { link, tags });
                }
            }
            Command::Declare { transaction } => {
                let result = self.declare_transaction(connection, transaction);
                self.cx.outbox.push(
                    connection,
                    Output::Declared {
                        transaction,
                        result,
                    },
                );
            }
            Command::Doom { transaction, cause } => self.doom(connection, Some(transaction), cause),
            Command::Discharge {
                transaction,
                commit,
            } => {
                let result = answer_to(self.discharge(connection, transaction, commit))?;
                self.cx.outbox.push(
                    connection,
                    Output::Discharged {
                        transaction,
                        result,
                    },
                );
            }
            Command::Detach { link, ending } => self.detach(key(link), ending)?,
            Command::Disconnect { lost } => self.close_connection(connection, lost)?,
        }
        Ok(())
    }

    fn consumer(&mut self, link: LinkKey) -> Option<(&mut Subscription, ConsumerId, &mut Context)> {
        let receiver = self.receivers.get(&link)?;
        Some((
            self.directory.subscription(receiver.subscription)?,
            receiver.consumer,
            &mut self.cx,
        ))
    }

    fn next_serial(&mut self) -> u64 {
        self.links_attached += 1;
        self.links_attached
    }
}
