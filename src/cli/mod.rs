//! The `duemq` command.

mod bench;
mod client;
mod receive;
mod send;
mod serve;
mod terminal;
mod url;

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// An AMQP 1.0 broker that delivers messages on time.
#[derive(Parser)]
#[command(name = "duemq", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the broker
    Serve(serve::Arguments),
    /// Send one message, now or for later
    Send(send::Arguments),
    /// Print messages as they arrive, and accept them
    Receive(receive::Arguments),
    /// Put load on any AMQP 1.0 broker, check what comes back, and report rates
    Bench(bench::Arguments),
}

/// Runs the command in the process's arguments.
pub fn main() -> ExitCode {
    match run(Arguments::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // An error can quote a remote peer, and there is nowhere to report a failed write.
            let sentence = terminal::escape(&error.to_string());
            let _ = writeln!(io::stderr(), "error: {sentence}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<(), Box<dyn Error>> {
    match command {
        Command::Serve(arguments) => serve::run(arguments)?,
        Command::Send(arguments) => send::run(arguments)?,
        Command::Receive(arguments) => receive::run(arguments)?,
        Command::Bench(arguments) => bench::run(arguments)?,
    }
    Ok(())
}
