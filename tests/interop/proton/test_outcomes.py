"""What a consumer can say about a delivery."""

import pytest
from client import HOUR, Client, now, settle, unique
from proton import Condition, Delivery, symbol


def test_a_released_message_takes_its_old_place(client: Client, queue: str) -> None:
    client.send(queue, "a")
    client.send(queue, "b")
    consumer = client.consumer(queue)
    settle(consumer.take()[1], Delivery.RELEASED)
    consumer.receiver.close()
    again = client.consumer(queue).receive()
    assert (again.body, again.delivery_count) == ("a", 0)


def test_settling_with_no_outcome_accepts(client: Client, queue: str) -> None:
    client.send(queue, "a")
    consumer = client.consumer(queue)
    consumer.take()[1].settle()
    consumer.receiver.close()
    assert client.consumer(queue).drain() == []


def test_undeliverable_here_bars_only_that_link(client: Client, queue: str) -> None:
    client.send(queue, "a")
    client.send(queue, "b")
    picky = client.consumer(queue)
    settle(picky.take()[1], Delivery.MODIFIED, undeliverable=True)
    assert picky.receive().body == "b"
    assert picky.drain() == []
    assert client.consumer(queue).receive().body == "a"


def test_modified_merges_its_annotations(client: Client, queue: str) -> None:
    client.send(queue, "a", {symbol("x-opt-kept"): 1, symbol("x-opt-step"): 1})
    consumer = client.consumer(queue)
    added = {symbol("x-opt-step"): 2, symbol("x-opt-errors"): ["timeout"]}
    settle(consumer.take()[1], Delivery.MODIFIED, annotations=added)
    again = consumer.receive()
    assert again.body == "a"
    assert again.annotations["x-opt-kept"] == 1
    assert again.annotations["x-opt-step"] == 2
    assert again.annotations["x-opt-errors"] == ["timeout"]


def test_a_dead_letter_tells_its_story(client: Client, queue: str) -> None:
    client.send(queue, "poison", expiry_time=(now() + HOUR) / 1000)
    original, delivery = client.consumer(queue).take()
    settle(delivery, Delivery.REJECTED, condition=Condition("app:bad-order", "no such product"))

    dead = client.consumer(queue + ".dlq").receive()
    assert (dead.body, dead.expiry_time) == ("poison", 0)
    assert dead.annotations["x-opt-ORIG-ADDRESS"] == queue
    assert dead.annotations["x-opt-ORIG-QUEUE"] == queue
    assert dead.annotations["x-opt-dead-letter-reason"] == "rejected"
    assert "no such product" in dead.annotations["x-opt-dead-letter-error"]
    assert dead.annotations["x-opt-journal-id"] == original.annotations["x-opt-journal-id"]
    assert client.consumer(queue).drain() == []


def test_what_is_rejected_from_a_dead_letter_queue_stays(client: Client, queue: str) -> None:
    client.send(queue, "poison")
    settle(client.consumer(queue).take()[1], Delivery.REJECTED)
    dead_letters = client.consumer(queue + ".dlq")
    settle(dead_letters.take()[1], Delivery.REJECTED)
    assert dead_letters.receive().body == "poison"


def test_failures_end_at_the_delivery_limit(client: Client) -> None:
    queue = unique("two-attempts")
    client.send(queue, "poison")
    consumer = client.consumer(queue)
    for earlier_failures in range(2):
        message, delivery = consumer.take()
        assert message.delivery_count == earlier_failures
        settle(delivery, Delivery.MODIFIED, failed=True)
    dead = client.consumer(queue + ".dlq").receive()
    assert dead.annotations["x-opt-dead-letter-reason"] == "delivery-limit"


@pytest.mark.parametrize("name", ["x-opt-delivery-time", "x-opt-delivery-delay"])
def test_modified_with_a_time_retries_later(client: Client, queue: str, name: str) -> None:
    client.send(queue, "later")
    consumer = client.consumer(queue)
    _, delivery = consumer.take()
    due = now() + 500
    value = due if name == "x-opt-delivery-time" else 500
    settle(delivery, Delivery.MODIFIED, annotations={symbol(name): value})
    assert consumer.receive().body == "later"
    assert now() >= due


def test_a_retry_holds_back_only_its_key(client: Client, queue: str) -> None:
    for body in ["a1", "a2", "b1"]:
        client.send(queue, body, {"x-opt-ordering-key": body[0].encode()})
    consumer = client.consumer(queue)
    later = {symbol("x-opt-delivery-delay"): HOUR}
    settle(consumer.take()[1], Delivery.MODIFIED, annotations=later)
    client.send(queue, "b2", {"x-opt-ordering-key": b"b"})
    assert consumer.drain() == ["b1", "b2"]


def test_an_unread_message_expires_into_the_expiry_queue(client: Client) -> None:
    queue = unique("expiring")
    client.send(queue, "stale", ttl=0.2)
    expired = client.consumer("expired").receive()
    assert (expired.body, expired.ttl) == ("stale", 0)
    assert expired.annotations["x-opt-ORIG-ADDRESS"] == queue
    assert expired.annotations["x-opt-dead-letter-reason"] == "expired"


def test_a_sequential_queue_has_one_message_out(client: Client) -> None:
    queue = unique("sequential")
    client.send(queue, "a")
    client.send(queue, "b")
    _, delivery = client.consumer(queue).take()
    other = client.consumer(queue)
    assert other.drain() == []
    settle(delivery, Delivery.ACCEPTED)
    assert other.receive().body == "b"
