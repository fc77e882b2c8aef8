//! Asks Linux which system account owns a TCP socket on this machine, as `ss -e` does.
//! The messages are those of sock_diag(7).

use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr};

use rustix::process::geteuid;
use socket2::{Domain, Socket, Type};
use tokio::net::TcpStream;

const AF_INET: u8 = 2;
const AF_INET6: u8 = 10;
const AF_NETLINK: i32 = 16;
const IPPROTO_TCP: u8 = 6;
const NETLINK_SOCK_DIAG: i32 = 4;
const NLMSG_ERROR: u16 = 2;
const NLM_F_REQUEST: u16 = 1;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const ALL_STATES: u32 = u32::MAX;
const NO_COOKIE: u64 = u64::MAX;
const ROOT: u32 = 0;

/// The size of `nlmsghdr`, and of that with an `inet_diag_req_v2`.
const HEADER_BYTES: usize = 16;
const REQUEST_BYTES: u32 = 72;
/// Where an answer has its type, and the fields of its `inet_diag_msg`.
const TYPE_AT: usize = 4;
const REMOTE_PORT_AT: usize = HEADER_BYTES + 6;
const UID_AT: usize = HEADER_BYTES + 64;
const INODE_AT: usize = HEADER_BYTES + 68;

/// Proof that the system says who owns a socket.
pub struct SocketOwners(());

impl SocketOwners {
    /// Tries the question on `listener`, which must be one of this process's.
    pub fn open(listener: SocketAddr) -> io::Result<Self> {
        if !cfg!(target_os = "linux") {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let unconnected = SocketAddr::new(listener.ip(), 0);
        owner(listener, unconnected).map(|_| Self(()))
    }

    /// Whether the other end of `stream` belongs to this process's account, or to root.
    pub fn is_trusted(&self, stream: &TcpStream) -> bool {
        let ask = || owner(stream.peer_addr()?, stream.local_addr()?);
        ask().is_ok_and(|uid| uid == ROOT || uid == geteuid().as_raw())
    }
}

/// The account whose socket is bound to `local` and connected to `remote`.
fn owner(local: SocketAddr, remote: SocketAddr) -> io::Result<u32> {
    let protocol = Some(NETLINK_SOCK_DIAG.into());
    let mut kernel = Socket::new(Domain::from(AF_NETLINK), Type::DGRAM, protocol)?;
    // The answer is there by the time that `send` returns.
    kernel.set_nonblocking(true)?;
    kernel.send(&request(local, remote))?;
    let mut answer = [0; 256];
    let length = kernel.read(&mut answer)?;
    let answer = &answer[..length];

    if u16::from_ne_bytes(field(answer, TYPE_AT)?) == NLMSG_ERROR {
        let code = i32::from_ne_bytes(field(answer, HEADER_BYTES)?);
        return Err(io::Error::from_raw_os_error(code.saturating_neg()));
    }
    // With no such connection, the kernel answers for a listener on the same port.
    let is_the_one = u16::from_be_bytes(field(answer, REMOTE_PORT_AT)?) == remote.port();
    let uid = u32::from_ne_bytes(field(answer, UID_AT)?);
    // What remains of a closed socket is shown as root's, whoever had it.
    let is_closed = u32::from_ne_bytes(field(answer, INODE_AT)?) == 0;
    if !is_the_one || is_closed && uid == ROOT {
        return Err(io::ErrorKind::NotFound.into());
    }
    Ok(uid)
}

fn request(local: SocketAddr, remote: SocketAddr) -> Vec<u8> {
    let [from, to] = [local, remote].map(|end| end.ip().to_canonical());
    let family = if from.is_ipv4() { AF_INET } else { AF_INET6 };
    let octets = |address| match address {
        IpAddr::V4(address) => (u128::from(address.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(address) => address.octets(),
    };
    let (sequence, sender, any_interface) = ([0; 4], [0; 4], [0; 4]);
    let parts: [&[u8]; _] = [
        &REQUEST_BYTES.to_ne_bytes(),
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &NLM_F_REQUEST.to_ne_bytes(),
        &sequence,
        &sender,
        &[family, IPPROTO_TCP, 0, 0],
        &ALL_STATES.to_ne_bytes(),
        &local.port().to_be_bytes(),
        &remote.port().to_be_bytes(),
        &octets(from),
        &octets(to),
        &any_interface,
        &NO_COOKIE.to_ne_bytes(),
    ];
    parts.concat()
}

fn field<const BYTES: usize>(answer: &[u8], at: usize) -> io::Result<[u8; BYTES]> {
    let bytes = answer.get(at..).and_then(<[u8]>::first_chunk);
    bytes.copied().ok_or(io::ErrorKind::InvalidData.into())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn the_other_end_is_found_in_each_family() {
        // Java connects to an IPv4 address from an IPv6 socket.
        for (listen, dial) in [
            ("127.0.0.1", "127.0.0.1"),
            ("127.0.0.1", "::ffff:127.0.0.1"),
            ("::ffff:127.0.0.1", "127.0.0.1"),
            ("::1", "::1"),
        ] {
            let listener = TcpListener::bind((listen, 0)).unwrap();
            let address = listener.local_addr().unwrap();
            SocketOwners::open(address).unwrap();
            let _client = TcpStream::connect((dial, address.port())).unwrap();
            let (_server, from) = listener.accept().unwrap();
            assert_eq!(owner(from, address).unwrap(), geteuid().as_raw(), "{dial}");
        }
    }

    #[test]
    fn neither_a_closed_socket_nor_a_listener_passes_for_roots_client() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        drop(TcpStream::connect(address).unwrap());
        let (_server, from) = listener.accept().unwrap();
        assert_ne!(owner(from, address).ok(), Some(ROOT));
        let unconnected = SocketAddr::new(address.ip(), 1);
        assert_eq!(owner(address, unconnected).ok(), None);
    }
}
