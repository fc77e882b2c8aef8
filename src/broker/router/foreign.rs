//! Addresses that have a meaning of their own on another broker.
//!
//! Were one created as a plain queue, its sender would believe that the other broker's feature
//! was at work.

const MANAGEMENT: &str = "is another broker's management address; use the HTTP API";
const EVENTS: &str = "is where another broker reports its events; use the HTTP API or the metrics";
const EXCHANGE: &str = "names an exchange; send to a topic, as in topic://NAME";
const QUEUE: &str = "is RabbitMQ's old form of a queue; write its name alone, or /queues/NAME";
const TEMPORARY: &str = "asks for a temporary address; use a dynamic terminus";

/// Each stands for the whole name, or for its start if it ends in `.` or `/`.
const RESERVED: [(&str, &str); 26] = [
    (
        "ActiveMQ.Scheduler.Management",
        "is ActiveMQ's scheduler; send x-opt-schedule-cancel to the job's own address, or use the HTTP API",
    ),
    (
        "ActiveMQ.DLQ",
        "is ActiveMQ's dead-letter queue; each queue has its own, NAME.dlq, unless dead_letter_queue names another",
    ),
    ("ActiveMQ.Agent", MANAGEMENT),
    ("ActiveMQ.Statistics.", MANAGEMENT),
    ("ActiveMQ.Advisory.", EVENTS),
    ("activemq.management", MANAGEMENT),
    ("activemq.notifications", EVENTS),
    ("jms.queue.activemq.management", MANAGEMENT),
    ("$management", MANAGEMENT),
    ("/management", MANAGEMENT),
    ("qmf.default.", MANAGEMENT),
    ("$cbs", "is where Service Bus takes tokens; log in by SASL"),
    ("/exchanges/", EXCHANGE),
    ("/exchange/", EXCHANGE),
    ("/topic/", EXCHANGE),
    ("amq.direct", EXCHANGE),
    ("amq.fanout", EXCHANGE),
    ("amq.headers", EXCHANGE),
    ("amq.match", EXCHANGE),
    ("amq.topic", EXCHANGE),
    ("/queue/", QUEUE),
    ("/amq/queue/", QUEUE),
    ("/temp-queue/", TEMPORARY),
    ("/reply-queue/", TEMPORARY),
    ("amq.rabbitmq.reply-to", TEMPORARY),
    ("amq.rabbitmq.", EVENTS),
];

/// What the name means elsewhere and what to write here, as the rest of a sentence.
pub fn meaning(name: &str) -> Option<&'static str> {
    let is_named = |reserved: &str| match name.strip_prefix(reserved) {
        Some(rest) => rest.is_empty() || rest.starts_with('/') || reserved.ends_with(['.', '/']),
        None => false,
    };
    if let Some((_, meaning)) = RESERVED.iter().find(|(reserved, _)| is_named(reserved)) {
        return Some(meaning);
    }
    // Service Bus and Event Hubs read these paths in any case.
    let lower = name.to_ascii_lowercase();
    let path: Vec<_> = lower.split('/').collect();
    let words: Vec<_> = name.split('.').collect();
    Some(match (&path[..], &words[..]) {
        _ if name.contains("://") => "has a prefix other than queue:// and topic://",
        ([.., "$management"], _) => MANAGEMENT,
        ([.., "$deadletterqueue"], _) => "is a Service Bus dead-letter queue; write NAME.dlq",
        ([_, .., "subscriptions", _] | [_, "consumergroups", _, "partitions", _], _) => {
            "is a subscription in Service Bus or Event Hubs; write TOPIC::NAME"
        }
        (_, ["Consumer", _, "VirtualTopic", _, ..]) => {
            "is a queue of ActiveMQ's virtual topics; write VirtualTopic.TOPIC::CONSUMER"
        }
        (_, [.., ">"]) => "has ActiveMQ's wildcard >; write #",
        _ if name.contains(',') => {
            "is ActiveMQ's list of destinations; use each in turn, or a topic"
        }
        _ if name.contains(';') && name.ends_with('}') => {
            "has Qpid's address options; write the name alone"
        }
        _ => return None,
    })
}
