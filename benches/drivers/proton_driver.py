"""The load that ./run describes, through Qpid Proton."""

import os
import sys
import time

from proton import Data, Event, Link, Message, symbol
from proton.handlers import MessagingHandler
from proton.reactor import Container, LinkOption

IN_FLIGHT = 1000


class OnQueue(LinkOption):
    """Without the capability, Artemis would create a topic."""

    def apply(self, link: Link) -> None:
        capabilities: Data = (link.target if link.is_sender else link.source).capabilities
        capabilities.put_symbol(symbol("queue"))


class Driver(MessagingHandler):
    def __init__(self, url: str, queue: str, seconds: str) -> None:
        super().__init__(prefetch=IN_FLIGHT)
        self.container = Container(self)
        self.ends = [self.container.connect(url, reconnect=False) for _ in range(2)]
        self.sender = self.container.create_sender(self.ends[0], queue, options=OnQueue())
        self.container.create_receiver(self.ends[1], queue, options=OnQueue())
        self.seconds = float(seconds)
        self.deadline = float("inf")
        self.sent = self.accepted = self.received = 0

    def advance(self) -> None:
        if time.monotonic() < self.deadline:
            while self.sender.credit and self.sent - self.received < IN_FLIGHT:
                properties = {"type": "order.created", "region": "eu-west", "number": self.sent}
                body = os.urandom(256)
                self.sender.send(Message(body, durable=True, inferred=True, properties=properties))
                self.sent += 1
        elif self.sent == self.accepted == self.received:
            for connection in self.ends:
                connection.close()

    def on_sendable(self, event: Event) -> None:
        self.deadline = min(self.deadline, time.monotonic() + self.seconds)
        self.advance()

    def on_accepted(self, event: Event) -> None:
        self.accepted += 1
        self.advance()

    def on_rejected(self, event: Event) -> None:
        sys.exit("a message was refused")

    def on_released(self, event: Event) -> None:
        self.on_rejected(event)

    def on_message(self, event: Event) -> None:
        if event.message.properties["number"] != self.received:
            sys.exit("a message came out of order")
        self.received += 1
        self.advance()


if __name__ == "__main__":
    driver = Driver(*sys.argv[1:])
    driver.container.run()
    if not 0 < driver.sent == driver.accepted == driver.received:
        sys.exit("the connection ended too soon")
    print(driver.sent)
