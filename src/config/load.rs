//! Layers the file, the environment and the flags, and checks the result.

use std::path::{Path, PathBuf};
use std::{env, fs};

use config::{Environment, File, FileFormat, Source};

use super::entries::Entries;
use super::queue::{QueueEntry, check_retry_cap};
use super::table::{Place, Table};
use super::topic::TopicEntry;
use super::variables::Variables;
use super::{
    ANONYMOUS, Amqp, Config, ConfigError, Http, Journal, Limits, Tls, loops, peer, user, value,
};

const DEFAULT_FILE: &str = "broker.toml";

/// Flags, which beat every other source.
#[derive(Debug, Clone, Default)]
pub struct Overrides {
    /// A host and port.
    pub listen: Option<String>,
    /// A host and port, or "off".
    pub http_listen: Option<String>,
    /// A file, or a `postgres://` URL.
    pub journal: Option<PathBuf>,
}

impl Config {
    /// Reads `file`, or `./broker.toml` if there is one, under the environment and `overrides`.
    pub fn load(file: Option<&Path>, overrides: Overrides) -> Result<Self, ConfigError> {
        let variables = env::vars_os().map(|(name, value)| {
            let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
            (name.into_owned(), value.into_owned())
        });
        Self::from_sources(file.or(Self::default_file()), variables, overrides)
    }

    /// `./broker.toml`, if there is one.
    pub fn default_file<'a>() -> Option<&'a Path> {
        // A broken link is a file that cannot be read, and no reason to run on defaults.
        Some(Path::new(DEFAULT_FILE)).filter(|path| path.symlink_metadata().is_ok())
    }

    /// Reads settings from text alone.
    pub fn from_toml(text: &str) -> Result<Self, ConfigError> {
        let top = layer(text, Variables::default())?;
        Self::read(top, Path::new(""), Overrides::default())
    }

    pub(super) fn from_sources(
        file: Option<&Path>,
        variables: impl Iterator<Item = (String, String)>,
        overrides: Overrides,
    ) -> Result<Self, ConfigError> {
        let variables = Variables(variables.collect());
        let Some(path) = file else {
            variables.check("")?;
            return Self::read(layer("", variables)?, Path::new(""), overrides);
        };
        let text = fs::read_to_string(path).map_err(|cause| ConfigError::Unreadable {
            path: path.into(),
            cause,
        })?;
        variables.check(&text)?;
        let top = layer(&text, variables).map_err(|error| ConfigError::InFile {
            path: path.into(),
            error: error.into(),
        })?;
        Self::read(top, path.parent().unwrap_or(Path::new("")), overrides)
    }

    fn read(mut top: Table, folder: &Path, overrides: Overrides) -> Result<Self, ConfigError> {
        let mut config = Self::default();
        top.set("name", &mut config.name, peer::cluster_name)?;
        top.set("auto_create", &mut config.auto_create, value::boolean)?;
        top.set(
            "allow_anonymous",
            &mut config.allow_anonymous,
            value::boolean,
        )?;
        config.amqp = Amqp::read(top.section("amqp")?, overrides.listen)?;
        config.http = Http::read(top.section("http")?, overrides.http_listen)?;
        config.tls = Tls::read(top.section("tls")?, folder)?;
        config.users = user::read_all(&mut top)?;
        config.peers = peer::read_all(&mut top, folder)?;
        config.journal = Journal::read(top.section("journal")?, folder, overrides.journal)?;
        config.limits = Limits::read(top.section("limits")?)?;
        config.queues = Entries::read(&mut top, "queue", |table, name| {
            QueueEntry::read(table, name, &config.limits)
        })?;
        config.topics = Entries::read(&mut top, "topic", |table, name| {
            TopicEntry::read(table, name, &config.limits)
        })?;
        top.finish()?;
        let targets = config.queues.all().flat_map(QueueEntry::targets);
        config.dead_letter_queues = targets.cloned().collect();
        config.check()?;
        Ok(config)
    }

    /// Finds what is wrong only in combination.
    pub(super) fn check(&self) -> Result<(), ConfigError> {
        self.check_access()?;
        self.check_peers()?;
        for name in self.declared_queues() {
            let queue = self.queue(name, self.is_dead_letter_queue(name));
            let place = Place::named_entry("queue", name);
            check_retry_cap(&place, queue.retry_delay, queue.retry_max_delay)?;
        }
        let declared = self.declared_queues().chain(self.declared_topics()).count();
        if declared > self.limits.max_addresses {
            let problem = format!("is less than the {declared} queues and topics declared");
            return Err(Place::Section("limits").bad_value("max_addresses", problem));
        }
        loops::check(self)
    }

    fn check_access(&self) -> Result<(), ConfigError> {
        let listeners = [
            ("amqp.listen", Some(self.amqp.listen)),
            ("amqp.tls_listen", self.amqp.tls_listen),
            ("http.listen", self.http.listen),
        ];
        for (key, address) in listeners {
            let reachable = address.filter(|address| !address.ip().to_canonical().is_loopback());
            if let (Some(address), true, false) =
                (reachable, self.users.is_empty(), self.allow_anonymous)
            {
                return Err(ConfigError::OpenToAnyone { key, address });
            }
        }
        let anonymous = self.users.get(ANONYMOUS);
        if anonymous.is_some_and(|user| user.password.is_some()) {
            let problem = "cannot be set: this user stands for clients that give none";
            return Err(Place::named_entry("user", ANONYMOUS).bad_value("password", problem));
        }
        if self.allow_anonymous && !self.users.is_empty() && anonymous.is_none() {
            let problem = format!(
                "needs a [[user]] named {ANONYMOUS:?}, which says what such clients may do"
            );
            return Err(Place::Top.bad_value("allow_anonymous", problem));
        }
        let needs_files = "needs a `certificate` and a `key` in [tls]";
        match (&self.tls, self.amqp.tls_listen, self.http.tls) {
            (None, Some(_), _) => Err(Place::Section("amqp").bad_value("tls_listen", needs_files)),
            (None, _, true) => Err(Place::Section("http").bad_value("tls", needs_files)),
            (Some(_), None, false) => Err(ConfigError::UnusedTls),
            _ => Ok(()),
        }
    }
}

fn layer(text: &str, variables: Variables) -> Result<Table, ConfigError> {
    let environment = Environment::with_prefix("DUEMQ")
        .prefix_separator("_")
        .separator("__")
        .ignore_empty(true)
        .source(Some(variables.settings()));
    let values = config::Config::builder()
        .add_source(File::from_str(text, FileFormat::Toml))
        .add_source(environment)
        .build()
        .and_then(|layered| layered.collect())
        .map_err(|error| ConfigError::Syntax(without_excerpt(&error.to_string())))?;
    Ok(Table::of_file(values, variables))
}

/// What copying from a web page or a chat leaves in a line, and the parser takes for something else.
fn pasting_fault(report: &str) -> Option<&'static str> {
    // Within quotes or a comment, any of these is only text.
    let (_, line) = report.lines().nth(2)?.split_once('|')?;
    let bare = line.split(['"', '\'', '#']).next()?;
    let faults = [
        ("\u{a0}", "there is a no-break space; type a plain one"),
        ("\u{201c}", "there are curly quotes; type straight ones"),
        ("```", "this is a Markdown code fence; delete the line"),
    ];
    let found = faults.into_iter().find(|(text, _)| bare.contains(text));
    found.map(|(_, fault)| fault)
}

/// The parser's report is a position, a drawing of that line, and a cause. Of the drawing only
/// the key is kept: its value could be a secret.
fn without_excerpt(report: &str) -> String {
    let mut lines = report.lines();
    let position = lines.next().unwrap_or_default();
    let cause = lines
        .next_back()
        .map(|cause| pasting_fault(report).unwrap_or(cause));
    let key = lines.find_map(|line| Some(line.split_once('|')?.1.split_once('=')?.0.trim()));
    // A line with no `=` of its own can have one in its value.
    let is_bare = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    match (key.filter(|key| key.chars().all(is_bare)), cause) {
        (Some(key), Some(cause)) => format!("{position}, near `{key}`: {cause}"),
        (None, Some(cause)) => format!("{position}: {cause}"),
        (_, None) => position.into(),
    }
}
