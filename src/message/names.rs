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
    DeliverAfterSeconds,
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

    /// What a key means, if the broker honours it.
    #[inline]
    pub fn of(key: &[u8]) -> Option<Self> {
        match Spelling::of(key)? {
            Spelling::Honoured(name, _) => Some(name),
            Spelling::Mistaken { .. } => None,
        }
    }

    /// Whether this says when a message is delivered, or that it is not.
    pub fn schedules(self) -> bool {
        self.is_relative_or_repeating()
            || matches!(
                self,
                Self::DeliverAt | Self::ScheduleId | Self::ScheduleCancel
            )
    }

    /// Whether this would schedule a message anew each time that it is sent.
    pub fn is_relative_or_repeating(self) -> bool {
        matches!(
            self,
            Self::DeliverAfter
                | Self::DeliverAfterSeconds
                | Self::Period
                | Self::Repeat
                | Self::Cron
                | Self::TimeZone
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

/// The rules by which a message's names and cron pattern are read. A message keeps those under
/// which its first broker accepted it, so that no upgrade changes what it does.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Edition {
    /// Version 0.1.0's.
    First = 1,
    /// Reads the cron dialects, and Camel's and other vendors' spellings. New sends have it.
    #[default]
    Second = 2,
}

impl Edition {
    pub fn numbered(number: u64) -> Option<Self> {
        [Self::First, Self::Second]
            .into_iter()
            .find(|&edition| edition as u64 == number)
    }
}

/// What the broker makes of a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Spelling {
    /// It has this meaning, from that edition on.
    Honoured(Name, Edition),
    /// It must have been meant for the name `right`.
    Mistaken { name: Name, right: &'static str },
}

/// How a key of the table may be written.
enum Form {
    /// As it stands here, or with underscores or Camel's `_HYPHEN_` for its hyphens, since JMS
    /// allows none in a property's name. Any other case or separators are a mistake.
    Ours(&'static str),
    /// The same for what brokers and libraries write, which a sender cannot be asked to correct.
    Stamp(&'static str),
    /// Another vendor's, in any case and with any separators.
    Foreign,
    /// Not at all: it is a common mistake for this name.
    Near(&'static str),
}

const CAMEL_HYPHEN: &[u8] = b"_HYPHEN_";
const CAMEL_DOT: &[u8] = b"_DOT_";

impl Spelling {
    #[inline]
    pub fn of(key: &[u8]) -> Option<Self> {
        // Most of an application's names are told from the table's by how they start.
        let start = |at: usize| key.get(at).map_or(0, u8::to_ascii_lowercase);
        match &[start(0), start(1), start(2)] {
            [b'x' | b'_', ..] => Self::look_up(key),
            b"amq" | b"jms" | b"sch" | b"tim" | b"nat" if key.len() >= 9 => Self::look_up(key),
            _ => None,
        }
    }

    pub fn name(self) -> Name {
        let (Self::Honoured(name, _) | Self::Mistaken { name, .. }) = self;
        name
    }

    fn look_up(key: &[u8]) -> Option<Self> {
        let mut buffer = [0; 32];
        let (name, form) = table(fold(key, &mut buffer)?)?;
        let honoured = |right| Some(Self::Honoured(name, edition_of(key, right)?));
        match form {
            Form::Ours(right) => honoured(right).or(Some(Self::Mistaken { name, right })),
            Form::Stamp(right) => honoured(right),
            Form::Foreign => Some(Self::Honoured(name, Edition::Second)),
            Form::Near(right) => Some(Self::Mistaken { name, right }),
        }
    }
}

/// A key in small letters and without separators, if that fits.
fn fold<'a>(mut key: &[u8], buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let mut len = 0;
    while let [byte, rest @ ..] = key {
        if byte.is_ascii_alphanumeric() || !byte.is_ascii() {
            *buffer.get_mut(len)? = byte.to_ascii_lowercase();
            (len, key) = (len + 1, rest);
        } else {
            let after_word = key.strip_prefix(CAMEL_HYPHEN);
            key = after_word.or(key.strip_prefix(CAMEL_DOT)).unwrap_or(rest);
        }
    }
    Some(&buffer[..len])
}

/// The first edition that takes `key` for the name `right`.
fn edition_of(mut key: &[u8], right: &str) -> Option<Edition> {
    if key == right.as_bytes() {
        return Some(Edition::First);
    }
    let mut edition = Edition::First;
    for wanted in right.bytes() {
        key = match (wanted, key) {
            (b'-', _) if key.starts_with(CAMEL_HYPHEN) => {
                edition = Edition::Second;
                &key[CAMEL_HYPHEN.len()..]
            }
            (b'-', [b'_', rest @ ..]) => rest,
            _ => key.strip_prefix(&[wanted])?,
        };
    }
    key.is_empty().then_some(edition)
}

/// Every name that the broker reads, by its folded key. A name without a vendor's prefix, such as
/// `deliveryTime`, belongs to the application.
fn table(folded: &[u8]) -> Option<(Name, Form)> {
    use Form::{Foreign, Near, Ours, Stamp};
    use Name::*;

    const DELAY: &str = "x-opt-delivery-delay";
    const PERIOD: &str = "x-opt-delivery-period";
    const REPEAT: &str = "x-opt-delivery-repeat";
    const CRON: &str = "x-opt-delivery-cron";
    const ZONE: &str = "x-opt-delivery-timezone";
    const ID: &str = "x-opt-schedule-id";

    Some(match folded {
        b"xoptdeliverytime" => (DeliverAt, Ours(DELIVERY_TIME)),
        b"xoptscheduledenqueuetime" => (DeliverAt, Ours("x-opt-scheduled-enqueue-time")),
        b"amqscheddelivery" => (DeliverAt, Ours("_AMQ_SCHED_DELIVERY")),
        b"xoptdeliverydelay" => (DeliverAfter, Ours(DELAY)),
        b"xdelay" => (DeliverAfter, Ours("x-delay")),
        b"amqscheduleddelay" => (DeliverAfter, Ours("AMQ_SCHEDULED_DELAY")),
        b"xoptdeliveryperiod" => (Period, Ours(PERIOD)),
        b"amqscheduledperiod" => (Period, Ours("AMQ_SCHEDULED_PERIOD")),
        b"xoptdeliveryrepeat" => (Repeat, Ours(REPEAT)),
        b"amqscheduledrepeat" => (Repeat, Ours("AMQ_SCHEDULED_REPEAT")),
        b"xoptdeliverycron" => (Cron, Ours(CRON)),
        b"amqscheduledcron" => (Cron, Ours("AMQ_SCHEDULED_CRON")),
        b"xoptdeliverytimezone" => (TimeZone, Ours(ZONE)),
        b"xoptscheduleid" => (ScheduleId, Ours(ID)),
        b"xoptschedulecancel" => (ScheduleCancel, Ours(SCHEDULE_CANCEL)),
        b"xoptkey" => (Key, Ours("x-opt-key")),
        b"xoptpartitionkey" => (PartitionKey, Ours("x-opt-partition-key")),
        b"xoptorderingkey" => (OrderingKey, Ours("x-opt-ordering-key")),
        b"xopteventtime" => (EventTime, Ours("x-opt-event-time")),
        b"xoptsequenceid" => (SequenceId, Ours("x-opt-sequence-id")),
        b"xoptproducername" => (Producer, Ours("x-opt-producer-name")),
        b"xoptdeduplicationid" => (DeduplicationId, Ours("x-opt-deduplication-id")),
        b"amqduplid" => (DeduplicationId, Ours("_AMQ_DUPL_ID")),
        b"xoptdeliverylimit" => (DeliveryLimit, Ours("x-opt-delivery-limit")),
        b"xoptreceiptto" => (ReceiptTo, Ours(RECEIPT_TO)),
        b"xoptreplicationclusters" => (ReplicationClusters, Ours("x-opt-replication-clusters")),
        b"xoptdisablereplication" => (DisableReplication, Ours("x-opt-disable-replication")),

        b"xoptscheduletick" => (ScheduleTick, Stamp(SCHEDULE_TICK)),
        b"xoptreplicas" => (Replicas, Stamp(REPLICAS)),
        b"xoptjmsdest" => (JmsDestination, Stamp("x-opt-jms-dest")),
        b"xoptdeadletterreason" => (DeadLetterReason, Stamp(DEAD_LETTER_REASON)),

        // Artemis over STOMP, HornetQ, JBoss, Qpid Broker-J, Service Bus, RocketMQ. `JMSDeliveryTime`
        // is not one of them: Camel copies that header into the properties of all that it forwards.
        b"amqscheduledtime"
        | b"hqscheddelivery"
        | b"jmsjbossscheduleddelivery"
        | b"xqpidnotvalidbefore"
        | b"scheduledenqueuetime"
        | b"scheduledenqueuetimeutc"
        | b"startdelivertime"
        | b"timerdeliverms" => (DeliverAt, Foreign),
        // RocketMQ, and Oracle AQ.
        b"timerdelayms" => (DeliverAfter, Foreign),
        b"timerdelaysec" | b"jmsoracledelay" => (DeliverAfterSeconds, Foreign),

        b"xoptdelivertime"
        | b"xoptdeliverat"
        | b"xoptdeliveryat"
        | b"xoptdeliverydate"
        | b"xoptdeliverytimems"
        | b"xoptdeliverytimestamp"
        | b"xoptdeliverytimeutc"
        | b"xoptscheduledtime"
        | b"xoptscheduletime"
        | b"xoptscheduledat"
        | b"xoptscheduleddeliverytime"
        | b"xoptscheduleenqueuetime"
        | b"xoptscheduledenqueuetimeutc"
        | b"xdeliverytime"
        | b"xdeliverat" => (DeliverAt, Near(DELIVERY_TIME)),
        b"amqscheduleddelivery"
        | b"amqscheduledelivery"
        | b"amqscheddeliverytime"
        | b"amqscheduleddeliverytime" => (DeliverAt, Near("_AMQ_SCHED_DELIVERY")),
        b"xoptdelay"
        | b"xoptdeliverdelay"
        | b"xoptdeliverafter"
        | b"xoptdeliveryafter"
        | b"xoptdeliverydelayms"
        | b"xoptscheduleddelay"
        | b"xdeliverydelay"
        | b"xdeliverafter"
        | b"xdelayms"
        | b"jmsdeliverydelay"
        | b"jmsxdeliverydelay"
        | b"amqpdelay" => (DeliverAfter, Near(DELAY)),
        b"amqscheddelay" | b"amqscheduledelay" | b"amqpscheduleddelay" => {
            (DeliverAfter, Near("AMQ_SCHEDULED_DELAY"))
        }
        b"xoptperiod"
        | b"xoptdeliverperiod"
        | b"xoptdeliveryinterval"
        | b"xoptscheduleperiod"
        | b"xdeliveryperiod" => (Period, Near(PERIOD)),
        b"amqschedperiod" | b"amqscheduleperiod" => (Period, Near("AMQ_SCHEDULED_PERIOD")),
        b"xoptrepeat"
        | b"xoptdeliverrepeat"
        | b"xoptdeliveryrepeats"
        | b"xoptschedulerepeat"
        | b"xoptdeliveryrepeatcount"
        | b"xdeliveryrepeat" => (Repeat, Near(REPEAT)),
        b"amqschedrepeat" | b"amqschedulerepeat" => (Repeat, Near("AMQ_SCHEDULED_REPEAT")),
        b"xoptcron" | b"xoptdelivercron" | b"xoptschedulecron" | b"xdeliverycron"
        | b"natsschedule" => (Cron, Near(CRON)),
        b"amqschedcron" | b"amqschedulecron" => (Cron, Near("AMQ_SCHEDULED_CRON")),
        b"xopttimezone"
        | b"xoptdelivertimezone"
        | b"xoptdeliveryzone"
        | b"xoptdeliverytz"
        | b"xoptcrontimezone"
        | b"xoptscheduletimezone"
        | b"xdeliverytimezone"
        | b"amqscheduledtimezone" => (TimeZone, Near(ZONE)),
        b"xoptscheduledid" | b"xoptschedulingid" => (ScheduleId, Near(ID)),
        b"xoptcancel" | b"xoptcancelschedule" | b"xoptscheduledcancel" => {
            (ScheduleCancel, Near(SCHEDULE_CANCEL))
        }
        _ => return None,
    })
}
