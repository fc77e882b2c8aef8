//! The commands that work through a running broker's admin API.

pub mod address;
pub mod connection;
pub mod job;
mod listing;
mod message;
pub mod queue;
pub mod scheduled;
pub mod status;
pub mod topic;
pub mod when;

use std::env;

use super::client::TlsOptions;
use super::failure::Failure;
use super::output::Format;
use crate::client::admin::Admin;

/// The options that every such command has, around the command's own.
#[derive(clap::Args)]
pub struct Remote<A: clap::Args> {
    #[command(flatten)]
    action: A,
    /// The admin API, as http[s]://[USER:PASSWORD@]HOST[:PORT]. The login can also be in
    /// DUEMQ_USER and DUEMQ_PASSWORD
    // Kept as text until it is used, because clap's errors would quote the password.
    #[arg(long, global = true, help_heading = "Broker", env = "DUEMQ_ADMIN_URL")]
    #[arg(hide_env_values = true, default_value = "http://127.0.0.1:8672")]
    url: String,
    #[command(flatten)]
    tls: TlsOptions,
    #[command(flatten)]
    format: Format,
}

/// A noun's verbs.
#[derive(clap::Args)]
pub struct Verbs<V: clap::Subcommand> {
    #[command(subcommand)]
    verb: V,
}

pub trait Action {
    async fn run(self, session: &Session) -> Result<(), Failure>;
}

impl<V: clap::Subcommand + Action> Action for Verbs<V> {
    async fn run(self, session: &Session) -> Result<(), Failure> {
        self.verb.run(session).await
    }
}

pub struct Session {
    admin: Admin,
    format: Format,
}

impl<A: clap::Args + Action> Remote<A> {
    pub fn run(self) -> Result<(), Failure> {
        let mut admin = Admin::builder(&self.url).tls(self.tls.read()?);
        if let Ok(user) = env::var("DUEMQ_USER") {
            admin = admin.login(user, env::var("DUEMQ_PASSWORD").unwrap_or_default());
        }
        let session = Session {
            admin: admin.build()?,
            format: self.format,
        };
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        runtime.block_on(self.action.run(&session))
    }
}
