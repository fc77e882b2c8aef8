//! `duemq bench`.

use std::error::Error;
use std::io::{self, Write};

use super::url::UrlOption;
use crate::bench::{self, Plan};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    url: UrlOption,
    #[command(flatten)]
    plan: Plan,
    /// Print the report as JSON
    #[arg(long, help_heading = "Report")]
    json: bool,
}

pub fn run(arguments: Arguments) -> Result<(), Box<dyn Error>> {
    let report = bench::run(arguments.plan, &arguments.url.endpoint()?)?;
    let text = if arguments.json {
        serde_json::to_string(&report)?
    } else {
        report.to_string()
    };
    writeln!(io::stdout(), "{text}")?;
    Ok(report.check()?)
}
