//! Sends bursts of every kind of message, and resends those that are safe to resend.

use std::thread::sleep;
use std::time::Duration;

use super::letter::Letter;
use super::{Actor, KEYED, ONCE, ORDERED, PRODUCERS, RETRIED, Role, Session, TIMED, TOPIC, WORK};

const LONGEST_DELAY: u64 = 600;

pub struct Producer {
    name: String,
    /// Deduplicated messages that have had no answer, in the order of sending.
    unanswered: Vec<Letter>,
}

impl Producer {
    pub fn new(number: usize) -> Self {
        Self {
            name: format!("producer-{number}"),
            unanswered: Vec::new(),
        }
    }

    fn compose(&self, actor: &mut Actor) -> Letter {
        let addresses = [ORDERED, KEYED, TIMED, TIMED, TOPIC, RETRIED, ONCE, WORK];
        let address = actor.random.choice(addresses).unwrap();
        let mut letter = Letter::new(actor, address);
        if actor.one_in(4) {
            letter.delay(actor, LONGEST_DELAY);
        } else if address == TOPIC && actor.plan.sites > 1 {
            letter.message.key = Some(actor.site.to_string());
        }
        match address {
            ORDERED => letter.message.priority = actor.random.choice([0, 4, 4, 9]).unwrap(),
            KEYED => letter.message.key = Some(actor.random.u8(..8).to_string()),
            ONCE => {
                letter.message.deduplicated = true;
                letter.sequence_of = actor.random.bool().then(|| self.name.clone());
            }
            TIMED => {
                let name = format!("{}-{}", self.name, actor.random.u8(..16));
                if actor.one_in(4) {
                    return Letter::cancel(actor, TIMED, name);
                }
                letter = Letter::named(actor, TIMED, name);
                letter.delay(actor, LONGEST_DELAY);
                letter.message.repeat = actor.one_in(4).then_some((3, 40));
            }
            _ => {}
        }
        letter
    }

    fn send(&mut self, actor: &Actor, session: &mut Session, burst: &[Letter]) -> Option<()> {
        let sent = (burst.iter())
            .try_for_each(|letter| session.send(actor, letter, None))
            .and_then(|()| session.await_answers());
        let answers = std::mem::take(&mut session.answers);
        self.unanswered = (burst.iter())
            .filter(|it| it.message.deduplicated && !answers.contains_key(&it.id))
            .cloned()
            .collect();
        sent
    }
}

impl Role for Producer {
    fn play(&mut self, actor: &mut Actor, session: &mut Session) -> Option<()> {
        let resends = std::mem::take(&mut self.unanswered);
        self.send(actor, session, &resends)?;
        while !actor.one_in(100) {
            while !actor.may_send() {
                session.poll()?;
            }
            let length = actor.random.usize(1..=12);
            let mut burst: Vec<_> = (0..length).map(|_| self.compose(actor)).collect();
            burst.extend(burst.iter().find(|it| it.message.deduplicated).cloned());
            self.send(actor, session, &burst)?;
            sleep(Duration::from_secs((length * PRODUCERS) as u64) / actor.plan.rate as u32);
        }
        Some(())
    }
}
