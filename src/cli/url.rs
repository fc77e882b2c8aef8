//! The `--url` option.

use percent_encoding::percent_decode_str;
use url::Url;

use crate::bench::Endpoint;

const DEFAULT_PORT: u16 = 5672;

/// Kept as text until it is used, because clap's errors would quote the password.
#[derive(clap::Args)]
pub struct UrlOption {
    /// The broker, as amqp://[USER:PASSWORD@]HOST[:PORT]
    #[arg(long, default_value = "amqp://127.0.0.1:5672")]
    url: String,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum UrlError {
    #[error("--url is not a URL: {0}")]
    Syntax(#[from] url::ParseError),
    #[error("--url must have the form amqp://[USER:PASSWORD@]HOST[:PORT]")]
    Form,
}

impl UrlOption {
    pub fn endpoint(&self) -> Result<Endpoint, UrlError> {
        let url = Url::parse(&self.url)?;
        // An unescaped `/`, `?` or `#` in a password would turn its start into the port.
        let has_rest = url.path().len() > 1 || url.query().or(url.fragment()).is_some();
        let host = url
            .host_str()
            .filter(|_| url.scheme() == "amqp" && !has_rest)
            .ok_or(UrlError::Form)?;
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        Ok(Endpoint {
            authority: format!("{host}:{}", url.port().unwrap_or(DEFAULT_PORT)),
            host: host.to_owned(),
            login: (!url.username().is_empty())
                .then(|| (decode(url.username()), decode(url.password().unwrap_or("")))),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<Endpoint, UrlError> {
        UrlOption { url: url.into() }.endpoint()
    }

    #[test]
    fn the_login_is_decoded_and_kept_out_of_the_authority() {
        let endpoint = parse("amqp://shop:p%40ss@[::1]").unwrap();
        assert_eq!(endpoint.authority, "[::1]:5672");
        assert_eq!(endpoint.login, Some(("shop".into(), "p@ss".into())));
    }

    #[test]
    fn other_forms_are_refused() {
        for url in ["http://localhost", "amqp://shop:123/4@localhost", "amqp:x"] {
            assert_eq!(parse(url).err(), Some(UrlError::Form), "{url}");
        }
    }
}
