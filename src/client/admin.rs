//! A client of the admin API.
//!
//! ```no_run
//! use duemq::api::ScheduledFilter;
//! use duemq::client::admin::{Admin, AdminError};
//!
//! # async fn example() -> Result<(), AdminError> {
//! let admin = Admin::builder("http://127.0.0.1:8672").login("ops", "secret").build()?;
//! let filter = ScheduledFilter {
//!     address: Some("reminders".into()),
//!     key: Some("customer-42".into()),
//!     ..ScheduledFilter::default()
//! };
//! let job = admin.cancel_scheduled(filter).await?;
//! println!("cancelled {}", admin.finish(job, |_| {}).await?.affected);
//! # Ok(())
//! # }
//! ```
//!
//! An address is written `orders`, `queue://orders`, `topic://prices` or, for a subscription,
//! `prices::audit`.

mod transport;

use reqwest::Method;

pub use transport::{Admin, AdminBuilder, AdminError};

use crate::api::*;

type Result<T> = std::result::Result<T, AdminError>;

/// How long each request of [`Admin::finish`] waits for the job to end.
const JOB_POLL: Span = Span(250);

/// Queues, topics and subscriptions.
impl Admin {
    /// The broker's totals, and its counters since it started.
    pub async fn overview(&self) -> Result<Overview> {
        self.call(Method::GET, "overview").read().await
    }

    /// One page of queues and topics, or of subscriptions, by name.
    pub async fn addresses(&self, query: &AddressesQuery) -> Result<Page<AddressInfo>> {
        self.call(Method::GET, "addresses")
            .query(query)
            .read()
            .await
    }

    /// The counts and settings of one address.
    pub async fn address(&self, address: &str) -> Result<AddressDetail> {
        self.call(Method::GET, "address")
            .about(address)
            .read()
            .await
    }

    /// Creates an address, and fails with status 409 if it exists.
    pub async fn create(&self, address: &str, request: &CreateAddress) -> Result<AddressDetail> {
        self.call(Method::POST, "address")
            .about(address)
            .json(request)
            .read()
            .await
    }

    /// Deletes an address with all its messages, and ends its consumers.
    pub async fn delete(&self, address: &str) -> Result<()> {
        self.call(Method::DELETE, "address")
            .about(address)
            .send()
            .await
    }

    /// Overrides settings, which have the keys and values of `broker.toml`. A null clears one.
    pub async fn configure(&self, address: &str, settings: &Object) -> Result<AddressDetail> {
        self.call(Method::PATCH, "address/settings")
            .about(address)
            .json(settings)
            .read()
            .await
    }

    /// Clears every override, so that the broker's file decides again.
    pub async fn reset_settings(&self, address: &str) -> Result<AddressDetail> {
        self.call(Method::DELETE, "address/settings")
            .about(address)
            .read()
            .await
    }

    /// Stops deliveries. Sends go on.
    pub async fn pause(&self, address: &str) -> Result<AddressDetail> {
        self.call(Method::POST, "address/pause")
            .about(address)
            .read()
            .await
    }

    /// Starts deliveries again.
    pub async fn resume(&self, address: &str) -> Result<AddressDetail> {
        self.call(Method::POST, "address/resume")
            .about(address)
            .read()
            .await
    }
}

/// Messages that are ready.
impl Admin {
    /// Sends a message, and returns once it is synced.
    pub async fn publish(&self, address: &str, message: &NewMessage) -> Result<Published> {
        self.call(Method::POST, "messages")
            .about(address)
            .json(message)
            .read()
            .await
    }

    /// Sends up to [`MAX_BATCH`] messages in order. If one is refused, the error's
    /// [`Problem`] lists those that were stored before it.
    pub async fn publish_batch(&self, address: &str, batch: &Batch) -> Result<PublishedBatch> {
        self.call(Method::POST, "messages/batch")
            .about(address)
            .json(batch)
            .read()
            .await
    }

    /// One page of ready messages in delivery order, which stay where they are.
    pub async fn peek(&self, query: &PeekQuery) -> Result<Page<MessageInfo>> {
        self.call(Method::GET, "messages").query(query).read().await
    }

    /// Starts to remove messages.
    pub async fn purge(&self, address: &str, request: &Purge) -> Result<Job> {
        self.call(Method::POST, "messages/purge")
            .about(address)
            .json(request)
            .read()
            .await
    }

    /// Starts to move messages to another address.
    pub async fn move_messages(&self, address: &str, request: &Move) -> Result<Job> {
        self.call(Method::POST, "messages/move")
            .about(address)
            .json(request)
            .read()
            .await
    }

    /// Starts to send dead letters back to where they came from.
    pub async fn redrive(&self, address: &str, request: &Redrive) -> Result<Job> {
        self.call(Method::POST, "messages/redrive")
            .about(address)
            .json(request)
            .read()
            .await
    }
}

/// Messages that are not due yet.
impl Admin {
    /// One page of scheduled messages, by due time.
    pub async fn scheduled(&self, query: &ScheduledQuery) -> Result<Page<MessageInfo>> {
        self.call(Method::GET, "scheduled")
            .query(query)
            .read()
            .await
    }

    /// How many are due in a range.
    pub async fn count_scheduled(&self, query: &CountQuery) -> Result<Count> {
        self.call(Method::GET, "scheduled/count")
            .query(query)
            .read()
            .await
    }

    /// How many are due in each of a row of equal ranges.
    pub async fn timeline(&self, query: &TimelineQuery) -> Result<Timeline> {
        self.call(Method::GET, "scheduled/timeline")
            .query(query)
            .read()
            .await
    }

    /// Cancels the message that is pending under a schedule id, and fails with status 404 if
    /// there is none. This needs only the right to send to the address.
    pub async fn cancel_schedule_id(&self, address: &str, schedule_id: &str) -> Result<()> {
        let query = ScheduleIdQuery {
            address: address.into(),
            schedule_id: schedule_id.into(),
        };
        self.call(Method::DELETE, "scheduled")
            .query(&query)
            .send()
            .await
    }

    /// Starts to cancel the messages that `filter` picks.
    pub async fn cancel_scheduled(&self, filter: ScheduledFilter) -> Result<Job> {
        self.call(Method::POST, "scheduled/cancel")
            .json(&Selection { filter })
            .read()
            .await
    }

    /// Starts to give messages another due time.
    pub async fn reschedule(&self, request: &Reschedule) -> Result<Job> {
        self.call(Method::POST, "scheduled/reschedule")
            .json(request)
            .read()
            .await
    }

    /// Starts to make the messages that `filter` picks due now.
    pub async fn run_now(&self, filter: ScheduledFilter) -> Result<Job> {
        self.call(Method::POST, "scheduled/run")
            .json(&Selection { filter })
            .read()
            .await
    }
}

/// Work on many messages. It goes on in the broker, whether or not a client waits for it.
impl Admin {
    /// Waits until `job` has ended, in whatever state, and reports to `progress` on the way.
    pub async fn finish(&self, mut job: Job, mut progress: impl FnMut(&Job)) -> Result<Job> {
        while job.state == JobState::Running {
            progress(&job);
            job = self.job(job.id, Some(JOB_POLL)).await?;
        }
        Ok(job)
    }

    /// Running and recent jobs, the newest first.
    pub async fn jobs(&self) -> Result<Page<Job>> {
        self.call(Method::GET, "jobs").read().await
    }

    /// A job's progress, after waiting up to `wait` for it to end.
    pub async fn job(&self, id: u64, wait: Option<Span>) -> Result<Job> {
        self.call(Method::GET, &format!("jobs/{id}"))
            .query(&JobQuery { wait })
            .read()
            .await
    }

    /// Stops a job. What it has done stays done.
    pub async fn stop_job(&self, id: u64) -> Result<Job> {
        self.call(Method::DELETE, &format!("jobs/{id}"))
            .read()
            .await
    }
}

/// AMQP connections.
impl Admin {
    /// One page of connections.
    pub async fn connections(&self, query: &ConnectionsQuery) -> Result<Page<ConnectionInfo>> {
        self.call(Method::GET, "connections")
            .query(query)
            .read()
            .await
    }

    /// One connection, with its links.
    pub async fn connection(&self, id: u64) -> Result<ConnectionDetail> {
        self.call(Method::GET, &format!("connections/{id}"))
            .read()
            .await
    }

    /// Closes a connection. Its unsettled messages go back to their queues.
    pub async fn close_connection(&self, id: u64) -> Result<()> {
        self.call(Method::DELETE, &format!("connections/{id}"))
            .send()
            .await
    }
}
