//! A broker's admin API over real HTTP, and a plain AMQP consumer beside it.

use std::time::Duration;

use super::TestBroker;
use fe2o3_amqp::connection::ConnectionHandle;
use fe2o3_amqp::link::delivery::Delivery;
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::{Connection, Receiver, Session};
use fe2o3_amqp_types::messaging::Body;
use reqwest::Method;
use serde_json::Value;

const PATIENCE: Duration = Duration::from_secs(20);

pub struct Api {
    pub broker: TestBroker,
    pub http: reqwest::Client,
    /// Each user's password is its name.
    pub user: Option<&'static str>,
}

impl Api {
    pub fn start(toml: &str) -> Self {
        Self::of(TestBroker::start(toml))
    }

    pub fn of(broker: TestBroker) -> Self {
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
    pub async fn text(&self, line: &str, body: String) -> (u16, String) {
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
    pub async fn ask(&self, line: &str, body: Value) -> (u16, Value) {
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

    pub async fn ok(&self, line: &str, body: Value) -> Value {
        let (status, answer) = self.ask(line, body).await;
        assert!(status < 300, "{line}: {status} {answer}");
        answer
    }

    pub async fn get(&self, path: &str) -> Value {
        self.ok(&format!("GET {path}"), Value::Null).await
    }

    /// Expects a status, and an error that says `cause`.
    pub async fn refused(&self, line: &str, body: Value, expected: u16, cause: &str) {
        let (status, answer) = self.ask(line, body).await;
        let says_why = answer["error"]
            .as_str()
            .is_some_and(|error| error.contains(cause));
        assert!(status == expected && says_why, "{line}: {status} {answer}");
    }

    /// Starts a job, and gives it once it has ended.
    pub async fn job(&self, line: &str, body: Value) -> Value {
        let job = self.ok(line, body).await;
        self.get(&format!("/api/jobs/{}?wait=15s", job["id"])).await
    }

    pub async fn publish(&self, address: &str, message: Value) -> Value {
        self.ok(&format!("POST /api/messages?address={address}"), message)
            .await
    }

    /// Asks until the value at `pointer` is `expected`.
    pub async fn until(&self, path: &str, pointer: &str, expected: Value) {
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

    pub async fn consumer(&self, address: &str) -> Consumer {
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

pub struct Consumer {
    pub link: Receiver,
    _session: SessionHandle<()>,
    pub connection: ConnectionHandle<()>,
}

impl Consumer {
    pub async fn next(&mut self) -> Delivery<Body<serde_amqp::Value>> {
        tokio::time::timeout(PATIENCE, self.link.recv())
            .await
            .unwrap()
            .unwrap()
    }

    /// Accepts the next message, and gives its text.
    pub async fn take(&mut self) -> String {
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
pub fn each(page: &Value, pointer: &str) -> Value {
    let items = page["items"].as_array().unwrap().iter();
    items
        .map(|item| item.pointer(pointer).unwrap().clone())
        .collect()
}
