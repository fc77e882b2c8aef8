"""What the three brokers have in common."""

import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from comparison.process import Command, Server

INSTALL_TIMEOUT_SECONDS = 1800
QUEUES = ("work", "other")


@dataclass(frozen=True)
class Needs:
    """What a peer must be told at its start, and would be slowed by if it always were."""

    subscriber_counts: tuple[int, ...] = ()
    deduplication: bool = False


class Broker(ABC):
    name: ClassVar[str]
    title: ClassVar[str]

    def __init__(self, cache: Path) -> None:
        self.cache = cache
        self.folder = cache
        self.url = ""
        self._servers: list[Server] = []

    @abstractmethod
    def install(self) -> None:
        """Fetches the broker, unless the cache has it."""

    @abstractmethod
    def configure(self, needs: Needs) -> None:
        """Fills `folder`, which is empty."""

    @abstractmethod
    def launch(self) -> None:
        """Starts the broker on `folder`, waits until it listens, and sets `url`."""

    def queue(self, name: str) -> str:
        """The address of one of QUEUES."""
        return name

    def topic(self, subscribers: int, *, durable: bool) -> str:
        """The address and options that make `duemq bench` fan out."""
        return f"news --topic --consumers {subscribers}" + (" --durable" if durable else "")

    @contextmanager
    def running(self, needs: Needs) -> Iterator[None]:
        # In the cache, because the system's temporary folder may be in memory.
        self.folder = Path(tempfile.mkdtemp(prefix=f"data-{self.name}-", dir=self.cache))
        try:
            self.configure(needs)
            self.launch()
            yield
        finally:
            self.kill()
            shutil.rmtree(self.folder)

    def spawn(self, command: Command, variables: Mapping[str, str] | None = None) -> Server:
        """Starts a process. The last one started is the broker itself."""
        log = self.folder / f"{Path(command[0]).name}.log"
        self._servers.append(Server(command, log, variables or {}))
        return self._servers[-1]

    def kill(self) -> None:
        while self._servers:
            self._servers.pop().kill()

    def memory_mib(self, *, peak: bool = True) -> float:
        return self._servers[-1].memory_mib(peak=peak)
