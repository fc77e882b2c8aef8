//! `duemq receive`.

use std::io::{self, IsTerminal, Write};

use serde_json::{Map, Value, json};

use super::client::{BrokerOptions, ClientError, time_text};
use super::terminal;
use crate::client::schema::to_json;
use crate::client::{Body, Message, Schema};

#[derive(clap::Args)]
pub struct Arguments {
    /// A queue's name, topic://NAME, or TOPIC::SUBSCRIPTION
    address: String,
    /// Stop after this many messages [default: run until interrupted]
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Take only the messages that match, such as "region = 'eu'"
    #[arg(long)]
    selector: Option<String>,
    /// Print each message as a line of JSON, with its id, key, times and properties
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    broker: BrokerOptions,
}

pub fn run(arguments: Arguments) -> Result<(), ClientError> {
    arguments.broker.with_client(async |client| {
        // One message at a time, so that an interrupt leaves none half delivered.
        let consumer = client
            .consumer(&arguments.address, Schema::any())
            .prefetch(1);
        let selector = arguments.selector.clone().unwrap_or_default();
        let mut consumer = consumer.selector(selector).open().await?;
        for _ in 0..arguments.count.unwrap_or(u64::MAX) {
            let delivery = consumer.receive().await?;
            let line = match delivery.body() {
                _ if arguments.json => describe(&delivery).to_string().into_bytes(),
                Body::Other(value) => to_json(value).to_string().into_bytes(),
                body => body.as_bytes()?.to_vec(),
            };
            if let Err(error) = print(line) {
                delivery.release();
                return match error.kind() {
                    io::ErrorKind::BrokenPipe => Ok(()),
                    _ => Err(error.into()),
                };
            }
            delivery.accept();
        }
        Ok(())
    })
}

fn describe(message: &Message<Body>) -> Value {
    let text = |bytes: Option<&[u8]>| bytes.map(String::from_utf8_lossy).map(String::from);
    let properties: Map<_, _> = (message.properties())
        .map(|(name, value)| (name.to_owned(), to_json(value)))
        .collect();
    let (body, encoding) = match message.body() {
        Body::Empty => (Value::Null, "none"),
        Body::Text(text) => (text.as_str().into(), "text"),
        Body::Bytes(bytes) => match str::from_utf8(bytes) {
            Ok(text) => (text.into(), "text"),
            Err(_) => (data_encoding::BASE64.encode(bytes).into(), "base64"),
        },
        Body::Other(value) => (to_json(value), "value"),
    };
    json!({
        "id": message.id(),
        "sequence_number": message.sequence_number(),
        "enqueued_at": time_text(message.enqueued_at()),
        "due_at": time_text(message.due_at()),
        "event_time": time_text(message.event_time()),
        "schedule_id": message.schedule_id(),
        "tick": message.tick(),
        "key": text(message.key_bytes()),
        "ordering_key": text(message.ordering_key()),
        "priority": message.priority(),
        "delivery_count": message.delivery_count(),
        "topic": message.topic(),
        "dead_letter_reason": message.dead_letter_reason(),
        "dead_letter_error": message.dead_letter_error(),
        "content_type": message.content_type(),
        "properties": properties,
        "body": body,
        "body_encoding": encoding,
    })
}

fn print(mut contents: Vec<u8>) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    if stdout.is_terminal() {
        contents = terminal::escape(&String::from_utf8_lossy(&contents)).into_bytes();
    }
    contents.push(b'\n');
    stdout.write_all(&contents)?;
    stdout.flush()
}
