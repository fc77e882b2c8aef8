//! Publishing, and ready messages.

use std::time::Duration;

use fe2o3_amqp_types::definitions::{AmqpError, Error};
use fe2o3_amqp_types::messaging::annotations::OwnedKey;

use super::*;
use crate::support::TestBroker;

#[tokio::test]
async fn a_published_message_reaches_a_consumer_as_it_was_described() {
    let api = Api::start("");
    let message = json!({
        "json": {"total": 5}, "key": "k", "priority": 7, "message_id": "m", "subject": "s", "reply_to": "r",
        "correlation_id": "c", "properties": {"n": 1, "ratio": 0.5, "ok": true}, "deduplication_id": "once",
    });
    let published = api.publish("q", message.clone()).await;
    let again = api.publish("q", message.clone()).await;
    assert_eq!(
        (&again["id"], &again["duplicate"]),
        (&published["id"], &json!(true))
    );
    let shown = &api.get("/api/messages?address=q&key=k").await["items"][0];
    for field in [
        "key",
        "priority",
        "message_id",
        "subject",
        "reply_to",
        "correlation_id",
        "properties",
    ] {
        assert_eq!(shown[field], message[field]);
    }

    let delivery = api.consumer("q").await.next().await.into_message();
    let id = delivery
        .message_annotations
        .unwrap()
        .get(&OwnedKey::from("x-opt-journal-id"))
        .cloned();
    assert_eq!(id, published["id"].as_i64().map(Into::into));
    assert_eq!(
        delivery.properties.unwrap().content_type,
        Some("application/json".into())
    );
    assert_eq!(
        delivery.body.try_into_value().unwrap(),
        r#"{"total":5}"#.into()
    );
}

#[tokio::test]
async fn bodies_are_cut_to_the_size_asked_for() {
    let api = Api::start("");
    let batch = json!({"messages": [{"text": "aéb"}, {"base64": "/wABAg=="}, {}]});
    api.ok("POST /api/messages/batch?address=q", batch).await;
    assert_eq!(
        each(
            &api.get("/api/messages?address=q&max_body=2").await,
            "/body"
        ),
        json!([
            {"text": "a", "base64": null, "size": 4, "truncated": true},
            {"text": null, "base64": "/wA=", "size": 4, "truncated": true},
            {"text": "", "base64": null, "size": 0, "truncated": false},
        ])
    );
}

#[tokio::test]
async fn a_time_has_the_forms_that_it_has_in_amqp() {
    let api = Api::start("");
    for message in [
        json!({"at": "2090-07-01T09:00", "timezone": "Europe/Berlin"}),
        json!({"at": "2090-07-01T09:00[Europe/Berlin]", "event_time": 900_000_000_000_i64}),
        json!({"at": "2090-07-01 09:00:00+02:00", "timezone": "Asia/Tokyo"}),
        json!({"at": 3_802_575_600_000_i64}),
    ] {
        let published = api.publish("q", message).await;
        assert_eq!(published["due_at"], "2090-07-01T07:00:00.000Z");
    }
    for (field, value, cause) in [
        ("at", json!(20_900_701), "after September 2001"),
        ("at", json!("1970-02-14T00:00:00Z"), "seconds"),
        ("after", json!(1_900_000_000_000_i64), "epoch time"),
        ("shift", json!(1_900_000_000_000_i64), "epoch time"),
    ] {
        let request = json!({"filter": {"address": "q"}, field: value});
        api.refused("POST /api/scheduled/reschedule", request, 400, cause)
            .await;
    }
    let count = api
        .get("/api/scheduled/count?from=2090-07-01T09:00%5BEurope/Berlin%5D")
        .await;
    assert_eq!(count["count"], 4);

    let expiring = json!({"expires_at": "2090-07-01T09:00", "timezone": "Europe/Berlin"});
    api.publish("expiring", expiring).await;
    let ready = api.get("/api/messages?address=expiring").await;
    assert_eq!(ready["items"][0]["expires_at"], "2090-07-01T07:00:00.000Z");
}

#[tokio::test]
async fn a_mistaken_time_is_refused_by_the_name_of_its_field() {
    let api = Api::start("");
    for (request, body, start) in [
        ("POST /api/messages?address=q", json!({"at": 60_000}), "at"),
        ("GET /api/scheduled/count?from=60000", json!(null), "from"),
    ] {
        let (status, answer) = api.ask(request, body).await;
        let error = answer["error"].as_str().unwrap();
        assert_eq!(status, 400);
        assert!(
            error.starts_with(&format!("{start}: the time is 60000")),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_bad_message_stores_nothing_and_a_refused_batch_says_what_was_stored() {
    let api =
        Api::start("[limits]\nmax_message_size = '64KiB'\n[[queue]]\nname = 'q'\nmax_size = 2");
    for (message, status, cause) in [
        (json!({"text": "a", "base64": "YQ=="}), 400, "only one"),
        (json!({"base64": "!"}), 400, "base64"),
        (json!({"priority": 10}), 400, "priority"),
        (json!({"properties": {"list": []}}), 400, "list"),
        (json!({"at": 1_900_000_000}), 400, "seconds"),
        (json!({"at": 60_000}), 400, "a length of time"),
        (json!({"at": "2090-01-01T09:00"}), 400, "no time zone"),
        (json!({"after": 1_900_000_000_000_i64}), 400, "epoch time"),
        (
            json!({"expires_at": "1970-01-21T20:00:00Z"}),
            400,
            "seconds",
        ),
        (json!({"properties": {"X-Delay": 5}}), 400, "write x-delay"),
        (json!({"after": "-1s"}), 400, "negative"),
        (json!({"cron": "0 9 * * *"}), 400, "schedule-id"),
        (json!({"delay": "1s"}), 400, "delay"),
        (json!({"text": "x".repeat(70_000)}), 413, "bytes"),
    ] {
        api.refused(
            "POST /api/messages/batch?address=q",
            json!({"messages": [{}, message]}),
            status,
            cause,
        )
        .await;
    }
    api.refused(
        "POST /api/messages/batch?address=q",
        json!({"messages": vec![json!({}); 1001]}),
        413,
        "1000",
    )
    .await;
    let (status, answer) = api
        .ask(
            "POST /api/messages/batch?address=q",
            json!({"messages": [{}, {}, {}]}),
        )
        .await;
    assert_eq!(
        (status, answer["published"].as_array().unwrap().len()),
        (429, 2)
    );
    assert_eq!(api.get("/api/address?address=q").await["ready"], 2);
}

#[tokio::test]
async fn a_dead_letter_shows_why_and_can_be_sent_back() {
    let api = Api::start("");
    let id = api.publish("q", json!({"text": "pay"})).await["id"].clone();
    let mut consumer = api.consumer("q").await;
    let delivery = consumer.next().await;
    assert_eq!(
        each(&api.get("/api/messages?address=q").await, "/state"),
        json!(["unsettled"])
    );
    let error = Error::new(AmqpError::InternalError, Some("card declined".into()), None);
    consumer.link.reject(&delivery, error).await.unwrap();
    api.until(
        "/api/addresses?dead_letters=true",
        "/items/0/name",
        json!("q.dlq"),
    )
    .await;

    let letter = &api
        .get(&format!("/api/messages?address=q.dlq&id={id}"))
        .await["items"][0]["dead_letter"];
    assert_eq!(
        (&letter["reason"], &letter["original_queue"]),
        (&json!("rejected"), &json!("q"))
    );
    assert!(letter["error"].as_str().unwrap().contains("card declined"));
    let job = api
        .job(
            "POST /api/messages/redrive?address=q.dlq",
            json!({"filter": {"ids": [id]}}),
        )
        .await;
    assert_eq!(
        (&job["state"], &job["affected"]),
        (&json!("done"), &json!(1))
    );
    assert_eq!(consumer.take().await, "pay");
}

#[tokio::test]
async fn messages_are_moved_and_purged_by_a_filter() {
    let api = Api::start("[[queue]]\nname = 'to'");
    let messages: Vec<_> = (0..6)
        .map(|n| json!({"text": n.to_string(), "properties": {"n": n}}))
        .collect();
    api.ok(
        "POST /api/messages/batch?address=from",
        json!({"messages": messages}),
    )
    .await;
    api.refused(
        "POST /api/messages/move?address=from",
        json!({"to": "typo"}),
        404,
        "typo",
    )
    .await;
    api.refused(
        "POST /api/messages/move?address=from",
        json!({"to": "from"}),
        400,
        "where they are",
    )
    .await;
    api.refused(
        "POST /api/messages/purge?address=from",
        json!({"filter": {"selector": ""}}),
        400,
        "empty",
    )
    .await;
    api.job(
        "POST /api/messages/move?address=from",
        json!({"to": "to", "filter": {"selector": "n > 3"}}),
    )
    .await;
    assert_eq!(
        api.job("POST /api/messages/purge?address=from", Value::Null)
            .await["affected"],
        4
    );
    assert_eq!(
        each(&api.get("/api/messages?address=to").await, "/body/text"),
        json!(["4", "5"])
    );
    assert_eq!(
        each(&api.get("/api/jobs").await, "/kind"),
        json!(["purge", "move"])
    );
}

#[tokio::test]
async fn a_job_can_be_stopped_and_its_count_is_exact() {
    let api = Api::of(TestBroker::on_sqlite(""));
    let batch = json!({"messages": vec![json!({"text": "x".repeat(10_000)}); 100]});
    for _ in 0..60 {
        api.ok("POST /api/messages/batch?address=q", batch.clone())
            .await;
    }
    api.publish("moved", json!({})).await;
    api.broker.wait_for_views();
    // The job is more than two layers, so the lock keeps it from ending before it is stopped.
    let outsider = rusqlite::Connection::open(api.broker.journal_path()).unwrap();
    outsider.execute_batch("BEGIN IMMEDIATE").unwrap();
    let (status, job) = api
        .ask("POST /api/messages/move?address=q", json!({"to": "moved"}))
        .await;
    assert_eq!(
        (status, &job["state"], &job["total"]),
        (202, &json!("running"), &json!(6000))
    );
    let line = format!("DELETE /api/jobs/{}", job["id"]);
    let (job, ()) = tokio::join!(api.ok(&line, Value::Null), async {
        tokio::time::sleep(Duration::from_millis(500)).await;
        drop(outsider);
    });
    let left = api.get("/api/address?address=q").await["ready"]
        .as_u64()
        .unwrap();
    assert_eq!(
        (&job["state"], &job["affected"]),
        (&json!("stopped"), &json!(6000 - left))
    );
    assert!(left > 0);
    assert_eq!(
        api.get("/api/address?address=moved").await["ready"],
        1 + 6000 - left
    );
}
