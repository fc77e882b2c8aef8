//! Links between brokers: logins, TLS, reloads, refusals, and what operators see of them.

use std::fs;
use std::io::{self, Write};
use std::net::TcpStream;
use std::time::{Duration, SystemTime};

use duemq::api::{MessageFilter, Move, PeerInfo};
use duemq::client::admin::Admin;
use duemq::client::{Client, Producer, Schema};
use duemq::config::Config;
use tokio::time::{sleep, timeout};

use crate::replication::peer;
use crate::support::TestBroker;
use crate::support::process::Process;

const PATIENCE: Duration = Duration::from_secs(60);
const SUBSCRIBED: &str = "[[queue]]\nname = 'a::s'\n[[queue]]\nname = 'b::s'\n";
const ALL_TO_US: &str = "[[topic]]\nname = '#'\nreplicate_to = ['us']\n";

fn config(name: &str, more: &str) -> String {
    format!("name = '{name}'\n{more}\n{SUBSCRIBED}")
}

fn start(name: &str, more: &str) -> TestBroker {
    TestBroker::start(&config(name, more))
}

fn to_us(us: &TestBroker, login: &str) -> String {
    peer("us", login, us.address()) + ALL_TO_US
}

async fn producer(url: &str, topic: &str) -> Producer<String> {
    let client = Client::connect(url).await.unwrap();
    let producer = client.producer(format!("topic://{topic}"), Schema::text());
    producer.open().await.unwrap()
}

async fn publish(broker: &TestBroker, topic: &str, texts: &[&str]) {
    let producer = producer(&broker.url(), topic).await;
    for text in texts {
        producer.message().value(*text).send().await.unwrap();
    }
}

/// Expects these to be the next messages of a topic's subscription.
async fn expect(url: &str, topic: &str, texts: &[&str]) {
    let client = Client::connect(url).await.unwrap();
    let subscription = client.queue(format!("{topic}::s"), Schema::<String>::text());
    let mut consumer = subscription.consumer().open().await.unwrap();
    for text in texts {
        let delivery = timeout(PATIENCE, consumer.receive()).await.unwrap();
        assert!(
            delivery.unwrap().accept().value().unwrap() == *text,
            "{text:.20}"
        );
    }
    consumer.close().await;
}

fn admin(broker: &TestBroker) -> Admin {
    Admin::new(&broker.http_url()).unwrap()
}

fn metrics(broker: &TestBroker) -> String {
    let mut stream = TcpStream::connect(broker.http_address()).unwrap();
    let request = b"GET /metrics HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n";
    stream.write_all(request).unwrap();
    io::read_to_string(stream).unwrap()
}

/// Waits until the first peer is like this.
async fn status(broker: &TestBroker, is_wanted: impl Fn(&PeerInfo) -> bool) -> PeerInfo {
    let (admin, mut last) = (admin(broker), None);
    let seen = timeout(PATIENCE, async {
        while !last.as_ref().is_some_and(&is_wanted) {
            sleep(Duration::from_millis(10)).await;
            last = admin.overview().await.unwrap().peers.into_iter().next();
        }
    });
    assert!(seen.await.is_ok(), "{last:?}");
    last.unwrap()
}

async fn failing_with(broker: &TestBroker, words: &str) -> PeerInfo {
    let says_it = |it: &PeerInfo| it.error.as_ref().is_some_and(|error| error.contains(words));
    status(broker, says_it).await
}

async fn caught_up(broker: &TestBroker) {
    let is_well = |it: &PeerInfo| it.connected && it.backlog == 0 && it.error.is_none();
    status(broker, is_well).await;
}

#[tokio::test]
async fn the_clients_options_choose_the_clusters() {
    let (us, ap) = (start("us", ""), start("ap", ""));
    let eu = start("eu", &(peer("ap", "", ap.address()) + &to_us(&us, "")));
    let producer = producer(&eu.url(), "a").await;
    let message = |text: &str| producer.message().value(text);
    let large = "x".repeat(3 << 20);
    message(&large).send().await.unwrap();
    message("local").disable_replication().send().await.unwrap();
    let narrowed = message("ap").replication_clusters(["ap"]);
    narrowed.send().await.unwrap();
    let unknown = message("lost").replication_clusters(["mars"]);
    let refusal = unknown.send().await.unwrap_err().to_string();
    assert!(refusal.contains("mars"), "{refusal}");
    let widened = message("both").replication_clusters(["us", "ap"]);
    widened.send().await.unwrap();

    expect(&eu.url(), "a", &[&large, "local", "ap", "both"]).await;
    expect(&us.url(), "a", &[&large, "both"]).await;
    expect(&ap.url(), "a", &["ap", "both"]).await;
}

#[tokio::test]
async fn a_scheduled_message_fires_when_its_first_broker_is_gone() {
    let us = start("us", "");
    let mut eu = start("eu", &to_us(&us, ""));
    let producer = producer(&eu.url(), "a").await;
    let due = SystemTime::now() + Duration::from_secs(1);
    let hour = Duration::from_secs(3600);
    let cancelled = producer.message().value("cancelled").schedule_id("id");
    cancelled.deliver_after(hour).send().await.unwrap();
    let kept = producer.message().value("kept").deliver_at(due);
    kept.send().await.unwrap();
    caught_up(&eu).await;
    admin(&eu).cancel_schedule_id("a", "id").await.unwrap();
    caught_up(&eu).await;
    eu.stop();

    expect(&us.url(), "a", &["kept"]).await;
    assert!(SystemTime::now() >= due);
    assert_eq!(admin(&us).overview().await.unwrap().scheduled, 0);
}

#[tokio::test]
async fn a_full_topic_holds_up_only_itself_and_loses_nothing() {
    let us = start("us", "[[topic]]\nname = 'a'\nmax_size = 2");
    let eu = start("eu", &to_us(&us, ""));
    let texts = ["1", "2", "3", "4", "5", "6", "7"];
    publish(&eu, "a", &texts).await;
    assert!(failing_with(&eu, "\"a\" is full").await.connected);
    publish(&eu, "b", &["other"]).await;
    expect(&us.url(), "b", &["other"]).await;

    expect(&us.url(), "a", &texts).await;
    caught_up(&eu).await;
}

#[tokio::test]
async fn a_message_that_a_peer_refuses_waits_for_an_operator() {
    let us = start("us", "[[topic]]\nname = 'a'\nmax_message_size = 1000");
    let eu = start("eu", &format!("{}[[queue]]\nname = 'kept'", to_us(&us, "")));
    publish(&eu, "a", &["1", &"x".repeat(2000), "2"]).await;
    failing_with(&eu, "max_message_size").await;
    status(&eu, |it| it.backlog == 2 && it.lag_ms > 0).await;

    let metrics = metrics(&eu);
    assert!(metrics.contains("duemq_peer_backlog{peer=\"us\"} 2"));
    assert!(metrics.contains("duemq_peer_failing{peer=\"us\"} 1"));
    let folder = tempfile::tempdir().unwrap();
    let arguments = format!("status --url {}", eu.http_url());
    let shown = Process::start(folder.path(), &arguments).wait().output();
    assert!(shown.contains("BACKLOG") && shown.contains("max_message_size"));

    let admin = admin(&eu);
    admin.pause("$peer.us.a").await.unwrap();
    while admin.address("$peer.us.a").await.unwrap().info.unsettled > 0 {}
    let first = Move {
        to: "kept".into(),
        filter: MessageFilter {
            limit: Some(1),
            ..MessageFilter::default()
        },
    };
    let job = admin.move_messages("$peer.us.a", &first).await.unwrap();
    assert_eq!(admin.finish(job, |_| {}).await.unwrap().affected, 1);
    admin.resume("$peer.us.a").await.unwrap();
    expect(&us.url(), "a", &["1", "2"]).await;
    caught_up(&eu).await;
}

#[tokio::test]
async fn a_url_that_leads_to_another_broker_or_back_sends_nothing() {
    let (us, ap) = (start("us", ""), start("ap", ""));
    let mut eu = start("eu", &to_us(&ap, ""));
    publish(&eu, "a", &["1"]).await;
    failing_with(&eu, "name is \"ap\", and not \"us\"").await;
    eu.reload(&config("eu", &to_us(&eu, ""))).unwrap();
    failing_with(&eu, "name is \"eu\", and not \"us\"").await;
    eu.reload(&config("eu", &to_us(&us, ""))).unwrap();
    expect(&us.url(), "a", &["1"]).await;
    caught_up(&eu).await;
    assert_eq!(admin(&ap).overview().await.unwrap().counters.published, 0);
}

#[tokio::test]
async fn peers_come_and_go_by_reload_and_a_backlog_outlasts_its_peer() {
    let mut us = start("us", "");
    let mut eu = start("eu", "");
    publish(&eu, "a", &["before"]).await;
    eu.reload(&config("eu", &to_us(&us, ""))).unwrap();
    publish(&eu, "a", &["1"]).await;
    expect(&us.url(), "a", &["1"]).await;
    caught_up(&eu).await;

    let dead_end = crate::replication::wire::Wire::new();
    let unreachable = peer("us", "", dead_end.address) + ALL_TO_US;
    eu.reload(&config("eu", &unreachable)).unwrap();
    assert!(!failing_with(&eu, "cannot connect").await.connected);
    publish(&eu, "a", &["2"]).await;
    eu.reload(&config("eu", "")).unwrap();
    publish(&eu, "a", &["meanwhile"]).await;
    eu.restart();
    us.restart();
    let removed = failing_with(&eu, "no such [[peer]]").await;
    assert_eq!((removed.host, removed.backlog), (None, 1));

    eu.reload(&config("eu", &to_us(&us, ""))).unwrap();
    publish(&eu, "a", &["3"]).await;
    expect(&us.url(), "a", &["2", "3"]).await;
}

#[tokio::test]
async fn a_peer_needs_a_trusted_certificate_its_password_and_its_rights() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: String| {
        fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name).display().to_string()
    };
    let [own, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".into()]));
    let (own, other) = (own.unwrap(), write("other", other.unwrap().cert.pem()));
    let certificate = write("certificate", own.cert.pem());
    let key = write("key", own.signing_key.serialize_pem());
    let receiving = |rights: &str| {
        let settings = format!(
            "amqp.tls_listen = '127.0.0.1:0'\ntls.certificate = '{certificate}'\ntls.key = '{key}'\n\
             [[user]]\nname = 'reader'\npassword = 'r'\nreceive = ['#']\n\
             [[user]]\nname = 'eu'\npassword = 's3cret'\n{rights}"
        );
        config("us", &settings)
    };
    let mut us = TestBroker::start(&receiving("send = ['a']"));
    let address = us.tls_address();
    let sending = |password: &str, ca: &str| {
        let url = format!("amqps://eu:{password}@{address}");
        let peer = format!("[[peer]]\nname = 'us'\nurl = '{url}'\nca = '{ca}'\n{ALL_TO_US}");
        config("eu", &peer)
    };
    let mut eu = TestBroker::start(&sending("s3cret", &other));
    publish(&eu, "a", &["1"]).await;

    let mut seen = vec![failing_with(&eu, "certificate").await];
    eu.reload(&sending("s3cret2", &certificate)).unwrap();
    seen.push(failing_with(&eu, "refused the login").await);
    eu.reload(&sending("s3cret", &certificate)).unwrap();
    seen.push(failing_with(&eu, "peer = true").await);
    us.reload(&receiving("peer = true")).unwrap();
    seen.push(failing_with(&eu, "may not send to").await);
    us.reload(&receiving("peer = true\nsend = ['a']")).unwrap();
    let reader = format!("amqp://reader:r@{}", us.address());
    expect(&reader, "a", &["1"]).await;

    us.reload(&receiving("send = ['a']")).unwrap();
    seen.push(failing_with(&eu, "peer = true").await);
    let unreadable = eu.reload(&sending("s3cret", &key)).unwrap_err();
    let settings = Config::from_toml(&sending("s3cret", &certificate)).unwrap();
    let all = format!("{seen:?} {unreadable} {settings:?}");
    assert!(
        all.contains("not a certificate") && !all.contains("s3cret"),
        "{all}"
    );
}

#[test]
fn bad_settings_are_named_and_no_url_is_quoted() {
    let us = "[[peer]]\nname = 'us'\nurl = 'amqp://eu:s3cret@127.0.0.1'\n";
    for (text, words) in [
        (format!("name = 'us'\n{us}"), "own `name`"),
        (format!("{us}{us}"), "two [[peer]] entries"),
        (format!("{us}ca = 'ca.crt'"), "needs an amqps://"),
        (us.replace("amqp:", "http:"), "must have the form"),
        (us.replace("'us'", "'u.s'"), "letters, digits"),
        (ALL_TO_US.into(), "no such [[peer]]"),
        ("[[queue]]\nname = '$peer.us.a'".into(), "reserved"),
    ] {
        let error = Config::from_toml(&text).unwrap_err().to_string();
        assert!(
            error.contains(words) && !error.contains("s3cret"),
            "{error}"
        );
    }
}
