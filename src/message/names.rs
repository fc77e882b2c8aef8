//! The annotations and application properties that mean something to the broker.

pub const JOURNAL_ID: &str = "x-opt-journal-id";
pub const SEQUENCE_NUMBER: &str = "x-opt-sequence-number";
pub const ENQUEUED_TIME: &str = "x-opt-enqueued-time";
pub const DELIVERY_TIME: &str = "x-opt-delivery-time";
pub const SCHEDULE_TICK: &str = "x-opt-schedule-tick";
pub const SCHEDULE_CANCEL: &str = "x-opt-schedule-cancel";
pub const ENVELOPE: &str = "x-opt-envelope";
pub const REPLICAS: &str = "x-opt-replicas";
pub const TOPIC: &str = "x-opt-topic";
pub const RECEIPT_TO: &str = "x-opt-receipt-to";
pub const DUPLICATE: &str = "x-opt-duplicate";
pub const ORIGINAL_ADDRESS: &str = "x-opt-ORIG-ADDRESS";
pub const ORIGINAL_QUEUE: &str = "x-opt-ORIG-QUEUE";
pub const ORIGINAL_EXPIRY: &str = "x-opt-original-expiry-time";
pub const DEAD_LETTER_REASON: &str = "x-opt-dead-letter-reason";
pub const DEAD_LETTER_ERROR: &str = "x-opt-dead-letter-error";

/// What a name in a sent message means, whichever way it is spelled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Name {
    DeliverAt,
    DeliverAfter,
    Period,
    Repeat,
    Cron,
    TimeZone,
    ScheduleId,
    ScheduleCancel,
    ScheduleTick,
    Key,
    PartitionKey,
    OrderingKey,
    EventTime,
    SequenceId,
    Producer,
    DeduplicationId,
    DeliveryLimit,
    ReceiptTo,
    ReplicationClusters,
    DisableReplication,
    Replicas,
    JmsDestination,
    DeadLetterReason,
}

impl Name {
    pub const COUNT: usize = Self::DeadLetterReason as usize + 1;

    #[inline]
    pub fn of(key: &[u8]) -> Option<Self> {
        match key {
            [b'x', b'-' | b'_', rest @ ..] => Self::extension(rest),
            b"_AMQ_SCHED_DELIVERY" => Some(Self::DeliverAt),
            b"_AMQ_DUPL_ID" => Some(Self::DeduplicationId),
            b"AMQ_SCHEDULED_DELAY" => Some(Self::DeliverAfter),
            b"AMQ_SCHEDULED_PERIOD" => Some(Self::Period),
            b"AMQ_SCHEDULED_REPEAT" => Some(Self::Repeat),
            b"AMQ_SCHEDULED_CRON" => Some(Self::Cron),
            _ => None,
        }
    }

    /// What follows `x-`. JMS property names allow no hyphen, so an underscore stands for one.
    fn extension(spelled: &[u8]) -> Option<Self> {
        let mut buffer = [0; 32];
        let name = buffer.get_mut(..spelled.len())?;
        for (slot, &byte) in name.iter_mut().zip(spelled) {
            *slot = if byte == b'_' { b'-' } else { byte };
        }
        Some(match &*name {
            b"opt-delivery-time" | b"opt-scheduled-enqueue-time" => Self::DeliverAt,
            b"opt-delivery-delay" | b"delay" => Self::DeliverAfter,
            b"opt-delivery-period" => Self::Period,
            b"opt-delivery-repeat" => Self::Repeat,
            b"opt-delivery-cron" => Self::Cron,
            b"opt-delivery-timezone" => Self::TimeZone,
            b"opt-schedule-id" => Self::ScheduleId,
            b"opt-schedule-cancel" => Self::ScheduleCancel,
            b"opt-schedule-tick" => Self::ScheduleTick,
            b"opt-key" => Self::Key,
            b"opt-partition-key" => Self::PartitionKey,
            b"opt-ordering-key" => Self::OrderingKey,
            b"opt-event-time" => Self::EventTime,
            b"opt-sequence-id" => Self::SequenceId,
            b"opt-producer-name" => Self::Producer,
            b"opt-deduplication-id" => Self::DeduplicationId,
            b"opt-delivery-limit" => Self::DeliveryLimit,
            b"opt-receipt-to" => Self::ReceiptTo,
            b"opt-replication-clusters" => Self::ReplicationClusters,
            b"opt-disable-replication" => Self::DisableReplication,
            b"opt-replicas" => Self::Replicas,
            b"opt-jms-dest" => Self::JmsDestination,
            b"opt-dead-letter-reason" => Self::DeadLetterReason,
            _ => return None,
        })
    }

    /// Whether this would schedule a message anew each time that it is sent.
    pub fn is_relative_or_repeating(self) -> bool {
        matches!(
            self,
            Self::DeliverAfter | Self::Period | Self::Repeat | Self::Cron | Self::TimeZone
        )
    }

    /// Whether this belongs to one send only. On a dead letter that is sent back, it would
    /// have the message dropped as a duplicate of itself, or answer a sender long gone.
    pub fn identifies_a_send(self) -> bool {
        matches!(
            self,
            Self::SequenceId | Self::Producer | Self::DeduplicationId | Self::ReceiptTo
        )
    }
}
