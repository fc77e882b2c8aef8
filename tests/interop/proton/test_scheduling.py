"""Times in every spelling and type, named schedules and repeats."""

import subprocess
import sys
from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

import pytest
from client import HOUR, URL, Client, now, unique
from proton import Message, byte, float32, int32, short, timestamp, ubyte, uint, ulong, ushort

INSTANT_NAMES = ["_AMQ_SCHED_DELIVERY", "x-opt-delivery-time", "x-opt-scheduled-enqueue-time"]
DELAY_NAMES = ["x-opt-delivery-delay", "AMQ_SCHEDULED_DELAY", "x-delay"]
SECTIONS = ["annotations", "properties"]


def rfc_3339(instant: int) -> str:
    epoch = datetime.fromtimestamp(0, timezone(timedelta(hours=5, minutes=30)))
    return (epoch + timedelta(milliseconds=instant)).isoformat()


def arrival(client: Client, queue: str, **fields: object) -> int:
    """Sends to a waiting consumer, and returns when the message reached it."""
    consumer = client.consumer(queue)
    assert client.offer(queue, Message(**fields)) is None
    consumer.receive()
    return now()


@pytest.mark.parametrize("section", SECTIONS)
@pytest.mark.parametrize("name", [*INSTANT_NAMES, "x_opt_delivery_time"])
def test_every_name_of_an_instant(client: Client, queue: str, section: str, name: str) -> None:
    due = now() + 400
    assert arrival(client, queue, **{section: {name: due}}) >= due


@pytest.mark.parametrize("section", SECTIONS)
@pytest.mark.parametrize("name", [*DELAY_NAMES, "x_opt_delivery_delay"])
def test_every_name_of_a_delay(client: Client, queue: str, section: str, name: str) -> None:
    due = now() + 100
    assert arrival(client, queue, **{section: {name: 100}}) >= due


@pytest.mark.parametrize(
    "spell",
    [int, ulong, timestamp, float, str, rfc_3339, lambda due: due - 0.75],
    ids=["long", "ulong", "timestamp", "double", "decimal", "RFC 3339", "fraction"],
)
def test_every_type_of_instant(client: Client, queue: str, spell: Callable[[int], Any]) -> None:
    due = now() + HOUR
    receipts = client.consumer(None, dynamic=True)
    receipt_to = receipts.link.remote_source.address
    client.send(queue, "later", {"x-opt-delivery-time": spell(due), "x-opt-receipt-to": receipt_to})
    assert receipts.receive().properties["x_opt_delivery_time"] == due
    assert client.consumer(queue).drain() == []


@pytest.mark.parametrize("spell", [byte, ubyte, short, ushort, int32, uint, float32, float, str])
def test_every_type_of_delay(client: Client, queue: str, spell: Callable[[int], Any]) -> None:
    due = now() + 100
    assert arrival(client, queue, annotations={"x-opt-delivery-delay": spell(100)}) >= due


@pytest.mark.parametrize(
    "annotations",
    [
        {"x-opt-delivery-time": "tomorrow"},
        {"x-opt-delivery-time": True},
        {"x-opt-delivery-time": [1]},
        {"x-opt-delivery-time": float("nan")},
        {"x-opt-delivery-time": -1},
        {"x-opt-delivery-time": 1_900_000_000},
        {"x-opt-delivery-time": ulong(2**64 - 1)},
        {"x-opt-delivery-time": "2999-01-01T00:00:00Z"},
        {"x-opt-delivery-delay": "soon"},
        {"x-opt-delivery-delay": float("inf")},
        {"x-opt-delivery-delay": 2**63 - 1},
        {"x-opt-delivery-cron": "every day", "x-opt-schedule-id": "id"},
        {"x-opt-delivery-cron": "* * * * *"},
        {"x-opt-delivery-period": 1000, "x-opt-delivery-repeat": -1},
        {
            "x-opt-delivery-cron": "* * * * *",
            "x-opt-delivery-timezone": "Mars/Olympus",
            "x-opt-schedule-id": "id",
        },
    ],
    ids=str,
)
def test_a_bad_schedule_is_rejected(client: Client, queue: str, annotations: object) -> None:
    assert client.refusal(queue, annotations) == "amqp:invalid-field"
    assert client.consumer(queue).drain() == []


def test_expiring_before_the_due_time_is_rejected(client: Client, queue: str) -> None:
    later = {"x-opt-delivery-delay": 2 * HOUR}
    assert client.refusal(queue, later, expiry_time=(now() + HOUR) / 1000) == "amqp:invalid-field"


def test_a_ttl_counts_from_the_arrival(client: Client, queue: str) -> None:
    consumer = client.consumer(queue)
    consumer.link.flow(1)
    client.send(queue, "alive", {"x-opt-delivery-delay": 2500}, ttl=2)
    assert consumer.receive().body == "alive"


def test_the_latest_of_several_times_holds(client: Client, queue: str) -> None:
    client.send(queue, "later", {"x-opt-delivery-time": 0}, properties={"x-delay": HOUR})
    assert client.consumer(queue).drain() == []


def test_a_time_that_means_now_overrides_the_queues_delay(client: Client) -> None:
    queue = unique("delayed")
    client.send(queue, "in an hour")
    client.send(queue, "past", {"x-opt-delivery-time": now() - HOUR})
    client.send(queue, "zero", {"x-opt-delivery-time": 0})
    client.send(queue, "negative", {"x-opt-delivery-delay": -5})
    assert client.consumer(queue).drain() == ["past", "zero", "negative"]


def test_messages_come_by_due_time_then_arrival(client: Client, queue: str) -> None:
    sender = client.sender(queue)
    start = now() + 2000
    sends = [(start + number * 7 % 5 * 20, number) for number in range(50)]
    for due, number in sends:
        sender.link.send(Message(number, annotations={"x-opt-delivery-time": due}))
    consumer = client.consumer(queue)
    for due, number in sorted(sends):
        assert consumer.receive().body == number
        assert now() >= due


def test_replace_and_cancel_by_id(client: Client, queue: str) -> None:
    for name in ["moved", "cancelled"]:
        client.send(queue, "old", {"x-opt-schedule-id": name, "x-opt-delivery-delay": HOUR})
    client.send(queue, "new", {"x-opt-schedule-id": "moved", "x-opt-delivery-delay": 100})
    client.send(queue, None, {"x-opt-schedule-cancel": "cancelled"})
    consumer = client.consumer(queue)
    assert consumer.receive().body == "new"
    for name in ["moved", "cancelled", "unknown"]:
        assert client.refusal(queue, {"x-opt-schedule-cancel": name}) == "amqp:not-found"
    assert consumer.drain() == []


def test_cron_fires_until_cancelled(client: Client, queue: str) -> None:
    cron = {"x-opt-delivery-cron": "* * * * * *", "x-opt-delivery-timezone": "Europe/Paris"}
    client.send(queue, "tick", {"x-opt-schedule-id": "clock", **cron})
    consumer = client.consumer(queue)
    ticks = [consumer.receive() for _ in range(2)]
    first, second = (tick.annotations["x-opt-delivery-time"] for tick in ticks)
    assert first % 1000 == 0
    assert first < second <= now()

    client.send(queue, None, {"x-opt-schedule-cancel": "clock"})
    assert client.refusal(queue, {"x-opt-schedule-cancel": "clock"}) == "amqp:not-found"

    # A fired copy that is sent on is an ordinary message.
    forwarded = unique("forwarded")
    assert client.offer(forwarded, ticks[0]) is None
    assert client.consumer(forwarded).drain() == ["tick"]
    assert client.refusal(forwarded, {"x-opt-schedule-cancel": "clock"}) == "amqp:not-found"


def test_the_example_runs(queue: str) -> None:
    example = Path(__file__).parents[3] / "examples/python/reminder.py"
    output = subprocess.check_output([sys.executable, example, URL, queue], text=True)
    assert output == "Dentist, moved up\n"
