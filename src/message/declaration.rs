//! Compares two sends of a repeat, since every instance of a service declares its jobs as it starts.

use super::directives::Directives;
use super::names::{self, Name};
use super::sections::{encoded_entries, field, header, property};
use super::wire::{Entries, Items, code};
use super::{Message, Millis};

/// JMS clients add this annotation, and let their users add none.
const JMS_MESSAGE_TYPE: &str = "x-opt-jms-msg-type";
const PROPERTY_FIELDS: usize = 13;

/// When a repeat was asked to begin.
#[derive(Debug, PartialEq, Eq)]
struct Start {
    instant: Option<Millis>,
    delay: Millis,
}

impl Message {
    /// Whether both have the same period and count, or pattern and zone, and the same start.
    pub fn has_timetable_of(&self, other: &Self) -> bool {
        let timetable = |message: &Self| message.repeat().ok().zip(message.start());
        timetable(self).is_some_and(|own| Some(own) == timetable(other))
    }

    /// Whether the first tick was given as an instant, and so does not depend on the time of sending.
    pub fn starts_at_an_instant(&self) -> bool {
        self.start().is_some_and(|start| start.instant.is_some())
    }

    /// Identifies the timetable of a repeat that has a fixed start and a count, and so a fixed end.
    pub fn fixed_timetable(&self) -> Option<String> {
        let (instant, repeat) = (self.start()?.instant?, self.repeat().ok()?);
        Some(format!(
            "{instant}+{}x{}",
            repeat.period()?,
            repeat.last_tick()?
        ))
    }

    /// Whether both say the same, but for what a client makes anew for each send.
    pub fn has_content_of(&self, other: &Self) -> bool {
        let (own, others) = (self.sections(), other.sections());
        let is_made_anew = |position| {
            use property::{ABSOLUTE_EXPIRY_TIME, CREATION_TIME, MESSAGE_ID};
            matches!(position, MESSAGE_ID | CREATION_TIME | ABSOLUTE_EXPIRY_TIME)
        };
        let properties = encoded_fields(own.properties).zip(encoded_fields(others.properties));
        let headers = encoded_fields(own.header).zip(encoded_fields(others.header));
        own.body_and_footer == others.body_and_footer
            && headers.take(header::TTL + 1).all(|(a, b)| a == b)
            && (properties.take(PROPERTY_FIELDS).enumerate())
                .all(|(position, (a, b))| a == b || is_made_anew(position))
            && self.deadline() == other.deadline()
            && lasting(own.annotations) == lasting(others.annotations)
            && lasting(own.application_properties) == lasting(others.application_properties)
    }

    fn start(&self) -> Option<Start> {
        let sections = self.sections();
        let times = Directives::of(self).ok()?.times();
        let instant = times.instant.filter(|&at| at > 0);
        let delay = times.delay.unwrap_or(0).max(0);
        // JMS's `setDeliveryDelay` travels as the creation time plus that delay.
        let jms_delay = || {
            sections.annotations.get(JMS_MESSAGE_TYPE)?;
            let at = sections.annotations.get(names::DELIVERY_TIME)?.as_i64()?;
            let created = field(sections.properties, property::CREATION_TIME).as_i64()?;
            at.checked_sub(created).filter(|_| Some(at) == instant)
        };
        Some(
            jms_delay().map_or(Start { instant, delay }, |jms_delay| Start {
                instant: None,
                delay: delay.max(jms_delay),
            }),
        )
    }
}

/// Each field, and then nulls without end.
fn encoded_fields(mut fields: Items<'_>) -> impl Iterator<Item = &[u8]> {
    std::iter::repeat_with(move || fields.encoded_field().unwrap_or(&[code::NULL]))
}

/// The encoded keys and values that do not belong to one send, in an order of their own.
fn lasting(entries: Entries<'_>) -> Vec<(&[u8], &[u8])> {
    let mut kept: Vec<_> = encoded_entries(entries)
        .filter(|entry| {
            entry.name != names::DELIVERY_TIME.as_bytes()
                && !Name::of(entry.name)
                    .is_some_and(|name| name == Name::Replicas || name.identifies_a_send())
        })
        .map(|entry| (entry.key, entry.value))
        .collect();
    kept.sort_unstable();
    kept
}
