//! `duemq status`.

use bytesize::ByteSize;

use super::when::with_distance;
use super::{Action, Session};
use crate::api::PeerInfo;
use crate::cli::failure::Failure;
use crate::cli::table::{fields, number, table, text};

#[derive(clap::Args)]
pub struct Status {}

impl Action for Status {
    async fn run(self, session: &Session) -> Result<(), Failure> {
        let all = session.admin.overview().await?;
        let count = |count: u64| Some(count.to_string());
        let now = fields([
            ("Version", Some(all.version.clone())),
            ("Started", Some(with_distance(all.started_at))),
            ("Queues", count(all.queues)),
            ("Topics", count(all.topics)),
            ("Subscriptions", count(all.subscriptions)),
            ("Connections", count(all.connections)),
            ("Producers", count(all.producers)),
            ("Consumers", count(all.consumers)),
            ("Ready", count(all.ready)),
            ("Unsettled", count(all.unsettled)),
            ("Dead letters", count(all.dead_letters)),
            ("Scheduled", count(all.scheduled)),
            ("Next due", all.next_due_at.map(with_distance)),
            ("Size", Some(ByteSize(all.bytes).to_string())),
            ("Refusing sends", all.refusing_sends.clone()),
        ]);
        let counters = all.counters;
        let since = fields([
            ("Published", count(counters.published)),
            ("Refused", count(counters.refused)),
            ("Fell due", count(counters.fired)),
            ("Delivered", count(counters.delivered)),
            ("Accepted", count(counters.accepted)),
            ("Dead-lettered", count(counters.dead_lettered)),
            ("Expired", count(counters.expired)),
            ("Cancelled", count(counters.cancelled)),
            (
                "Damaged",
                count(counters.damaged).filter(|_| counters.damaged > 0),
            ),
        ]);
        let mut text = format!("{now}\n\nMessages since the start:\n{since}");
        if !all.peers.is_empty() {
            text = format!("{text}\n\n{}", peers(&all.peers));
        }
        session.format.print(&all, text)
    }
}

fn peers(peers: &[PeerInfo]) -> String {
    let columns = [
        text("PEER", |it: &PeerInfo| Some(it.name.clone())),
        text("HOST", |it: &PeerInfo| it.host.clone()),
        text("CONNECTED", |it: &PeerInfo| {
            Some(if it.connected { "yes" } else { "no" })
        }),
        number("BACKLOG", |it: &PeerInfo| Some(it.backlog)),
        number("LAG", |it: &PeerInfo| {
            Some(format!("{:.1}s", it.lag_ms as f64 / 1000.0))
        }),
        text("ERROR", |it: &PeerInfo| it.error.clone()),
    ];
    table(peers, columns)
}
