"""Proton drives transactions unlike JMS: it accepts in one without settling."""

from client import Client, unique
from proton import Event, Message
from proton.handlers import TransactionHandler


class Work(TransactionHandler):
    def __init__(self, client: Client) -> None:
        self.connection = client.connection
        self.events: list[str] = []
        container = self.connection.container
        self.transaction = container.declare_transaction(self.connection.conn, handler=self)
        self.wait_for("declared")

    def wait_for(self, event: str) -> None:
        self.connection.wait(lambda: bool(self.events))
        assert self.events.pop() == event

    def note(self, event: str) -> None:
        self.events.append(event)
        self.connection.container.yield_()

    def on_transaction_declared(self, event: Event) -> None:
        self.note("declared")

    def on_transaction_committed(self, event: Event) -> None:
        self.note("committed")

    def on_transaction_aborted(self, event: Event) -> None:
        self.note("aborted")

    def on_transaction_commit_failed(self, event: Event) -> None:
        self.note("failed")


def test_a_move_is_all_or_nothing(client: Client, queue: str) -> None:
    invoices = unique("invoices")
    client.send(queue, "order")
    orders, sender = client.consumer(queue), client.sender(invoices)

    def move(body: str) -> Work:
        work = Work(client)
        work.transaction.accept(orders.take()[1])
        delivery = work.transaction.send(sender.link, Message(body))
        client.connection.wait(lambda: delivery.settled)
        return work

    work = move("first try")
    work.transaction.abort()
    work.wait_for("aborted")
    work = move("second try")
    work.transaction.commit()
    work.wait_for("committed")

    orders.receiver.close()
    assert client.consumer(queue).drain() == []
    assert client.consumer(invoices).drain() == ["second try"]


def test_a_rejected_send_fails_the_commit(client: Client, queue: str) -> None:
    sender, work = client.sender(queue), Work(client)
    work.transaction.send(sender.link, Message("good"))
    bad = work.transaction.send(sender.link, Message(annotations={"x-opt-delivery-time": "soon"}))
    client.connection.wait(lambda: bad.settled)
    work.transaction.commit()
    work.wait_for("failed")
    assert client.consumer(queue).drain() == []
