//! A broker's URL.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use url::Url;

const PORT: u16 = 5672;
const TLS_PORT: u16 = 5671;

#[derive(Clone, PartialEq, Eq)]
pub struct BrokerUrl {
    /// `host:port`, which is safe to print.
    pub authority: String,
    pub host: String,
    pub tls: bool,
    /// The user's name and password.
    pub login: Option<(String, String)>,
}

/// It does not quote the text, which may hold a password.
#[derive(Debug, thiserror::Error)]
#[error("the broker's URL must have the form amqp[s]://[USER:PASSWORD@]HOST[:PORT]")]
pub struct MalformedUrl;

impl FromStr for BrokerUrl {
    type Err = MalformedUrl;

    fn from_str(text: &str) -> Result<Self, MalformedUrl> {
        let (url, tls) = parse_url(text, "amqp").ok_or(MalformedUrl)?;
        let host = url.host_str().ok_or(MalformedUrl)?;
        let port = url.port().unwrap_or(if tls { TLS_PORT } else { PORT });
        Ok(Self {
            authority: format!("{host}:{port}"),
            host: host.trim_matches(['[', ']']).to_owned(),
            tls,
            login: login_in(&url),
        })
    }
}

/// Reads `scheme[s]://[USER:PASSWORD@]HOST[:PORT]`, and says whether it asks for TLS.
pub(crate) fn parse_url(text: &str, scheme: &str) -> Option<(Url, bool)> {
    let url = Url::parse(text).ok()?;
    let tls = url.scheme().strip_suffix('s') == Some(scheme);
    // An unescaped `/`, `?` or `#` in a password would turn its start into the port.
    let has_rest = url.path().len() > 1 || url.query().or(url.fragment()).is_some();
    ((tls || url.scheme() == scheme) && !has_rest).then_some((url, tls))
}

pub(crate) fn login_in(url: &Url) -> Option<(String, String)> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    (!url.username().is_empty())
        .then(|| (decode(url.username()), decode(url.password().unwrap_or(""))))
}

impl fmt::Debug for BrokerUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.authority.fmt(formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_login_is_decoded_and_kept_out_of_the_authority() {
        let endpoint: BrokerUrl = "amqps://shop:p%40ss@[::1]".parse().unwrap();
        assert_eq!(format!("{endpoint:?}"), r#""[::1]:5671""#);
        assert_eq!((endpoint.host.as_str(), endpoint.tls), ("::1", true));
        assert_eq!(endpoint.login, Some(("shop".into(), "p@ss".into())));
    }

    #[test]
    fn other_forms_are_refused_without_being_quoted() {
        for url in [
            "http://a:123@localhost",
            "amqp://shop:123/4@localhost",
            "amqp:123",
            "123",
        ] {
            let error = url.parse::<BrokerUrl>().unwrap_err().to_string();
            assert!(error.contains("form") && !error.contains("123"), "{url}");
        }
    }
}
