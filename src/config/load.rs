//! Layers the file, the environment and the flags, and checks the result.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use config::{File, FileFormat, Source, Value};

use super::error::Section;
use super::queue::{QueueEntry, check_retry_cap};
use super::user::ADMIN;
use super::variables::Variables;
use super::{ANONYMOUS, Config, ConfigError, Tls, check_name, loops, reader};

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
        Self::read(text, None, &Variables::default(), Overrides::default())
    }

    pub(super) fn from_sources(
        file: Option<&Path>,
        variables: impl Iterator<Item = (String, String)>,
        overrides: Overrides,
    ) -> Result<Self, ConfigError> {
        let read = |path: &Path| {
            let path = path.to_owned();
            fs::read_to_string(&path).map_err(|cause| ConfigError::Unreadable { path, cause })
        };
        let text = file.map(read).transpose()?.unwrap_or_default();
        let variables = Variables(variables.collect());
        variables.check(&text)?;
        Self::read(&text, file, &variables, overrides)
    }

    fn read(
        text: &str,
        file: Option<&Path>,
        variables: &Variables,
        flags: Overrides,
    ) -> Result<Self, ConfigError> {
        let mut given = variables.settings();
        for (key, flag, address) in [
            ("amqp.listen", "--listen", flags.listen),
            ("http.listen", "--http-listen", flags.http_listen),
        ] {
            given.extend(address.map(|it| (key.into(), Value::new(Some(&flag.into()), it))));
        }
        let table = layer(text, file, &given)?;
        let mut config: Self = reader::read(table, Section::Top, Some(variables))?;

        config.tls.take_if(|tls| *tls == Tls::default());
        config.tls.iter().try_for_each(Tls::check)?;
        config.resolve_paths(file.and_then(Path::parent).unwrap_or(Path::new("")), &given);
        if let Some(flag) = flags.journal {
            config.journal.apply_flag(flag)?;
        }
        if let Some(admin) = config.admin.take()
            && config.users.insert(ADMIN.into(), admin).is_some()
        {
            let (list, name) = ("[[user]]".into(), ADMIN.into());
            return Err(ConfigError::Duplicate { list, name });
        }
        for (name, entry) in config.queues.in_file() {
            entry.check(&name, &Section::entry("queue", &name), &config.limits)?;
        }
        for (name, entry) in config.topics.in_file() {
            entry.check(&name, &Section::entry("topic", &name), &config.limits)?;
        }
        config.find_dead_letter_queues();
        config.check().map(|()| config)
    }

    /// A relative path starts at the file's `folder`, unless a variable gives it.
    fn resolve_paths(&mut self, folder: &Path, given: &BTreeMap<String, Value>) {
        self.journal.url = self.journal.url.take().map(|url| url.relative_to(folder));
        let mut paths = vec![("journal.path", &mut self.journal.path)];
        if let Some(tls) = &mut self.tls {
            paths.push(("tls.certificate", &mut tls.certificate));
            paths.push(("tls.key", &mut tls.key));
            paths.extend(tls.client_ca.as_mut().map(|path| ("tls.client_ca", path)));
        }
        let authorities = self.peers.values_mut().flat_map(|peer| &mut peer.ca);
        paths.extend(authorities.map(|path| ("peer.ca", path)));
        for (_, path) in paths.into_iter().filter(|it| !given.contains_key(it.0)) {
            *path = folder.join(&path);
        }
    }

    pub(super) fn find_dead_letter_queues(&mut self) {
        let targets = self.queues.all().flat_map(QueueEntry::targets);
        self.dead_letter_queues = targets.cloned().collect();
    }

    /// For a `retry_delay` and a `retry_max_delay` that come from different entries.
    pub(super) fn check_retries(&self, name: &str) -> Result<(), ConfigError> {
        let queue = self.queue(name, self.is_dead_letter_queue(name));
        let section = Section::entry("queue", name);
        check_retry_cap(&section, queue.retry_delay, queue.retry_max_delay)
    }

    /// Finds what is wrong only in combination.
    pub(super) fn check(&self) -> Result<(), ConfigError> {
        self.check_access()?;
        self.check_peers()?;
        self.declared_queues()
            .try_for_each(|name| self.check_retries(name))?;
        let declared = self.declared_queues().chain(self.declared_topics()).count();
        if declared > self.limits.max_addresses {
            let problem = format!("is less than the {declared} queues and topics declared");
            return Err(Section::Named("limits").bad_value("max_addresses", problem));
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
        for (name, user) in &self.users {
            let section = Section::entry("user", name);
            check_name(name)
                .map_err(|it| section.bad_value("name", format!("is not valid: {it}")))?;
            let problem = "cannot be set: this user stands for clients that give none";
            let is_locked = name == ANONYMOUS && user.password.is_some();
            section.refuse(is_locked, "password", problem)?;
        }
        if self.allow_anonymous && !self.users.is_empty() && !self.users.contains_key(ANONYMOUS) {
            let problem = format!(
                "needs a [[user]] named {ANONYMOUS:?}, which says what such clients may do"
            );
            return Err(Section::Top.bad_value("allow_anonymous", problem));
        }
        let needs_files = "needs a `certificate` and a `key` in [tls]";
        match (&self.tls, self.amqp.tls_listen, self.http.tls) {
            (None, Some(_), _) => Err(Section::Named("amqp").bad_value("tls_listen", needs_files)),
            (None, _, true) => Err(Section::Named("http").bad_value("tls", needs_files)),
            (Some(_), None, false) => Err(ConfigError::UnusedTls),
            _ => Ok(()),
        }
    }
}

/// The file's values, with those that variables and flags have `given` laid over them.
fn layer(
    text: &str,
    file: Option<&Path>,
    given: &BTreeMap<String, Value>,
) -> Result<config::Map<String, Value>, ConfigError> {
    let mut layers = config::Config::builder().add_source(File::from_str(text, FileFormat::Toml));
    for (key, value) in given {
        layers = (layers.set_override(key, value.clone())).map_err(|_| ConfigError::BadValue {
            key: value.origin().unwrap_or(key).into(),
            problem: "names no setting".into(),
        })?;
    }
    (layers.build().and_then(|layered| layered.collect())).map_err(|error| {
        let place = file.map(|path| format!("{}: ", path.display()));
        ConfigError::Syntax(place.unwrap_or_default() + &without_excerpt(&error.to_string()))
    })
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
