//! Makes a new queue on each connection, and comes back for its messages a few queues later.

use std::collections::{HashSet, VecDeque};
use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;

use super::super::ledger::{Due, Id};
use super::letter::Letter;
use super::{Actor, NAP, Role, Session};

const QUEUES_KEPT: usize = 4;

#[derive(Default)]
pub struct QueueChurn {
    /// With the messages that each has accepted.
    queues: VecDeque<(String, HashSet<Id>)>,
}

impl QueueChurn {
    fn create(&mut self, actor: &mut Actor, session: &mut Session) -> Option<()> {
        let name = format!("load.new.{}", actor.next_id());
        for is_delayed in [false, true, false] {
            let mut letter = Letter::new(actor, &name);
            if is_delayed {
                letter.delay(actor, 100);
            }
            session.send(actor, &letter, None)?;
        }
        let answered = session.await_answers();
        let accepted = session.answers.drain().filter(|it| it.1).map(|it| it.0);
        self.queues.push_back((name, accepted.collect()));
        answered?;
        actor.shared.queues_created.fetch_add(1, SeqCst);

        // This queue goes with the connection, and leaves its messages to be swept up.
        let temporary = session.temporary_queue()?;
        let mut letter = Letter::new(actor, &temporary);
        letter.message.streams.clear();
        letter.message.due = Due::After(60_000);
        session.send(actor, &letter, None)?;
        session.await_answers()
    }

    fn empty_oldest(&mut self, actor: &Actor, session: &mut Session) -> Option<()> {
        let (name, awaited) = self.queues.front_mut()?;
        session.consume(name)?;
        while !awaited.is_empty() {
            let received = session.receive()?;
            session.acknowledge(actor, &received);
            awaited.remove(&received.id);
        }
        let (name, _) = self.queues.pop_front()?;
        let mut spent = actor.shared.spent_queues.lock().unwrap();
        spent.push((actor.site, name));
        Some(())
    }
}

impl Role for QueueChurn {
    fn play(&mut self, actor: &mut Actor, session: &mut Session) -> Option<()> {
        loop {
            if self.queues.len() > if actor.is_draining() { 0 } else { QUEUES_KEPT } {
                return self.empty_oldest(actor, session);
            }
            if actor.may_send() {
                self.create(actor, session)?;
                sleep(5 * NAP);
                return Some(());
            }
            session.poll()?;
        }
    }
}
