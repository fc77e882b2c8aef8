//! A loopback proxy that can lose the broker's answers, and be cut.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use duemq::client::{Client, ClientBuilder};
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::client::{millis, soon};

#[derive(Clone, Copy, PartialEq)]
enum State {
    Whole,
    /// What the broker sends is thrown away.
    Deaf,
    /// New connections are dropped.
    Cut,
}

pub struct Cable {
    address: SocketAddr,
    state: watch::Sender<State>,
    /// Changing it ends every connection.
    cuts: watch::Sender<()>,
    attempts: Arc<AtomicUsize>,
}

impl Cable {
    pub async fn to(broker: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let cable = Self {
            address: listener.local_addr().unwrap(),
            state: watch::Sender::new(State::Whole),
            cuts: watch::Sender::new(()),
            attempts: Arc::default(),
        };
        let (state, cuts) = (cable.state.subscribe(), cable.cuts.clone());
        let attempts = cable.attempts.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                attempts.fetch_add(1, Ordering::Relaxed);
                if *state.borrow() != State::Cut {
                    tokio::spawn(relay(client, broker, state.clone(), cuts.subscribe()));
                }
            }
        });
        cable
    }

    pub fn builder(&self) -> ClientBuilder {
        Client::builder(format!("amqp://{}", self.address)).backoff(millis(5), millis(80))
    }

    pub async fn client(&self) -> Client {
        self.builder().connect().await.unwrap()
    }

    pub fn deafen(&self) {
        self.state.send_replace(State::Deaf);
    }

    pub fn cut(&self) {
        self.state.send_replace(State::Cut);
        self.cuts.send_replace(());
    }

    pub fn mend(&self) {
        self.state.send_replace(State::Whole);
    }

    pub fn attempts(&self) -> usize {
        self.attempts.load(Ordering::Relaxed)
    }

    /// Cuts, and returns once the client has noticed and tried again.
    pub async fn cut_until_noticed(&self) {
        let before = self.attempts();
        self.cut();
        let noticed = async {
            while self.attempts() == before {
                tokio::time::sleep(millis(2)).await;
            }
        };
        soon(noticed).await;
    }
}

async fn relay(
    mut client: TcpStream,
    broker: SocketAddr,
    state: watch::Receiver<State>,
    mut cuts: watch::Receiver<()>,
) -> io::Result<()> {
    let mut broker = TcpStream::connect(broker).await?;
    client.set_nodelay(true)?;
    broker.set_nodelay(true)?;
    let (mut from_client, mut to_client) = client.split();
    let (mut from_broker, mut to_broker) = broker.split();
    let answers = async {
        let mut buffer = [0; 4096];
        while let count @ 1.. = from_broker.read(&mut buffer).await? {
            if *state.borrow() == State::Whole {
                to_client.write_all(&buffer[..count]).await?;
            }
        }
        Ok(())
    };
    tokio::select! {
        biased;
        _ = cuts.changed() => Ok(()),
        result = io::copy(&mut from_client, &mut to_broker) => result.map(drop),
        result = answers => result,
    }
}
