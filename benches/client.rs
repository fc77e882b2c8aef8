//! Prints the rate of sends through the Rust client, or through the library beneath it.
//!
//! client_rate URL (client | receipts | bare) COUNT IN_FLIGHT

use std::collections::VecDeque;
use std::error::Error;
use std::time::Instant;

use duemq::client::{Client, Schema, WhenFull};
use fe2o3_amqp::{Connection, Sender, Session};
use fe2o3_amqp_types::messaging::{Header, Message};
use fe2o3_amqp_types::primitives::Binary;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const QUEUE: &str = "client-rate";
const BODY: [u8; 256] = [7; 256];

struct Load {
    count: u32,
    in_flight: u32,
}

impl Load {
    /// Accepted sends in a second.
    async fn rate<F: Future<Output = Result<()>>>(
        &self,
        mut send: impl AsyncFnMut() -> Result<F>,
    ) -> Result<f64> {
        let (began, mut pending) = (Instant::now(), VecDeque::new());
        for sent in 1..=self.count {
            pending.push_back(send().await?);
            if sent >= self.in_flight
                && let Some(oldest) = pending.pop_front()
            {
                oldest.await?;
            }
        }
        for answer in pending {
            answer.await?;
        }
        Ok(f64::from(self.count) / began.elapsed().as_secs_f64())
    }

    async fn through_client(&self, url: &str, with_receipts: bool) -> Result<f64> {
        let client = Client::connect(url).await?;
        let producer = client.producer(QUEUE, Schema::bytes());
        let producer = producer
            .max_pending(self.in_flight, WhenFull::Wait)
            .open()
            .await?;
        let message = || producer.message().value(BODY);
        if with_receipts {
            self.rate(async || {
                let pending = message().send_async_with_receipt().await?;
                Ok(async { pending.await?.id.map(drop).ok_or("no id".into()) })
            })
            .await
        } else {
            self.rate(async || {
                let pending = message().send_async().await?;
                Ok(async { Ok(pending.await?) })
            })
            .await
        }
    }

    async fn bare(&self, url: &str) -> Result<f64> {
        let socket = tokio::net::TcpStream::connect(url.trim_start_matches("amqp://")).await?;
        socket.set_nodelay(true)?;
        let connection = Connection::builder().container_id("bare");
        let mut connection = connection.open_with_stream(socket).await?;
        let mut session = Session::begin(&mut connection).await?;
        let mut sender = Sender::attach(&mut session, "bare", QUEUE).await?;
        self.rate(async || {
            let message = Message::builder().header(Header::builder().durable(true).build());
            let outcome = sender
                .send_batchable(message.data(Binary::from(BODY)).build())
                .await?;
            Ok(async {
                outcome
                    .await?
                    .is_accepted()
                    .then_some(())
                    .ok_or("refused".into())
            })
        })
        .await
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let usage = "usage: client_rate URL (client | receipts | bare) COUNT IN_FLIGHT";
    let [url, way, count, in_flight] = &arguments[..] else {
        return Err(usage.into());
    };
    let load = Load {
        count: count.parse()?,
        in_flight: in_flight.parse()?,
    };
    let rate = match way.as_str() {
        "client" => load.through_client(url, false).await?,
        "receipts" => load.through_client(url, true).await?,
        "bare" => load.bare(url).await?,
        _ => return Err(usage.into()),
    };
    println!("{rate:.0}");
    Ok(())
}
