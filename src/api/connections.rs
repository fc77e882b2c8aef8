//! AMQP connections and their links.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::Time;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ConnectionInfo {
    pub id: u64,
    pub container_id: String,
    /// Null if it did not log in.
    pub user: Option<String>,
    /// The IP address and port that it comes from.
    pub peer: Option<String>,
    pub opened_at: Time,
    pub producers: u64,
    pub consumers: u64,
    /// Deliveries that its consumers have not settled.
    pub unsettled: u64,
    /// Transactions that are open.
    pub transactions: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ConnectionDetail {
    #[serde(flatten)]
    pub info: ConnectionInfo,
    pub links: Vec<LinkInfo>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Producer,
    Consumer,
    Browser,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LinkInfo {
    pub id: u64,
    pub role: Role,
    /// Null for a producer that names an address in each message.
    pub address: Option<String>,
    /// How many more deliveries a consumer has asked for. Null for a producer.
    pub credit: Option<u64>,
    /// A consumer's unsettled deliveries, or a producer's sends that wait for room.
    pub unsettled: u64,
    /// How many deliveries a consumer has been given. Null for a producer.
    pub delivered: Option<u64>,
    pub selector: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub struct ConnectionsQuery {
    /// Lists only connections with a link to this queue, topic or subscription.
    pub address: Option<String>,
    pub cursor: Option<String>,
    pub limit: Option<usize>,
}
