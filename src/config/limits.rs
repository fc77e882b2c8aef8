//! `[limits]`: what one client, or all of them, can ask of the broker.

use std::time::Duration;

use bytesize::{GIB, KIB, MIB};
use serde::Deserialize;

use super::value::{DAY, SECOND, count, duration_within, size};

/// AMQP's MIN-MAX-FRAME-SIZE.
const SMALLEST_FRAME: u64 = 512;
/// Well below the billion bytes that fit in a row of SQLite.
const LARGEST_MESSAGE: u64 = 512 * MIB;
const LARGEST_TOTAL: u64 = 64 * GIB;
const CENTURY: i64 = 36_525 * DAY;
/// Far below 2^31, where AMQP's serial numbers stop being comparable.
const LARGEST_COUNT: u64 = 100_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Limits {
    #[serde(deserialize_with = "size::<_, _, SMALLEST_FRAME, LARGEST_MESSAGE>")]
    pub max_frame_size: u32,
    #[serde(deserialize_with = "size::<_, _, KIB, LARGEST_MESSAGE>")]
    pub max_message_size: usize,
    /// Sessions on one connection.
    #[serde(deserialize_with = "count::<_, _, 65_535>")]
    pub max_channels: u16,
    /// Links on one connection.
    #[serde(deserialize_with = "count::<_, _, LARGEST_COUNT>")]
    pub max_links: usize,
    #[serde(deserialize_with = "count::<_, _, LARGEST_COUNT>")]
    pub max_connections: usize,
    /// Queues and topics. It also bounds subscriptions.
    #[serde(deserialize_with = "count::<_, _, LARGEST_COUNT>")]
    pub max_addresses: usize,
    #[serde(deserialize_with = "duration_within::<_, 1, DAY>")]
    pub handshake_timeout: i64,
    #[serde(deserialize_with = "duration_within::<_, 1, DAY>")]
    pub idle_timeout: i64,
    /// Messages that one link may send ahead of the broker.
    #[serde(deserialize_with = "count::<_, _, LARGEST_COUNT>")]
    pub producer_credit: u32,
    /// How far ahead a message can be scheduled.
    #[serde(deserialize_with = "duration_within::<_, 1, { 10 * CENTURY }>")]
    pub max_delay: i64,
    /// Bytes in the open transactions of one connection.
    #[serde(deserialize_with = "size::<_, _, KIB, LARGEST_TOTAL>")]
    pub max_transaction_size: usize,
    /// Bytes in the temporary addresses that one connection has made.
    #[serde(deserialize_with = "size::<_, _, KIB, LARGEST_TOTAL>")]
    pub max_temporary_size: u64,
    /// Bytes that all connections together hold of messages and requests that are still arriving.
    #[serde(deserialize_with = "size::<_, _, MIB, LARGEST_TOTAL>")]
    pub max_incoming_size: usize,
    /// Sessions, links and transactions on all connections together.
    #[serde(deserialize_with = "count::<_, _, LARGEST_COUNT>")]
    pub max_total_links: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_frame_size: 1 << 20,
            max_message_size: 16 << 20,
            max_channels: 1024,
            max_links: 10_000,
            max_connections: 10_000,
            max_addresses: 100_000,
            handshake_timeout: 10 * SECOND,
            idle_timeout: 60 * SECOND,
            producer_credit: 10_000,
            max_delay: CENTURY,
            max_transaction_size: 64 << 20,
            max_temporary_size: 128 << 20,
            max_incoming_size: 256 << 20,
            max_total_links: 500_000,
        }
    }
}

impl Limits {
    pub fn handshake_time(&self) -> Duration {
        Duration::from_millis(self.handshake_timeout.unsigned_abs())
    }

    pub fn idle_time(&self) -> Duration {
        Duration::from_millis(self.idle_timeout.unsigned_abs())
    }
}
