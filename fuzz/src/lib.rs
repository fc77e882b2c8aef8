//! What the fuzz targets share.

#[path = "../../tests/support/frames.rs"]
pub mod frames;
pub mod script;
pub mod seeds;

use bytes::BytesMut;
use duemq::message::{Intake, Message, Millis, Record, Refusal, Request};

pub const NOW: Millis = 1_800_000_000_000;
pub const DAY: Millis = 86_400_000;
pub const MAX_DELAY: Millis = 36_525 * DAY;

/// Runs `work`, whose memory must stay in proportion to its input. libFuzzer bounds its time.
pub fn bounded(input: &[u8], work: impl FnOnce()) {
    let peak = allocation_counter::measure(work).bytes_max;
    let limit = (4 << 20) + 1024 * input.len() as u64;
    assert!(peak <= limit, "{} bytes took {peak}", input.len());
}

pub fn take_in(payload: &[u8]) -> Result<(Message, Request), Refusal> {
    Intake::new(MAX_DELAY).read(payload, NOW, true)
}

/// What a consumer would be sent.
pub fn delivered(message: Message) -> Vec<u8> {
    let (record, mut head) = (Record::new(1, NOW, message), BytesMut::new());
    let rest = record.write_head(1, &mut head);
    [&head, rest].concat()
}
