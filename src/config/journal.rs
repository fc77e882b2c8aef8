//! `[journal]`: a file of this broker's own, or a database that a cluster shares.

use std::path::{Path, PathBuf};

use bytesize::{MIB, PIB};
use config::Value;

use super::error::ConfigError;
use super::table::Table;
use super::value::{self, Parsed, must_be};
use crate::net::postgres::{Url, UrlError};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Journal {
    pub path: PathBuf,
    /// Sends are refused with less room than this. `None` lets the size of the disk decide.
    pub min_free: Option<u64>,
    /// Sends are refused while a reader keeps the WAL longer than this.
    pub max_wal_size: u64,
    /// Whether room is set aside on the disk, and sends are refused when it runs low.
    pub watches_disk: bool,
    /// If this is set, `path` is not served.
    pub url: Option<Url>,
    /// How long a cluster waits for an active node that has gone silent.
    pub lease: i64,
    /// The host to which standbys send clients while this node is active.
    pub advertise: Option<String>,
}

impl Default for Journal {
    fn default() -> Self {
        Self {
            path: "data/journal.db".into(),
            min_free: None,
            max_wal_size: 4 << 30,
            watches_disk: true,
            url: None,
            lease: 5000,
            advertise: None,
        }
    }
}

impl Journal {
    pub(super) fn read(
        mut table: Table,
        folder: &Path,
        flag: Option<PathBuf>,
    ) -> Result<Self, ConfigError> {
        let mut journal = Self::default();
        journal.path = folder.join(journal.path);
        table.set("path", &mut journal.path, |value| {
            match value::text(value) {
                Ok(text) if is_url(text) => Err("must be a file; a URL goes in `url`".into()),
                _ => value::path_from(folder)(value),
            }
        })?;
        journal.min_free = table.take("min_free", value::size(MIB..=PIB))?;
        let longest_wal = value::size(MIB..=PIB);
        table.set("max_wal_size", &mut journal.max_wal_size, longest_wal)?;
        journal.url = table.take("url", url)?.map(|url| url.relative_to(folder));
        table.set("lease", &mut journal.lease, lease)?;
        journal.advertise = table.take("advertise", host)?;
        table.finish()?;
        if let Some(flag) = flag {
            match flag.to_str().filter(|text| is_url(text)) {
                Some(text) => journal.url = Some(Self::url_in_flag("--journal", text)?),
                None => (journal.path, journal.url) = (flag, None),
            }
        }
        Ok(journal)
    }

    pub fn url_in_flag(flag: &str, text: &str) -> Result<Url, ConfigError> {
        text.parse()
            .map_err(|error: UrlError| ConfigError::BadValue {
                key: flag.into(),
                problem: error.to_string(),
            })
    }
}

/// Whatever its scheme, so that a slip does not make a folder that is named after a password.
fn is_url(text: &str) -> bool {
    text.contains("://")
}

fn url(value: &Value) -> Parsed<Url> {
    let text = value::text(value).unwrap_or_default();
    text.parse().map_err(|error: UrlError| error.to_string())
}

fn lease(value: &Value) -> Parsed<i64> {
    let millis = Some(value::duration(value)?).filter(|it| (1000..=600_000).contains(it));
    millis.ok_or_else(|| must_be("from 1s to 10m", value))
}

fn host(value: &Value) -> Parsed<String> {
    let text = value::text(value)?;
    let is_host = text.parse::<std::net::IpAddr>().is_ok()
        || text.len() <= 253 && matches!(url::Host::parse(text), Ok(url::Host::Domain(_)));
    let host = is_host.then(|| text.to_owned());
    host.ok_or_else(|| must_be("a host's name or IP address, without a port", value))
}

#[cfg(test)]
mod tests {
    use crate::config::{Config, Overrides};

    const URL: &str = "postgres://app:secret@db.example/mq";

    #[test]
    fn the_flag_beats_both_the_path_and_the_url() {
        let with_flag = |flag: &str| {
            let variables = [("DUEMQ_JOURNAL__URL".into(), URL.into())].into_iter();
            let overrides = Overrides {
                journal: Some(flag.into()),
                ..Overrides::default()
            };
            Config::from_sources(None, variables, overrides).unwrap()
        };
        assert_eq!(with_flag("other.db").journal.url, None);
        let other = URL.replace("/mq", "/other");
        let config = with_flag(&other);
        assert_eq!(config.journal.url, other.parse().ok());
        assert!(!format!("{config:?}").contains("secret"));
    }

    #[test]
    fn bad_values_are_named_and_no_password_is_quoted() {
        for (line, words) in [
            (format!("path = '{URL}'"), "a URL goes in `url`"),
            (format!("url = '{URL}?x=1'"), "only the parameters"),
            (format!("url = ['{URL}']"), "must be like postgres://"),
            ("lease = '10ms'".into(), "from 1s to 10m"),
            ("advertise = 'mq:5672'".into(), "without a port"),
        ] {
            let error = Config::from_toml(&format!("[journal]\n{line}")).unwrap_err();
            let error = error.to_string();
            assert!(
                error.contains(words) && !error.contains("secret"),
                "{error}"
            );
        }
    }
}
