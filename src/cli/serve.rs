//! `duemq serve`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::thread::available_parallelism;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::terminal::escape;
use crate::config::{Config, ConfigError, Overrides};
use crate::server::{Server, ServerError};

#[derive(clap::Args)]
pub struct Arguments {
    /// The settings [default: ./broker.toml, if there is one]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The host and port for AMQP, in place of the setting amqp.listen
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// The host and port for HTTP, or "off", in place of the setting http.listen
    #[arg(long, value_name = "ADDR")]
    http_listen: Option<String>,
    /// The journal's file or postgres:// URL, in place of the setting journal.path or journal.url
    #[arg(long, value_name = "PATH")]
    journal: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Server(#[from] ServerError),
    #[error("cannot start: {0}")]
    Runtime(#[from] io::Error),
}

fn log_filter() -> Targets {
    let asked = std::env::var("RUST_LOG").ok();
    asked.and_then(|text| text.parse().ok()).unwrap_or_else(|| {
        Targets::new()
            .with_default(Level::WARN)
            .with_target("duemq", Level::INFO)
    })
}

pub fn run(arguments: Arguments) -> Result<(), ServeError> {
    let overrides = Overrides {
        listen: arguments.listen,
        http_listen: arguments.http_listen,
        journal: arguments.journal,
    };
    // A file that is gone at a reload is an error, and no reason to drop its users.
    let file = arguments.config.as_deref().or(Config::default_file());
    let load = || Config::load(file, overrides.clone());
    let config = load()?;
    let log = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false)
        .log_internal_errors(false);
    tracing_subscriber::registry()
        .with(log_filter())
        .with(log)
        .init();
    raise_open_file_limit();

    // One core is left to the threads that run the broker and sync its journal.
    let workers = available_parallelism().map_or(1, |cores| (cores.get() - 1).max(1));
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime
        .worker_threads(workers)
        .enable_all()
        .build()?
        .block_on(serve(config, load))
}

async fn serve(
    config: Config,
    load: impl Fn() -> Result<Config, ConfigError>,
) -> Result<(), ServeError> {
    // Until this is in place a SIGHUP kills, and recovering the journal can take a while.
    let mut hangup = signal(SignalKind::hangup())?;
    let http_scheme = if config.http.tls { "https" } else { "http" };
    if let Some(url) = &config.journal.url {
        tracing::info!("the journal is in {url}");
    }
    let server = Server::start(config).await?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    for (scheme, address) in [
        ("amqp", Some(server.local_addr())),
        ("amqps", server.tls_addr()),
        (http_scheme, server.http_addr()),
    ] {
        if let Some(address) = address {
            tracing::info!("listening on {scheme}://{address}");
        }
    }
    let reloader = server.reloader();
    let reloading = async {
        while hangup.recv().await.is_some() {
            match async { reloader.reload(load()?).await }.await {
                Ok(fixed) if fixed.is_empty() => tracing::info!("reloaded the settings"),
                Ok(fixed) => tracing::warn!(
                    "reloaded the settings, but a change to {} needs a restart",
                    fixed.join(", ")
                ),
                Err(error) => {
                    tracing::error!("kept the old settings: {}", escape(&error.to_string()))
                }
            }
        }
    };
    let signalled = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            () = reloading => {}
        }
        tracing::info!("stopping");
    };
    server.run_until(signalled).await?;
    tracing::info!("stopped");
    Ok(())
}

/// Each connection takes a descriptor, and the usual soft limit is 1,024.
fn raise_open_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    ) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}
