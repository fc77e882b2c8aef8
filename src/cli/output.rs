//! What commands print: text and tables for people, or JSON for scripts.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;

use super::failure::Failure;
use super::terminal::escape;

#[derive(clap::Args, Clone, Copy)]
pub struct Format {
    /// Print JSON, for scripts
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
}

impl Format {
    /// Prints `value` as JSON, or else `text`, in which others' words are already escaped.
    pub fn print(self, value: &impl Serialize, text: impl Display) -> Result<(), Failure> {
        if self.json {
            print_json(value)
        } else {
            print(text)
        }
    }

    /// Prints `value` as JSON, or else one line.
    pub fn say(self, value: &impl Serialize, sentence: &str) -> Result<(), Failure> {
        self.print(value, escape(sentence))
    }
}

pub fn print(text: impl Display) -> Result<(), Failure> {
    writeln!(io::stdout(), "{text}").map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::OutputClosed,
        _ => error.into(),
    })
}

pub fn print_json(value: &impl Serialize) -> Result<(), Failure> {
    let json = serde_json::to_string(value).map_err(io::Error::from)?;
    // JSON may hold DEL and the C1 controls as they are, and a terminal would act on them.
    let mut safe = String::with_capacity(json.len());
    for character in json.chars() {
        if character.is_control() {
            safe += &format!("\\u{:04x}", u32::from(character));
        } else {
            safe.push(character);
        }
    }
    print(safe)
}

/// Such as `1 message` and `2 messages`.
pub fn counted(count: u64, noun: &str) -> String {
    let ending = match count {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{count} {noun}{ending}")
}
