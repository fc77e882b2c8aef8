"""The terms in which benchmarks are written down."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from comparison import load
from comparison.brokers.base import Broker, Needs

DUEMQ, RABBITMQ, ARTEMIS = "duemq", "rabbitmq", "artemis"
ALL = (DUEMQ, RABBITMQ, ARTEMIS)
PEERS = (RABBITMQ, ARTEMIS)
TITLES = {DUEMQ: "DueMQ", RABBITMQ: "RabbitMQ", ARTEMIS: "Artemis"}

RATE, MEMORY, SMALL_MEMORY, TIME, CPU = "/s", " MiB", " KiB", " ms", " µs"

LOAD_SECONDS = 2
SHORTEST_LOAD_SECONDS = 0.1


@dataclass(frozen=True)
class Below:
    """A target: DueMQ's figure is under the limit."""

    limit: float


@dataclass(frozen=True)
class Times:
    """A target: DueMQ's figure, divided by the best of the brokers' in `row` or its own row."""

    factor: float
    brokers: tuple[str, ...]
    row: Row | None = None
    at_most: bool = False
    # A broker is left out if this row shows that it accepts before it syncs.
    proof_of_sync: Row | None = None


@dataclass(frozen=True)
class Row:
    name: str
    label: str
    unit: str
    brokers: tuple[str, ...] = ALL
    targets: tuple[Below | Times, ...] = ()
    # Its label in the chart and in the table of threads, if it is in them.
    headline: str | None = None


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

    def seconds(self, full: float = LOAD_SECONDS) -> float:
        return max(SHORTEST_LOAD_SECONDS, full * self.scale)

    def duration(self, full: float = LOAD_SECONDS) -> str:
        """The option that bounds a load by time."""
        return f"--duration {round(self.seconds(full) * 1000)}ms"

    def bench(self, options: str, url: str | None = None) -> load.Report:
        return load.bench(self.binary, url or self.broker.url, options, self.timeout)

    def on_queue(self, options: str, name: str = "work") -> load.Report:
        return self.bench(f"{self.broker.queue(name)} {options}")


Figures = Mapping[Row, float]


@dataclass(frozen=True)
class Step:
    measure: Callable[[Trial], Figures]
    rows: Sequence[Row]
    # It changes the broker for good, so one process can run it only once.
    once: bool = False
    # What comes before each run, and is not measured.
    prepare: Callable[[Trial], None] = lambda _: None


@dataclass(frozen=True)
class Scenario:
    """Steps that share a broker.

    If it `fills`, the first step leaves messages for the others. If not, each step stands alone.
    """

    steps: Sequence[Step]
    fills: bool = False
    # The options of a load that a peer gets first, for the sake of its compiler and caches.
    warm_up: str | None = ""
    needs: Needs = field(default_factory=Needs)


def throughput(
    row: Row, options: str = "", queue: str = "work", seconds: float = LOAD_SECONDS
) -> Step:
    """Sends and receives for a time. The clock runs until the last delivery."""

    def measure(trial: Trial) -> Figures:
        report = trial.on_queue(f"{trial.duration(seconds)} {options}", queue)
        return {row: report["received"]["rate"]}

    return Step(measure, (row,))
