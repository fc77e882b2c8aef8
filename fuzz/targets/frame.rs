//! Frames and performatives: what is read can be written and read again as the same.
#![no_main]

use bytes::{BufMut, BytesMut};
use duemq::amqp::frame;
use duemq::amqp::performative::Performative;
use duemq_fuzz::bounded;
use duemq_fuzz::frames::encode;

libfuzzer_sys::fuzz_target!(
    init: duemq_fuzz::seeds::write("frame"),
    |input: &[u8]| bounded(input, || check(input))
);

fn check(input: &[u8]) {
    check_framing(input);
    if let Ok(performative) = Performative::decode(input) {
        let once = written(&performative);
        let again = Performative::decode(&once).expect("what we write can be read");
        match (&performative, &again) {
            (Performative::Flow(a), Performative::Flow(b)) => assert_eq!(a, b),
            (Performative::Disposition(a), Performative::Disposition(b)) => assert_eq!(a, b),
            (Performative::Transfer(a, x), Performative::Transfer(b, y)) => {
                assert_eq!((a, x), (b, y));
                assert!(input.ends_with(x));
            }
            _ => assert_eq!(once, written(&again)),
        }
    }
}

fn check_framing(input: &[u8]) {
    let mut rest = input;
    let Ok(Some(read)) = frame::read(&mut rest, 1024) else {
        return assert_eq!(rest, input, "input was taken without a frame");
    };
    let whole = &input[..input.len() - rest.len()];
    assert!(whole.len() <= 1024 && whole.ends_with(read.body));
    assert_eq!(frame::read(&mut &whole[..whole.len() - 1], 1024), Ok(None));
    let mut out = BytesMut::new();
    frame::write(&mut out, read.kind, read.channel, |out| out.put(read.body));
    assert_eq!(frame::read(&mut &out[..], 1024), Ok(Some(read)));
}

fn written(performative: &Performative) -> Vec<u8> {
    let mut out = BytesMut::new();
    match performative {
        Performative::Flow(flow) => flow.encode(&mut out),
        Performative::Disposition(disposition) => disposition.encode(&mut out),
        Performative::Transfer(transfer, payload) => {
            transfer.encode(&mut out);
            out.put_slice(payload);
        }
        Performative::Open(it) => return encode(it),
        Performative::Begin(it) => return encode(it),
        Performative::Attach(it) => return encode(it),
        Performative::Detach(it) => return encode(it),
        Performative::End(it) => return encode(it),
        Performative::Close(it) => return encode(it),
    }
    out.into()
}
