//! The admin API through real HTTP, with AMQP clients beside it.

mod addresses;
mod messages;
mod monitoring;
mod moving;
mod requests;
mod scheduled;
#[path = "../support/mod.rs"]
mod support;

use std::time::Duration;

use fe2o3_amqp::connection::ConnectionHandle;
use fe2o3_amqp::link::delivery::Delivery;
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::{Connection, Receiver, Session};
use fe2o3_amqp_types::messaging::Body;
use reqwest::Method;
use serde_json::{Value, json};
use support::TestBroker;

const PATIENCE: Duration = Duration::from_secs(20);

struct Api {
    broker: TestBroker,
    http: reqwest::Client,
    /// Each user's password is its name.
    user: Option<&'static str>,
}

impl Api {
    fn start(toml: &str) -> Self {
        Self::of(TestBroker::start(toml))
    }

    fn of(broker: TestBroker) -> Self {
        #[expect(deprecated, reason = "the other provider needs more than a C compiler")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .timeout(PATIENCE);
        Self {
            broker,
            http: http.build().unwrap(),
            user: None,
        }
    }

    /// `line` is a method and a path, as in `GET /healthz`.
    async fn text(&self, line: &str, body: String) -> (u16, String) {
        let (method, path) = line.split_once(' ').unwrap();
        let method = Method::from_bytes(method.as_bytes()).unwrap();
        let mut request = self
            .http
            .request(method, self.broker.http_url() + path)
            .body(body);
        if let Some(user) = self.user {
            request = request.basic_auth(user, Some(user));
        }
        let response = request.send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    /// A null stands for no body.
    async fn ask(&self, line: &str, body: Value) -> (u16, Value) {
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        let (status, text) = self.text(line, body).await;
        let answer = if status == 204 {
            Ok(Value::Null)
        } else {
            serde_json::from_str(&text)
        };
        (
            status,
            answer.unwrap_or_else(|_| panic!("{line}: {text:?} is not JSON")),
        )
    }

    async fn ok(&self, line: &str, body: Value) -> Value {
        let (status, answer) = self.ask(line, body).await;
        assert!(status < 300, "{line}: {status} {answer}");
        answer
    }

    async fn get(&self, path: &str) -> Value {
        self.ok(&format!("GET {path}"), Value::Null).await
    }

    /// Expects a status, and an error that says `cause`.
    async fn refused(&self, line: &str, body: Value, expected: u16, cause: &str) {
        let (status, answer) = self.ask(line, body).await;
        let says_why = answer["error"]
            .as_str()
            .is_some_and(|error| error.contains(cause));
        assert!(status == expected && says_why, "{line}: {status} {answer}");
    }

    /// Starts a job, and gives it once it has ended.
    async fn job(&self, line: &str, body: Value) -> Value {
        let job = self.ok(line, body).await;
        self.get(&format!("/api/jobs/{}?wait=15s", job["id"])).await
    }

    async fn publish(&self, address: &str, message: Value) -> Value {
        self.ok(&format!("POST /api/messages?address={address}"), message)
            .await
    }

    /// Asks until the value at `pointer` is `expected`.
    async fn until(&self, path: &str, pointer: &str, expected: Value) {
        let began = std::time::Instant::now();
        loop {
            let (_, answer) = self.ask(&format!("GET {path}"), Value::Null).await;
            if answer.pointer(pointer) == Some(&expected) {
                return;
            }
            assert!(
                began.elapsed() < PATIENCE,
                "{pointer} is not {expected} in {answer}"
            );
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    async fn consumer(&self, address: &str) -> Consumer {
        let mut connection = Connection::open(address, self.broker.url().as_str())
            .await
            .unwrap();
        let mut session = Session::begin(&mut connection).await.unwrap();
        let link = Receiver::attach(&mut session, "in", address).await.unwrap();
        Consumer {
            link,
            _session: session,
            connection,
        }
    }
}

struct Consumer {
    link: Receiver,
    _session: SessionHandle<()>,
    connection: ConnectionHandle<()>,
}

impl Consumer {
    async fn next(&mut self) -> Delivery<Body<serde_amqp::Value>> {
        tokio::time::timeout(PATIENCE, self.link.recv())
            .await
            .unwrap()
            .unwrap()
    }

    /// Accepts the next message, and gives its text.
    async fn take(&mut self) -> String {
        let delivery = self.next().await;
        self.link.accept(&delivery).await.unwrap();
        delivery
            .into_body()
            .try_into_value()
            .unwrap()
            .try_into()
            .unwrap()
    }
}

/// The value at `pointer` in each item of a page.
fn each(page: &Value, pointer: &str) -> Value {
    let items = page["items"].as_array().unwrap().iter();
    items
        .map(|item| item.pointer(pointer).unwrap().clone())
        .collect()
}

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
