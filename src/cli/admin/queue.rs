//! `duemq queue`.

use clap::Subcommand;

use super::address::{self, Pick, Shared, holdings, title};
use super::{Action, Session};
use crate::api::{AddressKind, AddressesQuery, Move, Redrive};
use crate::cli::consent::Consent;
use crate::cli::failure::Failure;

#[derive(Subcommand)]
#[command(after_help = r#"A subscription is a queue whose name is TOPIC::NAME.

Examples:
  duemq queue list
  duemq queue add orders delivery_limit=5 retry_delay=30s
  duemq queue add prices::large --selector "amount > 1000"
  duemq queue peek orders.dlq --full --limit 3
  duemq queue redrive orders.dlq --key customer-42
  duemq queue move orders orders.held --selector "region = 'eu'"
  duemq queue purge orders --scheduled --yes"#)]
pub enum Verb {
    /// List queues, with their counts
    List {
        /// Only names that contain this
        contains: Option<String>,
        /// Only dead-letter and expiry queues
        #[arg(long)]
        dead_letters: bool,
    },
    #[command(flatten)]
    Shared(Shared),
    /// Move ready messages to another address: all, or those that the options pick
    Move {
        name: String,
        /// A queue that exists, topic://NAME, or TOPIC::NAME
        to: String,
        #[command(flatten)]
        pick: Pick,
        #[command(flatten)]
        consent: Consent,
    },
    /// Send dead letters back to where they came from: all, or those that the options pick
    Redrive {
        /// The dead-letter queue
        name: String,
        #[command(flatten)]
        pick: Pick,
        #[command(flatten)]
        consent: Consent,
    },
}

/// The prefix keeps a topic of the same name out of reach.
fn address_of(name: &str) -> String {
    format!("queue://{}", name.strip_prefix("queue://").unwrap_or(name))
}

impl Action for Verb {
    async fn run(self, session: &Session) -> Result<(), Failure> {
        let admin = &session.admin;
        match self {
            Self::List {
                contains,
                dead_letters,
            } => {
                let query = AddressesQuery {
                    kind: Some(AddressKind::Queue),
                    contains,
                    dead_letters: dead_letters.then_some(true),
                    ..AddressesQuery::default()
                };
                address::list(session, "No queues.", query).await
            }
            Self::Shared(verb) => verb.run(session, address_of).await,
            Self::Move {
                name,
                to,
                pick,
                consent,
            } => {
                let from = admin.address(&address_of(&name)).await?.info;
                let to = admin.address(&to).await?.info;
                let all = format!("{} in {}", holdings(&from, false), title(&from));
                consent.ask(&format!("Move {} to {}?", pick.among(&all), title(&to)))?;
                let (filter, named) = pick.into_filter();
                let request = Move {
                    to: to.address,
                    filter,
                };
                session
                    .run_job(named, admin.move_messages(&from.address, &request))
                    .await
            }
            Self::Redrive {
                name,
                pick,
                consent,
            } => {
                let from = admin.address(&address_of(&name)).await?.info;
                let all = format!("{} in {}", holdings(&from, false), title(&from));
                consent.ask(&format!("Send back {}?", pick.among(&all)))?;
                let (filter, named) = pick.into_filter();
                session
                    .run_job(named, admin.redrive(&from.address, &Redrive { filter }))
                    .await
            }
        }
    }
}
