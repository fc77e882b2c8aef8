//! TLS and logins.

use std::fs;

use duemq::client::{Client, Error, Schema, Tls};
use duemq::embedded::Broker;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

use crate::client::*;

const SHOP: &str =
    "[[user]]\nname = 'shop'\npassword = 'hunter2'\nsend = ['jobs']\nreceive = ['jobs']\n";

fn authority() -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// A certificate and its key, in PEM.
fn issue(authority: &CertifiedIssuer<'_, KeyPair>, name: &str) -> (String, String) {
    let key = KeyPair::generate().unwrap();
    let params = CertificateParams::new([name.to_owned()]).unwrap();
    (
        params.signed_by(&key, authority).unwrap().pem(),
        key.serialize_pem(),
    )
}

#[tokio::test]
async fn a_login_is_checked_and_its_password_never_shown() {
    let broker = Broker::builder().config(SHOP).start().unwrap();
    let wrong = Client::builder(broker.url())
        .login("shop", "hunter3")
        .connect()
        .await;
    assert_eq!(wrong.unwrap_err(), Error::Login);

    assert_eq!(
        Client::connect(broker.url()).await.unwrap_err(),
        Error::Login
    );

    let builder = Client::builder(format!("amqp://shop:hunter2@{}", broker.address()));
    let client = builder.clone().connect().await.unwrap();
    let producer = producer(&client, "jobs").await;
    assert!(producer.send("job").await.unwrap().id.is_some());
    let shown = format!("{builder:?} {client:?} {producer:?} {:?}", client.events());
    assert!(!shown.contains("hunter"), "{shown}");

    let forbidden = client.topic("news", Schema::text()).publish("no").await;
    assert_eq!(
        forbidden.unwrap_err().condition(),
        Some("amqp:unauthorized-access")
    );
}

#[tokio::test]
async fn tls_checks_the_broker_and_a_certificate_logs_in() {
    let (authority, folder) = (authority(), tempfile::tempdir().unwrap());
    let (certificate, key) = issue(&authority, "127.0.0.1");
    let mut config = "amqp.tls_listen = '127.0.0.1:0'\n".to_owned();
    for (name, pem) in [
        ("client_ca", authority.pem()),
        ("certificate", certificate),
        ("key", key),
    ] {
        let path = folder.path().join(name);
        fs::write(&path, pem).unwrap();
        config += &format!("tls.{name} = {path:?}\n");
    }
    let broker = Broker::builder().config(config + SHOP).start().unwrap();
    let builder = || Client::builder(broker.tls_url().unwrap());
    let trusting = Tls::default().ca(authority.pem());

    let by_password = builder().login("shop", "hunter2").tls(trusting.clone());
    let client = by_password.connect().await.unwrap();
    producer(&client, "jobs")
        .await
        .send("x".repeat(500_000))
        .await
        .unwrap();
    let (certificate, key) = issue(&authority, "shop");
    let by_certificate = builder().tls(trusting.clone().identity(certificate, key));
    let client = by_certificate.connect().await.unwrap();
    assert_eq!(drain(&client, "jobs").await, ["x".repeat(500_000)]);

    let (certificate, key) = issue(&authority, "nobody");
    let unknown = builder().tls(trusting.clone().identity(certificate, key));
    assert_eq!(unknown.connect().await.unwrap_err(), Error::Login);
    let other = Tls::default().ca(self::authority().pem());
    let error = builder()
        .login("shop", "hunter2")
        .tls(other)
        .connect()
        .await
        .unwrap_err();
    assert!(error.to_string().contains("certificate"), "{error}");
    assert!(builder().login("shop", "hunter2").connect().await.is_err());
    let in_the_clear = Client::builder(broker.url()).tls(trusting).connect().await;
    assert!(matches!(in_the_clear, Err(Error::Invalid(_))));
}
