"""Connections, links and transfers."""

import random
import uuid
from collections.abc import Callable

import pytest
from client import Client, Configure, unique
from proton import Link, Message, Timeout, symbol, ulong
from proton.reactor import AtMostOnce, Copy, DurableSubscription, Selector
from proton.utils import BlockingReceiver, LinkDetached


@pytest.mark.parametrize(
    "login",
    [
        {"sasl_enabled": False},
        {"allowed_mechs": "ANONYMOUS"},
        {"allowed_mechs": "PLAIN", "user": "any", "password": "thing"},
    ],
    ids=["no SASL", "ANONYMOUS", "PLAIN"],
)
def test_every_login_works(
    connect: Callable[..., Client], queue: str, login: dict[str, object]
) -> None:
    client = connect(**login)
    client.send(queue, "hello")
    assert client.consumer(queue).drain() == ["hello"]


def test_the_bare_message_is_untouched(client: Client, queue: str) -> None:
    sent = Message(
        body={"nested": [1, 2.5, None, {symbol("key"): b"\x00"}]},
        id=uuid.uuid4(),
        correlation_id=ulong(7),
        subject="subject",
        reply_to="replies",
        content_type="application/x-test",
        group_id="group",
        properties={"text": "żółć", "number": ulong(2**63)},
        annotations={"x-opt-mine": "kept"},
    )
    assert client.offer(queue, sent) is None
    received = client.consumer(queue).receive()
    assert received.annotations["x-opt-mine"] == "kept"
    received.annotations = sent.annotations
    assert received.encode() == sent.encode()


def test_deliveries_say_where_they_stand(client: Client, queue: str) -> None:
    client.send(queue, "a")
    client.send(queue, "b")
    consumer = client.consumer(queue)
    first, second = consumer.receive().annotations, consumer.receive().annotations
    assert second["x-opt-sequence-number"] == first["x-opt-sequence-number"] + 1
    assert second["x-opt-journal-id"] != first["x-opt-journal-id"]
    assert second["x-opt-enqueued-time"] >= first["x-opt-enqueued-time"]
    assert "x-opt-delivery-time" not in first


def test_a_large_message_crosses_small_frames(connect: Callable[..., Client], queue: str) -> None:
    client = connect(max_frame_size=512)
    body = random.Random(1).randbytes(1_000_000)
    client.send(queue, body)
    assert client.consumer(queue).receive().body == body


def test_an_aborted_transfer_leaves_nothing(client: Client, queue: str) -> None:
    sender = client.sender(queue)
    client.connection.wait(lambda: sender.credit > 0)
    delivery = sender.link.delivery("aborted")
    sender.link.stream(Message(bytes(100_000)).encode()[:50_000])
    client.connection.wait(lambda: delivery.pending == 0)
    delivery.abort()
    sender.send(Message("whole"))
    assert client.consumer(queue).drain() == ["whole"]


def test_a_presettled_delivery_is_gone_once_sent(client: Client, queue: str) -> None:
    client.sender(queue, AtMostOnce()).send(Message("once"))
    consumer = client.consumer(queue, AtMostOnce())
    message, delivery = consumer.take()
    assert (message.body, delivery.settled) == ("once", True)
    consumer.receiver.close()
    assert client.consumer(queue).drain() == []


def test_a_refused_presettled_send_ends_its_link(client: Client, queue: str) -> None:
    sender = client.sender(queue, AtMostOnce())
    sender.send(Message(annotations={"x-opt-delivery-time": "soon"}))
    with pytest.raises(LinkDetached, match="amqp:invalid-field"):
        client.connection.wait(lambda: False)


def test_drain_gives_what_credit_allows(client: Client, queue: str) -> None:
    consumer = client.consumer(queue)
    assert consumer.drain() == []
    for number in range(5):
        client.send(queue, number)
    assert consumer.drain(2) == [0, 1]
    assert consumer.drain(10) == [2, 3, 4]
    assert consumer.link.credit == 0


def test_the_broker_settles_first_when_asked(client: Client, queue: str) -> None:
    client.send(queue, "a")
    second = Configure(lambda link: setattr(link, "rcv_settle_mode", Link.RCV_SECOND))
    _, delivery = client.consumer(queue, second).take()
    delivery.update(delivery.ACCEPTED)
    client.connection.wait(lambda: delivery.settled)
    assert client.consumer(queue).drain() == []


def test_heartbeats_keep_a_quiet_connection(connect: Callable[..., Client], queue: str) -> None:
    client = connect(heartbeat=3)
    with pytest.raises(Timeout):
        client.connection.wait(lambda: False, timeout=4)
    client.send(queue, "still here")


def test_the_anonymous_relay_routes_by_to(client: Client, queue: str) -> None:
    assert "ANONYMOUS-RELAY" in client.connection.conn.remote_offered_capabilities
    client.send(None, "routed", address=queue)
    assert client.consumer(queue).drain() == ["routed"]
    assert client.refusal(None).startswith("amqp:")


def test_bytes_that_are_no_message_are_rejected(client: Client, queue: str) -> None:
    sender = client.sender(queue)
    delivery = sender.link.delivery("garbage")
    sender.link.stream(b"\x00\x53\x77\xa1\xffshort")
    sender.link.advance()
    client.connection.wait(lambda: delivery.settled)
    assert delivery.remote.condition.name == "amqp:decode-error"
    sender.send(Message("fine"))
    assert client.consumer(queue).drain() == ["fine"]


def test_a_bad_selector_refuses_only_its_link(client: Client, queue: str) -> None:
    with pytest.raises(LinkDetached, match="amqp:invalid-field"):
        client.consumer(queue, Selector("colour ="))
    client.send(queue, "blue", properties={"colour": "blue"})
    client.send(queue, "red", properties={"colour": "red"})
    assert client.consumer(queue, Selector("colour = 'red'")).drain() == ["red"]


def test_copy_browses(client: Client, queue: str) -> None:
    client.send(queue, "a")
    assert client.consumer(queue, Copy()).drain() == ["a"]
    assert client.consumer(queue).drain() == ["a"]


@pytest.mark.parametrize("prefix", ["queue://", "queue:", "/queues/"])
def test_a_prefix_names_the_same_queue(client: Client, queue: str, prefix: str) -> None:
    client.send(prefix + queue, "a")
    client.send(queue, "b")
    assert client.consumer(prefix + queue).drain() == ["a", "b"]


def test_a_dynamic_source_ends_with_its_link(client: Client) -> None:
    consumer = client.consumer(None, dynamic=True)
    address = consumer.link.remote_source.address
    client.send(address, "reply")
    assert consumer.drain() == ["reply"]
    consumer.receiver.close()
    assert client.refusal(None, address=address) == "amqp:not-found"


def test_a_queue_can_limit_the_message_size(client: Client) -> None:
    refusal = client.refusal(None, address=unique("small"), body=bytes(2000))
    assert refusal == "amqp:link:message-size-exceeded"


def test_a_durable_subscription_lasts_until_its_link_closes(client: Client) -> None:
    topic = "topic://" + unique("topic")

    def subscribe() -> BlockingReceiver:
        return client.connection.create_receiver(topic, name="mine", options=DurableSubscription())

    subscribe().link.detach()
    client.send(topic, "kept")
    subscriber = subscribe()
    assert subscriber.receive().body == "kept"
    subscriber.close()
    client.send(topic, "unheard")
    subscriber = subscribe()
    client.send(topic, "new")
    assert subscriber.receive().body == "new"
