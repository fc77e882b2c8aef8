"""Helpers that run beside a load, each in a process of its own so that the load cannot slow it."""

import multiprocessing
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from multiprocessing.connection import Connection
from urllib.parse import urlsplit

from comparison import amqp
from comparison.process import LOOPBACK, BenchmarkError

PAUSE_SECONDS = 0.002


@contextmanager
def _beside(work: Callable[..., None], *arguments: object) -> Iterator[Connection]:
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=work, args=(theirs, *arguments))
    process.start()
    theirs.close()
    try:
        yield ours
    finally:
        process.kill()
        process.join()


def _send_to_itself(pipe: Connection, url: str, timeout: float) -> None:
    client = amqp.Client(url, timeout)
    client.receivers(["bystander"], amqp.WINDOW)
    sender = client.sender("bystander")

    def round_trip(number: int) -> float:
        started = time.perf_counter()
        client.send(sender, "ping")
        client.expect(amqp.TRANSFER)
        waited = time.perf_counter() - started
        client.settle(number, number, amqp.ACCEPTED)
        return waited

    round_trip(0)
    pipe.send(None)
    waits = [round_trip(1)]
    while not pipe.poll(PAUSE_SECONDS):
        waits.append(round_trip(len(waits) + 1))
    pipe.send(max(waits) * 1000)


def longest_wait_ms(url: str, timeout: float, load: Callable[[], object]) -> float:
    """From a send to its delivery, for a client with a queue of its own, while `load` runs."""
    with _beside(_send_to_itself, url, timeout) as pipe:
        try:
            pipe.recv()
            load()
            pipe.send(None)
            return float(pipe.recv())
        except EOFError:
            raise BenchmarkError("the bystander was not served") from None


def _relay(pipe: Connection, port: int, delay: float) -> None:
    def pass_on(source: socket.socket, sink: socket.socket) -> None:
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError), closing(sink):
            while data := source.recv(1 << 20):
                time.sleep(delay)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    listener = socket.create_server((LOOPBACK, 0))
    pipe.send(listener.getsockname()[1])
    while True:
        near, far = listener.accept()[0], socket.create_connection((LOOPBACK, port))
        for ends in ((near, far), (far, near)):
            threading.Thread(target=pass_on, args=ends).start()


@contextmanager
def at_a_distance(url: str, round_trip_seconds: float) -> Iterator[str]:
    """Another URL for a server on this machine, by which it seems further away."""
    port = urlsplit(url).port
    with _beside(_relay, port, round_trip_seconds / 2) as pipe:
        yield url.replace(f":{port}/", f":{pipe.recv()}/")
