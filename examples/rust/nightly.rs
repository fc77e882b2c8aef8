//! A job that runs at 02:00 in Berlin, once, however many instances of the program are up.
//!
//! cargo run --example nightly [URL [CRON]]
//!
//! To see it run now, give it a pattern with seconds: "* * * * * *".

use std::time::Duration;

use duemq::client::{Client, Result, Schema};

#[tokio::main]
async fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let url = arguments.next().unwrap_or("amqp://127.0.0.1".into());
    let pattern = arguments.next().unwrap_or("0 2 * * *".into());
    let client = Client::connect(url).await?;
    let jobs = client.queue("nightly", Schema::text());

    // Every instance may do this as it starts: the id replaces the schedule, and adds none.
    let producer = jobs.producer().open().await?;
    (producer.message().value("sales report"))
        .schedule_id("sales-report")
        .cron(pattern)
        .time_zone("Europe/Berlin")
        // A run that no one has taken by morning is skipped.
        .time_to_live(Duration::from_secs(5 * 3600))
        .send()
        .await?;

    let mut worker = jobs.consumer().prefetch(1).open().await?;
    for _ in 0..2 {
        let run = worker.receive().await?;
        println!("running the {}", run.value()?);
        run.accept();
    }
    producer.cancel("sales-report").await?;
    client.close().await;
    Ok(())
}
