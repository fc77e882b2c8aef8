"""Fan-out from one publisher."""

from comparison.brokers.base import Needs
from comparison.model import DUEMQ, PEERS, RATE, Figures, Row, Scenario, Step, Times, Trial

# The messages published to DueMQ and to a peer. In a set time, a publisher could get much further
# ahead than this many subscribers can follow.
SIZES = {16: (120_000, 10_000), 256: (10_000, 600)}
SUBSCRIBERS = (1, *SIZES)


def deliveries(subscribers: int, kind: str) -> Row:
    label = f"Fan-out to {subscribers}, {kind}: deliveries"
    headline = "Fan-out to 16: deliveries" if (subscribers, kind) == (16, "durable") else None
    name = f"fanout.{kind}.{subscribers}"
    return Row(name, label, RATE, targets=(Times(4, PEERS),), headline=headline)


def fan_out(subscribers: int, kind: str) -> Step:
    row = deliveries(subscribers, kind)

    def measure(trial: Trial) -> Figures:
        topic = trial.broker.topic(subscribers, durable=kind == "durable")
        sizes = SIZES.get(subscribers)
        bound = f"--count {trial.size(*sizes)}" if sizes else trial.duration()
        report = trial.bench(f"{topic} --consumers {subscribers} {bound}")
        return {row: report["received"]["rate"]}

    return Step(measure, (row,))


BESIDE_SLOW = Row(
    "fanout.slow",
    "A durable subscriber beside one that takes 100 a second",
    RATE,
    targets=(Times(0.8, (DUEMQ,), deliveries(1, "durable")),),
)


def beside_a_slow_one(trial: Trial) -> Figures:
    topic = trial.broker.topic(2, durable=True)
    report = trial.bench(f"{topic} --slow-consumers 1 {trial.duration()}")
    return {BESIDE_SLOW: report["received"]["rate"]}


SCENARIOS = [
    Scenario(
        [
            *(fan_out(count, kind) for kind in ("live", "durable") for count in SUBSCRIBERS),
            Step(beside_a_slow_one, (BESIDE_SLOW,)),
        ],
        needs=Needs(subscriber_counts=(*SUBSCRIBERS, 2)),
    )
]
