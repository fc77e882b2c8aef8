//! A load generator for any AMQP 1.0 broker, which also checks what it gets back.
//!
//! Each producer and consumer has a connection of its own. All share one thread, to leave
//! the other cores to the broker.

mod audit;
mod consumer;
mod links;
mod meter;
mod payload;
mod plan;
mod producer;
mod report;
mod run;

use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use tokio::task::{JoinSet, LocalSet};

use crate::dial;
pub use crate::dial::Endpoint;
use consumer::Consumer;
pub use plan::Plan;
use producer::Producer;
pub use report::Report;
use run::Run;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Broker(#[from] dial::Error),
    #[error("the address holds a message that is not part of this run; it was left there")]
    Foreign,
    #[error("the checks failed: {0}")]
    Checks(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    fn protocol(cause: impl ToString) -> Self {
        dial::Error::protocol(cause).into()
    }

    fn refused(cause: impl ToString) -> Self {
        dial::Error::Refused(cause.to_string()).into()
    }
}

/// Carries out the plan. A failed check is in the report, not an error.
pub fn run(plan: Plan, endpoint: &Endpoint) -> Result<Report, Error> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    LocalSet::new().block_on(&runtime, drive(Rc::new(Run::new(plan)), endpoint))
}

async fn drive(run: Rc<Run>, endpoint: &Endpoint) -> Result<Report, Error> {
    // Every link is attached before the first send, so that no subscriber misses it.
    let mut consumers = Vec::new();
    for index in 0..run.plan.consumers().saturating_add(run.plan.slow_consumers) {
        consumers.push(Consumer::attach(run.clone(), endpoint, index).await?);
    }
    let mut producers = Vec::new();
    for index in 0..run.plan.producers() {
        producers.push(Producer::attach(run.clone(), endpoint, index).await?);
    }

    run.start();
    let mut tasks = JoinSet::new();
    for consumer in consumers {
        tasks.spawn_local(consumer.consume());
    }
    for producer in producers {
        tasks.spawn_local(producer.produce());
    }
    let mut time_is_up = pin!(tokio::time::sleep(
        run.plan.duration.unwrap_or(Duration::MAX)
    ));
    loop {
        tokio::select! {
            () = &mut time_is_up, if !run.is_time_up() => run.end_sending(),
            ended = tasks.join_next() => match ended {
                Some(result) => result.map_err(io::Error::from)??,
                None => return Ok(run.report()),
            },
            () = run.stalled(), if !run.is_stopped() => run.stop(),
        }
    }
}
