//! How a client words what it asks for.

use fe2o3_amqp_types::definitions::SenderSettleMode;
use fe2o3_amqp_types::messaging::{self, DistributionMode, TerminusDurability};
use fe2o3_amqp_types::transaction::{Declare, Discharge};
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;

use super::plain_frames as plain;
use super::*;
use crate::amqp::outcome::{self, Rejection};
use crate::amqp::performative::Attach;

pub use plain::{begin, open};

pub const WINDOW: u32 = 1 << 30;

/// With no address, the anonymous relay.
pub fn producer(address: Option<&str>, name: Option<&str>) -> Attach {
    let options = name.map_or(String::new(), |name| format!("?producer-name={name}"));
    plain::sender(0, &format!("{}{options}", address.unwrap_or_default()))
}

pub fn consumer(address: &str, source: &Source) -> Attach {
    let mut address = format!("{address}?loss-tolerant=true&priority={}", source.priority);
    address.extend(source.visibility.map(|it| format!("&visibility={it}ms")));
    address.extend((source.start == Some(Start::First)).then_some("&start=first"));
    let mut terminus = messaging::Source::builder().address(address).build();
    terminus.distribution_mode = source.copy.then_some(DistributionMode::Copy);
    if let Some(selector) = &source.selector {
        let filter = Value::Described(Box::new(Described {
            descriptor: Descriptor::Name("apache.org:selector-filter:string".into()),
            value: selector.as_str().into(),
        }));
        terminus.filter = Some([("selector".into(), filter)].into_iter().collect());
    }
    let mut attach = plain::receiver(0, "");
    if let Some(subscription) = &source.subscription {
        attach.name = subscription.name.clone();
        terminus.durable = TerminusDurability::UnsettledState;
        terminus.capabilities = plain::symbols(&["shared"]);
    }
    if source.presettled {
        attach.snd_settle_mode = SenderSettleMode::Settled;
    }
    attach.source = Some(Box::new(terminus));
    attach
}

pub fn coordinator() -> Attach {
    plain::coordinator(0)
}

pub fn declare() -> Vec<u8> {
    plain::value(&Declare::new(None))
}

pub fn discharge(name: &[u8], commit: bool) -> Vec<u8> {
    plain::value(&Discharge {
        txn_id: name.to_vec().into(),
        fail: Some(!commit),
    })
}

pub fn outcome(outcome: &Outcome) -> outcome::WireOutcome<'_> {
    match *outcome {
        Outcome::Accepted => outcome::WireOutcome::Accepted,
        Outcome::Released | Outcome::Unsent => outcome::WireOutcome::Released,
        Outcome::Rejected(ref error) => outcome::WireOutcome::Rejected(Some(Rejection {
            condition: "amqp:internal-error".into(),
            description: error.as_deref().map(Into::into),
        })),
        Outcome::Modified {
            failed,
            undeliverable_here,
            retry_at,
            ..
        } => outcome::WireOutcome::Modified {
            failed,
            undeliverable_here,
            // The second is merged into the message, and must leave the journal with it.
            annotations: retry_at.map(|at| {
                let time =
                    ["x-opt-delivery-time", "x-opt-noted"].map(|key| (key.into(), at.into()));
                plain::encode(&fe2o3_amqp_types::definitions::Fields::from_iter(time)).into()
            }),
        },
    }
}
