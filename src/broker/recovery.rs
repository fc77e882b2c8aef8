//! Rebuilds the broker from its journal, and creates what the configuration declares.

use rustc_hash::FxHashMap;

use super::Broker;
use super::address::Address;
use super::inbox::Inbox;
use crate::journal::{
    AddressId, Change, InboxBlock, Recovered, Result, SubscriptionId, SubscriptionRow,
};
use crate::message::Kind;

impl Broker {
    pub(super) fn recover(&mut self, recovered: Recovered) -> Result<()> {
        self.cx.store.sequence_base = recovered.sequence_base;
        let mut unmerged: FxHashMap<AddressId, Vec<_>> = FxHashMap::default();
        for block in recovered.unmerged_blocks {
            unmerged.entry(block.address).or_default().push(block);
        }
        let mut temporary = Vec::new();
        for (row, totals) in recovered.addresses {
            temporary.extend(row.temporary.then_some(row.id));
            let blocks = unmerged.remove(&row.id).unwrap_or_default();
            self.directory.insert(Address::load(
                &mut self.cx,
                &self.config,
                row,
                totals,
                &blocks,
            )?);
        }
        self.recover_inbox(recovered.inbox)?;
        self.recover_routes();
        for row in recovered.subscriptions {
            if row.durable {
                self.directory
                    .add_subscription(&mut self.cx, &self.config, row, None)?;
            } else {
                self.cx.store.write(Change::DropSubscription(row.id))?;
            }
        }
        temporary
            .into_iter()
            .try_for_each(|id| self.directory.delete(&mut self.cx, id))
    }

    /// The first commit deletes these blocks, and saves their messages anew.
    fn recover_inbox(&mut self, blocks: Vec<InboxBlock>) -> Result<()> {
        let store = &mut self.cx.store;
        store.inbox = Inbox::recovered(blocks.iter().map(|block| block.id).collect());
        for InboxBlock { id, owners } in blocks {
            let block = store.read_block(id)?;
            for ((address, meant_for), record) in owners.into_iter().zip(block.records()) {
                if let Some(address) = self.directory.touch(address) {
                    address.schedule.recover(store, meant_for, record)?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn declare(&mut self) -> Result<()> {
        let config = self.config.clone();
        for name in config.declared_topics() {
            let topic = self.declare_address(Kind::Topic, name)?;
            self.declare_backlogs(topic)?;
        }
        for name in config.declared_queues() {
            match name
                .split_once("::")
                .filter(|_| !config.is_dead_letter_queue(name))
            {
                Some((topic, subscription)) => self.declare_subscription(topic, subscription)?,
                None => drop(self.declare_address(Kind::Queue, name)?),
            }
        }
        self.apply_controls();
        Ok(())
    }

    fn declare_address(&mut self, kind: Kind, name: &str) -> Result<AddressId> {
        let id = self.ensure_address(kind, name)?;
        if let Some(address) = self.directory.touch(id) {
            address.declared = true;
        }
        Ok(id)
    }

    fn declare_subscription(&mut self, topic: &str, name: &str) -> Result<()> {
        let topic = self.declare_address(Kind::Topic, topic)?;
        if self.named_subscription(topic, name).is_some() {
            return Ok(());
        }
        let row = SubscriptionRow::named(SubscriptionId(self.cx.store.next_id()), topic, name);
        let start = self.directory.get(topic).map(|topic| topic.log.length());
        self.directory
            .add_subscription(&mut self.cx, &self.config, row, start)
    }

    /// For addresses that the broker itself needs, which no limit keeps from being created.
    pub(super) fn ensure_address(&mut self, kind: Kind, name: &str) -> Result<AddressId> {
        match self.directory.find(kind, name) {
            Some(id) => Ok(id),
            None => self
                .directory
                .create(&mut self.cx, &self.config, kind, name, None),
        }
    }
}
