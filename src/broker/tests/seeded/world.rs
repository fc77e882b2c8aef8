//! The addresses of a run, and settings for them.

use std::fmt::Write;

use fastrand::Rng;

use super::pick;
use crate::message::Millis;

/// An index into [`STREAMS`]. Those up to [`TOPIC`] also stand for an address to send to.
pub type Stream = usize;

/// All that is read from. The configuration file names those in [`DECLARED`].
pub const STREAMS: [&str; 14] = [
    "plain",
    "delayed",
    "many.0",
    "many.1",
    "many.2",
    "many.3",
    "news.a::one",
    "news.a::two",
    "feed",
    "news.*::all",
    "news.a::c0.red",
    "receipts",
    "moved",
    "topic://news.a",
];
pub const DELAYED: Stream = 1;
pub const MANY: std::ops::Range<Stream> = 2..6;
pub const TOPIC: Stream = 6;
pub const FEED: Stream = 8;
pub const WILDCARD: Stream = 9;
/// A JMS subscription whose selector is `red`.
pub const RED: Stream = 10;
pub const RECEIPTS: Stream = 11;
pub const MOVED: Stream = 12;
/// A subscription for each link.
pub const LIVE: Stream = 13;

pub const DECLARED: [Stream; 6] = [0, DELAYED, TOPIC, TOPIC + 1, FEED, MOVED];
pub const QUEUE_DELAY: Millis = 700;
pub const RETAINED: usize = 5;

pub fn address(target: Stream) -> &'static str {
    STREAMS[if target == TOPIC { LIVE } else { target }]
}

/// A stream, or its dead-letter queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reader {
    pub stream: Stream,
    pub dead: bool,
}

impl Reader {
    pub fn address(self) -> String {
        match self.dead {
            true => format!("queue://{}.dlq", STREAMS[self.stream]),
            false => STREAMS[self.stream].into(),
        }
    }

    pub fn has_priorities(self) -> bool {
        self.dead || !(TOPIC..=RED).contains(&self.stream) || self.stream == FEED
    }
}

/// What stays the same through a run's reloads.
#[derive(Debug, Clone, Copy)]
pub struct World {
    /// The one address that discards when it is full.
    pub lossy: Option<Stream>,
    /// Whether links may ask for visibility.
    pub visibility: bool,
    pub retains: bool,
    /// Whether stored messages get damaged.
    pub rots: bool,
    /// Roughly how many schedule ids are in use at an address.
    pub names: u8,
    /// The addresses that get most of the traffic.
    pub favourites: [Stream; 2],
}

impl World {
    pub fn new(random: &mut Rng) -> Self {
        Self {
            lossy: pick(random, &[None, None, None, Some(0), Some(TOPIC)]),
            visibility: random.bool(),
            retains: random.bool(),
            rots: random.u8(..4) == 0,
            names: pick(random, &[1, 3, 9]),
            favourites: [(); 2].map(|()| pick(random, &[0, 0, DELAYED, MANY.start, TOPIC, TOPIC])),
        }
    }

    pub fn settings(&self, random: &mut Rng) -> String {
        let mut toml = String::new();
        for stream in DECLARED {
            let is_lossy = stream < TOPIC && self.lossy == Some(stream);
            toml += &[entry(stream), size(random, is_lossy), handling(random)].concat();
        }
        let retain = match self.retains {
            true => RETAINED.to_string(),
            false => pick(random, &["0", "0", "2", "'2s'"]).into(),
        };
        let size = size(random, self.lossy == Some(TOPIC));
        let many = handling(random);
        format!(
            "{toml}[[topic]]\nname = 'news.a'\nretain = {retain}\n{size}
             [[queue]]\nname = 'many.*'\n{many}"
        )
    }
}

/// Nothing is held back, and the topic retains this many.
pub fn calm_settings(retain: usize) -> String {
    let queues = DECLARED.map(entry).concat();
    format!("{queues}[[topic]]\nname = 'news.a'\nretain = {retain}")
}

fn entry(stream: Stream) -> String {
    let name = STREAMS[stream];
    let mut entry = format!("[[queue]]\nname = '{name}'\nexpiry_queue = '{name}.dlq'\n");
    match stream {
        DELAYED => writeln!(entry, "delay = '{QUEUE_DELAY}ms'").unwrap(),
        FEED => entry += "subscribe = ['news.#']\n",
        _ => {}
    }
    entry
}

fn size(random: &mut Rng, is_lossy: bool) -> String {
    let (max_size, overflow) = match is_lossy {
        true => (12, pick(random, &["discard_oldest", "discard_newest"])),
        false => (
            pick(random, &[0, 0, 0, 0, 6, 25]),
            pick(random, &["reject", "block", "block"]),
        ),
    };
    format!("max_size = {max_size}\noverflow = '{overflow}'\nblock_timeout = '3s'\n")
}

fn handling(random: &mut Rng) -> String {
    let modes = ["parallel", "parallel", "sequential", "sequential_per_key"];
    format!(
        "delivery_limit = {}\nprocessing_mode = '{}'\nconsumers = '{}'\non_reject = '{}'
         retry_delay = '{}ms'\nretry_jitter = {}\nretry_multiplier = 2\nretry_max_delay = '4s'\n",
        pick(random, &[0, 1, 3]),
        pick(random, &modes),
        pick(
            random,
            &["shared", "shared", "shared", "failover", "exclusive"]
        ),
        pick(random, &["dead_letter", "dead_letter", "retry"]),
        pick(random, &[0, 500]),
        pick(random, &["0.0", "0.5"]),
    )
}
