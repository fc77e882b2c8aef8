//! A shop emits a CloudEvent, and a billing service handles it.
//!
//! cargo run --example events [URL]

use duemq::client::events::{Format, Payload};
use duemq::client::{Client, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::mpsc;

#[derive(Serialize, Deserialize)]
struct OrderPlaced {
    order: u32,
    cents: u32,
}

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::args().nth(1).unwrap_or("amqp://127.0.0.1".into());
    let client = Client::connect(url).await?;

    let billing = client.events().service("billing").on_error(|event, error| {
        eprintln!("cannot bill: {error}");
        // Acknowledge it, and so drop it, after the third attempt.
        event.delivery_count >= 2
    });
    let (ledger, mut invoices) = mpsc::channel(16);
    billing
        .on("shop/order/placed", move |event| {
            let ledger = ledger.clone();
            async move {
                let OrderPlaced { order, cents } = event.parse()?;
                let tenant = event.headers.get("tenant").ok_or("it names no tenant")?;
                ledger
                    .send(format!("order {order} of {tenant}: {cents} cents"))
                    .await?;
                Ok(())
            }
        })
        .await?;

    let shop = client
        .events()
        .format(Format::CloudEventsStructured)
        .source("/shop");
    let placed = OrderPlaced {
        order: 7,
        cents: 1999,
    };
    let event = Payload::with_headers(placed, json!({"tenant": "acme"}))?;
    shop.emit("shop/order/placed", event).await?;

    if let Some(invoice) = invoices.recv().await {
        println!("{invoice}");
    }
    client.close().await;
    Ok(())
}
