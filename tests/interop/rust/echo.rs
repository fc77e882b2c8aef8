//! The Rust client as other clients' tests see it: emits each event of TOPIC/in again on TOPIC/out.
//!
//! events_echo URL TOPIC (plain | structured | binary)

use duemq::client::Client;
use duemq::client::events::{Format, HandlerError, Payload};
use serde_json::Value;

#[tokio::main]
async fn main() -> Result<(), HandlerError> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [url, topic, format] = &arguments[..] else {
        return Err("usage: events_echo URL TOPIC (plain | structured | binary)".into());
    };
    let events = Client::connect(url)
        .await?
        .events()
        .format(match format.as_str() {
            "structured" => Format::CloudEventsStructured,
            "binary" => Format::CloudEventsBinary,
            _ => Format::Plain,
        });
    let (emitter, out) = (events.clone(), format!("{topic}/out"));
    let echo = move |event: duemq::client::events::Event| {
        let (emitter, out) = (emitter.clone(), out.clone());
        async move {
            let payload = Payload::with_headers(event.parse::<Value>()?, event.headers)?;
            emitter.emit(&out, payload).await?;
            Ok(())
        }
    };
    events.on(&format!("{topic}/in"), echo).await?;
    println!("ready");
    // It ends with the test that holds its input open.
    tokio::task::spawn_blocking(|| std::io::read_to_string(std::io::stdin())).await??;
    Ok(())
}
