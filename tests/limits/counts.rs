//! Ever more addresses, subscriptions, sessions, links and transactions.

use fe2o3_amqp_types::messaging::DeliveryState;
use fe2o3_amqp_types::performatives::Transfer;
use fe2o3_amqp_types::transaction::Declare;

use crate::access::clients::addressed;
use crate::limits::capped::*;
use crate::support::raw::*;

fn declare(client: &mut Client, handle: u32) {
    client.send_message(handle, &value(&Declare::new(None)));
}

#[test]
fn addresses_and_subscriptions_are_counted() {
    let broker = Capped::start("limits.max_addresses = 100");
    let mut client = broker.connect();
    client.producer(0, "topic://t");
    client.producer(1, "");
    (0..200).for_each(|n| client.send_message(1, &addressed(&format!("q{n}"))));
    client.is_told(OVER_LIMIT, "limits.max_addresses");
    let mut temporary = receiver(0, "");
    temporary.source.as_mut().unwrap().dynamic = true;
    for attach in [
        sender(0, "new"),
        receiver(0, "topic://t"),
        receiver(0, "t::name"),
        temporary,
    ] {
        let mut client = broker.connect();
        client.perform(&attach);
        client.is_told(OVER_LIMIT, "limits.max_addresses");
    }
    broker.finish();
}

#[test]
fn one_connection_has_only_so_many_sessions_links_and_transactions() {
    let broker = Capped::start("limits = { max_channels = 50, max_links = 50 }");
    let mut client = broker.connect();
    for channel in 1..=50 {
        client.channel = channel;
        client.perform(&begin());
    }
    client.is_told("amqp:connection:framing-error", "channel-max");

    let mut client = broker.connect();
    client.perform(&coordinator(0));
    (0..=50).for_each(|_| declare(&mut client, 0));
    client.is_told(OVER_LIMIT, "50 open transactions");
    // Refused links that the peer never detaches end the connection at last.
    (1..=50 + 1024).for_each(|handle| client.perform(&sender(handle, "q")));
    (0..=1024).for_each(|_| client.is_told(OVER_LIMIT, "50 links"));
    assert!(client.next().is_none());
    broker.finish();
}

#[test]
fn all_connections_together_have_only_so_many() {
    const SETTING: &str = "limits.max_total_links";
    let broker = Capped::start("limits.max_total_links = 40");
    let mut greedy = broker.connect();
    (0..36).for_each(|handle| greedy.producer(handle, "q"));
    greedy.perform(&sender(36, "q"));
    greedy.is_told(OVER_LIMIT, SETTING);

    let mut modest = broker.connect();
    modest.perform(&coordinator(0));
    (0..=16).for_each(|_| declare(&mut modest, 0));
    modest.is_told(OVER_LIMIT, SETTING);
    for channel in 1..=16 {
        modest.channel = channel;
        modest.perform(&begin());
    }
    modest.is_told(OVER_LIMIT, SETTING);
    broker.connect().round_trip();
    broker.finish();
}

#[test]
fn open_transactions_share_one_bound() {
    let broker = Capped::start("limits.max_transaction_size = '1MiB'");
    let stage = |size: usize| {
        let mut client = broker.connect();
        client.producer(0, "q");
        client.perform(&coordinator(1));
        client.next();
        declare(&mut client, 1);
        let DeliveryState::Declared(declared) = client.outcome() else {
            panic!("no transaction was declared");
        };
        let state = Some(within(&declared.txn_id, false));
        let transfer = Transfer {
            state,
            ..client.transfer(0)
        };
        client.perform_with(&transfer, &data(vec![0; size]));
        let outcome = format!("{:?}", client.outcome());
        (client, outcome)
    };
    let mut staged: Vec<_> = (0..8).map(|_| stage(MIB - 4096)).collect();
    assert!(
        staged
            .iter()
            .all(|(_, outcome)| outcome.contains("Accepted"))
    );
    assert!(
        stage(MIB / 2)
            .1
            .contains("8 times limits.max_transaction_size")
    );
    assert!(stage(50_000).1.contains("Accepted"));
    staged.clear();
    crate::support::process::wait_for(|| stage(MIB / 2).1.contains("Accepted").then_some(()));
    broker.finish();
}
