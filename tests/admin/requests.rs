//! How requests are read.

use super::*;

#[tokio::test]
async fn a_json_body_arrives_as_it_was_written() {
    let api = Api::start("");
    let written = r#"{"total": 0.10, "account": 123456789012345678901234567890}"#;
    let request = format!(r#"{{"json": {written}}}"#);
    let (status, answer) = api.text("POST /api/messages?address=q", request).await;
    assert_eq!(status, 200, "{answer}");
    assert_eq!(api.consumer("q").await.take().await, written);
}

/// Each has a later fault too, which a request that was read whole would be refused for.
#[tokio::test]
async fn what_would_swell_in_memory_is_refused_before_it_is_built() {
    let api = Api::start("");
    let too_many = format!(r#"{{"messages": [{}0]}}"#, "{},".repeat(1000));
    for (route, request, expected, cause) in [
        ("/batch", too_many.as_str(), 413, "1000"),
        ("", r#"{"properties": {"a": [1e999]}}"#, 400, "must be a"),
        ("", r#"{"at": [1e999]}"#, 400, "text or a number"),
        ("", r#"{"after": {"a": 1e999}}"#, 400, "text or a number"),
    ] {
        let line = format!("POST /api/messages{route}?address=q");
        let (status, answer) = api.text(&line, request.into()).await;
        assert!(status == expected && answer.contains(cause), "{answer}");
    }
}

#[tokio::test]
async fn no_address_is_made_whose_name_a_consumer_would_read_as_options() {
    let api = Api::start("");
    for route in ["address", "messages", "messages/batch"] {
        let line = format!("POST /api/{route}?address=q%3Fpriority=1");
        api.refused(&line, Value::Null, 400, "link options").await;
    }
    assert_eq!(api.get("/api/overview").await["queues"], 0);
}
