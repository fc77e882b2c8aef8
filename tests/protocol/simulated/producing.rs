//! Messages from the peer.

use std::ops::RangeInclusive;

use duemq::message::Refusal;
use fe2o3_amqp_types::definitions::ReceiverSettleMode;
use fe2o3_amqp_types::messaging::Properties;
use fe2o3_amqp_types::performatives::Transfer;

use super::*;

fn sent(link: LinkId, tickets: RangeInclusive<u64>) -> Output {
    Output::Sent {
        link,
        tickets,
        result: Ok(()),
    }
}

fn refused(link: LinkId, ticket: u64) -> Output {
    Output::Sent {
        link,
        tickets: ticket..=ticket,
        result: Err(Refusal::invalid_field("no")),
    }
}

fn begin_message(sim: &mut Sim, handle: u32, bytes: &[u8]) {
    let first = Transfer {
        more: true,
        ..sim.transfer(handle)
    };
    sim.perform_with(&first, bytes);
}

#[test]
fn a_run_of_sends_is_answered_with_one_disposition() {
    let mut sim = Sim::new();
    let link = sim.attach(&sender(0, "q"));
    sim.next_delivery_id = 100;
    (0..6).for_each(|_| sim.send_message(0, &data("x")));
    sim.hears_nothing();
    sim.answer([sent(link, 1..=5), refused(link, 0)]);
    let disposition = expect!(sim, Disposition);
    assert_eq!(
        (disposition.first, disposition.last, disposition.settled),
        (101, Some(105), true)
    );
    assert_eq!(sim.rejection(), "amqp:invalid-field");
}

#[test]
fn a_range_never_covers_another_links_sends() {
    let mut sim = Sim::new();
    let link = sim.attach(&sender(0, "a"));
    sim.attach(&sender(1, "b"));
    sim.next_delivery_id = u32::MAX;
    for handle in [0, 1, 0] {
        sim.send_message(handle, &data("x"));
    }
    sim.answer([sent(link, 0..=1)]);
    for id in [u32::MAX, 1] {
        let disposition = expect!(sim, Disposition);
        assert_eq!((disposition.first, disposition.last), (id, Some(id)));
    }
}

#[test]
fn credit_comes_back_with_answers_and_is_enforced() {
    let mut sim = Sim::limited(Limits {
        producer_credit: 4,
        ..Limits::default()
    });
    let link = sim.attach(&sender(0, "q"));
    (0..4).for_each(|_| sim.send_message(0, &data("x")));
    sim.answer([sent(link, 1..=1)]);
    expect!(sim, Disposition);
    let flow = expect!(sim, Flow);
    assert_eq!((flow.delivery_count, flow.link_credit), (Some(4), Some(1)));
    sim.commands();
    (0..2).for_each(|_| sim.send_message(0, &data("x")));
    assert_eq!(sim.told(), ["send 4", "detach Failed"]);
    sim.answer([detached(link)]);
    assert_eq!(
        condition(expect!(sim, Detach).error),
        "amqp:link:transfer-limit-exceeded"
    );
}

#[test]
fn a_refused_presettled_send_ends_its_link() {
    let mut sim = Sim::new();
    let link = sim.attach(&sender(0, "q"));
    for _ in 0..2 {
        let transfer = Transfer {
            settled: Some(true),
            ..sim.transfer(0)
        };
        sim.perform_with(&transfer, &data("x"));
    }
    sim.answer([sent(link, 0..=0), refused(link, 1)]);
    assert_eq!(sim.told(), ["send 0", "send 1", "detach Failed"]);
    sim.answer([detached(link)]);
    assert_eq!(condition(expect!(sim, Detach).error), "amqp:invalid-field");
}

#[test]
fn in_settle_mode_second_the_sender_settles_first() {
    let mut sim = Sim::new();
    let link = sim.attach(&Attach {
        rcv_settle_mode: ReceiverSettleMode::Second,
        ..sender(0, "q")
    });
    sim.send_message(0, &data("x"));
    sim.answer([sent(link, 0..=0)]);
    assert!(!expect!(sim, Disposition).settled);
}

#[test]
fn frames_of_two_links_can_interleave() {
    let mut sim = Sim::new();
    let messages = [data("the first"), data("the second")];
    for (handle, message) in (0..).zip(&messages) {
        sim.attach(&sender(handle, "q"));
        begin_message(&mut sim, handle, &message[..7]);
    }
    for (handle, message) in (0..).zip(&messages) {
        sim.perform_with(&continuation(handle), &message[7..]);
        let Some(Command::Send {
            content: Ok((stored, request)),
            ..
        }) = sim.commands().pop()
        else {
            panic!("no message was passed on");
        };
        assert!(stored.stored().ends_with(message));
        assert_eq!(request.arrived_at, WALL);
    }
}

#[test]
fn an_aborted_message_is_dropped_and_its_credit_returned() {
    let mut sim = Sim::limited(Limits {
        producer_credit: 1,
        ..Limits::default()
    });
    sim.attach(&sender(0, "q"));
    begin_message(&mut sim, 0, b"half");
    sim.perform(&Transfer {
        aborted: true,
        ..continuation(0)
    });
    assert_eq!(expect!(sim, Flow).link_credit, Some(1));
    sim.send_message(0, &data("x"));
    assert_eq!(sim.told(), ["send 0"]);
}

#[test]
fn an_unreadable_message_goes_to_the_broker_as_a_refusal() {
    let mut sim = Sim::new();
    sim.attach(&sender(0, "q"));
    sim.send_message(0, b"nonsense");
    let batch = Transfer {
        message_format: Some(0x8001_3700),
        ..sim.transfer(0)
    };
    sim.perform_with(&batch, &data("x"));
    assert_eq!(sim.told(), ["send 0 DecodeError", "send 1 NotImplemented"]);
}

#[test]
fn a_message_is_refused_as_soon_as_it_is_too_large() {
    let mut sim = Sim::limited(Limits {
        max_message_size: 1000,
        ..Limits::default()
    });
    sim.attach(&sender(0, "q"));
    begin_message(&mut sim, 0, &[0; 1000]);
    assert!(sim.commands().is_empty());
    sim.perform_with(
        &Transfer {
            more: true,
            ..continuation(0)
        },
        &[0],
    );
    assert_eq!(sim.told(), ["send 0 MessageSizeExceeded", "detach Failed"]);
}

#[test]
fn unfinished_messages_share_a_budget() {
    let mut sim = Sim::limited(Limits {
        max_message_size: 1000,
        ..Limits::default()
    });
    for handle in 0..6 {
        sim.attach(&sender(handle, "q"));
    }
    (0..5).for_each(|handle| begin_message(&mut sim, handle, &[0; 1000]));
    assert_eq!(
        sim.told(),
        ["send 0 ResourceLimitExceeded", "detach Failed"]
    );
    sim.perform(&detach(0, true));
    begin_message(&mut sim, 5, &[0; 1000]);
    assert_eq!(sim.told(), ["detach Closed"]);
}

#[test]
fn the_relay_reads_each_messages_address() {
    let mut sim = Sim::new();
    sim.attach(&Attach {
        target: None,
        ..sender(0, "")
    });
    let properties = Properties::builder().to("orders?visibility=1s").build();
    sim.send_message(0, &[encode(&properties), data("x")].concat());
    let Some(Command::Send {
        content: Ok((_, request)),
        ..
    }) = sim.commands().pop()
    else {
        panic!("no message was passed on");
    };
    assert_eq!(request.to, Some(("orders".into(), None)));
}
