//! `duemq topic`.

use clap::Subcommand;

use super::address::{self, Shared};
use super::{Action, Session};
use crate::api::{AddressKind, AddressesQuery};
use crate::cli::failure::Failure;

#[derive(Subcommand)]
#[command(
    after_help = "A subscription is a queue: `duemq queue` takes it as TOPIC::NAME.

Examples:
  duemq topic add prices retain=24h
  duemq topic subscriptions prices
  duemq topic pause prices"
)]
pub enum Verb {
    /// List topics, with their counts
    List {
        /// Only names that contain this
        contains: Option<String>,
    },
    /// List a topic's subscriptions, or those of every topic
    Subscriptions { name: Option<String> },
    #[command(flatten)]
    Shared(Shared),
}

/// The prefix keeps a queue of the same name out of reach.
fn address_of(name: &str) -> String {
    format!("topic://{}", name.strip_prefix("topic://").unwrap_or(name))
}

impl Action for Verb {
    async fn run(self, session: &Session) -> Result<(), Failure> {
        match self {
            Self::List { contains } => {
                let query = AddressesQuery {
                    kind: Some(AddressKind::Topic),
                    contains,
                    ..AddressesQuery::default()
                };
                address::list(session, "No topics.", query).await
            }
            Self::Subscriptions { name } => {
                let query = AddressesQuery {
                    kind: Some(AddressKind::Subscription),
                    topic: name,
                    ..AddressesQuery::default()
                };
                address::list(session, "No subscriptions.", query).await
            }
            Self::Shared(verb) => verb.run(session, address_of).await,
        }
    }
}
