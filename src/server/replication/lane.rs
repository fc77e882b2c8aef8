//! One topic's way to a peer: a consumer of its backlog here, and a link there.

use fe2o3_amqp_types::definitions::Fields;
use fe2o3_amqp_types::messaging::{Source, Target};

use super::Backoff;
use crate::amqp::performative::{Attach, Role};
use crate::dial::{self, Link};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Sending(Link),
    /// The peer has refused. Deliveries are dropped until the broker says that it has stopped.
    Draining,
    /// Until the next attempt.
    Resting,
}

pub struct Lane {
    pub topic: String,
    pub state: State,
    /// How many deliveries the broker has made.
    pub received: u64,
    /// How many of those have been sent or dropped.
    pub passed: u64,
    pub backoff: Backoff,
}

impl Lane {
    pub fn new(topic: &str) -> Self {
        Self {
            topic: topic.into(),
            state: State::Resting,
            received: 0,
            passed: 0,
            backoff: Backoff::default(),
        }
    }

    pub fn attach(&self, producer_name: &str) -> Attach {
        let target = Target::builder().address(format!("topic://{}", self.topic));
        Attach {
            initial_delivery_count: Some(0),
            properties: Some(Fields::from_iter([(
                "producer-name".into(),
                producer_name.into(),
            )])),
            ..dial::attach(0, Role::Sender, Source::default(), target.build().into())
        }
    }
}
