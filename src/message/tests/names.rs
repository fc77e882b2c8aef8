use super::*;

fn camel(name: &str) -> String {
    name.replace('-', "_HYPHEN_")
}

#[test]
fn other_spellings_are_honoured_and_left_out_of_deliveries() {
    let (instant, delay) = (NOW + 5_000, 5_000);
    let table: [(String, Millis); _] = [
        (camel("x-opt-delivery-delay"), delay),
        (camel("x-delay"), delay),
        (camel("x-opt-delivery-time"), instant),
        ("AMQ_SCHEDULED_TIME".into(), instant),
        ("_HQ_SCHED_DELIVERY".into(), instant),
        ("JMS_JBOSS_SCHEDULED_DELIVERY".into(), instant),
        ("x-qpid-not-valid-before".into(), instant),
        (camel("x-qpid-not-valid-before"), instant),
        ("ScheduledEnqueueTime".into(), instant),
        ("ScheduledEnqueueTimeUtc".into(), instant),
        ("__STARTDELIVERTIME".into(), instant),
        ("TIMER_DELIVER_MS".into(), instant),
        ("TIMER_DELAY_MS".into(), delay),
        ("TIMER_DELAY_SEC".into(), 5),
        ("JMS_OracleDelay".into(), 5),
    ];
    for (name, value) in table {
        for draft in draft().each_way(&name, value) {
            assert_eq!(draft.request().due_at, Some(instant), "{name}");
            // An operator has it run now, so not even an instant may stay.
            let delivered = deliver(&draft.record(), 0);
            assert_eq!(read(&delivered).unwrap().1.due_at, None, "{name}");
        }
    }
}

#[test]
fn camel_can_spell_a_whole_repeat() {
    let sent_as = |spell: fn(&str) -> String| {
        draft()
            .property(&spell("x-opt-schedule-id"), "s")
            .property(&spell("x-opt-delivery-cron"), "0 9 * * *")
            .property(&spell("x-opt-delivery-timezone"), "Asia/Tokyo")
    };
    let request = sent_as(camel).request();
    assert_eq!(request, sent_as(str::to_owned).request());
    assert_eq!(
        sent_as(camel).message().repeat().ok().map(Box::new),
        request.repeat
    );
}

#[test]
fn a_near_miss_is_refused_with_the_right_name() {
    for (wrong, right) in [
        (
            "x_opt_deliver_time",
            "x-opt-delivery-time, or in JMS x_opt_delivery_time",
        ),
        ("x_opt_delivery_time_zone", "x-opt-delivery-timezone"),
        ("X-Opt-Delivery-Time", "x-opt-delivery-time"),
        ("xOptDeliveryDelay", "x-opt-delivery-delay"),
        ("x.opt.schedule.id", "x-opt-schedule-id"),
        ("x_DOT_opt_DOT_schedule_DOT_cancel", "x-opt-schedule-cancel"),
        (&camel("x-opt-deliver-after"), "x-opt-delivery-delay"),
        ("X-Delay", "x-delay"),
        ("x-delay ", "x-delay"),
        ("AMQ_SCHED_DELIVERY", "_AMQ_SCHED_DELIVERY"),
        ("_AMQ_SCHEDULED_DELAY", "AMQ_SCHEDULED_DELAY"),
        ("amq_scheduled_cron", "AMQ_SCHEDULED_CRON"),
        ("AMQ-SCHEDULED-PERIOD", "AMQ_SCHEDULED_PERIOD"),
        ("AMQ_DUPL_ID", "_AMQ_DUPL_ID"),
        ("amqp_delay", "x-opt-delivery-delay"),
        ("Nats-Schedule", "x-opt-delivery-cron"),
    ] {
        let cause = format!("{wrong} is not a name that DueMQ reads: write {right}");
        draft().property(wrong, 5).assert_invalid(&cause);
        draft().annotation(wrong, 5).assert_invalid(&cause);
    }
}

#[test]
fn an_applications_own_names_are_left_alone() {
    let long = "x".repeat(100);
    for name in [
        "",
        "x",
        "_",
        "delay",
        "deliveryTime",
        "delivery_delay",
        "timezone",
        "schedule_id",
        "scheduledJobId",
        "JMSDeliveryTime",
        "x-request-id",
        "x-timezone",
        "x-delayed-type",
        "x-delay-é",
        "x-opt-jms-msg-type",
        "X_OPT_SCHEDULE_TICK",
        &long,
    ] {
        assert_eq!(
            draft().property(name, 5).request(),
            draft().request(),
            "{name}"
        );
    }
}

#[test]
fn an_instruction_in_another_section_is_refused() {
    let bodies = [
        vec![],
        section(Section::Value, Value::Null),
        section(Section::Value, "text"),
        [
            section(Section::Data, binary(b"a")),
            section(Section::Data, binary(b"b")),
        ]
        .concat(),
    ];
    for body in bodies {
        let payloads = |name: &str| {
            let entries = [(symbol(name), Value::from(5_000))];
            let (front, footer) = (
                map(Section::DeliveryAnnotations, &entries),
                map(Section::Footer, &entries),
            );
            [
                ([&front[..], &body].concat(), "delivery annotations"),
                ([&body[..], &footer].concat(), "footer"),
                ([&footer[..], &body].concat(), "footer"),
            ]
        };
        for name in [
            "x-opt-delivery-delay",
            "x-opt-schedule-cancel",
            "x_opt_deliver_time",
        ] {
            for (payload, place) in payloads(name) {
                let refusal = read(&payload).unwrap_err().description;
                assert!(
                    refusal.starts_with(&format!("{name} is in the {place}")),
                    "{refusal}"
                );
            }
        }
        for (payload, _) in payloads("x-checksum") {
            assert_eq!(read(&payload).unwrap().1.due_at, None);
        }
    }
}
