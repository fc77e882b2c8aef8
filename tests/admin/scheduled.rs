//! Messages that are not due yet.

use super::*;

/// Three messages at `q`, on the first days of 2090, and one at a topic among them.
async fn with_schedule() -> Api {
    let api = Api::start("");
    for day in [3, 1, 2] {
        let at = format!("2090-01-0{day}T09:00:00Z");
        api.publish("q", json!({"text": day.to_string(), "at": at, "key": format!("k{day}"), "schedule_id": day.to_string()})).await;
    }
    api.publish(
        "topic://t",
        json!({"text": "t", "at": "2090-01-02T12:00:00Z", "properties": {"n": 1}}),
    )
    .await;
    api
}

#[tokio::test]
async fn they_are_listed_found_and_counted() {
    let api = with_schedule().await;
    let id = &api.get("/api/scheduled?limit=1").await["items"][0]["id"];
    for (query, texts) in [
        ("", json!(["1", "2", "t", "3"])),
        ("address=q&from=2090-01-02T09:00:00Z", json!(["2", "3"])),
        ("to=2090-01-02T09:00:00Z", json!(["1"])),
        (&format!("id={id}"), json!(["1"])),
        ("id=18446744073709551615", json!([])),
        ("schedule_id=3", json!(["3"])),
        ("key=k2", json!(["2"])),
        ("selector=n%3D1", json!(["t"])),
    ] {
        assert_eq!(
            each(
                &api.get(&format!("/api/scheduled?{query}")).await,
                "/body/text"
            ),
            texts,
            "{query}"
        );
    }
    let count = api
        .get("/api/scheduled/count?from=2090-01-02T00:00:00Z")
        .await;
    assert_eq!(count, json!({"count": 3, "estimated": false}));
    assert_eq!(api.get("/api/scheduled/count?address=q").await["count"], 3);
    let timeline = api
        .get("/api/scheduled/timeline?from=2090-01-01T00:00:00Z&step=1d&buckets=4")
        .await;
    assert_eq!(timeline["counts"], json!([1, 2, 1, 0]));
}

#[tokio::test]
async fn they_are_cancelled_rescheduled_and_run() {
    let mut api = with_schedule().await;
    api.refused(
        "POST /api/scheduled/cancel",
        json!({"filter": {}}),
        400,
        "all",
    )
    .await;
    api.refused(
        "POST /api/scheduled/reschedule",
        json!({"filter": {"all": true}}),
        400,
        "exactly one",
    )
    .await;
    api.refused(
        "POST /api/scheduled/reschedule",
        json!({"filter": {"all": true}, "at": "2300-01-01T00:00:00Z"}),
        400,
        "max_delay",
    )
    .await;

    api.ok("DELETE /api/scheduled?address=q&schedule_id=1", Value::Null)
        .await;
    api.refused(
        "DELETE /api/scheduled?address=q&schedule_id=1",
        Value::Null,
        404,
        "pending",
    )
    .await;
    api.job(
        "POST /api/scheduled/cancel",
        json!({"filter": {"address": "t"}}),
    )
    .await;
    api.job(
        "POST /api/scheduled/reschedule",
        json!({"filter": {"key": "k2"}, "at": "2091-01-01T00:00:00Z"}),
    )
    .await;
    api.job(
        "POST /api/scheduled/run",
        json!({"filter": {"schedule_id": "3"}}),
    )
    .await;
    api.broker.restart();
    assert_eq!(
        each(&api.get("/api/scheduled").await, "/due_at"),
        json!(["2091-01-01T00:00:00.000Z"])
    );
    assert_eq!(api.consumer("q").await.take().await, "3");
}

#[tokio::test]
async fn repeats_show_their_pattern_and_next_run() {
    let api = with_schedule().await;
    let at = "2080-07-01T00:00:00Z";
    api.publish("q", json!({"at": at, "period": "1h", "repeat": 2}))
        .await;
    api.publish(
        "q",
        json!({"at": at, "cron": "0 9 * * *", "timezone": "Europe/Paris", "schedule_id": "daily"}),
    )
    .await;
    let repeats = api.get("/api/scheduled?repeats=true").await;
    assert_eq!(
        each(&repeats, "/due_at"),
        json!(["2080-07-01T00:00:00.000Z", "2080-07-01T07:00:00.000Z"])
    );
    assert_eq!(
        each(&repeats, "/repeat"),
        json!([
            {"period": 3_600_000, "cron": null, "timezone": null, "tick": 1, "remaining": 3, "error": null},
            {"period": null, "cron": "0 9 * * *", "timezone": "Europe/Paris", "tick": 1, "remaining": null, "error": null},
        ])
    );
}
