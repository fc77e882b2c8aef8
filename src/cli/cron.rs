//! `duemq cron`: what a pattern means, by the broker's own reading of it.

use std::fmt::Write;
use std::iter;

use serde::Serialize;

use super::admin::when::parse_written_time;
use super::output::Format;
use crate::api::Time;
use crate::message::{Calendar, Cron, WrittenTime, Zone};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  duemq cron '0 0 9 ? * MON-FRI' --time-zone Europe/Berlin")]
pub struct Arguments {
    /// A pattern of crontab, Spring or Quartz, in quotes
    pattern: String,
    /// The pattern's zone, such as Europe/Berlin
    #[arg(long, value_name = "ZONE", default_value = "UTC")]
    time_zone: Zone,
    /// Show the runs from this time on
    #[arg(long, value_name = "TIME", default_value = "now", value_parser = parse_written_time)]
    from: WrittenTime,
    /// How many runs to show
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    count: u16,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Explanation<'a> {
    pattern: &'a str,
    dialects: Vec<String>,
    description: String,
    time_zone: &'a str,
    runs: Vec<Time>,
}

pub fn run(arguments: Arguments) -> Result<(), Box<dyn std::error::Error>> {
    let (cron, zone) = (arguments.pattern.parse::<Cron>()?, &arguments.time_zone);
    let calendar = Calendar::new(&cron, zone.clone());
    let from = arguments.from.in_zone(Some(zone))?;
    let first = calendar
        .after(from - 1)
        .ok_or("the cron pattern never fires")?;
    let runs = iter::successors(Some(first), |&run| calendar.after(run));
    let mut description = cron.in_words();
    description[..1].make_ascii_uppercase();
    let explanation = Explanation {
        pattern: cron.text(),
        dialects: cron.dialects(),
        description,
        time_zone: zone.name(),
        runs: runs.take(arguments.count.into()).map(Time).collect(),
    };

    let mut text = format!(
        "{}.\nRead as in {}. The next runs, in {}:",
        explanation.description,
        explanation.dialects.join(" and "),
        explanation.time_zone
    );
    for run in &explanation.runs {
        let local = run.timestamp().to_zoned_datetime(zone.rules().clone());
        write!(text, "\n  {}", local.strftime("%a %Y-%m-%d %H:%M:%S %:z"))?;
    }
    Ok(arguments.format.print(&explanation, text)?)
}
