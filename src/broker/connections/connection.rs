//! One connection, and what its user may do.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64;

use super::settlement::SuspendedLinks;
use crate::access::User;
use crate::broker::api::{ConnectionId, LinkId, SubscriptionName};
use crate::broker::context::{Context, Refusable};
use crate::broker::router::{Router, SubscriptionKey};
use crate::journal::AddressId;
use crate::message::{Condition, Kind, Millis, PEER_PREFIX, Refusal};

pub struct Connection {
    pub id: ConnectionId,
    pub user: User,
    pub container_id: String,
    /// What no-local subscriptions know its messages by.
    pub origin: u64,
    pub opened_at: Millis,
    /// It is the broker's own, and takes backlogs to a peer.
    pub is_carrier: bool,
    /// With the temporary address that ends with each.
    pub links: BTreeMap<LinkId, Option<AddressId>>,
    pub(super) suspended: SuspendedLinks,
}

fn unauthorized(cause: String) -> Refusable<()> {
    Err(Refusal::new(Condition::UnauthorizedAccess, cause))
}

impl Connection {
    pub fn new(cx: &Context, id: ConnectionId, container_id: String, user: User) -> Self {
        Self {
            id,
            origin: xxh3_64(container_id.as_bytes()),
            container_id,
            user,
            opened_at: cx.now.wall,
            is_carrier: false,
            links: BTreeMap::new(),
            suspended: SuspendedLinks::default(),
        }
    }

    /// A JMS subscription's key in the directory, and its name for people.
    pub fn jms_identity(&self, wanted: &SubscriptionName, durable: bool) -> (String, String) {
        let (name, container) = (&wanted.name, (!wanted.global).then_some(&self.container_id));
        (
            serde_json::json!([durable, container, name]).to_string(),
            container.map_or(name.clone(), |container| format!("{container}.{name}")),
        )
    }

    pub fn check_send(&self, address: &str) -> Refusable<()> {
        self.check_right("send to", address, User::may_send)
    }

    pub fn check_send_to(&self, router: &Router, id: AddressId) -> Refusable<()> {
        (router.directory.get(id)).map_or(Ok(()), |it| self.check_send(&it.row.name))
    }

    /// `subscription` is the name in `topic::name`.
    pub fn check_receive(&self, address: &str, subscription: Option<&str>) -> Refusable<()> {
        let name = subscription.map_or(address.into(), |name| format!("{address}::{name}"));
        self.check_right("receive from", &name, User::may_receive)
    }

    /// Whoever may read a subscription may also replace or delete it.
    pub fn check_subscription(&self, router: &Router, key: SubscriptionKey) -> Refusable<()> {
        let Some(address) = (router.directory.get(key.0)).filter(|it| it.owner != Some(self.id))
        else {
            return Ok(());
        };
        let row = router.subscription(key).map(|it| &it.row);
        let named = row.filter(|row| row.durable && address.row.kind == Kind::Topic);
        self.check_receive(&address.row.name, named.map(|row| &*row.name))
    }

    fn check_right(
        &self,
        verb: &str,
        address: &str,
        may: fn(&User, &str) -> bool,
    ) -> Refusable<()> {
        let user = self.user.name();
        if address.starts_with(PEER_PREFIX) && !self.is_carrier {
            unauthorized(format!(
                "no client may {verb} {address:?}, which is for replication"
            ))
        } else if !may(&self.user, address) {
            unauthorized(format!("user {user:?} may not {verb} {address:?}"))
        } else {
            Ok(())
        }
    }

    /// Refuses a link with a peer's producer name, unless it is from a peer and meant for us.
    pub fn check_producer_name(&self, cx: &Context, name: Option<&str>) -> Refusable<()> {
        let Some(names) = name.and_then(|name| name.strip_prefix(PEER_PREFIX)) else {
            return Ok(());
        };
        if !self.user.is_peer() {
            let user = self.user.name();
            return unauthorized(format!(
                "user {user:?} may not send replicas: that takes `peer = true`"
            ));
        }
        let (meant, own) = (names.split('.').next().unwrap_or(names), &cx.config.name);
        if meant != own {
            let cause = format!("this broker's name is {own:?}, and not {meant:?}");
            return Err(Refusal::new(Condition::NotAllowed, cause));
        }
        Ok(())
    }
}
