//! Connections, the overview, metrics and health.

use super::*;
use crate::support::TestBroker;

#[tokio::test]
async fn a_connection_shows_its_links_and_can_be_closed() {
    let api = Api::start("");
    let (_other, mut consumer) = (api.consumer("other").await, api.consumer("q").await);
    api.publish("q", json!({})).await;
    consumer.link.set_credit(5).await.unwrap();
    consumer.next().await;
    let listed = api.get("/api/connections?address=q").await;
    assert_eq!(
        (each(&listed, "/container_id"), each(&listed, "/unsettled")),
        (json!(["q"]), json!([1]))
    );
    assert!(
        listed["items"][0]["peer"]
            .as_str()
            .unwrap()
            .starts_with("127.0.0.1:")
    );
    let cursor = api.get("/api/connections?limit=1").await["next"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_eq!(
        each(
            &api.get(&format!("/api/connections?cursor={cursor}")).await,
            "/container_id"
        ),
        json!(["q"])
    );

    let path = format!("/api/connections/{}", listed["items"][0]["id"]);
    consumer.link.set_credit(3).await.unwrap();
    api.until(&path, "/links/0/credit", json!(3)).await;
    assert_eq!(api.get(&path).await["links"][0]["address"], "queue://q");
    api.ok(&format!("DELETE {path}"), Value::Null).await;
    let ending = consumer.connection.on_close().await.unwrap_err();
    assert!(
        format!("{ending:?}").contains("an operator closed"),
        "{ending:?}"
    );
    api.until("/api/messages?address=q", "/items/0/state", json!("ready"))
        .await;
}

#[tokio::test]
async fn the_overview_and_the_metrics_count_what_happened() {
    let api = Api::start("");
    let mut consumer = api.consumer("a\"b").await;
    api.publish("a%22b", json!({"text": "soon", "after": 50}))
        .await;
    api.publish("a%22b", json!({"after": "1h"})).await;
    assert_eq!(consumer.take().await, "soon");
    api.until("/api/overview", "/counters/accepted", json!(1))
        .await;
    let overview = api.get("/api/overview").await;
    assert_eq!(
        (
            &overview["scheduled"],
            &overview["ready"],
            &overview["connections"]
        ),
        (&json!(1), &json!(0), &json!(1))
    );

    let (_, metrics) = api.text("GET /metrics", String::new()).await;
    for line in [
        "duemq_published_total 2",
        "duemq_delivered_total 1",
        "duemq_merged_ticks_total 0",
        "duemq_unreadable_repeats_total 0",
        r#"duemq_address_scheduled{address="queue://a\"b"} 1"#,
        r#"duemq_lateness_seconds_bucket{le="+Inf"} 1"#,
        "# TYPE duemq_commit_latency_seconds histogram",
        "# EOF",
    ] {
        assert!(
            metrics.lines().any(|each| each == line),
            "{line} is not in {metrics}"
        );
    }
    assert!(!metrics.contains("duemq_commit_latency_seconds_count 0"));
}

#[tokio::test]
async fn health_is_red_while_another_program_holds_the_write_lock() {
    let api = Api::of(TestBroker::on_sqlite(""));
    api.publish("q", json!({})).await;
    let outsider = rusqlite::Connection::open(api.broker.journal_path()).unwrap();
    outsider.execute_batch("BEGIN IMMEDIATE").unwrap();
    api.publish("q", json!({})).await;
    api.until("/healthz", "/healthy", json!(false)).await;
    api.refused("GET /healthz", Value::Null, 503, "write lock")
        .await;
    drop(outsider);
    api.until("/healthz", "/healthy", json!(true)).await;
}
