//! `duemq send`.

mod options;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use options::MessageOptions;
use serde_json::json;
use tokio::sync::mpsc;

use super::client::{BrokerOptions, ClientError, time_text};
use crate::api::Time;
use crate::client::{Body, Error, Pending, Producer, Receipt, Schema};

const STANDARD_INPUT: &str = "-";
const BYTE_ORDER_MARK: char = '\u{feff}';
const UNREPORTED: usize = 1000;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  duemq send reminders 'Call the bank' --after 2h --schedule-id call-bank
  duemq send reminders --cancel call-bank
  duemq send jobs report --cron '0 2 * * *' --time-zone Europe/Berlin --schedule-id nightly
  duemq send orders --lines --file orders.jsonl -p region=eu -p rush:=true")]
pub struct Arguments {
    /// A queue's name, or topic://NAME
    address: String,
    /// The message's text [default: standard input]
    #[arg(conflicts_with_all = ["file", "lines"])]
    body: Option<String>,
    /// Send this file as a message; - is standard input. Can be repeated
    #[arg(long, value_name = "PATH")]
    file: Vec<PathBuf>,
    /// Send each line that is not blank as a message
    #[arg(long)]
    lines: bool,
    /// Send bytes, and not text
    #[arg(long)]
    binary: bool,
    /// Send nothing, and cancel the pending message with this schedule id
    #[arg(long, value_name = "ID")]
    #[arg(conflicts_with_all = ["body", "file", "lines", "json", "MessageOptions"])]
    cancel: Option<String>,
    /// Number the messages under this name, so that a lost connection makes no duplicates
    #[arg(long, value_name = "NAME")]
    producer_name: Option<String>,
    /// Print a line of JSON for each message, with the broker's id and the due time
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    message: MessageOptions,
    #[command(flatten)]
    broker: BrokerOptions,
}

pub fn run(arguments: Arguments) -> Result<(), ClientError> {
    if (arguments.lines || arguments.file.len() > 1) && arguments.message.names_one_message() {
        let problem = "--schedule-id and --deduplication-id name one message, so they cannot go with --lines or several files";
        return Err(Error::Invalid(problem.into()).into());
    }
    let due_at = arguments.message.due_at();
    let due_at = due_at.map_err(|refusal| Error::Invalid(refusal.description))?;
    arguments.broker.with_client(async |client| {
        let mut producer = client.producer(&arguments.address, Schema::any());
        if let Some(name) = &arguments.producer_name {
            producer = producer.name(name);
        }
        let producer = producer.open().await?;
        if let Some(id) = &arguments.cancel {
            let cancelled = producer.cancel(id).await?;
            return cancelled
                .then_some(())
                .ok_or(ClientError::NotPending(id.clone()));
        }
        // Answers are reported while the input is still being read.
        let (pending, answers) = mpsc::channel(UNREPORTED);
        let reporting = tokio::spawn(report(answers, arguments.json));
        let sending = Sending {
            arguments: &arguments,
            due_at,
            producer,
            pending,
            count: 0,
        };
        let sent = sending.send_all().await;
        reporting.await.map_err(io::Error::from)?.and(sent)
    })
}

/// After a failure it takes no more, and still reports those that are under way.
async fn report(
    mut answers: mpsc::Receiver<Pending<Receipt>>,
    json: bool,
) -> Result<(), ClientError> {
    let mut result = Ok(());
    while let Some(answer) = answers.recv().await {
        let answer = answer.await;
        let line = match &answer {
            Ok(receipt) => json!({
                "id": receipt.id,
                "due_at": time_text(receipt.due_at),
                "duplicate": receipt.duplicate,
            }),
            Err(error) => json!({ "error": error.to_string() }),
        };
        let printed = match json {
            true => tokio::task::block_in_place(|| writeln!(io::stdout(), "{line}")),
            false => Ok(()),
        };
        result = result
            .and(answer.map_err(ClientError::from))
            .and(printed.map_err(ClientError::from));
        if result.is_err() {
            answers.close();
        }
    }
    result
}

struct Sending<'a> {
    arguments: &'a Arguments,
    due_at: Option<Time>,
    producer: Producer<Body>,
    pending: mpsc::Sender<Pending<Receipt>>,
    count: u64,
}

impl Sending<'_> {
    async fn send_all(mut self) -> Result<(), ClientError> {
        match (&self.arguments.body, &self.arguments.file[..]) {
            (Some(body), _) => match self.arguments.binary {
                true => self.send(Body::Bytes(body.clone().into())).await?,
                false => self.send(Body::Text(body.clone())).await?,
            },
            (None, []) => self.send_file(Path::new(STANDARD_INPUT)).await?,
            (None, files) => {
                for path in files {
                    if !self.pending.is_closed() {
                        self.send_file(path).await?;
                    }
                }
            }
        }
        Ok(())
    }

    async fn send_file(&mut self, path: &Path) -> Result<(), ClientError> {
        let unreadable = ClientError::unreadable(path);
        let mut input: Box<dyn BufRead> = match path == Path::new(STANDARD_INPUT) {
            true => Box::new(io::stdin().lock()),
            false => Box::new(BufReader::new(File::open(path).map_err(&unreadable)?)),
        };
        let limit = self.producer.max_message_size().unwrap_or(u64::MAX);
        let Arguments { lines, binary, .. } = *self.arguments;
        for number in 1_u64.. {
            let (mut limited, mut bytes) = (input.by_ref().take(limit), Vec::new());
            let read = match lines {
                true => limited.read_until(b'\n', &mut bytes),
                false => limited.read_to_end(&mut bytes),
            };
            let bad = |problem: String| {
                let place = if lines {
                    format!("line {number}")
                } else {
                    "it".into()
                };
                unreadable(io::Error::other(format!("{place} {problem}")))
            };
            if read.map_err(&unreadable)? as u64 == limit {
                return Err(bad(format!("is over the broker's limit of {limit} bytes")));
            }
            if lines && (bytes.is_empty() || self.pending.is_closed()) {
                break;
            }
            // Such a file would go out as one message. Among LFs, a CR may well be part of a line.
            if lines && !binary && number == 1 && !bytes.ends_with(b"\n") && bytes.contains(&b'\r')
            {
                return Err(bad(
                    "ends with CR alone; save the file with LF or CRLF".into()
                ));
            }
            if lines && bytes.pop_if(|last| *last == b'\n').is_some() && !binary {
                bytes.pop_if(|last| *last == b'\r');
            }
            let (is_blank, body) = if binary {
                (bytes.is_empty(), Body::Bytes(bytes))
            } else {
                let not_text = |_| bad("is not UTF-8; save it as that, or use --binary".into());
                let mut text = String::from_utf8(bytes).map_err(not_text)?;
                // Not only on the first line: `cat` leaves one where each file began.
                if text.starts_with(BYTE_ORDER_MARK) {
                    text.remove(0);
                }
                (text.trim().is_empty(), Body::Text(text))
            };
            if !lines {
                return self.send(body).await;
            }
            if !is_blank {
                self.send(body).await?;
            }
        }
        Ok(())
    }

    async fn send(&mut self, body: Body) -> Result<(), ClientError> {
        let message = self.producer.message().value(body);
        let message = self
            .arguments
            .message
            .apply(message, self.due_at, self.count);
        self.count += 1;
        if let Ok(slot) = self.pending.reserve().await {
            slot.send(message.send_async_with_receipt().await?);
        }
        Ok(())
    }
}
