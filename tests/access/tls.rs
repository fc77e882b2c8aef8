//! TLS on both listeners, with and without client certificates.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tempfile::TempDir;

use crate::access::clients::*;
use crate::support::TestBroker;
use crate::support::process::Process;
use crate::support::raw::*;

type Stream = StreamOwned<ClientConnection, TcpStream>;

/// An authority, and a folder with its certificate and one that it gave the broker.
struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = Self {
            issuer: CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap(),
            folder: tempfile::tempdir().unwrap(),
        };
        let (certificate, key) = authority.issue("localhost");
        authority.write("ca", &authority.issuer.pem());
        authority.write("certificate", &certificate.pem());
        authority.write("key", &key.serialize_pem());
        authority
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.folder.path().join(name), text).unwrap();
    }

    fn issue(&self, name: &str) -> (rcgen::Certificate, KeyPair) {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new([name.to_owned()]).unwrap();
        (params.signed_by(&key, &self.issuer).unwrap(), key)
    }

    fn settings(&self, more: &str) -> String {
        let (folder, shop) = (self.folder.path().display(), user("shop", "admin = true"));
        format!(
            "amqp.tls_listen = 'localhost:0'\nhttp.tls = true\n{more}\n\
             tls.certificate = '{folder}/certificate'\ntls.key = '{folder}/key'\n\
             tls.client_ca = '{folder}/ca'\n{shop}\
             [[user]]\nname = 'robot'\nsend = ['q']\nreceive = ['q']"
        )
    }

    /// A client that trusts this authority, and may have a certificate from some authority.
    fn dial(&self, address: SocketAddr, identity: Option<(&Self, &str)>) -> Stream {
        let mut roots = RootCertStore::empty();
        roots.add(self.issuer.der().clone()).unwrap();
        #[expect(deprecated, reason = "there is only one provider to choose")]
        let builder = ClientConfig::builder().with_root_certificates(roots);
        let config = match identity.map(|(authority, name)| authority.issue(name)) {
            None => builder.with_no_client_auth(),
            Some((certificate, key)) => {
                let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
                builder
                    .with_client_auth_cert(vec![certificate.into()], key)
                    .unwrap()
            }
        };
        let connection = ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap());
        StreamOwned::new(connection.unwrap(), socket(address))
    }
}

/// Under TLS 1.3 a client learns that it is refused only when it reads.
fn exchange(mut stream: Stream) -> io::Result<()> {
    stream.write_all(&duemq::amqp::frame::SASL_HEADER)?;
    stream.read_exact(&mut [0; 8])
}

#[test]
fn files_that_windows_saved_and_cat_joined_are_read_whole() {
    let (authority, other) = (Authority::new(), Authority::new());
    let saved = |authority: &Authority, name| {
        let text = fs::read_to_string(authority.folder.path().join(name)).unwrap();
        format!("\u{feff}{}", text.replace('\n', "\r\n"))
    };
    for name in ["certificate", "key"] {
        authority.write(name, &saved(&authority, name));
    }
    authority.write("ca", &(saved(&authority, "ca") + &saved(&other, "ca")));
    let broker = TestBroker::start(&authority.settings("tls.require_client_certificate = true"));
    for issuer in [&authority, &other] {
        exchange(authority.dial(broker.tls_address(), Some((issuer, "robot")))).unwrap();
    }
}

#[test]
fn under_https_a_page_without_tls_is_another_origin() {
    let authority = Authority::new();
    let broker = TestBroker::start(&authority.settings(""));
    for (origin, expected) in [("https://localhost", 404), ("http://localhost", 403)] {
        let headers = [&*basic("shop", "pohs"), &format!("Origin: {origin}")];
        let https = authority.dial(broker.http_address(), None);
        assert_eq!(get(https, NOWHERE, &headers).0, expected, "{origin}");
    }
}

#[test]
fn under_https_only_a_programs_websocket_may_name_an_origin_without_tls() {
    let authority = Authority::new();
    let broker = TestBroker::start(&authority.settings(""));
    let (login, key) = (basic("shop", "pohs"), "Sec-WebSocket-Key: AAAA");
    for (origin, agent, expected) in [
        ("Origin: http://localhost", "Accept: */*", 404),
        ("Origin: http://localhost", "User-Agent: Mozilla/5.0", 403),
        ("Origin: http://other.example", "Accept: */*", 403),
    ] {
        let https = authority.dial(broker.http_address(), None);
        let (status, _) = get(https, NOWHERE, &[&login, key, origin, agent]);
        assert_eq!(status, expected, "{origin}, {agent}");
    }
}

#[test]
fn passwords_work_over_every_transport_at_once() {
    let authority = Authority::new();
    let broker = TestBroker::start(&authority.settings(""));
    let https = || authority.dial(broker.http_address(), None);
    connect(&broker, "shop").round_trip();
    let amqps = Client::over(authority.dial(broker.tls_address(), None));
    amqps.log_in("shop").round_trip();
    websocket(https()).log_in("shop").round_trip();
    assert_eq!(get(https(), NOWHERE, &[]).0, 401);
    let headers = [&basic("shop", "pohs"), "Host: any.example"];
    assert_eq!(get(https(), NOWHERE, &headers).0, 404);
}

#[test]
fn bench_runs_over_tls_and_over_a_websocket() {
    let authority = Authority::new();
    let broker = TestBroker::start(&authority.settings(""));
    for (address, option) in [
        (broker.tls_address(), ""),
        (broker.http_address(), "--websocket"),
    ] {
        let url = format!("amqps://shop:pohs@localhost:{}", address.port());
        let arguments = format!("bench --count 20 --size 300000 --ca ca --url {url} {option}");
        let output = Process::start(authority.folder.path(), &arguments)
            .wait()
            .output();
        assert!(output.contains("received 20 in"), "{output}");
    }
}

#[test]
fn a_certificate_logs_in_the_user_that_it_names_and_no_other() {
    let authority = Authority::new();
    let mut broker = TestBroker::start(&authority.settings(""));
    let dial = |address, name| authority.dial(address, Some((&authority, name)));
    for (name, acting_as, offer) in [
        ("robot", "shop", &["EXTERNAL", "PLAIN"][..]),
        ("nobody", "", &["PLAIN"]),
    ] {
        let mut client = Client::over(dial(broker.tls_address(), name));
        assert_eq!(client.mechanisms(), offer);
        assert!(!client.choose("EXTERNAL", acting_as));
    }
    assert_eq!(
        get(dial(broker.http_address(), "robot"), NOWHERE, &[]).0,
        404
    );
    assert_eq!(
        get(dial(broker.http_address(), "nobody"), NOWHERE, &[]).0,
        401
    );

    let mut robot = websocket(dial(broker.http_address(), "robot"));
    robot.mechanisms();
    assert!(robot.choose("EXTERNAL", ""));
    let mut robot = robot.start(open("test"), begin());
    robot.perform(&sender(0, "other"));
    assert_eq!(robot.refusal(), UNAUTHORIZED);
    broker
        .reload(&authority.settings("").replace("robot", "other"))
        .unwrap();
    assert_eq!(robot.closure(), UNAUTHORIZED);
}

#[test]
fn a_required_certificate_must_come_from_the_authority() {
    let (ours, other) = (Authority::new(), Authority::new());
    let broker = TestBroker::start(&ours.settings("tls.require_client_certificate = true"));
    let connects = |identity| exchange(ours.dial(broker.tls_address(), identity)).is_ok();
    assert!(connects(Some((&ours, "robot"))));
    assert!(!connects(Some((&other, "robot"))));
    assert!(!connects(None));
}

#[test]
fn a_handshake_that_never_comes_is_cut_off() {
    let authority = Authority::new();
    let broker = TestBroker::start(&authority.settings("limits.handshake_timeout = '50ms'"));
    for address in [broker.tls_address(), broker.http_address()] {
        assert_eq!(socket(address).read(&mut [0]).unwrap(), 0);
    }
}

#[test]
fn a_reload_takes_good_certificates_and_changes_nothing_for_bad_ones() {
    let (old, new) = (Authority::new(), Authority::new());
    let mut broker = TestBroker::start(&old.settings(""));
    let address = broker.tls_address();
    let mut client = Client::over(old.dial(address, None)).log_in("shop");
    broker.reload(&new.settings("")).unwrap();
    assert!(exchange(old.dial(address, None)).is_err());

    let other_key = KeyPair::generate().unwrap().serialize_pem();
    for (file, text, cause) in [
        ("key", &*other_key, "not the certificate's key"),
        ("key", "-----BEGIN secret", "no unencrypted private key"),
        ("certificate", "", "no certificates"),
    ] {
        old.write(file, text);
        let error = broker.reload(&old.settings("").replace("shop", "other"));
        let error = error.unwrap_err().to_string();
        assert!(
            error.contains(cause) && !error.contains("secret"),
            "{error}"
        );
    }
    exchange(new.dial(address, None)).unwrap();
    client.round_trip();
}
