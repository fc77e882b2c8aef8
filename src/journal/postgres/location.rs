//! `postgres://` URLs.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

const DEFAULT_PORT: u16 = 5432;

/// Where a journal is, and how to log in. It prints without its password.
#[derive(Clone, PartialEq, Eq)]
pub struct Url {
    pub(super) hosts: Vec<Host>,
    pub(super) user: String,
    pub(super) password: Option<Vec<u8>>,
    pub(super) database: String,
    /// Safe to put in a statement.
    pub(super) schema: String,
    /// `None` leaves it to each host.
    tls: Option<bool>,
    pub(super) root_certificate: Option<PathBuf>,
    /// A certificate and its key.
    pub(super) identity: Option<(PathBuf, PathBuf)>,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Host {
    pub name: String,
    pub port: u16,
}

/// It never quotes the URL, in which a stray character can put the password anywhere.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct UrlError(&'static str);

const SHAPE: UrlError = UrlError(
    "must be like postgres://USER:PASSWORD@HOST[:PORT][,HOST...]/DATABASE, \
     with any of @ : / ? # % in the password percent-encoded",
);

impl Url {
    pub(super) fn uses_tls(&self, host: &Host) -> bool {
        let has_files = self.root_certificate.is_some() || self.identity.is_some();
        let address = host.name.parse::<IpAddr>();
        let is_local = host.name == "localhost" || address.is_ok_and(|ip| ip.is_loopback());
        self.tls.unwrap_or(has_files || !is_local)
    }

    fn apply(&mut self, query: &str) -> Result<(), UrlError> {
        let (mut certificate, mut key) = (None, None);
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').ok_or(SHAPE)?;
            let value = decoded(value)?;
            match (name, value.as_str()) {
                ("sslmode", "disable") => self.tls = Some(false),
                ("sslmode", "require" | "verify-full") => self.tls = Some(true),
                ("sslmode", _) => {
                    return Err(UrlError("must have sslmode=verify-full or sslmode=disable"));
                }
                ("sslrootcert", "system") => self.tls = self.tls.or(Some(true)),
                ("sslrootcert", _) => self.root_certificate = Some(value.into()),
                ("sslcert", _) => certificate = Some(value.into()),
                ("sslkey", _) => key = Some(value.into()),
                ("schema", _) if is_plain_name(&value) => self.schema = value,
                ("schema", _) => {
                    return Err(UrlError("must have a schema of 1 to 63 of a-z, 0-9 and _"));
                }
                ("target_session_attrs", "read-write" | "primary") => {}
                _ => {
                    return Err(UrlError(
                        "can have only the parameters schema, sslmode, sslrootcert, sslcert, \
                         sslkey and target_session_attrs=read-write",
                    ));
                }
            }
        }
        if certificate.is_some() != key.is_some() {
            return Err(UrlError("must have both sslcert and sslkey, or neither"));
        }
        self.identity = certificate.zip(key);
        Ok(())
    }
}

fn is_plain_name(name: &str) -> bool {
    let is_plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
    (1..=63).contains(&name.len()) && name.bytes().all(is_plain)
}

fn decoded(text: &str) -> Result<String, UrlError> {
    let text = percent_decode_str(text).decode_utf8().map_err(|_| SHAPE)?;
    Ok(text.into_owned())
}

impl FromStr for Host {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        let url = url::Url::parse(&format!("postgres://{text}")).map_err(|_| SHAPE)?;
        Ok(Self {
            name: url.host_str().ok_or(SHAPE)?.trim_matches(['[', ']']).into(),
            port: url.port().unwrap_or(DEFAULT_PORT),
        })
    }
}

impl FromStr for Url {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        let Some(("postgres" | "postgresql", rest)) = text.split_once("://") else {
            return Err(SHAPE);
        };
        let (login, rest) = rest.rsplit_once('@').ok_or(SHAPE)?;
        let (user, password) = match login.split_once(':') {
            Some((user, password)) => (user, Some(percent_decode_str(password).collect())),
            None => (login, None),
        };
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, database) = rest.split_once('/').ok_or(SHAPE)?;
        if user.is_empty() || database.is_empty() || login.contains(['/', '?']) {
            return Err(SHAPE);
        }
        let mut url = Self {
            hosts: hosts.split(',').map(str::parse).collect::<Result<_, _>>()?,
            user: decoded(user)?,
            password,
            database: decoded(database)?,
            schema: "duemq".into(),
            tls: None,
            root_certificate: None,
            identity: None,
        };
        url.apply(query)?;
        Ok(url)
    }
}

/// A host and port as a URL has them.
pub(super) fn authority(host: &str, port: u16) -> String {
    if host.contains(':') {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    }
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&authority(&self.name, self.port))
    }
}

impl fmt::Display for Url {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<_> = self.hosts.iter().map(Host::to_string).collect();
        let (user, hosts, database, schema) =
            (&self.user, hosts.join(","), &self.database, &self.schema);
        write!(
            formatter,
            "postgres://{user}@{hosts}/{database}?schema={schema}"
        )
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tls_by_host(text: &str) -> Vec<bool> {
        let url: Url = text.parse().unwrap();
        url.hosts.iter().map(|host| url.uses_tls(host)).collect()
    }

    #[test]
    fn a_url_prints_without_its_password() {
        let url: Url = "postgresql://app:p%2Fa@ss@a,[::1]:6000/mq".parse().unwrap();
        assert_eq!(url.password.as_deref(), Some(&b"p/a@ss"[..]));
        assert_eq!(
            format!("{url:?}"),
            "postgres://app@a:5432,[::1]:6000/mq?schema=duemq"
        );
    }

    #[test]
    fn only_loopback_goes_without_tls_unasked() {
        let hosts = "postgres://u@localhost,127.0.0.1,[::1],db.example,192.0.2.1/d";
        assert_eq!(tls_by_host(hosts), [false, false, false, true, true]);
        assert_eq!(tls_by_host(&format!("{hosts}?sslmode=disable")), [false; 5]);
        assert_eq!(tls_by_host(&format!("{hosts}?sslmode=require")), [true; 5]);
        assert_eq!(tls_by_host(&format!("{hosts}?sslrootcert=a")), [true; 5]);
    }

    #[test]
    fn a_bad_url_is_refused_without_being_quoted() {
        for bad in [
            "mysql://u:secret@h/d",
            "postgres://u:secret/d",
            "postgres://u:secret/x@h/d",
            "postgres://u:secret@h",
            "postgres://u:secret@h,/d",
            "postgres://u:secret@h:99999/d",
            "postgres://u@h/d?password=secret",
            "postgres://u@h/d?sslmode=prefer",
            "postgres://u@h/d?sslkey=secret",
            "postgres://u@h/d?schema=a%22secret",
        ] {
            let error = bad.parse::<Url>().unwrap_err();
            assert!(!error.to_string().contains("secret"), "{bad}");
        }
    }
}
