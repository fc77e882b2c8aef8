//! `duemq scheduled`.

use clap::{ArgGroup, Subcommand, value_parser};

use super::address::distinct;
use super::message::{self, Extent};
use super::when::{length, parse_shift, parse_span, parse_time};
use super::{Action, Session};
use crate::api::{
    CountQuery, MAX_BUCKETS, MessageInfo, Page, Reschedule, ScheduledFilter, ScheduledQuery, Span,
    Time, Timeline, TimelineQuery,
};
use crate::cli::consent::Consent;
use crate::cli::failure::Failure;
use crate::cli::output::counted;
use crate::cli::table::{number, table, text};
use crate::client::admin::AdminError;
use crate::message::Millis;

const LONGEST_BAR: u64 = 40;

#[derive(Subcommand)]
#[command(
    after_help = r#"A TIME is 2030-01-31T09:00:00Z, a duration from now such as 2h, or now.

Examples:
  duemq scheduled list reminders --to 1h
  duemq scheduled find --key customer-42
  duemq scheduled timeline --step 1d --buckets 30
  duemq scheduled cancel reminders --schedule-id rent
  duemq scheduled cancel --selector "campaign = 'spring'" --yes
  duemq scheduled reschedule reminders --from 1d --to 2d --shift -3h
  duemq scheduled run-now --id 1042"#
)]
pub enum Verb {
    /// List scheduled messages by due time
    List(Search),
    /// Show every field of those that match. Exits with status 4 if none does
    Find(Search),
    /// Count scheduled messages
    Count(Range),
    /// Chart how many fall due in each step of time
    Timeline {
        /// A queue or topic [default: all]
        address: Option<String>,
        /// When the chart starts [default: now]
        #[arg(long, value_name = "TIME", value_parser = parse_time)]
        from: Option<Time>,
        /// How long each step is
        #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = parse_span)]
        step: Span,
        /// How many steps
        #[arg(long, value_name = "N", default_value_t = 24)]
        #[arg(value_parser = value_parser!(u16).range(1..=MAX_BUCKETS as i64))]
        buckets: u16,
    },
    /// Cancel those that match
    Cancel(Selection),
    /// Give those that match another due time
    #[command(group = ArgGroup::new("time").required(true))]
    Reschedule {
        #[command(flatten)]
        selection: Selection,
        /// The new due time
        #[arg(long, value_name = "TIME", value_parser = parse_time, group = "time")]
        at: Option<Time>,
        /// The new due time, counted from now
        #[arg(long, value_name = "DURATION", value_parser = parse_span, group = "time")]
        after: Option<Span>,
        /// Add this to each due time; negative for sooner
        #[arg(long, value_name = "DURATION", value_parser = parse_shift, group = "time")]
        #[arg(allow_hyphen_values = true)]
        shift: Option<Millis>,
    },
    /// Make those that match due now
    RunNow(Selection),
}

#[derive(clap::Args)]
pub struct Range {
    /// A queue or topic [default: all]
    address: Option<String>,
    /// Only those due at this time or later: RFC 3339, a duration from now, or now
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    from: Option<Time>,
    /// Only those due before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    to: Option<Time>,
}

impl Range {
    fn query(&self) -> CountQuery {
        CountQuery {
            address: self.address.clone(),
            from: self.from,
            to: self.to,
        }
    }
}

#[derive(clap::Args, Default, PartialEq)]
pub struct Conditions {
    /// Only the one with this schedule id
    #[arg(long, value_name = "ID")]
    schedule_id: Option<String>,
    /// Only those with this key or ordering key
    #[arg(long)]
    key: Option<String>,
    /// Only those that match this JMS selector
    #[arg(long)]
    selector: Option<String>,
    /// Only repeats
    #[arg(long)]
    repeats: bool,
    /// Only those that do not repeat
    #[arg(long, conflicts_with = "repeats")]
    no_repeats: bool,
}

impl Conditions {
    fn repeats(&self) -> Option<bool> {
        (self.repeats || self.no_repeats).then_some(self.repeats)
    }
}

#[derive(clap::Args)]
pub struct Search {
    #[command(flatten)]
    range: Range,
    /// Only the message with this id
    #[arg(long)]
    id: Option<u64>,
    #[command(flatten)]
    conditions: Conditions,
    #[command(flatten)]
    extent: Extent,
}

impl Search {
    async fn page(
        &self,
        session: &Session,
        cursor: Option<String>,
        limit: Option<usize>,
    ) -> Result<Page<MessageInfo>, AdminError> {
        let query = ScheduledQuery {
            address: self.range.address.clone(),
            from: self.range.from,
            to: self.range.to,
            id: self.id,
            schedule_id: self.conditions.schedule_id.clone(),
            key: self.conditions.key.clone(),
            selector: self.conditions.selector.clone(),
            repeats: self.conditions.repeats(),
            cursor,
            limit,
            max_body: self.extent.max_body,
        };
        session.admin.scheduled(&query).await
    }
}

// An address alone is no selection, so that a forgotten option cannot reach all that it holds.
#[derive(clap::Args)]
#[command(group = ArgGroup::new("condition").required(true).multiple(true).args(
    ["ids", "schedule_id", "key", "selector", "from", "to", "repeats", "no_repeats", "all"]
))]
pub struct Selection {
    #[command(flatten)]
    range: Range,
    /// Only the messages with these ids
    #[arg(long = "id", value_name = "ID", value_delimiter = ',')]
    ids: Vec<u64>,
    #[command(flatten)]
    conditions: Conditions,
    /// Every one, with no condition
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Selection {
    /// Asks first. Gives the filter, with how many messages it asks for by id.
    async fn confirm(
        self,
        session: &Session,
        question: impl Fn(String) -> String,
    ) -> Result<(ScheduledFilter, usize), Failure> {
        if !self.consent.yes {
            self.consent.ask(&question(self.describe(session).await?))?;
        }
        let ids = distinct(self.ids);
        let by_name = usize::from(self.conditions.schedule_id.is_some());
        let named = ids.as_ref().map_or(by_name, Vec::len);
        let filter = ScheduledFilter {
            address: self.range.address,
            from: self.range.from,
            to: self.range.to,
            ids,
            repeats: self.conditions.repeats(),
            schedule_id: self.conditions.schedule_id,
            key: self.conditions.key,
            selector: self.conditions.selector,
            all: self.all,
        };
        Ok((filter, named))
    }

    async fn describe(&self, session: &Session) -> Result<String, Failure> {
        let count = session.admin.count_scheduled(&self.range.query()).await?;
        let mut words = Vec::new();
        if !self.ids.is_empty() || self.conditions != Conditions::default() {
            words.push("those that match among".into());
        }
        words.push(if count.estimated { "about" } else { "the" }.into());
        words.push(counted(count.count, "scheduled message"));
        words.push(match &self.range.address {
            Some(address) => format!("in {address:?}"),
            None => "in all addresses".into(),
        });
        words.extend(self.range.from.map(|time| format!("from {time}")));
        words.extend(self.range.to.map(|time| format!("until {time}")));
        Ok(words.join(" "))
    }
}

impl Action for Verb {
    async fn run(self, session: &Session) -> Result<(), Failure> {
        let Session { admin, format } = session;
        match self {
            Self::List(search) => {
                let fetch = async |cursor, limit| search.page(session, cursor, limit).await;
                let (none, limit) = ("No scheduled messages.", search.extent.limit);
                session.list_or_say(none, limit, message::rows, fetch).await
            }
            Self::Find(search) => {
                let fetch = async |cursor, limit| search.page(session, cursor, limit).await;
                match session
                    .list(search.extent.limit, message::paragraphs, fetch)
                    .await?
                {
                    0 => Err(Failure::NotFound("no scheduled message matches".into())),
                    _ => Ok(()),
                }
            }
            Self::Count(range) => {
                let count = admin.count_scheduled(&range.query()).await?;
                let about = if count.estimated { "about " } else { "" };
                format.print(&count, format!("{about}{}", count.count))
            }
            Self::Timeline {
                address,
                from,
                step,
                buckets,
            } => {
                let query = TimelineQuery {
                    address,
                    from,
                    step,
                    buckets: buckets.into(),
                };
                let timeline = admin.timeline(&query).await?;
                format.print(&timeline, chart(&timeline))
            }
            Self::Cancel(selection) => {
                let question = |which| format!("Cancel {which}?");
                let (filter, named) = selection.confirm(session, question).await?;
                session.run_job(named, admin.cancel_scheduled(filter)).await
            }
            Self::Reschedule {
                selection,
                at,
                after,
                shift,
            } => {
                let when = match (at, after, shift.unwrap_or(0)) {
                    (Some(time), ..) => format!("to {time}"),
                    (_, Some(span), _) => format!("to {} from now", length(span.0)),
                    (.., shift @ ..0) => format!("{} sooner", length(shift)),
                    (.., shift) => format!("{} later", length(shift)),
                };
                let question = |which| format!("Reschedule {which} {when}?");
                let (filter, named) = selection.confirm(session, question).await?;
                let request = Reschedule {
                    filter,
                    at,
                    after,
                    shift,
                };
                session.run_job(named, admin.reschedule(&request)).await
            }
            Self::RunNow(selection) => {
                let question = |which| format!("Deliver {which} now?");
                let (filter, named) = selection.confirm(session, question).await?;
                session.run_job(named, admin.run_now(filter)).await
            }
        }
    }
}

fn chart(timeline: &Timeline) -> String {
    type Bucket = (Time, u64);
    let start = |index: Millis| {
        timeline
            .from
            .0
            .saturating_add(timeline.step.0.saturating_mul(index))
    };
    let starts = (0..).map(|index| Time(start(index)));
    let buckets: Vec<Bucket> = starts.zip(timeline.counts.iter().copied()).collect();
    let most = timeline.counts.iter().copied().max().unwrap_or(0).max(1);
    let bar =
        move |count: u64| "█".repeat(count.saturating_mul(LONGEST_BAR).div_ceil(most) as usize);
    let heading = if timeline.estimated { "ABOUT" } else { "DUE" };
    let columns = [
        text("FROM", |bucket: &Bucket| Some(bucket.0)),
        number(heading, |bucket: &Bucket| Some(bucket.1)),
        text("", move |bucket: &Bucket| Some(bar(bucket.1))),
    ];
    table(&buckets, columns)
}
