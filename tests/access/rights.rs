//! Every route to an address, against a user without the right.

use fe2o3_amqp_types::messaging::{
    ApplicationProperties, DeliveryState, Properties, Source, TerminusDurability,
};
use fe2o3_amqp_types::performatives::{Attach, Transfer};
use fe2o3_amqp_types::transaction::{Declare, Discharge, TransactionId};

use crate::access::clients::*;
use crate::expect;
use crate::support::TestBroker;
use crate::support::raw::*;

fn broker() -> TestBroker {
    let rights = "send = ['mine.#', 'drop']\n\
                  receive = ['mine.#', 'feed', 'one.*', '#.eu', 'prices::audit']";
    let everything = "send = ['#']\nreceive = ['#']";
    TestBroker::start(&(user("shop", rights) + &user("bank", everything)))
}

fn with_property(name: &str, value: &str) -> Vec<u8> {
    let properties = ApplicationProperties::builder().insert(name, value);
    [encode(&properties.build()), data("x")].concat()
}

fn with_source(handle: u32, source: Source) -> Attach {
    Attach {
        source: Some(Box::new(source)),
        ..receiver(handle, "")
    }
}

fn subscriber(handle: u32, topic: &str, capabilities: &[&str]) -> Attach {
    let source = Source {
        durable: TerminusDurability::UnsettledState,
        capabilities: symbols(capabilities),
        ..Source::builder().address(topic).build()
    };
    Attach {
        name: format!("jms|{handle}"),
        ..with_source(handle, source)
    }
}

impl Client {
    pub fn relay(&mut self, handle: u32) {
        self.producer(handle, "");
    }

    /// Sends a message on link 0 in a new transaction, whose coordinator is link 1.
    pub fn send_in_transaction(&mut self, message: &[u8]) -> TransactionId {
        self.perform(&coordinator(1));
        expect!(self, Attach);
        self.send_message(1, &value(&Declare::new(None)));
        let DeliveryState::Declared(declared) = self.outcome() else {
            panic!("nothing was declared");
        };
        let transfer = Transfer {
            state: Some(within(&declared.txn_id, false)),
            ..self.transfer(0)
        };
        self.perform_with(&transfer, message);
        self.outcome();
        declared.txn_id
    }

    pub fn fails_to_commit(&mut self, txn_id: TransactionId) {
        self.send_message(1, &value(&Discharge { txn_id, fail: None }));
        assert_eq!(self.rejection(), "amqp:transaction:rollback");
    }
}

fn address_names(broker: &TestBroker) -> Vec<String> {
    broker.query("SELECT name FROM addresses")
}

#[test]
fn no_spelling_reaches_or_creates_anothers_address() {
    let mut broker = broker();
    let (mut bank, mut shop) = (connect(&broker, "bank"), connect(&broker, "shop"));
    bank.producer(0, "vault");
    shop.relay(0);
    let mut handles = 1..;
    for name in [
        "vault",
        "new",
        "vault.dlq",
        "vault::x",
        "vault::x.dlq",
        "miner",
    ] {
        for prefix in ["", "queue://", "queue:", "/queues/", "topic://", "topic:"] {
            let address = format!("{prefix}{name}");
            for attach in [sender, receiver] {
                shop.perform(&attach(handles.next().unwrap(), &address));
                assert_eq!(shop.refusal(), UNAUTHORIZED, "{address}");
            }
            shop.send_message(0, &addressed(&address));
            assert_eq!(shop.rejection(), UNAUTHORIZED, "{address}");
        }
    }
    drop((bank, shop));
    broker.stop();
    assert_eq!(address_names(&broker), ["vault"]);
}

#[test]
fn each_address_needs_the_right_for_its_direction() {
    let broker = broker();
    let mut shop = connect(&broker, "shop");
    shop.relay(0);
    for (address, may_send) in [
        ("mine.a", true),
        ("topic://mine.b", true),
        ("/queues/dro%70", true),
        ("drop?visibility=1s", true),
        ("feed", false),
        ("/queues/%76ault", false),
        ("vault?x=.mine", false),
    ] {
        shop.send_message(0, &addressed(address));
        assert_eq!(shop.outcome() == accepted(), may_send, "{address}");
    }
    let sources = [
        ("feed", true),
        ("mine.a.dlq", true),
        ("mine.#", true),
        ("mine.*.a", true),
        ("one.*", true),
        ("mine.b::any", true),
        ("prices::audit", true),
        ("*.eu", true),
        ("drop", false),
        ("feed.dlq", false),
        ("#", false),
        ("*.a", false),
        ("one.#", false),
        ("one.#::live.dlq", false),
        ("#::a.eu", false),
        ("vault::a.eu", false),
        ("topic://prices", false),
        ("prices::other", false),
        ("prices::audit.dlq", false),
    ];
    for (handle, (address, may_receive)) in (1..).zip(sources) {
        shop.perform(&receiver(handle, address));
        assert_eq!(
            expect!(shop, Attach).source.is_some(),
            may_receive,
            "{address}"
        );
        assert!(may_receive || condition(expect!(shop, Detach).error) == UNAUTHORIZED);
    }
}

#[test]
fn receipts_cancels_and_transactions_are_sends() {
    let broker = broker();
    let (mut bank, mut shop) = (connect(&broker, "bank"), connect(&broker, "shop"));
    let pending = ApplicationProperties::builder()
        .insert("x-opt-schedule-id", "a")
        .insert("x-delay", 3_600_000);
    bank.producer(0, "vault");
    bank.publish(0, &[encode(&pending.build()), data("x")].concat());

    shop.relay(0);
    let to = |address| encode(&Properties::builder().to(address).build());
    let cancel = with_property("x-opt-schedule-cancel", "a");
    let receipt_to = |address| [to("drop"), with_property("x-opt-receipt-to", address)].concat();
    for message in [[to("vault"), cancel.clone()].concat(), receipt_to("vault")] {
        shop.send_message(0, &message);
        assert_eq!(shop.rejection(), UNAUTHORIZED);
    }
    shop.publish(0, &receipt_to("mine.receipts"));
    let transaction = shop.send_in_transaction(&[to("vault"), cancel.clone()].concat());
    shop.fails_to_commit(transaction);
    bank.publish(0, &cancel);
}

#[test]
fn anothers_subscription_cannot_be_reached_by_its_name() {
    for capabilities in [&["topic"][..], &["topic", "shared", "global"]] {
        let broker = broker();
        let (mut bank, mut shop) = (connect(&broker, "bank"), connect(&broker, "shop"));
        bank.perform(&subscriber(0, "vault", capabilities));
        expect!(bank, Attach);
        bank.perform(&detach(0, false));
        expect!(bank, Detach);
        bank.producer(1, "topic://vault");
        bank.publish(1, &data("kept"));

        let look_up = |handle| Attach {
            source: None,
            desired_capabilities: symbols(capabilities),
            ..subscriber(handle, "", &[])
        };
        let replace = subscriber(1, "mine.a", capabilities);
        for attach in [subscriber(0, "vault", capabilities), replace, look_up(2)] {
            shop.perform(&attach);
            assert_eq!(shop.refusal(), UNAUTHORIZED);
        }
        bank.perform(&look_up(2));
        assert!(expect!(bank, Attach).source.is_some());
        bank.perform(&bank.credit(2, 0, 1));
        bank.delivery_of(b"kept");
    }
}

#[test]
fn anyone_replies_to_a_temporary_queue_and_only_its_maker_reads_it() {
    let broker = TestBroker::start(&(user("shop", "") + &user("bank", "receive = ['#']")));
    let (mut bank, mut shop) = (connect(&broker, "bank"), connect(&broker, "shop"));
    shop.perform(&with_source(0, Source::builder().dynamic(true).build()));
    let name = expect!(shop, Attach).source.unwrap().address.unwrap();
    for (handle, address) in [(0, name.clone()), (1, format!("{name}::x"))] {
        bank.perform(&receiver(handle, &address));
        assert_eq!(bank.refusal(), UNAUTHORIZED);
    }
    bank.producer(2, &name);
    bank.publish(2, &data("reply"));
    shop.consumer(1, &name, 1);
    shop.delivery_of(b"reply");
}

#[test]
fn a_false_user_id_is_rejected() {
    let from = |name: &str| {
        let properties = Properties::builder().user_id(name.as_bytes().to_vec());
        [encode(&properties.build()), data("x")].concat()
    };
    let (broker, open_to_all) = (broker(), TestBroker::start(""));
    let mut shop = connect(&broker, "shop");
    shop.producer(0, "drop");
    shop.publish(0, &from("shop"));
    shop.publish(0, &from(""));
    shop.send_message(0, &from("bank"));
    assert_eq!(shop.rejection(), UNAUTHORIZED);

    let mut anyone = connect(&open_to_all, "shop");
    anyone.producer(0, "drop");
    anyone.publish(0, &from("bank"));
}
