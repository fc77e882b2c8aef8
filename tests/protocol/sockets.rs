//! The protocol through sockets, with a real broker and journal behind it.

use duemq::amqp::codec::deserialize;
use duemq::amqp::frame::{AMQP_HEADER, FrameKind, SASL_HEADER};
use fe2o3_amqp_types::definitions::{ReceiverSettleMode, SenderSettleMode};
use fe2o3_amqp_types::messaging::{DeliveryState, DistributionMode, Properties, Source};
use fe2o3_amqp_types::performatives::{
    Attach, Close, Disposition, End, Flow, Open, Performative, Transfer,
};
use fe2o3_amqp_types::sasl::{SaslCode, SaslInit, SaslOutcome};
use fe2o3_amqp_types::transaction::{Declare, Discharge};

use crate::expect;
use crate::support::TestBroker;
use crate::support::raw::*;

/// A client that sends to `q` on handle 0.
fn producing(broker: &TestBroker) -> Client {
    let mut client = Client::connect(broker.address());
    client.producer(0, "q");
    client
}

fn close(mut client: Client) {
    client.perform(&Close { error: None });
    assert!(matches!(
        client.next_but_flows(),
        Some(Performative::Close(Close { error: None }))
    ));
}

/// Takes all that `q` has to give, and returns the last byte of each message.
fn drain(broker: &TestBroker) -> Vec<u8> {
    let mut client = Client::connect(broker.address());
    client.perform(&Attach {
        snd_settle_mode: SenderSettleMode::Settled,
        ..receiver(0, "q")
    });
    client.perform(&Flow {
        drain: true,
        ..client.credit(0, 0, 1000)
    });
    expect!(client, Attach);
    let mut last_bytes = Vec::new();
    loop {
        match client.next() {
            Some(Performative::Transfer(_)) => last_bytes.extend(client.payload.last()),
            Some(Performative::Flow(flow)) => {
                assert_eq!(
                    (flow.delivery_count, flow.link_credit),
                    (Some(1000), Some(0))
                );
                close(client);
                return last_bytes;
            }
            other => panic!("unexpected {other:?}"),
        }
    }
}

#[test]
fn everything_from_sasl_to_close_fits_in_one_write() {
    let broker = TestBroker::start("");
    let mut client = Client::dial(broker.address());
    let init = SaslInit {
        mechanism: "ANONYMOUS".into(),
        initial_response: None,
        hostname: None,
    };
    let mut bytes = [
        &SASL_HEADER[..],
        &framed(FrameKind::Sasl, 0, &encode(&init)),
        &AMQP_HEADER,
    ]
    .concat();
    for body in [
        encode(&open("test")),
        encode(&begin()),
        encode(&sender(0, "q")),
        [encode(&client.transfer(0)), data("a")].concat(),
        encode(&Close { error: None }),
    ] {
        bytes.extend(framed(FrameKind::Amqp, 0, &body));
    }
    client.transport.send(&bytes);
    assert_eq!(client.header(), SASL_HEADER);
    client.body();
    assert_eq!(
        deserialize::<SaslOutcome>(&client.body().unwrap())
            .unwrap()
            .code,
        SaslCode::Ok
    );
    assert_eq!(client.header(), AMQP_HEADER);
    let offered = expect!(client, Open).offered_capabilities;
    assert_eq!(
        offered,
        symbols(&[
            "ANONYMOUS-RELAY",
            "DELAYED_DELIVERY",
            "SHARED-SUBS",
            "sole-connection-for-container"
        ])
    );
    expect!(client, Begin);
    expect!(client, Attach);
    assert_eq!(client.outcome(), accepted());
    assert_eq!(expect!(client, Close).error, None);
    assert_eq!(drain(&broker), b"a");
}

#[test]
fn a_sole_container_id_is_free_as_soon_as_its_close_is_answered() {
    let broker = TestBroker::start("");
    let sole = || Open {
        desired_capabilities: symbols(&["sole-connection-for-container"]),
        ..open("me")
    };
    let first = Client::dial(broker.address()).start(sole(), begin());
    let mut second = Client::dial(broker.address());
    second.greet(&sole());
    expect!(second, Open);
    let error = expect!(second, Close).error;
    assert!(error.as_ref().unwrap().info.is_some());
    assert_eq!(condition(error), "amqp:invalid-field");
    close(first);
    Client::dial(broker.address()).start(sole(), begin());
}

#[test]
fn many_sessions_and_links_share_a_connection() {
    let broker = TestBroker::start("");
    let mut client = Client::connect(broker.address());
    for channel in 1..=20 {
        (client.channel, client.next_delivery_id) = (channel, 0);
        client.perform(&begin());
        assert_eq!(expect!(client, Begin).remote_channel, Some(channel));
        for handle in 0..5 {
            client.perform(&Attach {
                name: format!("{channel}/{handle}"),
                ..sender(handle, "q")
            });
            expect!(client, Attach);
            expect!(client, Flow);
            client.publish(handle, &data("x"));
        }
    }
    client.perform(&End { error: None });
    expect!(client, End);
    assert_eq!(drain(&broker).len(), 100);
}

#[test]
fn a_large_message_crosses_in_small_frames() {
    let broker = TestBroker::start("[limits]\nmax_frame_size = 4096");
    let small = Open {
        max_frame_size: 512.into(),
        ..open("test")
    };
    let mut client = Client::dial(broker.address()).start(small, begin());
    client.producer(0, "q");
    let message = data((0..1_000_000).map(|n| (n % 251) as u8).collect::<Vec<_>>());
    for aborted in [true, false] {
        let first = Transfer {
            more: true,
            ..client.transfer(0)
        };
        client.perform(&first);
        for part in message.chunks(4000) {
            client.perform_with(
                &Transfer {
                    more: true,
                    ..continuation(0)
                },
                part,
            );
        }
        client.perform(&Transfer {
            aborted,
            ..continuation(0)
        });
    }
    assert_eq!(client.outcome(), accepted());
    client.consumer(1, "q", 1);
    client.delivery_of(&message);
    assert!(client.largest_frame <= 512);
    assert_eq!(drain(&broker), b"");
}

#[test]
fn credit_that_is_taken_back_frees_messages_in_order() {
    let broker = TestBroker::start("");
    let mut client = producing(&broker);
    b"abcde"
        .iter()
        .for_each(|&letter| client.publish(0, &data([letter])));
    client.perform(&receiver(1, "q"));
    expect!(client, Attach);
    client.perform(&Flow {
        incoming_window: 1,
        ..client.credit(1, 0, 5)
    });
    client.delivery_of(&data("a"));
    client.perform(&Flow {
        echo: true,
        ..client.credit(1, 1, 0)
    });
    assert_eq!(expect!(client, Flow).link_credit, Some(0));
    client.perform(&client.credit(1, 1, 2));
    client.delivery_of(&data("b"));
    client.delivery_of(&data("c"));
    assert_eq!(drain(&broker), b"de");
}

#[test]
fn a_presettled_consumer_takes_only_what_was_written_to_it() {
    for ending in ["detach", "lost", "restart"] {
        let mut broker = TestBroker::start("");
        let mut client = producing(&broker);
        (0..100).for_each(|number| client.publish(0, &data([number])));
        client.perform(&Attach {
            snd_settle_mode: SenderSettleMode::Settled,
            ..receiver(1, "q")
        });
        expect!(client, Attach);
        client.perform(&Flow {
            incoming_window: 1,
            ..client.credit(1, 0, 100)
        });
        client.delivery_of(&data([0]));
        match ending {
            "detach" => client.perform(&detach(1, true)),
            "lost" => drop(client),
            _ => broker.restart(),
        }
        let mut next = Client::connect(broker.address());
        next.consumer(0, "q", 100);
        (1..100).for_each(|number| _ = next.delivery_of(&data([number])));
    }
}

#[test]
fn a_browser_misses_nothing_when_its_credit_is_taken_back() {
    let broker = TestBroker::start("");
    let mut client = producing(&broker);
    (0..5).for_each(|number| client.publish(0, &data([number])));
    let mut browser = receiver(1, "q");
    browser.source.as_mut().unwrap().distribution_mode = Some(DistributionMode::Copy);
    client.perform(&browser);
    expect!(client, Attach);
    client.perform(&Flow {
        incoming_window: 1,
        ..client.credit(1, 0, 4)
    });
    client.delivery_of(&data([0]));
    client.perform(&client.credit(1, 1, 0));
    client.perform(&client.credit(1, 1, 9));
    (1..5).for_each(|number| _ = client.delivery_of(&data([number])));
    client.perform(&settle(0, 4, accepted()));
    close(client);
    assert_eq!(drain(&broker), [0, 1, 2, 3, 4]);
}

#[test]
fn a_resumed_delivery_is_ignored() {
    let broker = TestBroker::start("");
    let mut client = producing(&broker);
    for more in [false, true] {
        let resumed = Transfer {
            resume: true,
            more,
            ..client.transfer(0)
        };
        client.perform_with(&resumed, &data("a"));
    }
    client.perform_with(&continuation(0), &data("a"));
    client.send_message(0, &data("b"));
    let answer = expect!(client, Disposition);
    assert_eq!((answer.first, answer.state), (2, Some(accepted())));
    assert_eq!(drain(&broker), b"b");
}

fn without_rejected(attach: Attach) -> Attach {
    let source = Source {
        outcomes: symbols(&["amqp:accepted:list"]),
        ..Source::default()
    };
    Attach {
        source: Some(Box::new(source)),
        ..attach
    }
}

#[test]
fn a_link_that_takes_no_rejection_is_ended_instead() {
    let broker = TestBroker::start("");
    let unknown = Discharge {
        txn_id: b"none".to_vec().into(),
        fail: None,
    };
    for (attach, message, expected) in [
        (sender(0, "q"), b"nonsense".to_vec(), "amqp:decode-error"),
        (
            coordinator(0),
            value(&unknown),
            "amqp:transaction:unknown-id",
        ),
    ] {
        let mut client = Client::connect(broker.address());
        client.perform(&without_rejected(attach));
        expect!(client, Attach);
        expect!(client, Flow);
        client.send_message(0, &message);
        assert_eq!(condition(expect!(client, Detach).error), expected);
    }
}

#[test]
fn the_error_that_ends_a_relay_names_the_delivery() {
    let broker = TestBroker::start("");
    let relay = || sender(0, "");
    for (attach, settled) in [(relay(), true), (without_rejected(relay()), false)] {
        let mut client = Client::connect(broker.address());
        client.perform(&attach);
        for to in ["q", "$temp.gone", "q"] {
            let transfer = Transfer {
                settled: Some(settled),
                delivery_tag: Some(to.as_bytes().to_vec().into()),
                ..client.transfer(0)
            };
            let properties = encode(&Properties::builder().to(to).build());
            client.perform_with(&transfer, &[properties, data("a")].concat());
        }
        let error = loop {
            match client.next().unwrap() {
                Performative::Detach(detach) => break detach.error.unwrap(),
                Performative::Disposition(it) => assert_eq!(it.state, Some(accepted())),
                _ => {}
            }
        };
        let info: Vec<_> = error.info.clone().unwrap().into_iter().collect();
        let tag = serde_amqp::Value::Binary(b"$temp.gone".to_vec().into());
        assert_eq!(info, [("delivery-tag".into(), tag)]);
        assert_eq!(condition(Some(error)), "amqp:not-found");
    }
}

#[test]
fn an_outcome_that_we_settle_survives_a_restart() {
    let mut broker = TestBroker::start("");
    let mut client = producing(&broker);
    client.publish(0, &data("a"));
    client.publish(0, &data("b"));
    client.perform(&Attach {
        rcv_settle_mode: ReceiverSettleMode::Second,
        ..receiver(1, "q")
    });
    assert_eq!(
        expect!(client, Attach).rcv_settle_mode,
        ReceiverSettleMode::Second
    );
    client.perform(&client.credit(1, 0, 1));
    let id = client.delivery_of(&data("a"));
    client.perform(&Disposition {
        settled: false,
        ..settle(id, u32::MAX, accepted())
    });
    assert!(expect!(client, Disposition).settled);
    drop(client);
    broker.restart();
    assert_eq!(drain(&broker), b"b");
}

#[test]
fn the_relay_routes_by_to_and_rejects_a_message_without() {
    let broker = TestBroker::start("");
    let mut client = Client::connect(broker.address());
    client.producer(0, "");
    client.publish(
        0,
        &[encode(&Properties::builder().to("q").build()), data("a")].concat(),
    );
    client.send_message(0, &data("b"));
    assert!(matches!(client.outcome(), DeliveryState::Rejected(_)));
    assert_eq!(drain(&broker), b"a");
}

#[test]
fn a_temporary_queue_ends_with_its_link() {
    let broker = TestBroker::start("");
    let mut client = Client::connect(broker.address());
    let source = Some(Box::new(Source {
        dynamic: true,
        ..Source::default()
    }));
    client.perform(&Attach {
        source,
        ..receiver(0, "")
    });
    let address = expect!(client, Attach).source.unwrap().address.unwrap();
    client.producer(1, &address);
    client.publish(1, &data("a"));
    client.perform(&detach(1, true));
    expect!(client, Detach);
    client.perform(&client.credit(0, 0, 1));
    client.delivery_of(&data("a"));
    client.perform(&detach(0, true));
    expect!(client, Detach);
    client.perform(&sender(1, &address));
    assert_eq!(client.refusal(), "amqp:not-found");
}

#[test]
fn a_transaction_counts_only_if_it_is_committed() {
    let broker = TestBroker::start("");
    let mut client = producing(&broker);
    client.perform(&coordinator(1));
    expect!(client, Attach);
    for (body, fail) in [("a", Some(true)), ("b", Some(false)), ("c", None)] {
        client.send_message(1, &value(&Declare::new(None)));
        let DeliveryState::Declared(declared) = client.outcome() else {
            panic!("nothing was declared");
        };
        let txn_id = declared.txn_id;
        let transfer = Transfer {
            state: Some(within(&txn_id, false)),
            ..client.transfer(0)
        };
        client.perform_with(&transfer, &data(body));
        assert_eq!(client.outcome(), within(&txn_id, true));
        if fail.is_some() {
            client.publish(1, &value(&Discharge { txn_id, fail }));
        }
    }
    close(client);
    assert_eq!(drain(&broker), b"b");
}

#[test]
fn bad_input_harms_only_its_own_link_or_connection() {
    let broker = TestBroker::start("[limits]\nmax_message_size = 2000");
    let mut client = producing(&broker);
    let mut vandal = producing(&broker);
    vandal.transport.send(&[0xff; 100]);
    assert_eq!(vandal.closure(), "amqp:connection:framing-error");

    client.send_message(0, &[0x00, 0x53, 0x77].repeat(600));
    assert_eq!(client.rejection(), "amqp:decode-error");
    client.producer(1, "q");
    client.send_message(1, &data([0; 2000]));
    assert_eq!(client.rejection(), "amqp:link:message-size-exceeded");
    assert_eq!(
        condition(expect!(client, Detach).error),
        "amqp:link:message-size-exceeded"
    );
    client.producer(2, "q");
    let presettled = Transfer {
        settled: Some(true),
        ..client.transfer(2)
    };
    client.perform_with(&presettled, b"nonsense");
    assert_eq!(
        condition(expect!(client, Detach).error),
        "amqp:decode-error"
    );
    client.perform(&receiver(3, "q?visibility=long"));
    assert_eq!(client.refusal(), "amqp:invalid-field");

    client.publish(0, &data("a"));
    assert_eq!(drain(&broker), b"a");
}

#[test]
fn connections_over_the_limit_are_told_so() {
    let broker = TestBroker::start("[limits]\nmax_connections = 1");
    let mut first = producing(&broker);
    let mut second = Client::dial(broker.address());
    second.greet(&open("test"));
    expect!(second, Open);
    assert_eq!(second.closure(), "amqp:resource-limit-exceeded");
    first.publish(0, &data("a"));
}

#[test]
fn silent_peers_are_dropped_and_hear_heartbeats_until_then() {
    let broker = TestBroker::start("[limits]\nhandshake_timeout = '1s'\nidle_timeout = '1s'");
    let mut mute = Client::dial(broker.address());
    let impatient = Open {
        idle_time_out: Some(100),
        ..open("test")
    };
    let mut client = Client::dial(broker.address()).start(impatient, begin());
    assert_eq!(client.closure(), "amqp:resource-limit-exceeded");
    assert!(client.heartbeats > 0);
    assert!(mute.next().is_none());
}

#[test]
fn a_stalled_consumer_holds_little_and_slows_nobody() {
    const MESSAGES: u32 = 600;
    let broker = TestBroker::start("");
    let mut client = producing(&broker);
    let mut stalled = Client::connect(broker.address());
    stalled.consumer(0, "q", 1_000_000);
    let message = data(vec![7; 100_000]);
    (0..MESSAGES).for_each(|_| client.publish(0, &message));

    // The stalled one has what fits in the kernel's buffers and its allowance, and no more.
    client.consumer(1, "q", MESSAGES);
    (0..MESSAGES / 2).for_each(|_| _ = client.delivery_of(&message));
    drop(stalled);
    (0..MESSAGES / 2).for_each(|_| _ = client.delivery_of(&message));
}

#[test]
fn stopping_answers_every_send_that_was_stored() {
    let mut broker = TestBroker::start("");
    let mut client = producing(&broker);
    client.publish(0, &data("a"));
    (0..500).for_each(|_| client.send_message(0, &data("b")));
    let listener = std::thread::spawn(move || {
        let mut answered = 1;
        loop {
            match client.next_but_flows() {
                Some(Performative::Disposition(it)) => answered += it.last.unwrap() - it.first + 1,
                Some(Performative::Close(close)) => return (answered, condition(close.error)),
                other => panic!("unexpected {other:?}"),
            }
        }
    });
    broker.restart();
    let (answered, cause) = listener.join().unwrap();
    assert_eq!(cause, "amqp:connection:forced");
    assert_eq!(drain(&broker).len(), answered as usize);
}
