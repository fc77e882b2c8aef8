from collections.abc import Callable, Iterator
from contextlib import ExitStack

import pytest
from client import Client, unique


@pytest.fixture
def connect() -> Iterator[Callable[..., Client]]:
    with ExitStack() as cleanup:

        def open_client(**options: object) -> Client:
            client = Client(**options)
            cleanup.callback(client.connection.close)
            return client

        yield open_client


@pytest.fixture
def client(connect: Callable[..., Client]) -> Client:
    return connect()


@pytest.fixture
def queue() -> str:
    return unique("queue")
