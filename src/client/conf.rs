//! A message's options from a map with Pulsar's keys.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use serde::Serialize;
use serde_json::{Value, from_value};

use super::{Error, MessageBuilder, Result, wire};

impl<T> MessageBuilder<'_, T> {
    /// Sets options from a map, such as a `serde_json::json!` object.
    ///
    /// | Key | Value |
    /// |---|---|
    /// | `key` | text |
    /// | `properties` | a map of text to text |
    /// | `eventTime`, `deliverAt` | milliseconds since 1970 |
    /// | `sequenceId`, `deliverAfterSeconds` | a whole number |
    /// | `replicationClusters` | a list of text |
    /// | `disableReplication` | a boolean; `false` does nothing |
    ///
    /// Any other key, or a value of another type, is an error.
    pub fn load_conf(self, conf: impl Serialize) -> Result<Self> {
        let Value::Object(entries) = serde_json::to_value(conf).map_err(Error::invalid)? else {
            return Err(Error::invalid("a message's configuration must be a map"));
        };
        entries.into_iter().try_fold(self, |message, (key, value)| {
            (message.load(&key, value))
                .map_err(|cause| Error::Invalid(format!("cannot load {key:?}: {cause}")))
        })
    }

    fn load(self, key: &str, value: Value) -> serde_json::Result<Self> {
        Ok(match key {
            "key" => self.key(from_value::<String>(value)?),
            "properties" => self.properties(from_value::<BTreeMap<String, String>>(value)?),
            "eventTime" => {
                let time = UNIX_EPOCH.checked_add(Duration::from_millis(from_value(value)?));
                self.event_time(time.ok_or_else(|| serde::de::Error::custom("it is too late"))?)
            }
            "sequenceId" => self.sequence_id(from_value(value)?),
            "replicationClusters" => self.replication_clusters(from_value::<Vec<String>>(value)?),
            "disableReplication" => match from_value(value)? {
                true => self.disable_replication(),
                false => self,
            },
            "deliverAfterSeconds" => {
                let seconds = from_value::<i64>(value)?.max(0);
                self.deliver_after(Duration::from_secs(seconds.unsigned_abs()))
            }
            "deliverAt" => self.annotate(wire::DELIVERY_TIME, from_value::<i64>(value)?),
            _ => {
                return Err(serde::de::Error::custom(
                    "the keys are key, properties, eventTime, sequenceId, replicationClusters, \
                     disableReplication, deliverAfterSeconds and deliverAt",
                ));
            }
        })
    }
}
