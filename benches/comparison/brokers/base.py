"""What the three brokers have in common."""

import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from comparison.process import Command, Server
from comparison.slow_disk import slow_syncs

INSTALL_TIMEOUT_SECONDS = 1800
QUEUES = ("work", "other")
# The start of the names of `Needs.many_queues`.
MANY = "many"


@dataclass(frozen=True)
class Needs:
    """What a broker must be told at its start, and would be slowed by if it always were."""

    subscriber_counts: tuple[int, ...] = ()
    deduplication: bool = False
    many_queues: int = 0
    # The most that a producer will have unsettled.
    in_flight: int = 1000
    # How long each sync is made to take.
    sync_ms: int = 0
    tls: bool = False
    postgres: bool = False

    def without_addresses(self) -> Needs:
        return replace(self, subscriber_counts=(), many_queues=0)


class Broker(ABC):
    name: ClassVar[str]
    title: ClassVar[str]
    warm_up_seconds: ClassVar[float] = 3

    def __init__(self, cache: Path) -> None:
        self.cache = cache
        self.folder = cache
        self.url = ""
        # What the broker's processes find in their environment.
        self.environment: Mapping[str, str] = {}
        # Undone once the broker has been killed.
        self.cleanup = ExitStack()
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

    def relevant(self, needs: Needs) -> Needs:
        """Leaves out what makes no difference to this broker's settings."""
        return needs

    def queue(self, name: str) -> str:
        """The address of one of QUEUES."""
        return name

    def topic(self, subscribers: int, *, durable: bool) -> str:
        """The address and options that make `duemq bench` fan out to this many."""
        return "news --topic" + (" --durable" if durable else "")

    @contextmanager
    def running(self, needs: Needs) -> Iterator[None]:
        # In the cache, because the system's temporary folder may be in memory.
        self.folder = Path(tempfile.mkdtemp(prefix=f"data-{self.name}-", dir=self.cache))
        with self.cleanup:
            self.cleanup.callback(shutil.rmtree, self.folder)
            try:
                self.environment = slow_syncs(needs.sync_ms, self.folder)
                self.configure(needs)
                self.launch()
                yield
            finally:
                self.kill()

    def spawn(self, command: Command, variables: Mapping[str, str] | None = None) -> Server:
        """Starts a process. The last one started is the broker itself."""
        log = self.folder / f"{Path(command[0]).name}.log"
        self._servers.append(Server(command, log, {**self.environment, **(variables or {})}))
        return self._servers[-1]

    def kill(self) -> None:
        while self._servers:
            self._servers.pop().kill()

    @property
    def process(self) -> Server:
        return self._servers[-1]

    def memory_mib(self, *, peak: bool = True) -> float:
        return self.process.memory_mib(peak=peak)
