//! Takes messages and sends others in their place, in transactions.

use fe2o3_amqp_types::messaging::DeliveryState;
use fe2o3_amqp_types::transaction::{Declare, Discharge};

use super::super::raw::{coordinator, value, within};
use super::letter::Letter;
use super::{Actor, ORDERED, RETRIED, Role, Session, TOPIC, WORK};

const LARGEST_BATCH: usize = 16;

pub struct Worker;

impl Role for Worker {
    fn play(&mut self, actor: &mut Actor, session: &mut Session) -> Option<()> {
        let control = session.attach(coordinator)?;
        session.consume(WORK)?;
        loop {
            let mut batch = vec![session.receive()?];
            session.transfer(control, &value(&Declare::new(None)), None, None);
            session.await_answers()?;
            let DeliveryState::Declared(declared) = session.last_answer.take()? else {
                return None;
            };
            let (transaction, txn_id) = (actor.next_id(), declared.txn_id);

            let more = session.inbox.len().min(LARGEST_BATCH);
            batch.extend(session.inbox.drain(..more));
            for received in &batch {
                (actor.ledger()).acknowledged(received.seen, Some(transaction));
                session.settle(received, within(&txn_id, true));
            }
            for address in [ORDERED, TOPIC, RETRIED] {
                let mut letter = Letter::new(actor, address);
                letter.message.transaction = Some(transaction);
                if actor.one_in(4) {
                    letter.delay(actor, 200);
                }
                session.send(actor, &letter, Some(&txn_id))?;
            }
            session.await_answers()?;

            let commits = !actor.one_in(8);
            if commits {
                actor.ledger().sent_commit(transaction);
            }
            let fail = Some(!commits);
            let discharge = value(&Discharge { txn_id, fail });
            session.transfer(control, &discharge, None, commits.then_some(transaction));
            session.await_answers()?;
            session.answers.clear();
        }
    }
}
