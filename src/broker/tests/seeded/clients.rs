//! Clients' connections: how what they do reaches the broker, and how its outputs reach them.

use super::consumers::{Detached, Open};
use super::deliveries::Handed;
use super::producers::Route;
use super::wire::{News, Request, Wire};
use super::*;
use crate::amqp::Now;
use crate::broker::Mail;

pub const CLIENTS: usize = 3;

/// What clients lose when the broker goes away.
#[derive(Default)]
pub struct Clients {
    /// The one that each client uses now.
    pub connections: Vec<ConnectionId>,
    /// Also has those that are closing.
    wires: BTreeMap<ConnectionId, Wire>,
    pub routes: BTreeMap<Route, LinkId>,
    pub links: BTreeMap<LinkId, Open>,
    /// The last consumer to have been detached.
    pub detached: Option<Detached>,
    pub transaction: Option<TransactionId>,
    /// The deliveries that have reached them, with the broker's steady time then.
    pub heard: BTreeMap<(LinkId, u64), (Handed, Millis)>,
}

impl Run {
    fn now(&self) -> Now {
        let (wall, steady) = (self.sim.now.wall, self.sim.now.steady);
        Now { wall, steady }
    }

    /// Acts on a connection, and submits the commands that come of it.
    pub fn on_wire<T>(&mut self, id: ConnectionId, act: impl FnOnce(&mut Wire) -> T) -> T {
        let now = self.now();
        let wire = self.clients.wires.get_mut(&id).unwrap();
        wire.now = now;
        let result = act(wire);
        for command in wire.take_commands() {
            self.submit(id, command);
        }
        result
    }

    pub fn connect(&mut self, client: usize) {
        let connection = ConnectionId(self.next_id());
        match self.clients.connections.get_mut(client) {
            Some(old) => *old = connection,
            None => self.clients.connections.push(connection),
        }
        let wire = Wire::new(self.now());
        self.clients.wires.insert(connection, wire);
        self.on_wire(connection, |wire| wire.open(&format!("c{client}")));
    }

    pub fn reconnect(&mut self, client: usize) {
        // The broker drops the answers that it has for a connection that ends, and the oracle needs them.
        loop {
            if !self.turn() {
                return;
            }
            if !self.sim.broker().is_behind() {
                break;
            }
        }
        let (connection, is_lost) = (self.clients.connections[client], self.random.bool());
        self.on_wire(connection, |wire| wire.close(is_lost));
        let is_its = |link: &LinkId| self.consumers[link].connection == connection;
        self.clients.links.retain(|link, _| !is_its(link));
        self.clients.detached.take_if(|it| is_its(&it.link));
        if client == 0 {
            self.clients.routes.clear();
            self.clients.transaction = None;
        }
        self.connect(client);
    }

    /// Outputs reach a connection.
    pub fn hear(&mut self, mail: Mail) {
        for news in self.on_wire(mail.connection, |wire| wire.hear(mail.outputs)) {
            match news {
                News::Delivery(delivery, payload) => self.hear_delivery(&delivery, &payload),
                News::Confirmation(link, tag) => {
                    self.confirmed.push(self.clients.heard[&(link, tag)].0)
                }
                News::Answer(Request::Send(label), it) => self.hear_answer(label as u64, it),
                News::Answer(Request::Commit(transaction), it) => {
                    self.hear_answer(transaction.0, it)
                }
                News::Answer(Request::Other, _) => {}
                News::LinkEnded(link) => {
                    self.clients.links.remove(&link);
                    self.clients.routes.retain(|_, own| *own != link);
                }
            }
        }
    }

    fn hear_answer(&mut self, id: ledger::Id, is_accepted: bool) {
        match is_accepted {
            true => self.ledger.accepted(id, self.highest_wall as u64),
            false => self.ledger.rejected(id),
        }
    }
}
