//! Links that send, and the producer names that they hold.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Broker;
use super::address::Claim;
use super::api::{Attachment, Node, Target};
use super::context::{Attempt, refuse};
use super::intake::{gone, still_there};
use super::outbox::LinkKey;
use crate::journal::AddressId;
use crate::message::{Condition, Kind, PEER_PREFIX, Refusal};

/// How many pairs of a producer name and an address one link may use.
const MAX_CLAIMS: usize = 100_000;

pub struct Sender {
    /// `None` on the anonymous relay.
    pub address: Option<AddressId>,
    /// The kind and name of that address, by which another can take its place.
    target: Option<(Kind, String)>,
    serial: u64,
    pub name: Option<Arc<str>>,
    is_from_peer: bool,
    claims: Vec<(AddressId, Arc<str>)>,
    /// One of its messages could not be read, and so may have had a sequence id.
    pub has_unread_gap: bool,
    /// How many of its sends are blocked at each address.
    pub blocked: BTreeMap<AddressId, usize>,
}

impl Sender {
    pub fn is_named(&self) -> bool {
        self.name.is_some() || !self.claims.is_empty()
    }
}

impl Broker {
    pub(super) fn attach_sender(&mut self, link: LinkKey, target: Target) -> Attempt<Attachment> {
        self.check_peer_link(link.connection, target.producer_name.as_deref())?;
        let is_from_peer = target.is_from_peer();
        let id = match target.node {
            None => None,
            Some(Node::Named { address, kind }) => {
                Some(self.destination(link.connection, &address, kind)?)
            }
            Some(Node::Dynamic(kind)) => Some(self.create_temporary(link, kind)?),
        };
        let name: Option<Arc<str>> = target.producer_name.map(Arc::from);
        let sender = Sender {
            address: id,
            target: (id.and_then(|id| self.directory.get(id)))
                .map(|it| (it.row.kind, it.row.name.clone())),
            serial: self.next_serial(),
            name: name.clone(),
            is_from_peer,
            claims: Vec::new(),
            has_unread_gap: false,
            blocked: BTreeMap::new(),
        };
        self.senders.insert(link, sender);
        let Some(id) = id else {
            return Ok(Attachment::default());
        };

        let address = still_there(&mut self.directory, id)?;
        address.senders += 1;
        let mut attachment = Attachment {
            address: Some((address.row.name.clone(), address.row.kind)),
            ..Attachment::default()
        };
        // Each replica names its own producer.
        if let Some(name) = name.filter(|_| !is_from_peer) {
            attachment.last_sequence_id =
                address
                    .producers
                    .last_sequence(&mut self.cx.store, id, &name)?;
            self.claim(link, id, &name)?;
        }
        Ok(attachment)
    }

    /// Moves a link whose address was deleted to the one that has been created in its place.
    #[cold]
    pub(super) fn retarget(&mut self, link: LinkKey) -> Attempt<AddressId> {
        let target = self.senders.get(&link).and_then(|it| it.target.as_ref());
        let (kind, name) = target.ok_or_else(gone)?;
        // Its rights may have changed while there was no address to check them against.
        self.check_send(link.connection, name)?;
        let id = self.directory.find(*kind, name).ok_or_else(gone)?;
        still_there(&mut self.directory, id)?.senders += 1;
        if let Some(sender) = self.senders.get_mut(&link) {
            sender.address = Some(id);
        }
        Ok(id)
    }

    /// Gives the name that a sequenced send goes by: the message's own, else its link's.
    pub(super) fn claim_for_send(
        &mut self,
        link: LinkKey,
        address: AddressId,
        name: Option<&str>,
    ) -> Attempt<Arc<str>> {
        let Some(name) = name
            .map(Arc::from)
            .or_else(|| self.senders.get(&link)?.name.clone())
        else {
            let cause =
                "x-opt-sequence-id needs an x-opt-producer-name, or a link with a producer-name";
            return refuse(Condition::InvalidField, cause);
        };
        if self
            .senders
            .get(&link)
            .is_some_and(|sender| sender.has_unread_gap)
        {
            let cause = "an earlier message on this link was refused; attach again, and resend from that one";
            return refuse(Condition::IllegalState, cause);
        }
        self.claim(link, address, &name)?;
        Ok(name)
    }

    /// Of two links that use one name at one address, the older is ended.
    fn claim(&mut self, link: LinkKey, address: AddressId, name: &Arc<str>) -> Attempt<()> {
        let claims = &mut still_there(&mut self.directory, address)?.producers.claims;
        let holder = claims.get(&**name).copied();
        if holder.is_some_and(|holder| holder.link == link) {
            return Ok(());
        }
        // A send over HTTP has no link.
        let sender = self.senders.get_mut(&link);
        if name.starts_with(PEER_PREFIX) && !sender.as_ref().is_some_and(|it| it.is_from_peer) {
            let cause = format!("producer names that start with {PEER_PREFIX:?} are for peers");
            return refuse(Condition::UnauthorizedAccess, cause);
        }
        let Some(sender) = sender else {
            return Ok(());
        };
        let stolen = || {
            Refusal::new(
                Condition::LinkStolen,
                format!("a newer link has the producer name {name:?}"),
            )
        };
        if holder.is_some_and(|holder| holder.serial > sender.serial) {
            return Err(stolen().into());
        }
        if sender.claims.len() >= MAX_CLAIMS {
            let cause =
                format!("one link may use {MAX_CLAIMS} pairs of a producer name and an address");
            return refuse(Condition::ResourceLimitExceeded, cause);
        }
        sender.claims.push((address, name.clone()));
        claims.insert(
            name.to_string(),
            Claim {
                link,
                serial: sender.serial,
            },
        );
        Ok(holder.map_or(Ok(()), |holder| self.end_link(holder.link, stolen()))?)
    }

    /// Gives an error if that drops sends, since presettled ones get no other answer.
    pub(super) fn remove_sender(&mut self, link: LinkKey) -> Option<Refusal> {
        let sender = self.senders.remove(&link)?;
        if let Some(address) = sender.address.and_then(|id| self.directory.touch(id)) {
            address.senders -= 1;
            address.mark_used(&self.cx);
        }
        for (id, name) in sender.claims {
            if let Some(address) = self.directory.touch(id)
                && address
                    .producers
                    .claims
                    .get(&*name)
                    .is_some_and(|claim| claim.link == link)
            {
                address.producers.claims.remove(&*name);
            }
        }
        let dropped: usize = sender.blocked.values().sum();
        sender
            .blocked
            .into_keys()
            .for_each(|id| self.drop_blocked(id, link));
        (dropped > 0).then(|| {
            Refusal::new(
                Condition::ResourceLimitExceeded,
                format!("{dropped} sends were still waiting for room, and are not stored"),
            )
        })
    }
}
