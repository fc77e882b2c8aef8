//! Valid inputs for the fuzzer to start from.

use std::fs;

use crate::NOW;
use crate::frames::*;
use crate::script::{self, Step};
use duemq::amqp::frame::{AMQP_HEADER, FrameKind, SASL_HEADER};
use duemq::journal::tables::{Edit, Stored};
use duemq::journal::{BlockEdit, BlockId, Change, IdCounter, ScheduledBlock};
use duemq::message::{Message, Record};
use fastrand::Rng;
use fe2o3_amqp_types::definitions::{
    AmqpError, Error, Fields, ReceiverSettleMode, SenderSettleMode,
};
use fe2o3_amqp_types::messaging::{
    DeliveryState, Header, Modified, Outcome, Properties, Rejected, Released, Source,
};
use fe2o3_amqp_types::performatives::{Attach, Close, Disposition, End, Flow, Open, Transfer};
use fe2o3_amqp_types::sasl::SaslInit;
use fe2o3_amqp_types::transaction::{Declare, Discharge};
use serde_amqp::Value;
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;

const TIMES: &str = "1800000000123|1800000005000.5|1.9e12|2027-03-28T02:30:00.0001+01:00|-1|1h 30m|PT5S|7d|\
    * * * * *|30 2 * * *|*/20 0-3 * * * *|0 0 29 2 MON|1-5/2 3,4 L JAN-MAR 5#2|0 0 15W * ?|@daily|0 0 * * 5L|\
    0 0/5 * * * ?|0 0 22-2 L-3W * ? 2030-2040/3|0 0 8 1-7 * SAT|0 0 9 ? * 2-6|2030-01-31T09:00[GMT+2]|1799999999000";
const ZONES: &str = "UTC|Europe/Paris|America/Santiago|Australia/Lord_Howe|Africa/Casablanca|GMT+2";
const DIRECTIVES: &str = "x-opt-delivery-time|x-opt-delivery-delay|x-delay|AMQ_SCHEDULED_PERIOD|\
    AMQ_SCHEDULED_REPEAT|x-opt-delivery-cron|x-opt-schedule-id|x_opt_schedule_cancel|x-opt-key|\
    x-opt-ordering-key|x-opt-event-time|x-opt-sequence-id|x-opt-producer-name|_AMQ_DUPL_ID|\
    x-opt-delivery-limit|x-opt-receipt-to|x-opt-jms-dest|x-opt-schedule-tick|\
    x-opt-delivery-timezone|x_HYPHEN_delay|x_opt_dead_letter_reason|TIMER_DELAY_SEC|a|b|c";
const CONDITIONS: &str = "a = 'it''s'|b * 2 + 0x1F > -c / 1.5E3F % 07L|a NOT LIKE '%t_!%%' ESCAPE '!'|\
    a IN ('x', 'y')|b BETWEEN 1 AND c|c IS NOT NULL|NOT (TRUE)|JMSMessageID <> JMSCorrelationID|\
    \"m.x-opt-key\" = JMSType|JMSPriority <= JMSXDeliveryCount|JMSDeliveryMode = 'PERSISTENT'";

/// Divides an input of the target `log` into frames.
pub const FRAME_SEPARATOR: u8 = 0xfe;

/// Adds a target's seeds to its corpus.
pub fn write(wanted: &str) {
    let folder = format!("{}/corpus/{wanted}", env!("CARGO_MANIFEST_DIR"));
    fs::create_dir_all(&folder).unwrap();
    let save = |target: &str, name: String, seed: &[u8]| {
        if target == wanted {
            fs::write(format!("{folder}/seed-{name}"), seed).unwrap();
        }
    };
    for number in 0..100 {
        let random = &mut Rng::with_seed(number);
        let name = || number.to_string();
        save("message", name(), &message(random));
        let time = [
            pick(TIMES, random),
            pick(ZONES, random),
            &random.u16(..9000).to_string(),
        ]
        .join("\n");
        save("time", name(), time.as_bytes());
        let condition = [CONDITIONS, " AND | OR ", CONDITIONS].map(|it| pick(it, random));
        save(
            "selector",
            name(),
            &[condition.concat().as_bytes(), &[0], &message(random)].concat(),
        );
        save("log", name(), &frames_of_edits(random));
        let bodies = conversation(random);
        save("connection", name(), &script_of(&bodies, random));
        for (index, body) in bodies.iter().enumerate().filter(|_| number < 10) {
            save("frame", format!("{number}-{index}"), body);
        }
    }
    save(
        "frame",
        "whole".into(),
        &framed(FrameKind::Amqp, 1, &encode(&begin())),
    );
    save(
        "selector",
        "like".into(),
        "a%b_é%c_%d\0aabbxébbyéccd".as_bytes(),
    );
}

/// Edits of a few blocks, which refer to each other.
fn frames_of_edits(random: &mut Rng) -> Vec<u8> {
    let mut edit = || {
        let [id, body] = [(); 2].map(|()| BlockId(random.u64(1..4)));
        let stored = Message::from_stored(message(random).into(), 0);
        let records = vec![Record::new(random.u64(1..9), NOW, stored)];
        match random.u8(..6) {
            0 => Edit::Block(BlockEdit::Add((id, None, records).into())),
            1 => Edit::Block(BlockEdit::Add((id, Some(body), records).into())),
            2 => Edit::Block(BlockEdit::Gather(id, records)),
            3 => Edit::Block(BlockEdit::Delete(id)),
            4 => ScheduledBlock::edit(Change::Delete(id)),
            _ => IdCounter::edit(Change::Put(IdCounter {
                reserved_below: id.0,
            })),
        }
    };
    let frames = [(); 3].map(|()| postcard::to_vec(&vec![edit(), edit()]).unwrap());
    frames.join(&FRAME_SEPARATOR)
}

fn pick<'a>(choices: &'a str, random: &mut Rng) -> &'a str {
    random
        .choice(choices.split('|').collect::<Vec<_>>())
        .unwrap()
}

fn described(code: u64, value: Value) -> Value {
    let descriptor = Descriptor::Code(code);
    Value::Described(Box::new(Described { descriptor, value }))
}

fn any_value(random: &mut Rng) -> Value {
    match random.u8(..12) {
        0 => Value::Long(NOW + 5000),
        1 => 1.5.into(),
        2 => Value::Decimal32([0x32, 0, 0, 15].into()),
        3 => Value::Uuid([7; 16].into()),
        4 => Value::List(vec![any_value(random), Value::Null]),
        5 => Value::Array(vec![Value::Uint(300), Value::Uint(400)].into()),
        6 => described(9, any_value(random)),
        7 => Value::Int(random.i32(-1..9)),
        8 => Value::Map(
            [(Value::Char('é'), any_value(random))]
                .into_iter()
                .collect(),
        ),
        _ => pick(TIMES, random).into(),
    }
}

fn fields(names: &str, random: &mut Rng) -> Fields {
    let entry = |_| (pick(names, random).into(), any_value(random));
    (0..2).map(entry).collect()
}

fn message(random: &mut Rng) -> Vec<u8> {
    let header = Header {
        ttl: Some(900),
        durable: true,
        ..Header::default()
    };
    let properties = Properties {
        message_id: Some(7_u64.into()),
        to: Some("q".into()),
        absolute_expiry_time: random.bool().then(|| (NOW * 2).into()),
        group_id: Some("g".into()),
        ..Properties::default()
    };
    let mut map = |code, names| [&[0x00, 0x53, code], &encode(&fields(names, random))[..]].concat();
    let mut sections = vec![
        encode(&header),
        map(0x71, "a"),
        map(0x72, DIRECTIVES),
        encode(&properties),
        map(0x74, DIRECTIVES),
        data("text"),
        map(0x78, "a"),
    ];
    if random.bool() {
        sections[5] = value(&any_value(random));
    }
    if random.u8(..8) == 0 {
        sections.swap(5, 6);
    }
    sections.retain(|_| random.u8(..4) > 0);
    sections.concat()
}

/// The bodies of frames that use every feature of a connection.
fn conversation(random: &mut Rng) -> Vec<Vec<u8>> {
    let txn_id = 4_u64.to_be_bytes().to_vec().into();
    let error = Error::new(
        AmqpError::InternalError,
        Some("why".into()),
        Some(fields("a", random)),
    );
    let selector = described(0x0000_468c_0000_0004, "a = 1".into());
    let source = Source {
        address: Some(pick("q|topic://t?start=first|t::s?visibility=1s", random).into()),
        filter: Some(
            [("s".into(), selector), ("x".into(), any_value(random))]
                .into_iter()
                .collect(),
        ),
        default_outcome: Some(Outcome::Released(Released {})),
        capabilities: symbols(&[pick("queue|topic|shared", random)]),
        ..Source::default()
    };
    let consumer = Attach {
        source: Some(Box::new(source)),
        snd_settle_mode: random
            .choice([SenderSettleMode::Settled, SenderSettleMode::Mixed])
            .unwrap(),
        rcv_settle_mode: random
            .choice([ReceiverSettleMode::First, ReceiverSettleMode::Second])
            .unwrap(),
        properties: Some(fields("a|b", random)),
        ..receiver(1, "")
    };
    let modified = Modified {
        delivery_failed: Some(true),
        undeliverable_here: None,
        message_annotations: Some(fields("x-opt-delivery-delay", random)),
    };
    let outcome = random.choice([
        accepted(),
        DeliveryState::Modified(modified),
        DeliveryState::Rejected(Rejected {
            error: Some(error.clone()),
        }),
    ]);
    let transfer = |handle, id: Option<u32>, more, state, payload: &[u8]| {
        let transfer = Transfer {
            delivery_id: id,
            more,
            state,
            ..continuation(handle)
        };
        [&encode(&transfer), payload].concat()
    };
    let credit = |count, credit, drain| Flow {
        next_incoming_id: Some(0),
        incoming_window: 3 + 10 * count,
        next_outgoing_id: 0,
        outgoing_window: 9,
        handle: Some(1.into()),
        delivery_count: Some(count),
        link_credit: Some(credit),
        available: None,
        drain,
        echo: drain,
        properties: None,
    };
    let discharge = Discharge {
        txn_id: Clone::clone(&txn_id),
        fail: Some(random.bool()),
    };
    vec![
        encode(&Open {
            max_frame_size: 512.into(),
            idle_time_out: Some(100),
            ..open("fuzz")
        }),
        encode(&begin()),
        encode(&sender(0, "q")),
        encode(&consumer),
        encode(&coordinator(2)),
        transfer(2, Some(0), false, None, &value(&Declare::new(None))),
        transfer(0, Some(1), false, Some(within(&txn_id, false)), &data("a")),
        transfer(0, Some(2), true, None, &data("bc")[..4]),
        transfer(0, None, false, None, &data("bc")[4..]),
        encode(&credit(0, 5, false)),
        encode(&credit(0, 1, false)),
        encode(&credit(1, 4, true)),
        encode(&settle(0, 0, within(&txn_id, true))),
        encode(&Disposition {
            settled: random.bool(),
            ..settle(1, 3, outcome)
        }),
        transfer(2, Some(3), false, None, &value(&discharge)),
        encode(&detach(1, random.bool())),
        encode(&receiver(1, "q")),
        encode(&End {
            error: random.bool().then_some(error),
        }),
        encode(&begin()),
        encode(&Close { error: None }),
    ]
}

fn script_of(bodies: &[Vec<u8>], random: &mut Rng) -> Vec<u8> {
    let mut out = Vec::new();
    if random.bool() {
        let init = SaslInit {
            mechanism: "PLAIN".into(),
            initial_response: Some(b"\0name\0password".to_vec().into()),
            hostname: None,
        };
        script::write(&mut out, Step::Bytes, &SASL_HEADER);
        script::write(
            &mut out,
            Step::Bytes,
            &framed(FrameKind::Sasl, 0, &encode(&init)),
        );
    }
    script::write(&mut out, Step::Bytes, &AMQP_HEADER);
    for body in bodies.iter().filter(|body| body.len() < 256) {
        script::write(&mut out, Step::Frame, body);
        let other = [Step::Wait, Step::Refuse, Step::Detach, Step::Stall].get(random.usize(..24));
        script::write(
            &mut out,
            other.copied().unwrap_or(Step::Answer),
            &[random.u8(1..6)],
        );
    }
    out
}
