"""Just enough AMQP 1.0 for what no stock client does, such as one outcome for 200,000 messages."""

import socket
import struct
from collections.abc import Iterable
from urllib.parse import urlsplit

from comparison.process import BenchmarkError

HEADER = b"AMQP\x00\x01\x00\x00"
OPEN, BEGIN, ATTACH, FLOW, TRANSFER, DISPOSITION, DETACH, END, CLOSE = range(0x10, 0x19)
SOURCE, TARGET, COORDINATOR, DECLARE, DISCHARGE, DECLARED, TRANSACTIONAL = (
    0x28,
    0x29,
    *range(0x30, 0x35),
)
WINDOW = 1 << 30


class Encoded(bytes):
    """A value that is already in AMQP's encoding."""


type Value = bool | int | str | bytes | None


def encode(value: Value) -> bytes:
    match value:
        case Encoded():
            return value
        case None:
            return b"\x40"
        case bool():
            return b"\x41" if value else b"\x42"
        case int():
            return struct.pack(">BI", 0x70, value)
        case str():
            return b"\xb1" + encode(value.encode())[1:]
        case _:
            return struct.pack(">BI", 0xB0, len(value)) + value


def composite(code: int, *fields: Value) -> Encoded:
    body = b"".join(map(encode, fields))
    return Encoded(struct.pack(">BBBBII", 0, 0x53, code, 0xD0, len(body) + 4, len(fields)) + body)


def message(body: Value) -> bytes:
    return b"\x00\x53\x77" + encode(body)


ACCEPTED, REJECTED, RELEASED = composite(0x24), composite(0x25), composite(0x26)


class Client:
    """A connection with one session. It counts on the broker's credit, and never looks at it."""

    def __init__(self, url: str, timeout: float) -> None:
        parts = urlsplit(url)
        self._socket = socket.create_connection((parts.hostname, parts.port or 0), timeout)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._input = self._socket.makefile("rb")
        self._links = self._sent = 0
        self._socket.sendall(HEADER)
        self._input.read(len(HEADER))
        self._write(composite(OPEN, "stalls"), composite(BEGIN, None, 0, WINDOW, WINDOW))

    def close(self) -> None:
        """Without a word to the broker, as when a client dies."""
        # A forked process may have the socket open too.
        self._socket.shutdown(socket.SHUT_RDWR)
        self._input.close()
        self._socket.close()

    def _write(self, *bodies: bytes) -> None:
        frames = (struct.pack(">IBBH", len(body) + 8, 2, 0, 0) + body for body in bodies)
        self._socket.sendall(b"".join(frames))

    def expect(self, code: int, count: int = 1) -> bytes:
        """Skips frames until it has seen so many of a kind, and gives the last."""
        body = b""
        while count > 0:
            size = int.from_bytes(self._input.read(8)[:4])
            body = self._input.read(max(0, size - 8))
            if size == 0 or (body and body[2] in (DETACH, END, CLOSE)):
                raise BenchmarkError(f"the broker ended a link or connection: {body[:200]!r}")
            count -= bool(body) and body[2] == code
        return body

    def sender(self, target: str | Encoded) -> int:
        terminus = composite(TARGET, target) if isinstance(target, str) else target
        handle, self._links = self._links, self._links + 1
        fields = (None, None, composite(SOURCE), terminus, None, None, 0)
        self._write(composite(ATTACH, f"link-{handle}", handle, False, *fields))
        self.expect(FLOW)
        return handle

    def receivers(self, addresses: Iterable[str], credit: int) -> None:
        first, frames = self._links, []
        for address in addresses:
            handle, self._links = self._links, self._links + 1
            termini = (composite(SOURCE, address), composite(TARGET))
            frames += [
                composite(ATTACH, f"link-{handle}", handle, True, None, None, *termini),
                composite(FLOW, 0, WINDOW, self._sent, WINDOW, handle, 0, credit),
            ]
        self._write(*frames)
        self.expect(ATTACH, self._links - first)

    def send(self, handle: int, body: Value) -> None:
        self._write(composite(TRANSFER, handle, self._sent, b"tag", 0) + message(body))
        self._sent += 1

    def settle(self, first: int, last: int, state: Encoded) -> None:
        self._write(composite(DISPOSITION, True, first, last, True, state))

    def settle_in_transaction(self, count: int, outcome: Encoded, *, commit: bool) -> None:
        """Gives the first deliveries an outcome, and ends the transaction."""
        coordinator = self.sender(composite(COORDINATOR))
        self.send(coordinator, composite(DECLARE))
        declared = self.expect(DISPOSITION).partition(bytes([0, 0x53, DECLARED]))[2]
        # The id is the frame's last field, a short binary.
        transaction = Encoded(declared[declared.index(0xA0) :])
        self.settle(0, count - 1, composite(TRANSACTIONAL, transaction, outcome))
        self.send(coordinator, composite(DISCHARGE, transaction, not commit))
        self.expect(DISPOSITION)
