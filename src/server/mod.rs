//! Listeners, connections and the engine, on tokio.

pub mod engine;
