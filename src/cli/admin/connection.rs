//! `duemq connection`.

use clap::Subcommand;
use serde_json::json;

use super::listing::NO_LIMIT;
use super::when::with_distance;
use super::{Action, Session};
use crate::api::{ConnectionInfo, ConnectionsQuery, LinkInfo, Role};
use crate::cli::consent::Consent;
use crate::cli::failure::Failure;
use crate::cli::output::counted;
use crate::cli::table::{number, table, text};

#[derive(Subcommand)]
#[command(after_help = "Examples:
  duemq connection list orders
  duemq connection info 12
  duemq connection close 12")]
pub enum Verb {
    /// List AMQP connections
    List {
        /// Only those with a link to this queue, topic or subscription
        address: Option<String>,
    },
    /// Show a connection's links, with their credit
    Info { id: u64 },
    /// Close a connection. Its unsettled messages are delivered again
    Close {
        id: u64,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Action for Verb {
    async fn run(self, session: &Session) -> Result<(), Failure> {
        let Session { admin, format } = session;
        match self {
            Self::List { address } => {
                let fetch = async |cursor, limit| {
                    let address = address.clone();
                    admin
                        .connections(&ConnectionsQuery {
                            address,
                            cursor,
                            limit,
                        })
                        .await
                };
                session
                    .list_or_say("No connections.", NO_LIMIT, rows, fetch)
                    .await
            }
            Self::Info { id } => {
                let detail = admin.connection(id).await?;
                let mut text = rows(std::slice::from_ref(&detail.info));
                if !detail.links.is_empty() {
                    text += &format!("\n\n{}", links(&detail.links));
                }
                format.print(&detail, text)
            }
            Self::Close { id, consent } => {
                let info = admin.connection(id).await?.info;
                let unsettled = counted(info.unsettled, "unsettled message");
                let name = info.container_id;
                consent.ask(&format!("Close connection {id} ({name:?}, {unsettled})?"))?;
                admin.close_connection(id).await?;
                format.say(&json!({"closed": id}), &format!("Closed connection {id}."))
            }
        }
    }
}

fn rows(connections: &[ConnectionInfo]) -> String {
    type C = ConnectionInfo;
    let columns = [
        number("ID", |c: &C| Some(c.id)),
        text("CONTAINER", |c: &C| Some(c.container_id.clone())),
        text("USER", |c: &C| c.user.clone()),
        text("FROM", |c: &C| c.peer.clone()),
        text("OPENED", |c: &C| Some(with_distance(c.opened_at))),
        number("PRODUCERS", |c: &C| Some(c.producers)),
        number("CONSUMERS", |c: &C| Some(c.consumers)),
        number("UNSETTLED", |c: &C| Some(c.unsettled)),
        number("TRANSACTIONS", |c: &C| {
            Some(c.transactions).filter(|open| *open > 0)
        }),
    ];
    table(connections, columns)
}

fn links(links: &[LinkInfo]) -> String {
    let role = |link: &LinkInfo| match link.role {
        Role::Producer => Some("producer"),
        Role::Consumer => Some("consumer"),
        Role::Browser => Some("browser"),
    };
    let columns = [
        number("LINK", |link: &LinkInfo| Some(link.id)),
        text("ROLE", role),
        text("ADDRESS", |link: &LinkInfo| link.address.clone()),
        number("CREDIT", |link: &LinkInfo| link.credit),
        number("UNSETTLED", |link: &LinkInfo| Some(link.unsettled)),
        number("DELIVERED", |link: &LinkInfo| link.delivered),
        text("SELECTOR", |link: &LinkInfo| link.selector.clone()),
    ];
    table(links, columns)
}
