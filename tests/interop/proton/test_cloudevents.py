"""The Rust client's events, against the AMQP binding of the CloudEvents SDK for Python."""

import os
import subprocess
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import pytest
from client import URL, Client, unique
from cloudevents.core.base import BaseCloudEvent
from cloudevents.core.bindings import amqp
from cloudevents.core.formats.json import JSONFormat
from cloudevents.core.v1.event import CloudEvent
from proton import Message, timestamp

Encode = Callable[[BaseCloudEvent, JSONFormat], amqp.AMQPMessage]
MODES = ["structured", "binary"]


def echoed(client: Client, topic: str, mode: str, message: Message) -> BaseCloudEvent:
    """What the SDK makes of the event, once the Rust client has read it and emitted it again."""
    command = [Path(os.environ["RUST_EXAMPLES"], "events_echo"), URL, topic, mode]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as echo:
        assert echo.stdout is not None
        assert echo.stdout.readline() == b"ready\n"
        consumer = client.consumer(f"topic://{topic}/out")
        assert client.offer(f"topic://{topic}/in", message) is None
        answer, _ = consumer.take()
    assert answer.inferred, "the body must be a data section"
    assert (answer.content_type == "application/cloudevents+json") == (mode == "structured")
    fields = {"content-type": str(answer.content_type)}
    received = amqp.AMQPMessage(fields, answer.properties or {}, bytes(answer.body))
    return amqp.from_amqp(received, JSONFormat())


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("encode", [amqp.to_structured, amqp.to_binary])
def test_an_event_comes_back_the_same(client: Client, encode: Encode, mode: str) -> None:
    attributes = {
        "type": "order.placed",
        "source": "/shop",
        "subject": "é",
        "time": datetime(2030, 1, 2, 3, 4, 5, tzinfo=UTC),
        "datacontenttype": "application/json",
        "attempt": 3,
        "rush": True,
    }
    event = CloudEvent(attributes, {"order": 7})
    encoded = encode(event, JSONFormat())
    # The SDK leaves AMQP's types to its caller.
    properties = {
        name: timestamp(value) if name == "cloudEvents_time" else value
        for name, value in encoded.application_properties.items()
    }
    message = Message(
        encoded.application_data,
        inferred=True,
        content_type=encoded.properties["content-type"],
        properties=properties,
    )
    answer = echoed(client, unique("events"), mode, message)
    assert answer.get_attributes() == event.get_attributes()
    assert answer.get_data() == {"order": 7}


@pytest.mark.parametrize("mode", MODES)
def test_the_default_attributes_make_a_valid_event(client: Client, mode: str) -> None:
    topic = unique("events")
    answer = echoed(client, topic, mode, Message('{"order": 7}'))
    assert answer.get_type() == f"{topic}/out"
    assert answer.get_source().startswith("/default/duemq/")
    assert answer.get_datacontenttype() == "application/json"
    assert answer.get_data() == {"order": 7}
