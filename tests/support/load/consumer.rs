//! Acknowledges most messages, sends some back, and now and then drops its connection.

use std::thread::sleep;

use fe2o3_amqp_types::messaging::{DeliveryState, Modified, Rejected, Released};

use super::{Actor, NAP, ORDERED, RETRIED, Role, Session};

pub struct Consumer(pub &'static str);

impl Role for Consumer {
    fn play(&mut self, actor: &mut Actor, session: &mut Session) -> Option<()> {
        // Priorities show only in a backlog, so this consumer comes late and leaves often.
        let (lateness, stay) = match self.0 {
            ORDERED => (actor.random.u32(..20), 40),
            _ => (0, 300),
        };
        sleep(lateness * NAP);
        session.consume(self.0)?;
        loop {
            let received = session.receive()?;
            if actor.one_in(stay) {
                return None;
            }
            let refusal = match (self.0, actor.random.u8(..20)) {
                (_, 0) => DeliveryState::Released(Released {}),
                (RETRIED, 1..4) => DeliveryState::Rejected(Rejected { error: None }),
                (RETRIED, 4..14) | (_, 1) => DeliveryState::Modified(Modified {
                    delivery_failed: Some(true),
                    undeliverable_here: None,
                    message_annotations: None,
                }),
                _ => {
                    session.acknowledge(actor, &received);
                    continue;
                }
            };
            session.settle(&received, refusal);
        }
    }
}
