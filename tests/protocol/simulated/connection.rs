//! Opening, closing, timeouts and the errors that end a connection or a session.

use duemq::amqp::Fault;
use duemq::amqp::codec::deserialize;
use duemq::amqp::frame::{AMQP_HEADER, FrameKind, SASL_HEADER};
use duemq::message::Refusal;
use fe2o3_amqp_types::performatives::{Close, End, Flow};
use fe2o3_amqp_types::sasl::{
    SaslChallenge, SaslCode, SaslInit, SaslMechanisms, SaslOutcome, SaslResponse,
};
use serde_amqp::Value;

use super::*;

fn sasl(mechanism: &str, response: Option<&[u8]>) -> Sim {
    let mut sim = Sim::silent(Limits::default());
    let init = SaslInit {
        mechanism: mechanism.into(),
        initial_response: response.map(|bytes| bytes.to_vec().into()),
        hostname: None,
    };
    sim.transport.send(
        &[
            &SASL_HEADER[..],
            &framed(FrameKind::Sasl, 0, &encode(&init)),
        ]
        .concat(),
    );
    assert_eq!(sim.header(), SASL_HEADER);
    let offer: SaslMechanisms = deserialize(&sim.body().unwrap()).unwrap();
    assert_eq!(
        Some(offer.sasl_server_mechanisms),
        symbols(&["PLAIN", "ANONYMOUS"])
    );
    sim
}

fn sasl_code(sim: &mut Sim) -> SaslCode {
    deserialize::<SaslOutcome>(&sim.body().unwrap())
        .unwrap()
        .code
}

#[test]
fn sasl_lets_anyone_in() {
    for mut sim in [
        sasl("ANONYMOUS", None),
        sasl("PLAIN", Some(b"\0any\0thing")),
    ] {
        assert_eq!(sasl_code(&mut sim), SaslCode::Ok);
        sim.start(open("test"), begin());
    }
}

#[test]
fn plain_without_a_response_is_challenged() {
    let mut sim = sasl("PLAIN", None);
    deserialize::<SaslChallenge>(&sim.body().unwrap()).unwrap();
    let response = SaslResponse {
        response: b"\0a\0b".to_vec().into(),
    };
    sim.transport
        .send(&framed(FrameKind::Sasl, 0, &encode(&response)));
    assert_eq!(sasl_code(&mut sim), SaslCode::Ok);
}

#[test]
fn bad_sasl_is_refused() {
    for mut sim in [sasl("GSSAPI", None), sasl("PLAIN", Some(b"no separators"))] {
        assert_eq!(sasl_code(&mut sim), SaslCode::Auth);
        assert!(sim.transport.connection.is_finished());
    }
}

#[test]
fn another_protocol_is_told_ours() {
    for (theirs, ours) in [
        (b"AMQP\0\0\x09\x01", AMQP_HEADER),
        (b"GET / HT", SASL_HEADER),
    ] {
        let mut sim = Sim::silent(Limits::default());
        sim.transport.send(theirs);
        assert_eq!(sim.header(), ours);
        assert!(sim.transport.connection.is_finished());
    }
}

#[test]
fn a_taken_container_id_is_refused_as_jms_expects() {
    let mut sim = Sim::silent(Limits::default());
    sim.transport.welcomes = false;
    let desired_capabilities = symbols(&["sole-connection-for-container"]);
    sim.greet(&Open {
        desired_capabilities,
        ..open("me")
    });
    sim.perform(&begin());
    assert!(matches!(
        &sim.commands()[..],
        [Command::Open { sole: true, .. }]
    ));
    sim.answer([Output::Opened(Err(Refusal::invalid_field("taken")))]);
    let properties = expect!(sim, Open).properties.unwrap();
    assert!(
        properties
            .keys()
            .any(|key| key.as_str() == "amqp:connection-establishment-failed")
    );
    let info = expect!(sim, Close).error.unwrap().info.unwrap();
    assert_eq!(
        info.values().next(),
        Some(&Value::Symbol("container-id".into()))
    );
}

#[test]
fn a_whole_conversation_can_be_pipelined_a_byte_at_a_time() {
    let mut sim = Sim::silent(Limits::default());
    let transfer = [encode(&sim.transfer(0)), data("x")].concat();
    let bodies = [
        encode(&open("test")),
        encode(&begin()),
        encode(&sender(0, "q")),
        transfer,
        encode(&detach(0, true)),
        encode(&End { error: None }),
        encode(&Close { error: None }),
    ];
    let frames = bodies
        .iter()
        .flat_map(|body| framed(FrameKind::Amqp, 0, body));
    AMQP_HEADER
        .into_iter()
        .chain(frames)
        .for_each(|byte| sim.transport.send(&[byte]));
    assert_eq!(sim.told(), ["attach", "send 0", "detach Closed"]);
    sim.header();
    expect!(sim, Open);
    expect!(sim, Begin);
    sim.hears_nothing();

    let link = LinkId(1);
    sim.answer([
        attached(link),
        Output::Sent {
            link,
            tickets: 0..=0,
            result: Ok(()),
        },
        detached(link),
    ]);
    expect!(sim, Attach);
    assert_eq!(sim.outcome(), accepted());
    assert!(expect!(sim, Detach).closed);
    expect!(sim, End);
    assert_eq!(expect!(sim, Close).error, None);
    assert_eq!(sim.told(), ["lost false"]);
}

#[test]
fn a_channel_can_be_used_again_before_its_end_is_answered() {
    let mut sim = Sim::new();
    let link = sim.attach(&sender(0, "q"));
    sim.perform(&End { error: None });
    sim.perform(&begin());
    assert_eq!(sim.told(), ["detach Suspended"]);
    assert!(!sim.transport.connection.wants_input());
    sim.wait(600_000);
    sim.answer([detached(link)]);
    expect!(sim, End);
    expect!(sim, Begin);
    assert!(sim.transport.connection.wants_input());
}

#[test]
fn a_held_connection_reads_nothing_and_does_not_blame_its_peer_for_the_silence() {
    let mut sim = Sim::new();
    sim.answer([Output::Hold(true)]);
    assert!(!sim.transport.connection.wants_input());
    sim.wait(600_000);
    sim.answer([Output::Hold(false)]);
    assert!(sim.transport.connection.wants_input());
    assert!(sim.transport.connection.fault().is_none());
}

#[test]
fn the_handshake_has_a_time_limit() {
    let mut sim = Sim::silent(Limits {
        handshake_timeout: 500,
        ..Limits::default()
    });
    sim.transport.send(&AMQP_HEADER);
    sim.header();
    sim.wait(499);
    sim.transport.send(&framed(FrameKind::Amqp, 0, &[]));
    sim.hears_nothing();
    sim.wait(1);
    expect!(sim, Open);
    assert_eq!(sim.closure(), "amqp:resource-limit-exceeded");
}

#[test]
fn heartbeats_come_at_half_the_peers_timeout() {
    let mut sim = Sim::opened(
        Open {
            idle_time_out: Some(1000),
            ..open("test")
        },
        begin(),
    );
    for beats in 0..5 {
        sim.wait(499);
        sim.hears_nothing();
        assert_eq!(sim.heartbeats, beats);
        sim.wait(1);
        sim.hears_nothing();
    }
}

#[test]
fn a_silent_peer_is_lost_whatever_the_wall_clock_does() {
    let mut sim = Sim::silent(Limits {
        idle_timeout: 8000,
        ..Limits::default()
    });
    sim.greet(&open("test"));
    assert_eq!(expect!(sim, Open).idle_time_out, Some(4000));
    sim.transport.now.wall += 86_400_000;
    sim.wait(7999);
    sim.transport.send(&framed(FrameKind::Amqp, 0, &[]));
    sim.wait(7999);
    sim.hears_nothing();
    sim.wait(1);
    assert_eq!(sim.closure(), "amqp:resource-limit-exceeded");
    assert_eq!(sim.told(), ["lost true"]);
}

#[test]
fn shutting_down_waits_for_answers_but_not_for_ever() {
    let mut sim = Sim::new();
    let link = sim.attach(&sender(0, "q"));
    sim.send_message(0, &data("x"));
    sim.transport.connection.shut_down(Fault::forced("bye"));
    sim.hears_nothing();
    sim.answer([Output::Sent {
        link,
        tickets: 0..=0,
        result: Ok(()),
    }]);
    assert_eq!(sim.outcome(), accepted());
    sim.hears_nothing();
    sim.wait(5000);
    assert_eq!(sim.closure(), "amqp:connection:forced");
    assert_eq!(sim.told(), ["send 0", "detach Interrupted", "lost false"]);
}

#[test]
fn a_bad_frame_closes_the_connection_with_its_cause() {
    let amqp = |channel, body: &[u8]| framed(FrameKind::Amqp, channel, body);
    let mut nested = [0x00, 0x53, 0x12].repeat(20_000);
    nested.push(0x45);
    for (frame, cause) in [
        (
            vec![0x7f, 0, 0, 0, 2, 0, 0, 0],
            "amqp:connection:framing-error",
        ),
        (
            vec![0, 0, 0, 4, 2, 0, 0, 0],
            "amqp:connection:framing-error",
        ),
        (
            framed(FrameKind::Sasl, 0, &[0x45]),
            "amqp:connection:framing-error",
        ),
        (
            amqp(1024, &encode(&begin())),
            "amqp:connection:framing-error",
        ),
        (amqp(0, b"nonsense"), "amqp:decode-error"),
        (amqp(0, &nested), "amqp:decode-error"),
        (amqp(0, &encode(&open("again"))), "amqp:illegal-state"),
        (amqp(0, &encode(&begin())), "amqp:illegal-state"),
        (amqp(9, &encode(&detach(0, true))), "amqp:illegal-state"),
    ] {
        let mut sim = Sim::new();
        sim.transport.send(&frame);
        assert_eq!(sim.closure(), cause);
        assert_eq!(sim.told(), ["lost true"]);
    }
}

#[test]
fn an_unknown_handle_ends_only_its_session() {
    let mut sim = Sim::new();
    sim.send_message(7, &data("x"));
    assert_eq!(
        condition(expect!(sim, End).error),
        "amqp:session:unattached-handle"
    );
    sim.perform(&sender(0, "q"));
    sim.perform(&End { error: None });
    sim.hears_nothing();
    sim.perform(&begin());
    expect!(sim, Begin);
}

#[test]
fn transfer_ids_wrap() {
    let mut sim = Sim::opened(
        open("test"),
        Begin {
            next_outgoing_id: u32::MAX,
            ..begin()
        },
    );
    sim.attach(&Attach {
        initial_delivery_count: Some(u32::MAX),
        ..sender(0, "q")
    });
    sim.send_message(0, &data("x"));
    sim.send_message(0, &data("y"));
    sim.perform(&Flow {
        echo: true,
        ..sim.credit(0, 1, 0)
    });
    let flow = expect!(sim, Flow);
    assert_eq!(
        (flow.next_incoming_id, flow.delivery_count),
        (Some(1), Some(1))
    );
}

#[test]
fn a_peer_that_does_not_read_its_answers_is_not_read() {
    let mut sim = Sim::new();
    let echo = framed(
        FrameKind::Amqp,
        0,
        &encode(&Flow {
            echo: true,
            ..sim.window()
        }),
    );
    let mut sent = 0;
    while sim.transport.connection.wants_input() {
        sim.transport.send(&echo.repeat(1000));
        sent += 1000;
        assert!(sent < 50_000);
    }
    sim.transport.connection.buffers().1.split();
    assert!(sim.transport.connection.wants_input());
}

#[test]
fn an_idle_connection_gives_its_buffers_back() {
    let mut sim = Sim::new();
    sim.attach(&sender(0, "q"));
    let link = sim.attach(&receiver(1, "q"));
    let message = data(vec![7; 500_000]);
    sim.send_message(0, &message);
    sim.perform(&sim.credit(1, 0, 1));
    sim.answer([deliver(link, 0, &message)]);
    sim.delivery_of(&message);
    sim.wait(1000);
    let (input, output) = sim.transport.connection.buffers();
    assert!(input.capacity() <= 4096);
    assert!(!output.tail().try_reclaim(4096));
}

#[test]
fn no_heartbeat_comes_before_the_open() {
    let mut sim = Sim::silent(Limits::default());
    sim.transport.welcomes = false;
    sim.greet(&Open {
        idle_time_out: Some(100),
        ..open("test")
    });
    sim.wait(1000);
    sim.answer([Output::Opened(Ok(()))]);
    expect!(sim, Open);
    assert_eq!(sim.heartbeats, 0);
    sim.wait(50);
    sim.hears_nothing();
    assert_eq!(sim.heartbeats, 1);
}
