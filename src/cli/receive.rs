//! `duemq receive`.

use std::io::{self, IsTerminal, Write};

use fe2o3_amqp::Receiver;
use fe2o3_amqp::link::receiver::CreditMode;
use fe2o3_amqp_types::messaging::{AmqpValue, Body};
use fe2o3_amqp_types::primitives::Value;

use super::client::{ClientError, with_session};
use super::terminal;
use super::url::UrlOption;

#[derive(clap::Args)]
pub struct Arguments {
    /// A queue's name, or topic://NAME
    address: String,
    /// Stop after this many messages [default: run until interrupted]
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    #[command(flatten)]
    url: UrlOption,
}

pub fn run(arguments: Arguments) -> Result<(), ClientError> {
    with_session(&arguments.url, async |session| {
        let mut receiver = Receiver::builder()
            .name("receive")
            .source(arguments.address)
            .credit_mode(CreditMode::Manual)
            .auto_accept(false)
            .attach(session)
            .await?;
        let result = print_messages(&mut receiver, arguments.count.unwrap_or(u64::MAX)).await;
        let closed = receiver.close().await.map_err(ClientError::exchange);
        match result {
            Err(ClientError::Io(error)) if error.kind() == io::ErrorKind::BrokenPipe => closed,
            result => result.and(closed),
        }
    })
}

/// Takes one message at a time, so that an interrupt leaves none half delivered.
async fn print_messages(receiver: &mut Receiver, count: u64) -> Result<(), ClientError> {
    for _ in 0..count {
        receiver
            .set_credit(1)
            .await
            .map_err(ClientError::exchange)?;
        let (delivery, message) = receiver.recv::<Body<Value>>().await?.into_parts();
        // A slow reader of our output must not stop the connection's heartbeats.
        let printed = tokio::task::spawn_blocking(|| print(contents(message.body)))
            .await
            .map_err(io::Error::from)?;
        match printed {
            Ok(()) => receiver.accept(delivery).await,
            Err(_) => receiver.release(delivery).await,
        }
        .map_err(ClientError::exchange)?;
        printed?;
    }
    Ok(())
}

fn contents(body: Body<Value>) -> Vec<u8> {
    match body {
        Body::Value(AmqpValue(Value::String(text))) => text.into_bytes(),
        Body::Value(AmqpValue(Value::Binary(bytes))) => bytes.to_vec(),
        Body::Value(AmqpValue(Value::Null)) | Body::Empty => Vec::new(),
        Body::Value(AmqpValue(value)) => format!("{value:?}").into_bytes(),
        Body::Data(sections) => sections.into_iter().flat_map(|data| data.0).collect(),
        Body::Sequence(sections) => {
            let values: Vec<Value> = sections.into_iter().flat_map(|list| list.0).collect();
            format!("{values:?}").into_bytes()
        }
    }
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
