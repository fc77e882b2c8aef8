//! Queues, topics and subscriptions.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::*;

fn encoded(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

#[tokio::test]
async fn any_name_can_be_created_listed_and_deleted() {
    let api = Api::start("");
    let names = [
        "..",
        "/a/../b=c&d",
        ":x",
        "<b>é\"\\",
        "queue://q",
        "x y+z%20",
    ];
    for name in names {
        let address = encoded(&format!("queue://{name}"));
        let (status, created) = api
            .ask(&format!("POST /api/address?address={address}"), Value::Null)
            .await;
        assert_eq!((status, &created["name"]), (201, &json!(name)));
        api.publish(&address, json!({"text": name})).await;
    }
    let first = api.get("/api/addresses?limit=4").await;
    let second = api
        .get(&format!(
            "/api/addresses?cursor={}",
            encoded(first["next"].as_str().unwrap())
        ))
        .await;
    assert_eq!(
        (each(&first, "/name"), each(&second, "/name")),
        (json!(names[..4]), json!(names[4..]))
    );
    assert_eq!(
        (each(&second, "/ready"), &second["next"]),
        (json!([1, 1]), &Value::Null)
    );
    assert_eq!(
        each(&api.get("/api/addresses?contains=..").await, "/name"),
        json!(names[..2])
    );

    for address in each(&api.get("/api/addresses").await, "/address")
        .as_array()
        .unwrap()
    {
        api.ok(
            &format!(
                "DELETE /api/address?address={}",
                encoded(address.as_str().unwrap())
            ),
            Value::Null,
        )
        .await;
    }
    assert_eq!(api.get("/api/addresses").await["items"], json!([]));
}

#[tokio::test]
async fn a_subscription_takes_its_selector_and_its_deletion_ends_its_consumer() {
    let api = Api::start("auto_create = false");
    let request = json!({"selector": "n > 1", "settings": {"delivery_limit": 2}});
    let created = api
        .ok("POST /api/address?address=prices::big", request)
        .await;
    assert_eq!(
        (&created["address"], &created["settings"]["delivery_limit"]),
        (&json!("topic://prices::big"), &json!(2))
    );
    api.refused(
        "POST /api/address?address=prices::big",
        Value::Null,
        409,
        "exists",
    )
    .await;
    api.refused(
        "POST /api/address?address=q",
        json!({"selector": "n > 1"}),
        400,
        "subscription",
    )
    .await;
    api.refused(
        "POST /api/address?address=q",
        json!({"settings": {"overflow": "spill"}}),
        400,
        "overflow",
    )
    .await;
    assert_eq!(
        each(&api.get("/api/addresses").await, "/subscriptions"),
        json!([1])
    );
    assert_eq!(
        each(&api.get("/api/addresses?topic=prices").await, "/selector"),
        json!(["n > 1"])
    );

    let mut consumer = api.consumer("prices::big").await;
    for n in [1, 2] {
        api.publish(
            "prices",
            json!({"text": n.to_string(), "properties": {"n": n}}),
        )
        .await;
    }
    assert_eq!(consumer.take().await, "2");
    api.ok("DELETE /api/address?address=prices::big", Value::Null)
        .await;
    let ending = consumer.link.recv::<String>().await.unwrap_err();
    assert!(
        format!("{ending:?}").contains("has been deleted"),
        "{ending:?}"
    );
}

#[tokio::test]
async fn settings_and_a_pause_survive_a_reload_and_a_restart() {
    let mut api = Api::start("[[queue]]\nname = 'q'\nmax_size = 5");
    api.ok(
        "PATCH /api/address/settings?address=q",
        json!({"max_size": 1, "visibility": "90s"}),
    )
    .await;
    api.ok("POST /api/address/pause?address=q", Value::Null)
        .await;
    api.broker
        .reload("[[queue]]\nname = 'q'\nmax_size = 6")
        .unwrap();
    api.publish("q", json!({"text": "one"})).await;
    api.refused("POST /api/messages?address=q", json!({}), 429, "full")
        .await;
    api.broker.restart();

    let mut consumer = api.consumer("q").await;
    let held = api.get("/api/address?address=q").await;
    assert_eq!(
        (&held["paused"], &held["consumers"], &held["unsettled"]),
        (&json!(true), &json!(1), &json!(0))
    );
    assert_eq!(
        (
            &held["overrides"]["visibility"],
            &held["settings"]["visibility"]
        ),
        (&json!("90s"), &json!("1m 30s"))
    );
    api.ok("POST /api/address/resume?address=q", Value::Null)
        .await;
    assert_eq!(consumer.take().await, "one");

    let cleared = api
        .ok("DELETE /api/address/settings?address=q", Value::Null)
        .await;
    assert_eq!(
        (&cleared["overrides"], &cleared["settings"]["visibility"]),
        (&json!({}), &json!("0s"))
    );
    api.refused(
        "DELETE /api/address?address=q",
        Value::Null,
        409,
        "configuration file",
    )
    .await;
}
