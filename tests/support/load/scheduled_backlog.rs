//! Holds enough scheduled messages to set off merges and checkpoints. A lost one shows when its
//! cancel is rejected.

use std::sync::atomic::Ordering::SeqCst;

use super::super::ledger::Due;
use super::letter::Letter;
use super::{Actor, Role, SCHEDULED_BACKLOG, Session};

const BURST: usize = 32;
const BODY: usize = 16 << 10;
const YEAR: u64 = 365 * 24 * 3_600_000;

#[derive(Default)]
pub struct ScheduledBacklog {
    /// The schedule ids that may be pending.
    names: Vec<String>,
}

impl ScheduledBacklog {
    fn add(&mut self, actor: &mut Actor, session: &mut Session, count: usize) -> Option<()> {
        for _ in 0..count {
            let name = actor.next_id().to_string();
            let mut letter = Letter::named(actor, SCHEDULED_BACKLOG, name.clone());
            letter.message.due = Due::After(actor.random.u64(YEAR..2 * YEAR));
            letter.body_size = BODY;
            session.send(actor, &letter, None)?;
            self.names.push(name);
            actor.shared.backlog_held.fetch_add(1, SeqCst);
            // These are merged with the rest, and then fire.
            if actor.one_in(4) {
                let mut letter = Letter::new(actor, SCHEDULED_BACKLOG);
                letter.delay(actor, 1000);
                session.send(actor, &letter, None)?;
            }
        }
        session.await_answers()
    }

    fn remove(&mut self, actor: &mut Actor, session: &mut Session, count: usize) -> Option<()> {
        actor.random.shuffle(&mut self.names);
        let kept = self.names.len() - count;
        for name in &self.names[kept..] {
            let cancel = Letter::cancel(actor, SCHEDULED_BACKLOG, name.clone());
            session.send(actor, &cancel, None)?;
        }
        session.await_answers()?;
        self.names.truncate(kept);
        actor.shared.backlog_held.fetch_sub(count, SeqCst);
        Some(())
    }
}

impl Role for ScheduledBacklog {
    fn play(&mut self, actor: &mut Actor, session: &mut Session) -> Option<()> {
        loop {
            let (held, wanted) = (self.names.len(), actor.shared.backlog_wanted.load(SeqCst));
            let count = held.abs_diff(wanted).min(BURST);
            match held.cmp(&wanted) {
                std::cmp::Ordering::Less => self.add(actor, session, count)?,
                std::cmp::Ordering::Greater => self.remove(actor, session, count)?,
                std::cmp::Ordering::Equal => session.poll()?,
            }
            session.answers.clear();
        }
    }
}
