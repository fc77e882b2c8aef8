//! `[limits]`: what one client, or all of them, can ask of the broker.

use std::time::Duration;

use bytesize::{GIB, KIB, MIB};

use super::error::ConfigError;
use super::table::Table;
use super::value::{DAY, SECOND, positive_duration, size, whole};

/// AMQP's MIN-MAX-FRAME-SIZE.
const SMALLEST_FRAME: u64 = 512;
/// Well below the billion bytes that fit in a row of SQLite.
const LARGEST_MESSAGE: u64 = 512 * MIB;
const DAYS_IN_100_YEARS: i64 = 36_525;
/// Far below 2^31, where AMQP's serial numbers stop being comparable.
const LARGEST_COUNT: u32 = 100_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    pub max_frame_size: u32,
    pub max_message_size: usize,
    /// Sessions on one connection.
    pub max_channels: u16,
    /// Links on one connection.
    pub max_links: usize,
    pub max_connections: usize,
    /// Queues and topics. It also bounds subscriptions.
    pub max_addresses: usize,
    pub handshake_timeout: i64,
    pub idle_timeout: i64,
    /// Messages that one link may send ahead of the broker.
    pub producer_credit: u32,
    /// How far ahead a message can be scheduled.
    pub max_delay: i64,
    /// Bytes in the open transactions of one connection.
    pub max_transaction_size: usize,
    /// Bytes in the temporary addresses that one connection has made.
    pub max_temporary_size: u64,
    /// Bytes that all connections together hold of messages and requests that are still arriving.
    pub max_incoming_size: usize,
    /// Sessions, links and transactions on all connections together.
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
            max_delay: DAYS_IN_100_YEARS * DAY,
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

    pub(super) fn read(mut table: Table) -> Result<Self, ConfigError> {
        let default = Self::default();
        let count = whole(1..=LARGEST_COUNT as usize);
        let timeout = positive_duration(1);
        let limits = Self {
            max_frame_size: table
                .take("max_frame_size", size(SMALLEST_FRAME..=LARGEST_MESSAGE))?
                .unwrap_or(default.max_frame_size),
            max_message_size: table
                .take("max_message_size", size(KIB..=LARGEST_MESSAGE))?
                .unwrap_or(default.max_message_size),
            max_channels: table
                .take("max_channels", whole(1..=u16::MAX))?
                .unwrap_or(default.max_channels),
            max_links: table
                .take("max_links", &count)?
                .unwrap_or(default.max_links),
            max_connections: table
                .take("max_connections", &count)?
                .unwrap_or(default.max_connections),
            max_addresses: table
                .take("max_addresses", &count)?
                .unwrap_or(default.max_addresses),
            handshake_timeout: table
                .take("handshake_timeout", &timeout)?
                .unwrap_or(default.handshake_timeout),
            idle_timeout: table
                .take("idle_timeout", &timeout)?
                .unwrap_or(default.idle_timeout),
            producer_credit: table
                .take("producer_credit", whole(1..=LARGEST_COUNT))?
                .unwrap_or(default.producer_credit),
            max_delay: table
                .take("max_delay", positive_duration(10 * DAYS_IN_100_YEARS))?
                .unwrap_or(default.max_delay),
            max_transaction_size: table
                .take("max_transaction_size", size(KIB..=64 * GIB))?
                .unwrap_or(default.max_transaction_size),
            max_temporary_size: table
                .take("max_temporary_size", size(KIB..=64 * GIB))?
                .unwrap_or(default.max_temporary_size),
            max_incoming_size: table
                .take("max_incoming_size", size(MIB..=64 * GIB))?
                .unwrap_or(default.max_incoming_size),
            max_total_links: table
                .take("max_total_links", &count)?
                .unwrap_or(default.max_total_links),
        };
        table.finish()?;
        Ok(limits)
    }
}
