//! `duemq bench`.

use std::error::Error;
use std::io::{self, Write};

use super::client::TlsOptions;
use super::url::UrlOption;
use crate::bench::{self, Plan};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    url: UrlOption,
    #[command(flatten)]
    tls: TlsOptions,
    /// Connect by WebSocket, to the HTTP port in the URL
    #[arg(long, help_heading = "Broker")]
    websocket: bool,
    #[command(flatten)]
    plan: Plan,
    /// Print the report as JSON
    #[arg(long, help_heading = "Report")]
    json: bool,
}

impl Arguments {
    fn endpoint(&self) -> Result<bench::Endpoint, Box<dyn Error>> {
        let url = self.url.url.parse()?;
        Ok(bench::Endpoint {
            is_websocket: self.websocket,
            ..bench::Endpoint::new(url, &self.tls.read()?)?
        })
    }
}

pub fn run(arguments: Arguments) -> Result<(), Box<dyn Error>> {
    let endpoint = arguments.endpoint()?;
    let report = bench::run(arguments.plan, &endpoint)?;
    let text = if arguments.json {
        serde_json::to_string(&report)?
    } else {
        report.to_string()
    };
    writeln!(io::stdout(), "{text}")?;
    Ok(report.check()?)
}
