//! The transaction coordinator.

use duemq::broker::api::TransactionId;
use duemq::message::{Condition, Refusal};
use fe2o3_amqp_types::messaging::DeliveryState;
use fe2o3_amqp_types::performatives::Transfer;
use fe2o3_amqp_types::transaction::{self, Declare, Discharge};

use super::*;

/// A coordinator on handle 0, with an open transaction.
fn declared(limits: Limits) -> (Sim, TransactionId, transaction::TransactionId) {
    let mut sim = Sim::limited(limits);
    sim.perform(&coordinator(0));
    expect!(sim, Attach);
    expect!(sim, Flow);
    sim.send_message(0, &value(&Declare::new(None)));
    let [Command::Declare { transaction }] = sim.commands()[..] else {
        panic!("nothing was declared");
    };
    sim.answer([Output::Declared {
        transaction,
        result: Ok(()),
    }]);
    let DeliveryState::Declared(declared) = sim.outcome() else {
        panic!("no id was given");
    };
    (sim, transaction, declared.txn_id)
}

fn discharge(txn_id: &transaction::TransactionId) -> Vec<u8> {
    value(&Discharge {
        txn_id: txn_id.clone(),
        fail: None,
    })
}

#[test]
fn sends_and_settlements_name_their_transaction() {
    let (mut sim, transaction, name) = declared(Limits::default());
    let link = sim.attach(&sender(1, "q"));
    let transfer = Transfer {
        state: Some(within(&name, false)),
        ..sim.transfer(1)
    };
    sim.perform_with(&transfer, &data("x"));
    assert!(
        matches!(sim.commands()[..], [Command::Send { transaction: Some(it), .. }] if it == transaction)
    );
    sim.answer([Output::Sent {
        link,
        tickets: 0..=0,
        result: Ok(()),
    }]);
    assert_eq!(sim.outcome(), within(&name, true));

    let link = sim.attach(&receiver(2, "q"));
    sim.perform(&sim.credit(2, 0, 1));
    sim.answer(deliveries(link, 0..1));
    let (id, _) = sim.delivery();
    sim.commands();
    sim.perform(&settle(id, id, within(&name, true)));
    assert!(
        matches!(sim.commands()[..], [Command::Settle { transaction: Some(it), .. }] if it == transaction)
    );

    sim.send_message(0, &discharge(&name));
    assert_eq!(sim.told(), ["commit true"]);
    sim.hears_nothing();
    sim.answer([Output::Discharged {
        transaction,
        result: Ok(()),
    }]);
    assert_eq!(sim.outcome(), accepted());
}

#[test]
fn a_failed_commit_is_rejected_and_its_id_forgotten() {
    let (mut sim, transaction, name) = declared(Limits::default());
    sim.send_message(0, &discharge(&name));
    let result = Err(Refusal::new(Condition::TransactionRollback, "full"));
    sim.answer([Output::Discharged {
        transaction,
        result,
    }]);
    assert_eq!(sim.rejection(), "amqp:transaction:rollback");
    sim.send_message(0, &discharge(&name));
    assert_eq!(sim.rejection(), "amqp:transaction:unknown-id");

    sim.attach(&sender(1, "q"));
    let transfer = Transfer {
        state: Some(within(&name, false)),
        ..sim.transfer(1)
    };
    sim.perform_with(&transfer, &data("x"));
    assert_eq!(sim.told(), ["commit true", "send 0 UnknownTransaction"]);
}

#[test]
fn the_end_of_the_coordinator_rolls_back() {
    let (mut sim, transaction, _) = declared(Limits::default());
    sim.perform(&detach(0, true));
    assert_eq!(sim.told(), ["commit false"]);
    sim.hears_nothing();
    sim.answer([Output::Discharged {
        transaction,
        result: Ok(()),
    }]);
    expect!(sim, Detach);
}

#[test]
fn what_the_coordinator_cannot_do_is_rejected() {
    let (mut sim, _, name) = declared(Limits {
        max_links: 1,
        ..Limits::default()
    });
    for (message, cause) in [
        (value(&Declare::new(None)), "amqp:resource-limit-exceeded"),
        (value(&Declare::new(name)), "amqp:not-implemented"),
        (data("x"), "amqp:decode-error"),
    ] {
        sim.send_message(0, &message);
        assert_eq!(sim.rejection(), cause);
    }
    assert!(sim.commands().is_empty());
}
