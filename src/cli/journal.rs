//! `duemq backup`, `restore` and `check`, which work on the broker's files and need no login.

use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use serde_json::json;

use super::consent::Consent;
use super::failure::Failure;
use super::output::{Format, counted};
use super::progress;
use super::terminal::escape;
use crate::config::{Config, Overrides};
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
        let (file, journal) = (self.file, self.files.load()?.journal.path);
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
        let (file, journal) = (self.file, self.files.load()?.journal.path);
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
        conclude(self.format, &journal, &examine(&journal)?)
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
