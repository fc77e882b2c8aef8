//! A link to PostgreSQL that can be cut, also at a chosen commit. It reads the protocol, so no TLS.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use crate::support::process::wait_for;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cut {
    /// The server never gets the COMMIT.
    BeforeCommit,
    /// The broker never gets the answer.
    AfterCommit,
    /// The broker's end is closed, and the server's stays open in its transaction.
    HalfOpen,
    /// The whole link goes silent, with the transaction open.
    Silence,
    /// The BEGIN fails, as when it is cancelled, and all that follows it arrives.
    FailedBegin,
}

#[derive(Default)]
struct State {
    /// For the next transaction that holds these bytes.
    armed: Option<(Cut, Vec<u8>)>,
    is_silent: bool,
    has_ended: bool,
    /// Connections with a lower number carry nothing any more, and are not closed either.
    first_live: usize,
    connections: Vec<[TcpStream; 2]>,
    statements: usize,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<State>>);

impl Shared {
    fn get(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }
}

impl State {
    fn silence(&mut self) {
        (self.is_silent, self.first_live) = (true, self.connections.len());
    }
}

pub struct Proxy {
    pub port: u16,
    state: Shared,
}

impl Proxy {
    pub fn to(server_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, state) = (listener.local_addr().unwrap().port(), Shared::default());
        let shared = state.clone();
        thread::spawn(move || {
            for broker in listener.incoming().flatten() {
                let mut state = shared.get();
                if state.has_ended {
                    return;
                }
                if !state.is_silent
                    && let Ok(server) = TcpStream::connect(("127.0.0.1", server_port))
                {
                    let ends = [broker, server];
                    ends.iter().for_each(|end| end.set_nodelay(true).unwrap());
                    let link = Arc::new(Link {
                        number: state.connections.len(),
                        state: shared.clone(),
                        ends: ends.each_ref().map(|end| end.try_clone().unwrap()),
                        drops_answers: AtomicBool::new(false),
                    });
                    state.connections.push(ends);
                    for carry in [Link::carry_requests, Link::carry_answers] {
                        let link = link.clone();
                        thread::spawn(move || carry(&link).inspect_err(|_| link.close()));
                    }
                }
            }
        });
        Self { port, state }
    }

    pub fn arm(&self, cut: Cut, marker: &str) {
        self.state.get().armed = Some((cut, marker.into()));
    }

    pub fn wait_for_cut(&self) {
        wait_for(|| self.state.get().armed.is_none().then_some(()));
    }

    pub fn silence(&self) {
        self.state.get().silence();
    }

    /// Those that are open carry on.
    pub fn refuse_connections(&self) {
        self.state.get().is_silent = true;
    }

    /// Lets new connections through.
    pub fn mend(&self) {
        self.state.get().is_silent = false;
    }

    /// How many prepared statements have been run.
    pub fn statements(&self) -> usize {
        self.state.get().statements
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.get().has_ended = true;
        drop(TcpStream::connect(("127.0.0.1", self.port)));
        for end in self.state.get().connections.iter().flatten() {
            let _ = end.shutdown(Shutdown::Both);
        }
    }
}

struct Link {
    number: usize,
    state: Shared,
    /// The broker's, and the server's.
    ends: [TcpStream; 2],
    drops_answers: AtomicBool,
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    part.is_empty() || bytes.windows(part.len()).any(|window| window == part)
}

/// `prefix` bytes come before its length.
fn read_message(from: &mut impl Read, prefix: usize) -> io::Result<Vec<u8>> {
    let mut message = vec![0; prefix + 4];
    from.read_exact(&mut message)?;
    let length = u32::from_be_bytes(message[prefix..].try_into().unwrap());
    message.resize(prefix + length as usize, 0);
    from.read_exact(&mut message[prefix + 4..])?;
    Ok(message)
}

impl Link {
    fn is_live(&self) -> bool {
        self.number >= self.state.get().first_live
    }

    fn close(&self) {
        if self.is_live() && !self.drops_answers.load(SeqCst) {
            self.ends
                .iter()
                .for_each(|end| drop(end.shutdown(Shutdown::Both)));
        }
    }

    fn carry_requests(&self) -> io::Result<()> {
        let (mut broker, mut server) = (io::BufReader::new(&self.ends[0]), &self.ends[1]);
        server.write_all(&read_message(&mut broker, 0)?)?;
        let (mut begin, mut commit, mut is_marked) = (None, None, false);
        loop {
            let mut message = read_message(&mut broker, 1)?;
            let mut state = self.state.get();
            is_marked |=
                (state.armed.as_ref()).is_some_and(|(_, marker)| contains(&message, marker));
            // Parse has a statement's name and text; Bind has a portal's name and a statement's.
            let mut texts = message[5..].split(|&byte| byte == 0);
            let mut cut = None;
            match (message[0], texts.next(), texts.next()) {
                (b'P', Some(name), Some(b"COMMIT")) => commit = Some(name.to_vec()),
                (b'P', Some(name), Some(sql)) if sql.starts_with(b"BEGIN") => {
                    begin = Some(name.to_vec());
                }
                (b'B', _, name) => {
                    state.statements += 1;
                    let victim = match state.armed {
                        Some((Cut::FailedBegin, _)) => &begin,
                        _ => &commit,
                    };
                    if name == victim.as_deref() && std::mem::take(&mut is_marked) {
                        cut = state.armed.take().map(|(cut, _)| cut);
                    }
                }
                _ => {}
            }
            if cut == Some(Cut::Silence) {
                state.silence();
            }
            drop(state);
            match cut {
                Some(Cut::BeforeCommit) => return Err(io::ErrorKind::ConnectionAborted.into()),
                Some(Cut::HalfOpen) => {
                    self.drops_answers.store(true, SeqCst);
                    return self.ends[0].shutdown(Shutdown::Both);
                }
                Some(Cut::AfterCommit) => self.drops_answers.store(true, SeqCst),
                Some(Cut::FailedBegin) => {
                    self.drops_answers.store(true, SeqCst);
                    // No statement has this name.
                    message[6] = b'?';
                }
                _ => {}
            }
            if !self.is_live() {
                return Ok(());
            }
            server.write_all(&message)?;
        }
    }

    fn carry_answers(&self) -> io::Result<()> {
        let (mut broker, mut server) = (&self.ends[0], io::BufReader::new(&self.ends[1]));
        loop {
            let message = read_message(&mut server, 1)?;
            if !self.drops_answers.load(SeqCst) && self.is_live() {
                broker.write_all(&message)?;
            } else if message[0] == b'C' && contains(&message, b"COMMIT") && self.is_live() {
                return broker.shutdown(Shutdown::Both);
            }
        }
    }
}
