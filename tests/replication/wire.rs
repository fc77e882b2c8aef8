//! A loopback proxy that gives a broker one address across its restarts, and can be cut.

use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

#[derive(Default)]
struct State {
    broker: Option<SocketAddr>,
    streams: Vec<TcpStream>,
}

pub struct Wire {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl Wire {
    /// It leads nowhere yet.
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let wire = Self {
            address: listener.local_addr().unwrap(),
            state: Arc::default(),
        };
        let state = wire.state.clone();
        thread::spawn(move || {
            for caller in listener.incoming().flatten() {
                let _ = state.lock().unwrap().join(caller);
            }
        });
        wire
    }

    /// Ends every connection. New ones go to `broker`, or are dropped.
    pub fn lead_to(&self, broker: Option<SocketAddr>) {
        let mut state = self.state.lock().unwrap();
        state.broker = broker;
        for stream in state.streams.drain(..) {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }
}

impl State {
    fn join(&mut self, caller: TcpStream) -> io::Result<()> {
        let broker = TcpStream::connect(self.broker.ok_or(io::ErrorKind::NotConnected)?)?;
        for (from, to) in [(&caller, &broker), (&broker, &caller)] {
            let (mut from, mut to) = (from.try_clone()?, to.try_clone()?);
            to.set_nodelay(true)?;
            thread::spawn(move || {
                let _ = io::copy(&mut from, &mut to);
                to.shutdown(Shutdown::Both)
            });
        }
        self.streams.extend([caller, broker]);
        Ok(())
    }
}
