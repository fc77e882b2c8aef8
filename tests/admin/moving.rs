//! A move to a topic leaves a message where it is, unless something there will keep it.

use super::*;

async fn move_to_topic(api: &Api, messages: Value) -> Value {
    let batch = json!({"messages": messages});
    api.ok("POST /api/messages/batch?address=from", batch).await;
    let to = json!({"to": "topic://t"});
    api.job("POST /api/messages/move?address=from", to).await
}

async fn texts(api: &Api, address: &str) -> Value {
    let page = api.get(&format!("/api/messages?address={address}")).await;
    each(&page, "/body/text")
}

#[tokio::test]
async fn a_message_that_no_selector_takes_stays() {
    let api = Api::start("");
    let selector = json!({"selector": "n = 2"});
    api.ok("POST /api/address?address=t::s", selector).await;
    let messages = json!([{"text": "a"}, {"text": "b", "properties": {"n": 2}}]);
    assert_eq!(move_to_topic(&api, messages).await["refused"], 1);
    assert_eq!(texts(&api, "from").await, json!(["a"]));
    assert_eq!(texts(&api, "t::s").await, json!(["b"]));
}

#[tokio::test]
async fn a_message_that_finds_its_only_reader_full_stays() {
    for (reader, subscribe) in [("q", "subscribe = ['t']"), ("t::s", "")] {
        for overflow in ["reject", "discard_newest"] {
            let api = Api::start(&format!(
                "[[topic]]\nname = 't'\n\
                 [[queue]]\nname = '{reader}'\nmax_size = 1\noverflow = '{overflow}'\n{subscribe}"
            ));
            let job = move_to_topic(&api, json!([{"text": "a"}, {"text": "b"}])).await;
            assert!(job["error"].is_string(), "{reader}, {overflow}: {job}");
            assert_eq!(texts(&api, reader).await, json!(["a"]));
            assert_eq!(texts(&api, "from").await, json!(["b"]));
        }
    }
}

#[tokio::test]
async fn a_message_that_is_too_large_for_a_subscribing_queue_stays() {
    let api = Api::start(
        "[[topic]]\nname = 't'\n[[queue]]\nname = 'q'\nsubscribe = ['t']\nmax_message_size = 1024",
    );
    let job = move_to_topic(&api, json!([{"text": "x".repeat(2000)}, {"text": "b"}])).await;
    assert_eq!(job["refused"], 1);
    assert_eq!(texts(&api, "q").await, json!(["b"]));
}
