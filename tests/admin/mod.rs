//! The admin API through real HTTP, with AMQP clients beside it.

mod addresses;
mod messages;
mod monitoring;
mod moving;
mod requests;
mod scheduled;

use serde_json::{Value, json};

use crate::support::api::{Api, each};

#[tokio::test]
async fn the_manual_and_the_description_list_the_same_routes() {
    let api = Api::start("");
    let description = api.get("/api/openapi.json").await;
    let mut described = vec!["GET /api/openapi.json".to_owned()];
    for (path, methods) in description["paths"].as_object().unwrap() {
        let methods = methods.as_object().unwrap().keys();
        described.extend(methods.map(|method| format!("{} {path}", method.to_uppercase())));
    }
    let rows = include_str!("../../docs/api.md")
        .lines()
        .filter_map(|row| row.strip_prefix("| `")?.split('`').next());
    let mut documented: Vec<_> = rows.filter(|name| name.contains(" /")).collect();
    described.sort_unstable();
    documented.sort_unstable();
    assert_eq!(described, documented);

    for reference in description
        .to_string()
        .split("#/components/schemas/")
        .skip(1)
    {
        let name = reference.split('"').next().unwrap();
        assert!(
            description["components"]["schemas"][name].is_object(),
            "{name} is not described"
        );
    }
}

#[tokio::test]
async fn bad_requests_get_a_sentence_in_json() {
    let api = Api::start("[[queue]]\nname = 'q'");
    for (line, status, cause) in [
        ("GET /api/nothing", 404, "no such route"),
        ("PUT /api/overview", 405, "method"),
        ("GET /api/address", 400, "address"),
        ("GET /api/address?address=", 400, "empty"),
        (
            "GET /api/address?address=missing",
            404,
            "no queue \"missing\"",
        ),
        ("GET /api/addresses?colour=red", 400, "colour"),
        ("GET /api/addresses?limit=0", 400, "limit"),
        ("GET /api/messages?address=q&cursor=x", 400, "cursor"),
        (
            "GET /api/messages?address=q&selector=a%20=",
            400,
            "selector",
        ),
        ("GET /api/scheduled?from=soon", 400, "RFC 3339"),
        ("GET /api/scheduled/timeline?step=0&buckets=1", 400, "step"),
        (
            "GET /api/scheduled/timeline?step=9223372036854775807&buckets=9",
            400,
            "step",
        ),
        (
            "GET /api/scheduled/timeline?step=1s&buckets=1001",
            400,
            "buckets",
        ),
        ("GET /api/jobs/9", 404, "no job"),
        ("GET /api/connections/x", 400, "x"),
        ("DELETE /api/connections/9", 404, "no connection"),
    ] {
        api.refused(line, Value::Null, status, cause).await;
    }
    let nested = api
        .text(
            "POST /api/messages?address=q",
            format!("{{\"json\": {}", "[".repeat(100_000)),
        )
        .await;
    assert_eq!(nested.0, 400);
}

#[tokio::test]
async fn only_admins_get_past_publishing_and_cancelling_where_they_may_send() {
    let mut api = Api::start(
        "[[user]]\nname = 'root'\npassword = 'root'\nadmin = true\n\
         [[user]]\nname = 'shop'\npassword = 'shop'\nsend = ['orders.#']",
    );
    api.user = Some("root");
    api.publish("secret", json!({"after": "1h", "schedule_id": "a"}))
        .await;
    let description = api.get("/api/openapi.json").await;

    api.user = Some("shop");
    for (path, methods) in description["paths"]
        .as_object()
        .unwrap()
        .iter()
        .filter(|(path, _)| *path != "/healthz")
    {
        for method in methods.as_object().unwrap().keys() {
            let line = format!(
                "{} {}?address=secret",
                method.to_uppercase(),
                path.replace("{id}", "1")
            );
            match line.split_once('?').unwrap().0 {
                "DELETE /api/scheduled" => {
                    api.refused(&(line + "&schedule_id=a"), Value::Null, 403, "may not")
                        .await
                }
                "POST /api/messages/batch" => {
                    api.refused(&line, json!({"messages": [{}]}), 403, "may not")
                        .await
                }
                _ => api.refused(&line, Value::Null, 403, "\"shop\"").await,
            }
        }
    }
    let receipt = json!({"properties": {"x_opt_receipt_to": "secret"}});
    api.refused(
        "POST /api/messages?address=orders.new",
        receipt,
        403,
        "secret",
    )
    .await;
    api.publish("orders.new", json!({"after": "1h", "schedule_id": "a"}))
        .await;
    api.ok(
        "DELETE /api/scheduled?address=orders.new&schedule_id=a",
        Value::Null,
    )
    .await;

    api.user = None;
    assert_eq!(api.ask("GET /api/overview", Value::Null).await.0, 401);
    assert_eq!(api.get("/healthz").await["healthy"], true);
}
