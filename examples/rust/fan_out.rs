//! One topic, read by a live listener and by a durable subscription that catches up later.
//!
//! cargo run --example fan_out [URL]

use duemq::client::{Client, Result, Schema};
use tokio::sync::mpsc;

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::args().nth(1).unwrap_or("amqp://127.0.0.1".into());
    let client = Client::connect(url).await?;
    let prices = client.topic("prices", Schema::text());

    // The subscription keeps what is published while it has no consumer.
    prices.subscription("audit").open().await?.close().await;

    let (show, mut screen) = mpsc::unbounded_channel();
    let listener = prices
        .add_listener(move |price| {
            let _ = show.send(price.value());
            async {}
        })
        .await?;

    // Subscribers get both, next to each other, or neither.
    let published = prices.publish_all(["tea 3.20", "coffee 4.10"]).await?;
    for _ in &published {
        if let Some(price) = screen.recv().await {
            println!("screen: {}", price?);
        }
    }
    prices.remove_listener(listener);

    let mut audit = prices.subscription("audit").open().await?;
    for _ in &published {
        let price = audit.receive().await?;
        println!("audit: {}", price.value()?);
        price.accept();
    }
    client.close().await;
    Ok(())
}
