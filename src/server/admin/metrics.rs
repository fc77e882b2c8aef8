//! Metrics for Prometheus.

use std::fmt;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::{Registry, Unit};

use super::{ApiError, Shared};
use crate::api::{AddressInfo, Overview, PeerInfo};
use crate::broker::admin::Meters;

/// How many addresses have gauges of their own. The fullest come first.
const MAX_ADDRESSES: usize = 1000;
const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A name, a description, and where the value is.
type AddressGauge = (&'static str, &'static str, fn(&AddressInfo) -> u64);

const ADDRESS_GAUGES: [AddressGauge; 6] = [
    (
        "address_ready",
        "Messages that are due and not settled.",
        |it| it.ready,
    ),
    (
        "address_unsettled",
        "Messages that are with consumers.",
        |it| it.unsettled,
    ),
    (
        "address_scheduled",
        "Messages that are not due yet.",
        |it| it.scheduled,
    ),
    ("address_bytes", "The size of the messages held.", |it| {
        it.bytes
    }),
    ("address_consumers", "Receiving links.", |it| it.consumers),
    ("address_paused", "1 while deliveries are paused.", |it| {
        it.paused.into()
    }),
];

type PeerGauge = (&'static str, &'static str, fn(&PeerInfo) -> f64);

const PEER_GAUGES: [PeerGauge; 4] = [
    ("peer_connected", "1 while connected to a peer.", |it| {
        it.connected.into()
    }),
    (
        "peer_failing",
        "1 while some or all messages cannot be sent to a peer.",
        |it| it.error.is_some().into(),
    ),
    (
        "peer_backlog",
        "Messages that a peer has yet to accept.",
        |it| it.backlog as f64,
    ),
    (
        "peer_lag_seconds",
        "How long the oldest message for a peer has waited.",
        |it| it.lag_ms as f64 / 1000.0,
    ),
];

#[derive(Debug)]
struct Reading {
    overview: Overview,
    meters: Meters,
    addresses: Vec<AddressInfo>,
}

impl Reading {
    fn counters(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let counted = self.overview.counters;
        for (name, help, value) in [
            ("published", "Sends that were stored.", counted.published),
            ("refused", "Sends that were refused.", counted.refused),
            ("fired", "Scheduled messages that fell due.", counted.fired),
            ("delivered", "Deliveries to consumers.", counted.delivered),
            (
                "accepted",
                "Deliveries that consumers accepted.",
                counted.accepted,
            ),
            (
                "dead_lettered",
                "Messages that were rejected or reached their delivery limit.",
                counted.dead_lettered,
            ),
            ("expired", "Messages that expired.", counted.expired),
            (
                "cancelled",
                "Scheduled messages that were cancelled.",
                counted.cancelled,
            ),
            (
                "damaged",
                "Stored messages that were found to fail their checksums.",
                counted.damaged,
            ),
            (
                "merged_ticks",
                "Ticks that were missed, and fired as one with a later tick.",
                self.meters.merged_ticks,
            ),
            (
                "unreadable_repeats",
                "Failed attempts to read a stored repeat, which is tried again each minute.",
                self.meters.unreadable_repeats,
            ),
        ] {
            out.encode_descriptor(name, help, None, MetricType::Counter)?
                .encode_counter::<NoLabelSet, _, u64>(&value, None)?;
        }
        Ok(())
    }

    fn gauges(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let all = &self.overview;
        for (name, help, value) in [
            ("queues", "Queues.", all.queues),
            ("topics", "Topics.", all.topics),
            (
                "subscriptions",
                "Subscriptions of topics.",
                all.subscriptions,
            ),
            ("connections", "AMQP connections.", all.connections),
            ("producers", "Sending links.", all.producers),
            ("consumers", "Receiving links.", all.consumers),
            ("ready", "Messages that are due and still held.", all.ready),
            (
                "unsettled",
                "Messages that are with consumers.",
                all.unsettled,
            ),
            ("scheduled", "Messages that are not due yet.", all.scheduled),
            (
                "dead_letters",
                "Messages in dead-letter and expiry queues.",
                all.dead_letters,
            ),
            ("held_bytes", "The size of the messages held.", all.bytes),
            (
                "refusing_sends",
                "1 while sends are refused because the journal is short of space.",
                all.refusing_sends.is_some().into(),
            ),
            (
                "start_time_seconds",
                "When the broker started.",
                all.started_at.0.unsigned_abs() / 1000,
            ),
        ] {
            out.encode_descriptor(name, help, None, MetricType::Gauge)?
                .encode_gauge(&value.cast_signed())?;
        }
        for (name, help, value) in ADDRESS_GAUGES {
            let mut family = out.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for address in &self.addresses {
                family
                    .encode_family(&[("address", address.address.as_str())])?
                    .encode_gauge(&value(address).cast_signed())?;
            }
        }
        Ok(())
    }

    fn peers(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        for (name, help, value) in PEER_GAUGES {
            let mut family = out.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for peer in &self.overview.peers {
                family
                    .encode_family(&[("peer", peer.name.as_str())])?
                    .encode_gauge(&value(peer))?;
            }
        }
        Ok(())
    }
}

impl Collector for Reading {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        self.counters(&mut out)?;
        self.gauges(&mut out)?;
        self.peers(&mut out)
    }
}

/// Metrics for Prometheus.
#[utoipa::path(get, path = "/metrics", responses((status = OK, body = String, content_type = "application/openmetrics-text")))]
pub async fn scrape(State(admin): Shared) -> Result<impl IntoResponse, ApiError> {
    let reading = admin.ask(|broker| {
        Ok(Reading {
            overview: super::whole_overview(broker)?,
            meters: broker.meters(),
            addresses: broker.fullest_addresses(MAX_ADDRESSES),
        })
    });
    let mut registry = Registry::with_prefix("duemq");
    registry.register_collector(Box::new(reading.await?));
    let help = "How long it took to carry out, commit and sync a batch of work";
    registry.register_with_unit(
        "commit_latency",
        help,
        Unit::Seconds,
        admin.engine.commit_latency.clone(),
    );
    let help = "How long after its due time a scheduled message could be delivered";
    let lateness = admin.engine.lateness.clone();
    registry.register_with_unit("lateness", help, Unit::Seconds, lateness);
    if let Some(has_one) = admin.engine.has_synchronous_standby() {
        let help = "1 while PostgreSQL's commits wait for a standby";
        let gauge = ConstGauge::new(i64::from(has_one));
        registry.register("synchronous_standby", help, gauge);
    }
    let mut body = String::new();
    text::encode(&mut body, &registry).map_err(ApiError::internal)?;
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], body))
}
