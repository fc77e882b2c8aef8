//! Events: their shape on the wire, their handlers and their routes.

use duemq::client::events::{Composite, Data, Event, Events, Format, HandlerError, Payload};
use duemq::client::{Body, Client, Error, Message, Property, Schema};
use serde_json::{Value, json};

use crate::client::*;

const TOPIC: &str = "shop/orders";

async fn on_the_wire(client: &Client, events: &Events, payload: Payload) -> Message<Body> {
    let topic = client.topic(TOPIC, Schema::any());
    let mut consumer = topic.consumer().open().await.unwrap();
    events.emit(TOPIC, payload).await.unwrap();
    soon(consumer.receive()).await.unwrap().accept()
}

fn parsed(message: &Message<Body>) -> Value {
    serde_json::from_slice(message.body().as_bytes().unwrap()).unwrap()
}

fn handler(
    heard: &Heard<Event>,
) -> impl Fn(Event) -> std::future::Ready<Result<(), HandlerError>> + use<> {
    let sender = heard.0.clone();
    move |event| std::future::ready(sender.send(event).map_err(Into::into))
}

#[tokio::test]
async fn the_structured_flag_shapes_strings_and_maps_but_not_data_with_headers() {
    let (_broker, client) = start("").await;
    let with_headers = Payload::with_headers(json!({"n": 1}), json!({"tenant": "t"})).unwrap();
    for (structured, payload, expected) in [
        (false, "a \"b\"".into(), "a \"b\""),
        (true, "text".into(), r#"{"data":{"message":"text"}}"#),
        (false, json!({"n": 1}).into(), r#"{"n":1}"#),
        (true, json!({"n": 1}).into(), r#"{"data":{"n":1}}"#),
    ] {
        let message = on_the_wire(&client, &client.events().structured(structured), payload).await;
        assert_eq!(message.body(), &Body::Bytes(expected.into()));
    }
    for structured in [false, true] {
        let events = client.events().structured(structured);
        let message = on_the_wire(&client, &events, with_headers.clone()).await;
        assert_eq!(parsed(&message), json!({"data": {"n": 1}, "tenant": "t"}));
        assert_eq!(message.content_type(), Some("application/json"));
    }
    assert!(Payload::with_headers(1, json!({"data": 2})).is_err());
}

#[tokio::test]
async fn cloud_events_get_default_attributes_in_both_modes() {
    let (_broker, client) = start("").await;
    let payload =
        Payload::with_headers(json!({"n": 1}), json!({"id": "mine", "rush": true})).unwrap();
    let events = client.events().format(Format::CloudEventsStructured);
    let message = on_the_wire(&client, &events, payload.clone()).await;
    assert_eq!(message.content_type(), Some("application/cloudevents+json"));
    let event = parsed(&message);
    event["time"]
        .as_str()
        .unwrap()
        .parse::<jiff::Timestamp>()
        .unwrap();
    let expected = json!({
        "id": "mine", "rush": true, "type": TOPIC, "specversion": "1.0", "time": event["time"],
        "source": format!("/default/duemq/{}", std::process::id()),
        "datacontenttype": "application/json", "data": {"n": 1},
    });
    assert_eq!(event, expected);

    let events = events.format(Format::CloudEventsBinary).source("/shop");
    let message = on_the_wire(&client, &events, payload).await;
    assert_eq!(
        (parsed(&message), message.content_type()),
        (json!({"n": 1}), Some("application/json"))
    );
    assert_eq!(
        message.property("cloudEvents_source"),
        Some(&"/shop".into())
    );
    assert_eq!(
        message.property("cloudEvents_rush"),
        Some(&Property::Bool(true))
    );
    assert_eq!(message.properties().count(), 6);

    for headers in [json!({"Bad": 1}), json!({"id": 1}), json!({"list": [1]})] {
        let result = events
            .emit(TOPIC, Payload::with_headers(1, headers).unwrap())
            .await;
        assert!(matches!(result, Err(Error::Invalid(_))));
    }
}

#[tokio::test]
async fn a_handler_reads_every_format() {
    let (_broker, client) = start("").await;
    let (events, mut heard) = (client.events(), Heard::new());
    events.on("shop.#", handler(&heard)).await.unwrap();
    let data = json!({"data": "a field like any other"});
    for format in [
        Format::Plain,
        Format::CloudEventsStructured,
        Format::CloudEventsBinary,
    ] {
        let payload = Payload::with_headers(&data, json!({"tenant": "t"})).unwrap();
        events
            .clone()
            .format(format)
            .emit("shop.paid", payload)
            .await
            .unwrap();
        let event = heard.next().await;
        assert_eq!(
            (event.topic.as_str(), event.parse()),
            ("shop.paid", Ok(data.clone()))
        );
        assert_eq!(event.headers["tenant"], "t");
    }
    for data in [json!("text"), json!({"n": 1})] {
        events.emit("shop.paid", data.clone()).await.unwrap();
        assert_eq!(heard.next().await.data, Data::Json(data));
    }
    let raw = producer(&client, "topic://shop.paid").await;
    let older = raw.message().value("1").property("cloudEvents:id", "old");
    older.content_type("image/png").send().await.unwrap();
    let event = heard.next().await;
    assert_eq!(
        (&event.headers["id"], event.data),
        (&json!("old"), Data::Bytes(b"1".into()))
    );
}

#[tokio::test]
async fn the_error_handler_decides_whether_to_acknowledge() {
    let (_broker, client) = start("").await;
    let mut failures = Heard::new();
    let report = failures.0.clone();
    let events = client
        .events()
        .service("billing")
        .on_error(move |event, error| {
            report
                .send((event.delivery_count, error.to_string()))
                .unwrap();
            event.delivery_count == 1
        });
    let fail = async |event: Event| match event.delivery_count {
        0 => Err("out of paper".into()),
        _ => panic!("still out of paper"),
    };
    let id = events.on(TOPIC, fail).await.unwrap();
    events.emit(TOPIC, "first").await.unwrap();
    assert_eq!(failures.next().await, (0, "out of paper".into()));
    assert_eq!(failures.next().await, (1, "the handler panicked".into()));
    assert!(events.off(id));

    events
        .emit(TOPIC, "while the service is down")
        .await
        .unwrap();
    let mut heard = Heard::new();
    events.on(TOPIC, handler(&heard)).await.unwrap();
    assert_eq!(
        heard.next().await.parse::<String>().unwrap(),
        "while the service is down"
    );

    let raw = producer(&client, "topic:shop/orders").await;
    raw.message()
        .value("{")
        .content_type("application/json")
        .send()
        .await
        .unwrap();
    assert!(
        failures
            .next()
            .await
            .1
            .starts_with("cannot read the message")
    );
}

#[tokio::test]
async fn a_composite_routes_by_pattern() {
    let ((_first, shop), (_second, audit)) = (start("").await, start("").await);
    let composite = Composite::new()
        .route(["shop/*"], shop.events())
        .route(["**/paid", "audit/**"], audit.events());
    let mut heard = Heard::new();
    for (topic, brokers) in [("shop/paid", 2), ("shop/sent", 1), ("audit/a/b", 1)] {
        assert_eq!(
            composite.on(topic, handler(&heard)).await.unwrap().len(),
            brokers
        );
        assert_eq!(composite.emit(topic, "event").await.unwrap().len(), brokers);
        for _ in 0..brokers {
            assert_eq!(heard.next().await.topic, topic);
        }
    }
    audit
        .events()
        .emit("shop/sent", "not routed here")
        .await
        .unwrap();
    shop.events()
        .emit("shop/sent", "routed here")
        .await
        .unwrap();
    assert_eq!(heard.next().await.parse::<String>().unwrap(), "routed here");
    assert!(matches!(
        composite.emit("shop/a/b", "event").await,
        Err(Error::Invalid(_))
    ));
}
