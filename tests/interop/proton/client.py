"""A blocking Proton client, shaped for tests."""

import os
import time
import uuid
from collections.abc import Callable
from typing import Any

from proton import Condition, Delivery, Link, Message, symbol
from proton.reactor import LinkOption
from proton.utils import BlockingConnection, BlockingSender

URL = os.environ["BROKER_URL"]
PATIENCE_SECONDS = 30
HOUR = 3_600_000


def now() -> int:
    return time.time_ns() // 1_000_000


def unique(first_word: str) -> str:
    """An address that no other test uses. The first word picks its settings in broker.toml."""
    return f"{first_word}.{uuid.uuid4()}"


class Configure(LinkOption):
    def __init__(self, change: Callable[[Link], object]) -> None:
        self.change = change

    def apply(self, link: Link) -> None:
        self.change(link)


def link_properties(properties: dict[str, Any]) -> LinkOption:
    with_symbols = {symbol(name): value for name, value in properties.items()}
    return Configure(lambda link: setattr(link, "properties", with_symbols))


class Consumer:
    """Grants credit only when a test asks for a message."""

    def __init__(
        self, connection: BlockingConnection, address: str | None, **options: object
    ) -> None:
        self.connection = connection
        self.receiver = connection.create_receiver(address, 0, name=unique("link"), **options)
        self.link = self.receiver.link
        self.incoming = self.receiver.fetcher.incoming

    def take(self) -> tuple[Message, Delivery]:
        """The next message, unsettled."""
        if not self.incoming and not self.link.credit:
            self.link.flow(1)
        self.connection.wait(lambda: bool(self.incoming))
        return self.incoming.popleft()

    def receive(self) -> Message:
        message, delivery = self.take()
        settle(delivery, Delivery.ACCEPTED)
        return message

    def drain(self, credit: int = 1000) -> list[Any]:
        """Accepts all that the broker has now, and returns the bodies."""
        self.link.drain(credit)
        self.connection.wait(lambda: not self.link.draining() and not self.link.queued)
        self.link.drain_mode = False
        return [self.receive().body for _ in range(len(self.incoming))]


def settle(delivery: Delivery, outcome: object, **fields: object) -> None:
    for name, value in fields.items():
        setattr(delivery.local, name, value)
    delivery.update(outcome)
    delivery.settle()


class Client:
    def __init__(self, **options: object) -> None:
        self.connection = BlockingConnection(URL, timeout=PATIENCE_SECONDS, **options)

    def sender(self, address: str | None, *options: LinkOption) -> BlockingSender:
        return self.connection.create_sender(address, name=unique("link"), options=list(options))

    def consumer(self, address: str | None, *options: LinkOption, **kwargs: object) -> Consumer:
        return Consumer(self.connection, address, options=list(options), **kwargs)

    def offer(self, address: str | None, message: Message) -> Condition | None:
        """Sends, and returns the broker's reason if it rejects the message."""
        sender = self.sender(address)
        delivery = sender.send(message, error_states=[])
        sender.close()
        if delivery.remote_state == Delivery.ACCEPTED:
            return None
        assert delivery.remote_state == Delivery.REJECTED
        assert delivery.remote.condition.description
        return delivery.remote.condition

    def send(
        self, to: str | None, body: object, annotations: object = None, **fields: object
    ) -> None:
        assert self.offer(to, Message(body, annotations=annotations, **fields)) is None

    def refusal(self, to: str | None, annotations: object = None, **fields: object) -> str:
        """Sends what must be rejected, and returns the condition's name."""
        condition = self.offer(to, Message(annotations=annotations, **fields))
        assert condition is not None, "the message was accepted"
        return condition.name
