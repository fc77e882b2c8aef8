//! What the server and the admin API ask of the broker within a turn. Each request goes to its part.

use std::net::SocketAddr;
use std::sync::Arc;

use super::admin::{
    Buckets, Order, Peek, ScheduleSearch, Work, addresses, connections, overview, publish,
};
use super::api::{ConnectionId, Output};
use super::context::{Attempt, Refusable};
use super::meters::Meters;
use super::turn::Broker;
use crate::access::User;
use crate::api::{
    AddressDetail, AddressInfo, AddressesQuery, ConnectionDetail, ConnectionInfo, ConnectionsQuery,
    CountQuery, CreateAddress, JobState, Object, Overview, Page, PeekQuery, PeerInfo, Published,
    ScheduledQuery, TimelineQuery,
};
use crate::config::Config;
use crate::journal::{Result, Shortage};
use crate::message::{Message, Request};

impl Broker {
    pub fn reconfigure(&mut self, config: Arc<Config>) -> Result<()> {
        (self.controls).reconfigure(&mut self.cx, &mut self.router, config)
    }

    /// Has this turn commit and sync, even if it changes nothing.
    pub fn probe_journal(&mut self) {
        self.cx.store.journal.promise();
    }

    /// Why sends are refused, if they are.
    pub fn shortage(&self) -> Option<&Shortage> {
        self.router.disk.shortage()
    }

    pub fn meters(&self) -> Meters {
        self.cx.meters
    }

    pub fn overview(&self) -> Overview {
        overview::of(&self.cx, &self.router, &self.connections)
    }

    pub fn open_carrier(&mut self, id: ConnectionId, peer: &str) -> Result<()> {
        let (cx, router) = (&mut self.cx, &mut self.router);
        (self.peers).open_carrier(cx, router, &mut self.connections, id, peer)
    }

    /// Notes what keeps messages from a peer, or that nothing does.
    pub fn report_peer(&mut self, peer: String, trouble: Option<String>) {
        self.peers.troubles.insert(peer, trouble);
    }

    pub fn peer_status(&mut self) -> Result<Vec<PeerInfo>> {
        (self.peers).status(&mut self.cx, &self.router, &self.connections)
    }

    /// Notes where a connection comes from.
    pub fn note_peer(&mut self, connection: ConnectionId, remote: SocketAddr) {
        self.connections.remotes.insert(connection, remote);
    }

    pub fn list_connections(&self, query: &ConnectionsQuery) -> Attempt<Page<ConnectionInfo>> {
        let info = |id| Ok(self.connection_detail(id)?.info);
        connections::list(&self.cx, &self.router, &self.connections, query, info)
    }

    pub fn connection_detail(&self, id: u64) -> Attempt<ConnectionDetail> {
        let id = ConnectionId(id);
        connections::detail(&self.router, &self.connections, &self.transactions, id)
    }

    /// Its links end as the connection closes.
    pub fn evict(&mut self, id: u64) -> Attempt<()> {
        let id = self.connections.get(ConnectionId(id))?.id;
        self.cx.outbox.push(id, Output::Evicted);
        Ok(())
    }

    pub fn list_addresses(&self, query: &AddressesQuery) -> Attempt<Page<AddressInfo>> {
        addresses::list(&self.cx, &self.router, query)
    }

    pub fn fullest_addresses(&self, limit: usize) -> Vec<AddressInfo> {
        addresses::fullest(&self.cx, &self.router, limit)
    }

    pub fn address_detail(&self, address: &str) -> Attempt<AddressDetail> {
        addresses::detail(&self.cx, &self.router, &self.controls, address)
    }

    pub fn create_address(&mut self, address: &str, new: CreateAddress) -> Attempt<AddressDetail> {
        let name = (self.controls).create(&mut self.cx, &mut self.router, address, new)?;
        self.address_detail(&name)
    }

    pub fn remove_address(&mut self, address: &str) -> Attempt<()> {
        let (cx, router) = (&mut self.cx, &mut self.router);
        (self.controls).remove(cx, router, &mut self.connections, address)
    }

    pub fn pause(&mut self, address: &str, paused: bool) -> Attempt<AddressDetail> {
        let name = (self.controls).pause(&mut self.cx, &mut self.router, address, paused)?;
        self.address_detail(&name)
    }

    pub fn configure(&mut self, address: &str, changes: Option<Object>) -> Attempt<AddressDetail> {
        let name = (self.controls).configure(&mut self.cx, &mut self.router, address, changes)?;
        self.address_detail(&name)
    }

    pub fn publish_all(
        &mut self,
        user: User,
        address: &str,
        messages: Vec<(Message, Request)>,
    ) -> Result<(Vec<Published>, Refusable<()>)> {
        let (cx, router) = (&mut self.cx, &mut self.router);
        publish::send_all(cx, router, &mut self.connections, user, address, messages)
    }

    pub fn check_sender(&self, user: User, address: &str) -> Attempt<()> {
        publish::check_sender(&self.cx, &self.router, user, address)
    }

    pub fn cancel_named(&mut self, user: User, address: &str, schedule_id: &str) -> Attempt<()> {
        publish::cancel(&mut self.cx, &mut self.router, user, address, schedule_id)
    }

    pub fn start_peek(&self, query: PeekQuery) -> Attempt<Peek> {
        Peek::new(&self.cx, &self.router, query)
    }

    pub fn advance_peek(&mut self, peek: &mut Peek) -> Attempt<()> {
        peek.advance(&mut self.cx, &self.router)
    }

    pub fn search_schedules(&mut self, query: ScheduledQuery) -> Attempt<ScheduleSearch> {
        ScheduleSearch::new(&mut self.cx, &mut self.router, query)
    }

    pub fn count_scheduled(&mut self, query: &CountQuery) -> Attempt<Buckets> {
        Buckets::of_count(&mut self.cx, &mut self.router, query)
    }

    pub fn timeline(&mut self, query: &TimelineQuery) -> Attempt<Buckets> {
        Buckets::of_timeline(&mut self.cx, &mut self.router, query)
    }

    pub fn start_job(&self, id: u64, order: Order) -> Attempt<Work> {
        Work::new(&self.cx, &self.router, id, order)
    }

    pub fn advance_job(&mut self, work: &mut Work) -> Result<()> {
        work.advance(&mut self.cx, &mut self.router)
    }

    pub fn stop_job(&self, work: &mut Work) {
        work.end(&self.cx, JobState::Stopped);
    }
}
