"""Fan-out from one publisher."""

from comparison.brokers.base import Needs
from comparison.model import PEERS, RATE, Figures, Row, Scenario, Step, Times, Trial

# For each number of subscribers, the messages published to DueMQ and to a peer.
SIZES = {1: (1_000_000, 150_000), 16: (200_000, 20_000), 256: (15_000, 1_000)}


def fan_out(subscribers: int, kind: str) -> Step:
    label = f"Fan-out to {subscribers}, {kind}: deliveries"
    row = Row(f"fanout.{kind}.{subscribers}", label, RATE, targets=(Times(4, PEERS),))

    def measure(trial: Trial) -> Figures:
        topic = trial.broker.topic(subscribers, durable=kind == "durable")
        report = trial.bench(f"{topic} --count {trial.size(*SIZES[subscribers])}")
        return {row: report["received"]["rate"]}

    return Step(measure, (row,))


SCENARIOS = [
    Scenario(
        [fan_out(subscribers, kind) for kind in ("live", "durable") for subscribers in SIZES],
        needs=Needs(subscriber_counts=tuple(SIZES)),
    )
]
