//! How messages are shown.

use bytesize::ByteSize;

use super::when::{length, with_distance};
use crate::api::{BodyExcerpt, DeadLetterInfo, MessageInfo, MessageState, RepeatInfo};
use crate::cli::table::{excerpt, fields, number, shown, table, text};

/// How much of a list of messages to show.
#[derive(clap::Args, Clone, Copy)]
pub struct Extent {
    /// Show at most this many; 0 for all
    #[arg(long, value_name = "N", default_value_t = 50)]
    pub limit: usize,
    /// Show at most this many bytes of each body [default: 1024]
    #[arg(long, value_name = "BYTES")]
    pub max_body: Option<usize>,
}

/// A row for each message.
pub fn rows(messages: &[MessageInfo]) -> String {
    type M = MessageInfo;
    let is_ready = |m: &M| m.state != MessageState::Scheduled;
    let brief = |text: &Option<String>| text.as_deref().map(excerpt);
    let columns = [
        number("ID", |m: &M| Some(m.id)),
        text("ADDRESS", move |m: &M| {
            (!is_ready(m)).then(|| m.address.clone())
        }),
        text("DUE", move |m: &M| {
            m.due_at.filter(|_| !is_ready(m)).map(with_distance)
        }),
        text("STATE", move |m: &M| is_ready(m).then(|| state(m))),
        text("SENT", move |m: &M| is_ready(m).then_some(m.enqueued_at)),
        number("DELIVERIES", |m: &M| {
            Some(m.delivery_count).filter(|count| *count > 0)
        }),
        text("SCHEDULE ID", move |m: &M| brief(&m.schedule_id)),
        text("REPEATS", |m: &M| m.repeat.as_ref().map(repeat)),
        text("KEY", move |m: &M| brief(&m.key).or(brief(&m.ordering_key))),
        text("REASON", move |m: &M| {
            brief(&m.dead_letter.as_ref().map(reason))
        }),
        text("BODY", |m: &M| Some(excerpt(&body(&m.body)))),
    ];
    table(messages, columns)
}

/// A paragraph for each message, with all that is known of it.
pub fn paragraphs(messages: &[MessageInfo]) -> String {
    let paragraphs: Vec<_> = messages.iter().map(paragraph).collect();
    paragraphs.join("\n\n")
}

fn paragraph(m: &MessageInfo) -> String {
    let dead = m.dead_letter.as_ref();
    let about = [
        ("Id", shown(Some(m.id))),
        ("Address", Some(m.address.clone())),
        ("State", Some(state(m).into())),
        ("Sent", Some(with_distance(m.enqueued_at))),
        ("Due", m.due_at.map(with_distance)),
        ("Repeats", m.repeat.as_ref().map(repeat)),
        ("Retry", m.retry_at.map(with_distance)),
        ("Expires", m.expires_at.map(with_distance)),
        ("Priority", shown(Some(m.priority))),
        ("Deliveries", shown(Some(m.delivery_count))),
        ("Dead letter", dead.map(reason)),
        ("Came from", dead.and_then(|d| d.original_queue.clone())),
        ("Schedule id", m.schedule_id.clone()),
        ("Key", m.key.clone()),
        ("Ordering key", m.ordering_key.clone()),
        ("Message id", m.message_id.clone()),
        ("Correlation id", m.correlation_id.clone()),
        ("Subject", m.subject.clone()),
        ("Reply to", m.reply_to.clone()),
        ("Content type", m.content_type.clone()),
    ];
    let properties = m.properties.iter();
    let properties =
        properties.map(|(name, value)| ("Property", Some(format!("{name} = {value}"))));
    let body = [("Body", Some(body(&m.body)))];
    fields(about.into_iter().chain(properties).chain(body))
}

fn state(message: &MessageInfo) -> &'static str {
    match message.state {
        MessageState::Scheduled => "scheduled",
        MessageState::Ready => "ready",
        MessageState::Unsettled => "unsettled",
        MessageState::Retrying => "retrying",
    }
}

fn body(body: &BodyExcerpt) -> String {
    let size = ByteSize(body.size);
    match &body.text {
        Some(text) if body.truncated => format!("{text}… ({size} in all)"),
        Some(text) => text.clone(),
        None => format!("({size} of binary data)"),
    }
}

fn reason(dead: &DeadLetterInfo) -> String {
    match &dead.error {
        Some(error) => format!("{}: {error}", dead.reason),
        None => dead.reason.clone(),
    }
}

fn repeat(repeat: &RepeatInfo) -> String {
    let parts = [
        repeat.cron.clone(),
        repeat.timezone.clone(),
        (repeat.period).map(|period| format!("every {}", length(period.0))),
        repeat.remaining.map(|runs| format!("{runs} left")),
        (repeat.error.as_ref()).map(|cause| format!("cannot be read: {cause}")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
