//! Mistakes in the parts of a new message that hold none of the broker's names.

use super::names::Spelling;
use super::sections::{Body, Section, Sections};
use super::time::{MISTAKEN_INSTANTS, mistaken_instant};
use super::wire::{Reader, Value};
use super::{Millis, Refusal};

/// Refuses a scheduling instruction in the delivery annotations or the footer.
#[inline]
pub fn check_outer_sections(
    payload: &[u8],
    sections: &Sections<'_>,
    body: Option<Body<'_>>,
) -> Result<(), Refusal> {
    let [header, rest] = sections.kept;
    let after_header = &payload[header.len()..payload.len() - rest.len()];
    let tail = body.map_or(sections.body_size(), |body| body.trailing);
    let tail = &payload[payload.len() - tail..];
    if after_header.is_empty() && tail.is_empty() {
        return Ok(());
    }
    check_section(
        Section::DeliveryAnnotations,
        "delivery annotations",
        after_header,
    )?;
    check_section(Section::Footer, "footer", tail)
}

fn check_section(section: Section, place: &str, encoded: &[u8]) -> Result<(), Refusal> {
    let reader = &mut Reader::new(encoded);
    while !reader.is_empty() && !section.enter(reader)? {
        reader.skip()?;
    }
    let Ok(Value::Map(entries)) = reader.read() else {
        return Ok(());
    };
    for key in entries.flatten().filter_map(|(key, _)| key.as_bytes()) {
        if Spelling::of(key).is_some_and(|spelling| spelling.name().schedules()) {
            return Err(Refusal::of_field(
                key,
                format_args!(
                    "is in the {place}: put it in the message annotations or application properties"
                ),
            ));
        }
    }
    Ok(())
}

/// Refuses an expiry that would have the message accepted and gone.
#[inline]
pub fn check_absolute_expiry(expiry: Option<Millis>) -> Result<(), Refusal> {
    match expiry.filter(|at| MISTAKEN_INSTANTS.contains(at)) {
        Some(at) => Err(mistaken_instant("absolute-expiry-time", at)),
        None => Ok(()),
    }
}
