//! What a queue or topic gets from the entries that match it.

use super::config;
use crate::config::{
    Config, Consumers, Limits, OnReject, Overflow, Pattern, ProcessingMode, QueueSettings, Retain,
    TopicSettings,
};

const EVERY_KEY: &str = "
    [[queue]]
    name = '#'
    delivery_limit = 3
    dead_letter_queue = 'Dead'
    visibility = '1s'
    time_to_live = '2s'
    expiry_queue = 'Expired'
    delay = '3s'
    max_size = 4
    max_message_size = '5KiB'
    overflow = 'block'
    block_timeout = '6s'
    processing_mode = 'sequential_per_key'
    consumers = 'failover'
    retry_delay = '7s'
    retry_multiplier = 2
    retry_max_delay = '8s'
    retry_jitter = 0.25
    on_reject = 'retry'
    deduplication_window = '9s'
    subscribe = ['Prices.#']
";

fn every_key() -> QueueSettings {
    QueueSettings {
        delivery_limit: 3,
        dead_letter_queue: Some("Dead".into()),
        keeps_rejected: false,
        visibility: Some(1000),
        time_to_live: Some(2000),
        expiry_queue: Some("Expired".into()),
        delay: Some(3000),
        max_size: Some(4),
        max_message_size: Some(5120),
        overflow: Overflow::Block,
        block_timeout: 6000,
        processing_mode: ProcessingMode::SequentialPerKey,
        consumers: Consumers::Failover,
        retry_delay: 7000,
        retry_multiplier: 2.0,
        retry_max_delay: 8000,
        retry_jitter: 0.25,
        on_reject: OnReject::Retry,
        deduplication_window: 9000,
        subscribe: vec![Pattern::new("Prices.#")],
    }
}

#[test]
fn every_queue_key_is_read() {
    assert_eq!(config(EVERY_KEY).queue("orders", false), every_key());
}

#[test]
fn every_limit_is_read() {
    let text = "[limits]
        max_frame_size = 512
        max_message_size = '2MB'
        max_channels = 3
        max_links = 4
        max_connections = 5
        max_addresses = 6
        handshake_timeout = '7ms'
        idle_timeout = '8ms'
        producer_credit = 9
        max_delay = '10ms'
        max_incoming_size = '1MiB'
        max_total_links = 12
        max_temporary_size = '13KiB'
        max_transaction_size = '11KiB'";
    let expected = Limits {
        max_frame_size: 512,
        max_message_size: 2_000_000,
        max_channels: 3,
        max_links: 4,
        max_connections: 5,
        max_addresses: 6,
        handshake_timeout: 7,
        idle_timeout: 8,
        producer_credit: 9,
        max_delay: 10,
        max_transaction_size: 11_264,
        max_incoming_size: 1 << 20,
        max_total_links: 12,
        max_temporary_size: 13_312,
    };
    assert_eq!(config(text).limits, expected);
}

#[test]
fn topics_inherit_key_by_key() {
    let config = config(
        "[[topic]]
        name = '#'
        max_size = 1
        max_message_size = 2
        overflow = 'discard_oldest'
        block_timeout = '3s'
        deduplication_window = '4s'
        retain = 5
        [[topic]]
        name = 'timed'
        retain = '1m'
        [[topic]]
        name = 'live'
        retain = '0s'",
    );
    for (name, retain) in [
        ("other", Retain::Count(5)),
        ("timed", Retain::Duration(60_000)),
        ("live", Retain::Nothing),
    ] {
        let expected = TopicSettings {
            max_size: Some(1),
            max_message_size: Some(2),
            overflow: Overflow::DiscardOldest,
            block_timeout: 3000,
            deduplication_window: 4000,
            retain,
            replicate_to: Vec::new(),
        };
        assert_eq!(config.topic(name), expected);
    }
    assert_eq!(config.queue("timed", false).max_size, None);
}

#[test]
fn the_more_specific_entry_wins_wherever_it_is_written() {
    let winner = |first: &str, second: &str| {
        let text = format!(
            "queue = [{{ name = '{first}', max_size = 1 }}, {{ name = '{second}', max_size = 2 }}]"
        );
        config(&text).queue("a.b.c", false).max_size
    };
    let ranked = [
        "a.b.c", "a.b.c.#", "a.b.*", "a.b.*.#", "a.b.#", "a.*.*", "a.#", "*.*.*", "#",
    ];
    for (rank, better) in ranked.iter().enumerate() {
        for worse in &ranked[rank + 1..] {
            let winners = (winner(better, worse), winner(worse, better));
            assert_eq!(winners, (Some(1), Some(2)), "{better} over {worse}");
        }
    }
    assert_eq!(
        (winner("a.#", "#.c"), winner("#.c", "a.#")),
        (Some(1), Some(1))
    );
}

#[test]
fn zero_switches_an_inherited_key_off() {
    let text = format!(
        "{EVERY_KEY}[[queue]]\nname = 'a'\ndead_letter_queue = ''\ndelay = 0\nmax_size = 0\nsubscribe = []"
    );
    let expected = QueueSettings {
        dead_letter_queue: None,
        delay: None,
        max_size: None,
        subscribe: Vec::new(),
        ..every_key()
    };
    assert_eq!(config(&text).queue("a", false), expected);
}

#[test]
fn a_dead_letter_queue_takes_no_way_out_from_a_pattern() {
    let expected = QueueSettings {
        delivery_limit: 0,
        dead_letter_queue: None,
        keeps_rejected: true,
        time_to_live: None,
        expiry_queue: None,
        delay: None,
        subscribe: Vec::new(),
        ..every_key()
    };
    assert_eq!(config(EVERY_KEY).queue("Dead", true), expected);
}

#[test]
fn a_dead_letter_queue_takes_everything_from_its_exact_name() {
    let exact = config(&EVERY_KEY.replace("'#'", "'a.dlq'"));
    assert_eq!(exact.queue("a.dlq", true), every_key());
    let deletes = config("queue = [{ name = 'a.dlq', dead_letter_queue = '' }]");
    let queue = deletes.queue("a.dlq", true);
    assert_eq!(
        (queue.dead_letter_queue, queue.keeps_rejected),
        (None, false)
    );
}

#[test]
fn dead_letter_queues_are_known_by_suffix_or_by_use() {
    let config = config(&format!(
        "{EVERY_KEY}[[queue]]\nname = 'a'\nexpiry_queue = ''"
    ));
    for name in ["x.dlq", "Dead", "Expired"] {
        assert!(config.is_dead_letter_queue(name), "{name}");
    }
    for name in ["a", "dead", "dlq", "x.dlq.y", ""] {
        assert!(!config.is_dead_letter_queue(name), "{name}");
    }
    let default = Config::default().queue("Orders", false);
    assert_eq!(default.dead_letter_queue.as_deref(), Some("Orders.dlq"));
}

#[test]
fn a_subscription_subscribes_to_nothing_else() {
    let expected = QueueSettings {
        subscribe: Vec::new(),
        ..every_key()
    };
    assert_eq!(config(EVERY_KEY).queue("prices::audit", false), expected);
}

#[test]
fn only_plain_names_are_declared_and_they_keep_their_case() {
    let config = config(
        "queue = [{ name = 'A' }, { name = 'a' }, { name = 'a.*' }, { name = 'topic::s' }]
        topic = [{ name = 'A' }, { name = '#' }]",
    );
    assert!(config.declared_queues().eq(["A", "a", "topic::s"]));
    assert!(config.declared_topics().eq(["A"]));
}

fn retrying(keys: &str) -> QueueSettings {
    config(&format!("queue = [{{ name = 'a', {keys} }}]")).queue("a", false)
}

#[test]
fn retries_grow_to_the_cap() {
    let queue = retrying("retry_delay = '1s', retry_multiplier = 2, retry_max_delay = '5s'");
    let waits = [0, 1, 2, 3, 4, u32::MAX].map(|attempts| queue.retry_wait(attempts, 0.9));
    assert_eq!(waits, [1000, 1000, 2000, 4000, 5000, 5000]);
}

#[test]
fn retries_never_overflow() {
    let uncapped = retrying("retry_delay = '1s', retry_multiplier = 1000, retry_jitter = 1");
    assert_eq!(
        uncapped.retry_wait(u32::MAX, 1.0),
        Limits::default().max_delay
    );
    assert_eq!(uncapped.retry_wait(u32::MAX, 0.0), 0);
    assert_eq!(
        retrying("retry_multiplier = 1000").retry_wait(u32::MAX, 0.5),
        0
    );
}

#[test]
fn jitter_spreads_waits_even_at_the_cap() {
    let queue = retrying(
        "retry_delay = '10s', retry_multiplier = 2, retry_max_delay = '1m', retry_jitter = 0.2",
    );
    let waits = |attempts| [0.0, 0.5, 1.0].map(|random| queue.retry_wait(attempts, random));
    assert_eq!(waits(1), [8000, 10_000, 12_000]);
    assert_eq!(waits(9), [48_000, 60_000, 60_000]);
}
