//! `duemq send`.

use fe2o3_amqp::Sender;
use fe2o3_amqp_types::messaging::{Header, Message, MessageAnnotations, Outcome};
use jiff::Timestamp;

use super::client::{ClientError, with_session};
use super::url::UrlOption;
use crate::config::parse_duration;

#[derive(clap::Args)]
pub struct Arguments {
    /// A queue's name, or topic://NAME
    address: String,
    /// The message's text
    body: String,
    /// Deliver after this long, such as 5s, "2h 30m" or 30d
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, conflicts_with = "at")]
    after: Option<i64>,
    /// Deliver at this time, such as 2030-01-01T09:00:00Z
    #[arg(long, value_name = "TIME")]
    at: Option<Timestamp>,
    #[command(flatten)]
    url: UrlOption,
}

pub fn run(arguments: Arguments) -> Result<(), ClientError> {
    let message = Message::builder()
        .header(Header::builder().durable(true).build())
        .message_annotations(schedule(&arguments)?)
        .value(arguments.body)
        .build();
    with_session(&arguments.url, async |session| {
        let mut sender = Sender::attach(session, "send", arguments.address).await?;
        let outcome = sender.send(message).await?;
        // The outcome is the answer, whatever happens to the link afterwards.
        let _ = sender.close().await;
        match outcome {
            Outcome::Accepted(_) => Ok(()),
            Outcome::Rejected(rejected) => Err(rejected.error.map_or_else(
                || ClientError::Refused("it gave no reason".into()),
                ClientError::from,
            )),
            other => Err(ClientError::Refused(format!("it answered {other:?}"))),
        }
    })
}

/// A delay is sent as a delay, so that only the broker's clock matters.
fn schedule(arguments: &Arguments) -> Result<Option<MessageAnnotations>, ClientError> {
    let (name, nanoseconds) = match (arguments.after, arguments.at) {
        (Some(after), _) => ("x-opt-delivery-delay", i128::from(after) * 1_000_000),
        (None, Some(at)) => ("x-opt-delivery-time", at.as_nanosecond()),
        (None, None) => return Ok(None),
    };
    let rounded_up = (nanoseconds + 999_999).div_euclid(1_000_000);
    let milliseconds = i64::try_from(rounded_up).map_err(|_| ClientError::TooLate)?;
    let annotations = MessageAnnotations::builder().insert(name, milliseconds);
    Ok(Some(annotations.build()))
}
