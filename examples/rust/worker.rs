//! A worker that retries with growing pauses, and gives up on what can never succeed.
//!
//! cargo run --example worker [URL]

use std::time::Duration;

use duemq::client::{Client, Result, Schema};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Charge {
    card: String,
    cents: u32,
}

enum Failure {
    BankIsBusy,
    CardExpired,
}

/// Stands in for a bank that answers at the third attempt.
fn call_bank(charge: &Charge, earlier_attempts: u32) -> Result<(), Failure> {
    match (charge.card.as_str(), earlier_attempts) {
        ("0069", _) => Err(Failure::CardExpired),
        (_, 0 | 1) => Err(Failure::BankIsBusy),
        _ => Ok(()),
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::args().nth(1).unwrap_or("amqp://127.0.0.1".into());
    let client = Client::connect(url).await?;
    let charges = client.queue("charges", Schema::<Charge>::json());

    // With a name, a lost connection cannot charge anyone twice.
    let checkout = charges.producer().name("checkout").open().await?;
    for (card, cents) in [("0069", 500), ("4242", 1999)] {
        let charge = Charge {
            card: card.into(),
            cents,
        };
        checkout
            .message()
            .value(charge)
            .key(card)
            .delivery_limit(5)
            .send()
            .await?;
    }

    let mut worker = charges.consumer().open().await?;
    let mut left = 2;
    while left > 0 {
        let delivery = worker.receive().await?;
        let (charge, attempts) = (delivery.value()?, delivery.delivery_count());
        match call_bank(&charge, attempts) {
            Ok(()) => {
                println!("charged {} cents at attempt {}", charge.cents, attempts + 1);
                delivery.accept();
                left -= 1;
            }
            Err(Failure::BankIsBusy) => {
                delivery.retry_after(Duration::from_millis(100 << attempts))
            }
            Err(Failure::CardExpired) => {
                println!("card {} has expired: see charges.dlq", charge.card);
                delivery.reject("the card has expired");
                left -= 1;
            }
        }
    }
    client.close().await;
    Ok(())
}
