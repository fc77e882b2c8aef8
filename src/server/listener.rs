//! A listening socket.

use std::future::pending;
use std::io;
use std::net::{Shutdown, SocketAddr};
use std::time::Duration;

use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::sleep;

/// Connections that the kernel holds for us while we are busy.
const BACKLOG: u32 = 4096;

/// The pause after a failed accept, which would otherwise fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
}

impl Listener {
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = match address {
            SocketAddr::V4(_) => TcpSocket::new_v4()?,
            SocketAddr::V6(_) => TcpSocket::new_v6()?,
        };
        // A restart must not wait for the last run's connections to time out.
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let socket = socket.listen(BACKLOG)?;
        let address = socket.local_addr()?;
        Ok(Self { socket, address })
    }
}

/// A child that this process has just forked has the socket too, and would keep the port busy.
impl Drop for Listener {
    fn drop(&mut self) {
        // Some systems refuse this of a socket that listens.
        let _ = SockRef::from(&self.socket).shutdown(Shutdown::Both);
    }
}

/// Waits out errors, such as having no descriptors left. Without a listener, it waits for ever.
pub async fn accept(listener: Option<&Listener>) -> (TcpStream, SocketAddr) {
    let Some(listener) = listener else {
        return pending().await;
    };
    let mut last_error = None;
    loop {
        let accepted = listener.socket.accept().await;
        match accepted.and_then(|(stream, from)| stream.set_nodelay(true).map(|()| (stream, from)))
        {
            Ok(accepted) => return accepted,
            Err(error) if last_error.replace(error.kind()) != Some(error.kind()) => {
                tracing::warn!("cannot accept a connection: {error}");
            }
            Err(_) => {}
        }
        sleep(ACCEPT_PAUSE).await;
    }
}

#[cfg(all(test, target_os = "linux"))]
#[tokio::test]
async fn a_port_is_free_though_a_copy_of_its_socket_is_open() {
    let listener = Listener::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let _inherited = SockRef::from(&listener.socket).try_clone().unwrap();
    let address = listener.address;
    drop(listener);
    Listener::bind(address).unwrap();
}
