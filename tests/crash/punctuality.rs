//! A consumer sees that a message is early only if that outweighs the time it took to come.
//! Under load that time can be long, so here the broker has nothing else to do.

use crate::crash::site::{Site, listening};
use crate::support::load::now;
use crate::support::process::{Process, wait_for};
use crate::support::raw::{Client, data, due_at};

const ROUNDS: u32 = 10;
/// They fall due in as many milliseconds.
const PER_ROUND: u32 = 50;
const LEAD: u64 = 150;

#[test]
fn an_idle_broker_is_never_early() {
    let site = Site::new("");
    let broker = Process::spawn(&mut site.serve());
    let address = wait_for(|| listening(&broker, "amqp"));
    let (mut producer, mut consumer) = (Client::connect(address), Client::connect(address));
    producer.producer(0, "q");
    consumer.consumer(0, "q", ROUNDS * PER_ROUND);
    for _ in 0..ROUNDS {
        for instant in (now() + LEAD..).take(PER_ROUND as usize) {
            producer.send_message(0, &due_at(instant, &data(instant.to_be_bytes())));
        }
        for _ in 0..PER_ROUND {
            let (_, message) = consumer.delivery();
            let due = u64::from_be_bytes(*message.last_chunk().unwrap());
            let early = due.saturating_sub(now());
            assert!(early == 0, "a message came {early} ms early");
        }
    }
}
