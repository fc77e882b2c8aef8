//! How requests reach the admin API: its URL, the login and TLS.

use std::error::Error;
use std::time::Duration;
use std::{fmt, iter};

use reqwest::{Method, RequestBuilder};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::api::Problem;
use crate::net::Tls;
use crate::net::broker_url::{login_in, parse_url};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the broker holds back any answer.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(90);

/// No error quotes a password.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AdminError {
    #[error("the admin API's URL must have the form http[s]://[USER:PASSWORD@]HOST[:PORT]")]
    Url,
    #[error("cannot set up TLS: {0}")]
    Tls(String),
    /// No answer came. A change that was asked for may still have been made.
    #[error("cannot reach the admin API at {origin}: {cause}")]
    Unreachable { origin: String, cause: String },
    /// The broker answered with an HTTP status of 400 or more.
    #[error("{}", problem.error)]
    Refused { status: u16, problem: Problem },
    #[error("{origin} did not answer as DueMQ's admin API does: {cause}")]
    Unexpected { origin: String, cause: String },
}

impl AdminError {
    /// The HTTP status of a refusal: 404 if something does not exist, 409 if it exists already.
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Refused { status, .. } => Some(*status),
            _ => None,
        }
    }
}

/// The options for an [`Admin`].
#[must_use]
pub struct AdminBuilder {
    url: String,
    login: Option<(String, String)>,
    tls: Tls,
}

impl AdminBuilder {
    /// The login to use if the URL holds none.
    pub fn login(mut self, user: impl Into<String>, password: impl Into<String>) -> Self {
        self.login = Some((user.into(), password.into()));
        self
    }

    /// Whom to trust, and which certificate to present, with an `https://` URL.
    pub fn tls(mut self, tls: Tls) -> Self {
        self.tls = tls;
        self
    }

    /// Checks the options. Nothing connects until the first request.
    pub fn build(self) -> Result<Admin, AdminError> {
        let (url, secure) = parse_url(&self.url, "http").ok_or(AdminError::Url)?;
        let http = http_client(secure, &self.tls);
        Ok(Admin {
            http: http.map_err(|error| AdminError::Tls(root_cause(&*error)))?,
            origin: url.origin().ascii_serialization(),
            login: login_in(&url).or(self.login),
        })
    }
}

fn http_client(secure: bool, tls: &Tls) -> Result<reqwest::Client, Box<dyn Error>> {
    // The login goes to the broker that was named, and to no one else.
    let client = reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .tls_backend_preconfigured(tls.config(secure)?)
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(REQUEST_TIMEOUT);
    Ok(client.build()?)
}

/// The outer errors say only that a request failed.
fn root_cause(error: &(dyn Error + 'static)) -> String {
    let causes = iter::successors(Some(error), |&error| error.source());
    causes.last().unwrap_or(error).to_string()
}

/// A client of one broker's admin API. Clones share their connections.
#[derive(Clone)]
pub struct Admin {
    http: reqwest::Client,
    origin: String,
    login: Option<(String, String)>,
}

impl fmt::Debug for Admin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Admin").field(&self.origin).finish()
    }
}

impl Admin {
    /// A client of the broker at `http[s]://[USER:PASSWORD@]HOST[:PORT]`.
    pub fn new(url: &str) -> Result<Self, AdminError> {
        Self::builder(url).build()
    }

    /// Like [`Self::new`], with a login or TLS options given apart from the URL.
    pub fn builder(url: &str) -> AdminBuilder {
        AdminBuilder {
            url: url.into(),
            login: None,
            tls: Tls::default(),
        }
    }

    pub(super) fn call(&self, method: Method, route: &str) -> Call<'_> {
        let origin = &self.origin;
        let mut request = self.http.request(method, format!("{origin}/api/{route}"));
        if let Some((user, password)) = &self.login {
            request = request.basic_auth(user, Some(password));
        }
        Call { origin, request }
    }
}

/// A request that is being put together.
pub(super) struct Call<'a> {
    origin: &'a str,
    request: RequestBuilder,
}

impl Call<'_> {
    pub fn query(mut self, query: &impl Serialize) -> Self {
        self.request = self.request.query(query);
        self
    }

    pub fn about(self, address: &str) -> Self {
        self.query(&[("address", address)])
    }

    pub fn json(mut self, body: &impl Serialize) -> Self {
        self.request = self.request.json(body);
        self
    }

    /// For a route that answers with no body.
    pub async fn send(self) -> Result<(), AdminError> {
        self.answer().await.map(drop)
    }

    pub async fn read<T: DeserializeOwned>(self) -> Result<T, AdminError> {
        let origin = self.origin;
        serde_json::from_slice(&self.answer().await?).map_err(|error| AdminError::Unexpected {
            origin: origin.into(),
            cause: error.to_string(),
        })
    }

    async fn answer(self) -> Result<bytes::Bytes, AdminError> {
        let unreachable = |error: reqwest::Error| AdminError::Unreachable {
            origin: self.origin.into(),
            cause: root_cause(&error),
        };
        let response = self.request.send().await.map_err(unreachable)?;
        let status = response.status();
        let body = response.bytes().await.map_err(unreachable)?;
        if status.is_success() {
            return Ok(body);
        }
        Err(match serde_json::from_slice(&body) {
            Ok(problem) => AdminError::Refused {
                status: status.as_u16(),
                problem,
            },
            Err(_) => AdminError::Unexpected {
                origin: self.origin.into(),
                cause: format!("its status was {status}"),
            },
        })
    }
}
