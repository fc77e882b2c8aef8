"""The terms in which benchmarks are written down."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from comparison import load
from comparison.brokers.base import Broker, Needs

DUEMQ, RABBITMQ, ARTEMIS = "duemq", "rabbitmq", "artemis"
ALL = (DUEMQ, RABBITMQ, ARTEMIS)
PEERS = (RABBITMQ, ARTEMIS)

RATE, MEMORY, TIME = "/s", " MiB", " ms"


@dataclass(frozen=True)
class Below:
    """A target: DueMQ's figure is under the limit."""

    limit: float


@dataclass(frozen=True)
class Times:
    """A target: DueMQ's figure, divided by the best of the brokers' in `row` or its own row."""

    factor: float
    brokers: tuple[str, ...]
    row: "Row | None" = None
    at_most: bool = False


@dataclass(frozen=True)
class Row:
    name: str
    label: str
    unit: str
    brokers: tuple[str, ...] = ALL
    targets: tuple[Below | Times, ...] = ()


@dataclass
class Trial:
    """A running broker, as a step sees it."""

    broker: Broker
    binary: Path
    scale: float
    timeout: float
    # What earlier steps measured on this broker, and the number of messages last asked for.
    earlier: dict[Row, float] = field(default_factory=dict)
    last_size: int | None = None

    def size(self, duemq: int, peers: int) -> int:
        """A number of messages, scaled, in whole hundreds."""
        full = duemq if self.broker.name == DUEMQ else peers
        self.last_size = max(1, round(full * self.scale / 100)) * 100
        return self.last_size

    def bench(self, options: str) -> load.Report:
        return load.bench(self.binary, self.broker.url, options, self.timeout)

    def on_queue(self, options: str, name: str = "work") -> load.Report:
        return self.bench(f"{self.broker.queue(name)} {options}")


Figures = Mapping[Row, float]


@dataclass(frozen=True)
class Step:
    measure: Callable[[Trial], Figures]
    rows: Sequence[Row]


@dataclass(frozen=True)
class Scenario:
    """Steps that share a broker.

    If it `fills`, the first step leaves messages for the others. If not, each step leaves
    the broker empty, and can be repeated.
    """

    steps: Sequence[Step]
    fills: bool = False
    # The options of a load that a peer gets first, for the sake of its compiler and caches.
    warm_up: str | None = ""
    needs: Needs = field(default_factory=Needs)
