//! Schedules two reminders, moves one, cancels the other, and waits.
//!
//! cargo run --example reminder [URL]

use std::time::Duration;

use duemq::client::{Client, Result, Schema};

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::args().nth(1).unwrap_or("amqp://127.0.0.1".into());
    let client = Client::connect(url).await?;
    let queue = client.queue("reminders", Schema::text());

    let producer = queue.producer().open().await?;
    let remind = |id: &str, text: &str, seconds| {
        let message = producer.message().schedule_id(id).value(text);
        message.deliver_after(Duration::from_secs(seconds)).send()
    };
    remind("dentist", "Dentist", 3600).await?;
    remind("lunch", "Lunch", 60).await?;

    // The same id replaces the message that is still pending.
    remind("dentist", "Dentist, moved up", 2).await?;
    if producer.cancel("lunch").await? {
        println!("Lunch is off");
    }

    let mut consumer = queue.consumer().open().await?;
    let reminder = consumer.receive().await?;
    println!("{}", reminder.value()?);
    reminder.accept();
    client.close().await;
    Ok(())
}
