//! The input of the `connection` target: steps, each a kind, a length and that many bytes.

#[derive(Debug, Clone, Copy)]
pub enum Step {
    /// The peer sends the bytes as the body of a frame on channel 0.
    Frame,
    FrameOnChannel1,
    /// The peer sends the bytes as they are.
    Bytes,
    /// The broker gives as many of its answers as the first byte says.
    Answer,
    /// The first byte, squared, is how many milliseconds pass.
    Wait,
    /// The broker refuses the next thing that it is asked.
    Refuse,
    /// The broker ends the link that the first byte picks.
    Detach,
    /// The peer stops reading, or starts again.
    Stall,
}

const STEPS: [Step; 8] = {
    use Step::*;
    [
        Frame,
        FrameOnChannel1,
        Bytes,
        Answer,
        Wait,
        Refuse,
        Detach,
        Stall,
    ]
};

pub fn write(script: &mut Vec<u8>, step: Step, bytes: &[u8]) {
    script.extend([step as u8, bytes.len().try_into().unwrap()]);
    script.extend(bytes);
}

pub fn read(mut script: &[u8]) -> impl Iterator<Item = (Step, &[u8])> {
    std::iter::from_fn(move || {
        let (&[step, len], rest) = script.split_first_chunk()?;
        let bytes;
        (bytes, script) = rest.split_at(rest.len().min(len.into()));
        Some((STEPS[usize::from(step) % STEPS.len()], bytes))
    })
}
