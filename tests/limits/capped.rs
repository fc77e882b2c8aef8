//! A broker with little memory, and a client that uses it properly all the while.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use fe2o3_amqp_types::definitions::Error;
use fe2o3_amqp_types::messaging::DeliveryState;
use fe2o3_amqp_types::performatives::{Flow, Performative, Transfer};
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tempfile::TempDir;

use crate::access::clients::socket;
use crate::support::ledger::{self, Ledger};
use crate::support::process::{Process, binary, wait_for};
use crate::support::raw::*;

pub const MIB: usize = 1 << 20;
pub const OVER_LIMIT: &str = "amqp:resource-limit-exceeded";

pub struct Capped {
    pub amqp: SocketAddr,
    pub tls: SocketAddr,
    pub http: SocketAddr,
    certificate: CertificateDer<'static>,
    memory: usize,
    good: Arc<Progress>,
    thread: JoinHandle<Ledger>,
    process: Process,
    _folder: TempDir,
}

#[derive(Default)]
struct Progress {
    rounds: AtomicU64,
    must_stop: AtomicBool,
}

impl Capped {
    pub fn start(toml: &str) -> Self {
        Self::within(128 * MIB, "", toml)
    }

    /// The broker's resident memory must stay under `memory`. The kernel's cap is higher, since
    /// it counts what is reserved and never touched. `setup` is `sh` commands.
    pub fn within(memory: usize, setup: &str, toml: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let issued = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        let listeners = "amqp = { listen = '127.0.0.1:0', tls_listen = '127.0.0.1:0' }
            http.listen = '127.0.0.1:0'
            tls = { certificate = 'certificate', key = 'key' }";
        for (name, text) in [
            ("certificate", issued.cert.pem()),
            ("key", issued.signing_key.serialize_pem()),
            ("broker.toml", format!("{listeners}\n{toml}")),
        ] {
            fs::write(folder.path().join(name), text).unwrap();
        }
        let cap = (2 * memory + 256 * MIB) / 1024;
        let script = format!("set -e; ulimit -d {cap}; {setup} exec \"$0\" serve");
        let process = Process::spawn(
            Command::new("/bin/sh")
                .args(["-c", &script])
                .arg(binary())
                .current_dir(&folder)
                .env_clear(),
        );
        let [amqp, tls, http] = ["amqp", "amqps", "http"].map(|scheme| {
            wait_for(|| {
                let log = fs::read_to_string(&process.stderr).unwrap();
                assert!(!log.contains("error"), "{log}");
                let (_, rest) = log.split_once(&format!("listening on {scheme}://"))?;
                rest.split_once('\n')?.0.parse().ok()
            })
        });
        let good = Arc::<Progress>::default();
        let progress = good.clone();
        let broker = Self {
            amqp,
            tls,
            http,
            certificate: issued.cert.der().clone(),
            memory,
            good,
            thread: thread::spawn(move || behave(amqp, &progress)),
            process,
            _folder: folder,
        };
        broker.still_serves();
        broker
    }

    pub fn connect(&self) -> Client {
        connect(self.amqp)
    }

    pub fn dial_tls(&self) -> Client<StreamOwned<ClientConnection, TcpStream>> {
        let mut roots = RootCertStore::empty();
        roots.add(self.certificate.clone()).unwrap();
        #[expect(deprecated, reason = "there is only one provider to choose")]
        let config = ClientConfig::builder().with_root_certificates(roots);
        let (config, name) = (config.with_no_client_auth(), "localhost".try_into());
        let connection = ClientConnection::new(config.into(), name.unwrap()).unwrap();
        Client::over(StreamOwned::new(connection, socket(self.tls)))
    }

    /// Waits until the good client has sent and received another message.
    #[track_caller]
    pub fn still_serves(&self) {
        let goal = self.good.rounds.load(Relaxed) + 2;
        wait_for(|| {
            assert!(
                !self.thread.is_finished(),
                "the good client failed: {}",
                self.log()
            );
            (self.good.rounds.load(Relaxed) >= goal).then_some(())
        });
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.process.stderr).unwrap()
    }

    /// A size in `/proc/PID/status`, in bytes.
    pub fn status(&self, field: &str) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.child.id()));
        let status = status.unwrap();
        let mut words = status.split_once(field).unwrap().1.split_whitespace();
        words.nth(1).unwrap().parse::<usize>().unwrap() * 1024
    }

    #[track_caller]
    pub fn finish(self) {
        self.still_serves();
        let (peak, log) = (self.status("VmHWM"), self.log());
        println!("peak memory: {} MiB", peak / MIB);
        // The program's own pages say nothing of a limit, and a debug build has many.
        let data = peak.saturating_sub(self.status("RssFile"));
        assert!(data < self.memory, "the broker took {} MiB", data / MIB);
        assert!(!log.contains("panicked"), "{log}");
        self.good.must_stop.store(true, Relaxed);
        self.thread.join().unwrap().verify("the good client");
    }
}

fn connect(address: SocketAddr) -> Client {
    let client = Client::connect(address);
    let patience = Some(Duration::from_secs(120));
    client.transport.set_read_timeout(patience).unwrap();
    client.transport.set_write_timeout(patience).unwrap();
    client
}

fn behave(address: SocketAddr, progress: &Progress) -> Ledger {
    let mut ledger = Ledger::default();
    ledger.declare("good", ledger::Stream::default());
    let mut client = connect(address);
    client.producer(0, "good");
    client.consumer(1, "good", 0);
    for id in (0..).take_while(|_| !progress.must_stop.load(Relaxed)) {
        let message = numbered(id, 100);
        note_sent(&mut ledger, "good", id, &message);
        client.publish(0, &message);
        ledger.accepted(id, 0);
        client.catch_up();
        client.perform(&client.credit(1, id as u32, 1));
        client.take_into(&mut ledger, "good", message.len());
        progress.rounds.fetch_add(1, Relaxed);
        thread::sleep(Duration::from_millis(10));
    }
    ledger
}

/// A message of `size` bytes in all, which ends with its id.
pub fn numbered(id: u64, size: usize) -> Vec<u8> {
    let overhead = data(vec![0; size]).len() - size;
    let mut body = vec![id as u8; size - overhead - 8];
    body.extend(id.to_be_bytes());
    data(body)
}

pub fn note_sent(ledger: &mut Ledger, stream: &str, id: u64, message: &[u8]) {
    let message = ledger::Message {
        streams: vec![stream.into()],
        digest: ledger::digest(message),
        producer: id,
        ..ledger::Message::default()
    };
    ledger.sent(id, message, 0);
}

impl<T: Transport> Client<T> {
    /// Passes over all that the broker has said so far.
    pub fn catch_up(&mut self) {
        self.perform(&Flow {
            echo: true,
            ..self.window()
        });
        while !matches!(self.next().unwrap(), Performative::Flow(it) if it.handle.is_none()) {}
    }

    /// Receives and accepts a [`numbered`] message.
    pub fn take_into(&mut self, ledger: &mut Ledger, stream: &str, size: usize) {
        let (delivery, message) = self.delivery();
        let seen = ledger.delivered(ledger::Delivery {
            stream: stream.into(),
            id: u64::from_be_bytes(*message.last_chunk().unwrap()),
            digest: ledger::digest(&message[message.len() - size..]),
            ..ledger::Delivery::default()
        });
        ledger.acknowledged(seen, None);
        self.perform(&settle(delivery, delivery, accepted()));
    }

    /// Sends a message in frames of half a MiB, or with `more` only its beginning.
    pub fn send_frames(&mut self, handle: u32, message: &[u8], more: bool) {
        let first = Transfer {
            more: true,
            ..self.transfer(handle)
        };
        self.perform(&first);
        self.send_rest(handle, message, more);
    }

    pub fn send_rest(&mut self, handle: u32, rest: &[u8], more: bool) {
        for chunk in rest.chunks(MIB / 2) {
            self.perform_with(
                &Transfer {
                    more: true,
                    ..continuation(handle)
                },
                chunk,
            );
        }
        self.perform(&Transfer {
            more,
            ..continuation(handle)
        });
    }

    /// Reads on to the first error, which must have this condition and contain these words.
    #[track_caller]
    pub fn is_told(&mut self, expected: &str, words: &str) {
        let error = std::iter::from_fn(|| self.next()).find_map(error_in);
        let text = format!("{error:?}");
        assert_eq!(condition(error), expected, "{text}");
        assert!(text.contains(words), "{text}");
    }
}

fn error_in(performative: Performative) -> Option<Error> {
    match performative {
        Performative::Close(it) => it.error,
        Performative::End(it) => it.error,
        Performative::Detach(it) => it.error,
        Performative::Disposition(it) => match it.state? {
            DeliveryState::Rejected(rejected) => rejected.error,
            _ => None,
        },
        _ => None,
    }
}
