//! Takes a URL apart into libpq's connection parameters, and checks each.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::ChannelBinding;

use super::UrlError::{self, BadValue, Shape};
use super::{Host, SslMode, Url};

type Result<T> = std::result::Result<T, UrlError>;
/// Gives the value of an environment variable.
type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

const DEFAULT_PORT: u16 = 5432;
/// Where the system's packages of PostgreSQL put its socket.
pub(super) const SOCKET_FOLDER: &str = cfg_select! {
    target_os = "linux" => "/var/run/postgresql",
    _ => "/tmp",
};
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the network may be silent before a connection counts as dead.
const SILENCE_MILLIS: u32 = 5000;

/// These change nothing: the encoding is always UTF-8, and every host is tried at once.
const IGNORED: [&str; 8] = [
    "client_encoding",
    "gssdelegation",
    "gsslib",
    "krbsrvname",
    "load_balance_hosts",
    "sslcompression",
    "sslnegotiation",
    "sslsni",
];

/// These are taken only with the values that ask for what is done anyway.
const FIXED: [(&str, &[&str]); 12] = [
    ("gssencmode", &["disable", "prefer"]),
    ("replication", &["0", "false", "no", "off"]),
    ("require_auth", &[]),
    ("requirepeer", &[]),
    ("service", &[]),
    ("ssl_max_protocol_version", &["TLSv1.3"]),
    ("ssl_min_protocol_version", &["TLSv1", "TLSv1.1", "TLSv1.2"]),
    ("sslcertmode", &["allow"]),
    ("sslcrl", &[]),
    ("sslcrldir", &[]),
    ("sslpassword", &[]),
    ("target_session_attrs", &["any", "primary", "read-write"]),
];

/// By name, and still percent-encoded. One in the query beats the same in the URL's other parts.
pub(super) struct Parameters(BTreeMap<String, String>);

impl Parameters {
    pub fn parse(text: &str) -> Result<Self> {
        let Some(("postgres" | "postgresql", rest)) = text.split_once("://") else {
            return Err(Shape);
        };
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
        // A password with a bare slash would end up in the database's name, which is printed.
        if database.contains('@') {
            return Err(Shape);
        }
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let hosts = hosts.split(',').map(host_and_port);
        let (hosts, ports): (Vec<_>, Vec<_>) = hosts.collect::<Result<_>>()?;
        let parts = [
            ("user", user),
            ("password", password),
            ("host", &hosts.join(",")),
            ("port", &ports.join(",")),
            ("dbname", database),
        ];
        let mut all = BTreeMap::from(parts.map(|(name, value)| (name.into(), value.into())));
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = match pair.split_once('=').ok_or(Shape)? {
                ("ssl", "true") | ("requiressl", "1") => ("sslmode", "require"),
                other => other,
            };
            all.insert(decoded(name)?, value.into());
        }
        // To libpq, an empty value is none. An empty schema is a slip, and must not open another.
        all.retain(|name, value: &mut String| !value.is_empty() || name == "schema");
        Ok(Self(all))
    }

    pub fn into_url(mut self, environment: Environment<'_>) -> Result<Url> {
        let environment = &|name: &str| environment(name).filter(|value| !value.is_empty());
        let mut common = self.login(environment)?;
        self.socket_options(&mut common)?;
        let root_certificate = self.text("sslrootcert")?;
        let identity = match (self.text("sslcert")?, self.text("sslkey")?) {
            (Some(certificate), Some(key)) => Some((certificate.into(), key.into())),
            (None, None) => None,
            _ => return Err(UrlError::HalfAnIdentity),
        };
        let password_file = (self.text("passfile")?).or_else(|| environment("PGPASSFILE"));
        let at_home = || Some(PathBuf::from(environment("HOME")?).join(".pgpass"));
        let fallback_name = self.text("fallback_application_name")?;
        let standby = [("required", false), ("optional", true)];
        let url = Url {
            hosts: self.hosts(environment)?,
            common,
            password_file: password_file.map(PathBuf::from).or_else(at_home),
            connect_timeout: match self.number::<i32>("connect_timeout")? {
                None => CONNECT_TIMEOUT,
                Some(..=0) => Duration::MAX,
                Some(seconds) => Duration::from_secs(seconds.unsigned_abs().into()),
            },
            application_name: self.text("application_name")?.or(fallback_name),
            schema: self.schema()?,
            allows_asynchronous: self
                .choice("synchronous_standby", "required or optional", &standby)?
                .unwrap_or(false),
            ssl_mode: self.ssl_mode(root_certificate.as_deref())?,
            root_certificate: (root_certificate.filter(|it| it != "system")).map(PathBuf::from),
            identity,
        };
        self.finish().map(|()| url)
    }

    fn login(&mut self, environment: Environment<'_>) -> Result<Config> {
        let user = self.text("user")?.or_else(|| environment("PGUSER"));
        let user = user.or_else(|| whoami::username().ok()).ok_or(Shape)?;
        let database = self.text("dbname")?.or_else(|| environment("PGDATABASE"));
        let mut config = Config::new();
        config.dbname(database.as_ref().unwrap_or(&user)).user(user);
        // It need not be UTF-8.
        let password = self.0.remove("password");
        let password: Option<Vec<u8>> = password.map(|it| percent_decode_str(&it).collect());
        if let Some(password) = password.or_else(|| environment("PGPASSWORD").map(Into::into)) {
            config.password(password);
        }
        if let Some(options) = self.text("options")? {
            config.options(options);
        }
        let bindings = [
            ("disable", ChannelBinding::Disable),
            ("prefer", ChannelBinding::Prefer),
            ("require", ChannelBinding::Require),
        ];
        let binding = self.choice("channel_binding", "disable, prefer or require", &bindings)?;
        config.channel_binding(binding.unwrap_or(ChannelBinding::Prefer));
        Ok(config)
    }

    fn socket_options(&mut self, config: &mut Config) -> Result<()> {
        config.keepalives(self.number::<u32>("keepalives")? != Some(0));
        // To libpq, 0 asks for the default.
        let mut positive = |name| Ok(self.number::<u32>(name)?.filter(|it| *it > 0));
        let seconds = |given: Option<u32>| Duration::from_secs(given.unwrap_or(1).into());
        let silence = positive("tcp_user_timeout")?.unwrap_or(SILENCE_MILLIS);
        config
            .tcp_user_timeout(Duration::from_millis(silence.into()))
            .keepalives_idle(seconds(positive("keepalives_idle")?))
            .keepalives_interval(seconds(positive("keepalives_interval")?));
        if let Some(count) = positive("keepalives_count")? {
            config.keepalives_retries(count);
        }
        Ok(())
    }

    fn hosts(&mut self, environment: Environment<'_>) -> Result<Vec<Host>> {
        let (mut names, mut ports) = (self.text("host")?, self.text("port")?);
        let addresses = self.text("hostaddr")?;
        // The environment never turns a URL that names its host to another server.
        if names.is_none() && addresses.is_none() {
            names = environment("PGHOST");
            ports = ports.or_else(|| environment("PGPORT"));
        }
        let [names, ports, addresses] = [&names, &ports, &addresses]
            .map(|list| Vec::from_iter(list.iter().flat_map(|list| list.split(','))));
        let count = names.len().max(addresses.len()).max(1);
        if ![0, count].contains(&names.len()) || ![0, count].contains(&addresses.len()) {
            return Err(BadValue("hostaddr", "one address for each host"));
        }
        if ![0, 1, count].contains(&ports.len()) {
            return Err(BadValue("port", "one number, or one for each host"));
        }
        let host = |index: usize| {
            let [name, port, address] = [
                names.get(index),
                ports.get(index).or(ports.first()),
                addresses.get(index),
            ]
            .map(|item| item.copied().filter(|item| !item.is_empty()));
            Ok(Host {
                name: name.or(address).unwrap_or(SOCKET_FOLDER).into(),
                address: (address.map(str::parse).transpose())
                    .map_err(|_| BadValue("hostaddr", "IP addresses"))?,
                port: port.map_or(Ok(DEFAULT_PORT), str::parse).or(Err(Shape))?,
            })
        };
        (0..count).map(host).collect()
    }

    fn ssl_mode(&mut self, root_certificate: Option<&str>) -> Result<Option<SslMode>> {
        // psql's `require` checks nothing, and so would give the password to any impostor.
        let modes = [
            ("disable", SslMode::Disable),
            ("allow", SslMode::Prefer),
            ("prefer", SslMode::Prefer),
            ("require", SslMode::VerifyFull),
            ("verify-ca", SslMode::VerifyCa),
            ("verify-full", SslMode::VerifyFull),
        ];
        let wanted = "disable, allow, prefer, require, verify-ca or verify-full";
        match (self.choice("sslmode", wanted, &modes)?, root_certificate) {
            // Anyone can get a certificate for some name from a public authority.
            (Some(SslMode::VerifyCa), None | Some("system")) => {
                Err(BadValue("sslmode=verify-ca", "a file as sslrootcert"))
            }
            (Some(SslMode::Prefer) | None, Some("system")) => Ok(Some(SslMode::VerifyFull)),
            (mode, _) => Ok(mode),
        }
    }

    fn schema(&mut self) -> Result<String> {
        let name = self.text("schema")?.unwrap_or_else(|| "duemq".into());
        let is_plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
        match (1..=63).contains(&name.len()) && name.bytes().all(is_plain) {
            true => Ok(name),
            false => Err(BadValue("schema", "1 to 63 of a-z, 0-9 and _")),
        }
    }

    /// Refuses what nothing has taken.
    fn finish(mut self) -> Result<()> {
        for (name, allowed) in FIXED {
            if (self.text(name)?).is_some_and(|value| !allowed.contains(&value.as_str())) {
                return Err(UrlError::Unsupported(name));
            }
        }
        match self.0.keys().all(|name| IGNORED.contains(&name.as_str())) {
            true => Ok(()),
            false => Err(UrlError::Unknown),
        }
    }

    fn text(&mut self, name: &str) -> Result<Option<String>> {
        self.0.remove(name).as_deref().map(decoded).transpose()
    }

    fn number<T: FromStr>(&mut self, name: &'static str) -> Result<Option<T>> {
        let parsed = self.text(name)?.map(|text| text.parse()).transpose();
        parsed.or(Err(BadValue(name, "a whole number")))
    }

    fn choice<T: Copy>(
        &mut self,
        name: &'static str,
        wanted: &'static str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>> {
        let chosen = |text: String| {
            let found = choices.iter().find(|(word, _)| *word == text);
            found.map(|(_, value)| *value).ok_or(BadValue(name, wanted))
        };
        self.text(name)?.map(chosen).transpose()
    }
}

/// Either can be empty.
fn host_and_port(text: &str) -> Result<(&str, &str)> {
    let Some(bracketed) = text.strip_prefix('[') else {
        return Ok(text.split_once(':').unwrap_or((text, "")));
    };
    match bracketed.split_once(']').ok_or(Shape)? {
        (host, "") => Ok((host, "")),
        (host, rest) => Ok((host, rest.strip_prefix(':').ok_or(Shape)?)),
    }
}

fn decoded(text: &str) -> Result<String> {
    let text = percent_decode_str(text).decode_utf8().or(Err(Shape))?;
    Ok(text.into_owned())
}
