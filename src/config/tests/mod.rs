mod access;
mod journal;
mod refusals;
mod settings;
mod shipped;
mod sources;
mod variables;
mod words;

use super::Config;

fn config(text: &str) -> Config {
    Config::from_toml(text).unwrap_or_else(|error| panic!("{error}, in:\n{text}"))
}
