//! `duemq backup`, `restore`, `check` and `migrate`, which work on the broker's files and need no login.

use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use serde_json::json;

use super::consent::Consent;
use super::failure::Failure;
use super::output::{Format, counted};
use super::progress;
use super::terminal::escape;
use crate::config::{Config, Journal, Overrides};
use crate::journal::JournalError;
use crate::journal::postgres::{self, Url, transfer};
use crate::journal::sqlite::backup;
use crate::journal::sqlite::check::{self, Report};
use crate::server::{replication, tls};

#[derive(clap::Args)]
struct Files {
    /// The broker's settings [default: ./broker.toml, if there is one]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The journal's file, in place of the setting journal.path
    #[arg(long, value_name = "PATH")]
    journal: Option<PathBuf>,
}

impl Files {
    fn load(self) -> Result<Config, Failure> {
        let overrides = Overrides {
            journal: self.journal,
            ..Overrides::default()
        };
        Ok(Config::load(self.config.as_deref(), overrides)?)
    }

    /// `advice` is for one whose journal is not a file.
    fn path(self, advice: &'static str) -> Result<PathBuf, Failure> {
        let Journal { path, url, .. } = self.load()?.journal;
        url.map_or(Ok(path), |_| Err(Failure::NotForPostgres(advice)))
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  duemq backup monday.db
  duemq backup /backups/latest.db --config /etc/duemq/broker.toml --yes")]
pub struct Backup {
    /// Where to write the copy. You are asked before a file is replaced
    file: PathBuf,
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    format: Format,
}

impl Backup {
    pub fn run(self) -> Result<(), Failure> {
        let (file, journal) = (
            self.file,
            self.files
                .path("copy its schema with pg_dump, or the server with pg_basebackup")?,
        );
        let replace = file.symlink_metadata().is_ok();
        if replace {
            self.consent.ask(&format!("Replace {file:?}?"))?;
        }
        let bytes = progress::show("Copying", |watcher| {
            backup::backup(&journal, &file, replace, watcher)
        })??;
        self.format.say(
            &json!({"file": file.to_string_lossy(), "bytes": bytes}),
            &format!("Copied {journal:?} to {file:?} ({}).", ByteSize(bytes)),
        )
    }
}

#[derive(clap::Args)]
#[command(after_help = "Example:
  duemq restore monday.db --config /etc/duemq/broker.toml")]
pub struct Restore {
    /// A file that `duemq backup` wrote. It is checked first, and left as it is
    file: PathBuf,
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    format: Format,
}

impl Restore {
    pub fn run(self) -> Result<(), Failure> {
        let (file, journal) = (
            self.file,
            self.files
                .path("use pg_restore, or `duemq migrate` on a copy of the file")?,
        );
        let report = examine(&file)?;
        if !report.findings.is_empty() {
            return conclude(self.format, &file, &report);
        }
        let contents = contents(&report);
        if journal.exists() {
            let question = format!("Replace {journal:?} with a backup of {contents}?");
            self.consent.ask(&question)?;
        }
        let kept = progress::show("Copying", |watcher| {
            backup::restore(&file, &journal, watcher)
        })??;
        let mut sentence = format!("Restored {contents} to {journal:?}.");
        if report.missing_log.is_some() {
            sentence += " The copy was made without the broker's log, so it is as old as the views \
                         were then, and may lack the last messages that had been accepted.";
        }
        sentence.extend(
            kept.iter()
                .map(|old| format!(" The old one is now {old:?}.")),
        );
        let kept = kept.as_deref().map(Path::to_string_lossy);
        let outcome = json!({"journal": journal.to_string_lossy(), "replaced": kept});
        self.format.say(&outcome, &sentence)
    }
}

#[derive(clap::Args)]
#[command(after_help = "Exits with status 3 if the journal is damaged.

Examples:
  duemq check --config /etc/duemq/broker.toml
  duemq check --config-only
  duemq check --journal monday.db --json")]
pub struct Check {
    #[command(flatten)]
    files: Files,
    /// Leave the journal out
    #[arg(long, conflicts_with = "journal")]
    config_only: bool,
    #[command(flatten)]
    format: Format,
}

impl Check {
    pub fn run(self) -> Result<(), Failure> {
        let config = self.files.load()?;
        config.tls.as_ref().map(tls::acceptor).transpose()?;
        replication::endpoints(&config)?;
        let journal = config.journal.path;
        if self.config_only {
            let outcome = json!({"findings": []});
            return self.format.say(&outcome, "The settings are valid.");
        }
        match config.journal.url {
            Some(url) => check_database(self.format, &url),
            None => {
                let mut report = examine(&journal)?;
                let missing_log = report.missing_log.take().map(|it| it.to_string());
                report.findings.extend(missing_log);
                conclude(self.format, &journal, &report)
            }
        }
    }
}

fn check_database(format: Format, url: &Url) -> Result<(), Failure> {
    let holds_journal = postgres::holds_journal(url).map_err(JournalError::from)?;
    let state = if holds_journal {
        "holds a journal"
    } else {
        "has no journal yet"
    };
    format.say(
        &json!({"findings": [], "holds_journal": holds_journal}),
        &format!(
            "The settings are valid, and {url} takes the login and {state}. \
             Its contents were not checked: pg_amcheck does that."
        ),
    )
}

#[derive(clap::Args)]
#[command(after_help = "The file is kept, but no broker will serve it again.

Examples:
  duemq migrate --config /etc/duemq/broker.toml
  DUEMQ_JOURNAL__URL=postgres://duemq:secret@db.example/duemq duemq migrate --journal old.db")]
pub struct Migrate {
    /// The settings [default: ./broker.toml, if there is one]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The journal's file, in place of the setting journal.path
    #[arg(long, value_name = "PATH")]
    journal: Option<PathBuf>,
    /// The database, in place of the setting journal.url. Other users can see a password here
    #[arg(long, value_name = "URL")]
    to: Option<String>,
    #[command(flatten)]
    format: Format,
}

impl Migrate {
    pub fn run(self) -> Result<(), Failure> {
        let load = |journal| Files {
            config: self.config.clone(),
            journal,
        };
        let settings = load(None).load()?.journal;
        let path = match self.journal.clone() {
            Some(flag) => {
                load(Some(flag)).path("there is no file to move; a URL goes after --to")?
            }
            None => settings.path,
        };
        let url = match &self.to {
            Some(text) => Journal::url_in_flag("--to", text)?,
            None => settings.url.ok_or(Failure::NoDestination)?,
        };
        let bar = progress::bar("Moving");
        let report =
            transfer::transfer(&path, &url, &|done, all| progress::advance(&bar, done, all));
        drop(bar);
        let report = report?;
        let sentence = format!("Moved {} from {path:?} to {url}.", contents(&report));
        self.format.say(&report, &sentence)
    }
}

fn examine(journal: &Path) -> Result<Report, Failure> {
    let bar = progress::bar("Checking");
    let advance = |done, all| progress::advance(&bar, done, all);
    Ok(check::check(journal, &advance)?)
}

fn contents(report: &Report) -> String {
    format!(
        "{} ready and {} in {}",
        report.ready,
        counted(report.scheduled, "scheduled message"),
        counted(report.addresses, "address")
    )
}

fn conclude(format: Format, journal: &Path, report: &Report) -> Result<(), Failure> {
    if report.findings.is_empty() {
        let contents = contents(report);
        let mut sentence = format!("The settings are valid, and {journal:?} is sound: {contents}.");
        if report.damaged_blocks > 0 {
            let blocks = counted(report.damaged_blocks, "block");
            sentence += &format!(
                " Damaged messages were dropped earlier: the table damaged_blocks keeps {blocks}."
            );
        }
        return format.say(report, &sentence);
    }
    let lines: Vec<_> = report.findings.iter().map(|line| escape(line)).collect();
    // A reader that leaves early must not turn damage into success.
    let _ = format.print(report, lines.join("\n"));
    Err(Failure::Damaged(journal.into()))
}
