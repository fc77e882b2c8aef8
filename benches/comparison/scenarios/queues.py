"""Each feature of a queue beside the plain case, and transactions and a selector."""

from comparison.brokers.base import Needs
from comparison.model import (
    ALL,
    ARTEMIS,
    DUEMQ,
    MEMORY,
    RATE,
    Figures,
    Row,
    Scenario,
    Step,
    Times,
    Trial,
    throughput,
)
from comparison.scenarios.workloads import PLAIN, PLAIN_MEMORY, with_memory

INTAKE = Row("intake", "Send with no consumer", RATE)
DRAIN = Row("intake.drain", "… then receive", RATE)
SELECTOR = Row(
    "selector", "Messages searched by a selector that matches 1%", RATE, (DUEMQ, ARTEMIS)
)

HALF_OF_PLAIN = Times(0.5, (DUEMQ,), PLAIN)
FLAT_MEMORY = Times(2, (DUEMQ,), PLAIN_MEMORY, at_most=True)


def feature(
    name: str, label: str, options: str, brokers: tuple[str, ...], *, has_target: bool = True
) -> Step:
    rate = Row(name, label, RATE, brokers, (HALF_OF_PLAIN,) if has_target else ())
    flat = (FLAT_MEMORY,) if has_target else ()
    memory = Row(f"{name}.memory", "… peak memory", MEMORY, (DUEMQ,), flat)
    return with_memory(throughput(rate, options), memory)


def transactions(size: int) -> Step:
    label = f"Messages sent in transactions of {size}"
    row = Row(f"transaction.{size}", label, RATE, (DUEMQ, ARTEMIS), (Times(2, (ARTEMIS,)),))
    return throughput(row, f"--transaction {size}")


def fill_and_drain(trial: Trial) -> Figures:
    sent = trial.on_queue(f"{trial.duration()} --send-only")["sent"]
    received = trial.on_queue(f"--count {sent['count']} --receive-only")["received"]
    return {INTAKE: sent["rate"], DRAIN: received["rate"]}


def selector(trial: Trial) -> Figures:
    count = trial.size(1_000_000, peers=1_000_000)
    trial.on_queue(f"--count {count} --send-only", "searched")
    report = trial.on_queue(f"--count {count} --receive-only --select 1", "searched")
    return {SELECTOR: count / report["received"]["seconds"]}


KEYS = "--keys 100000 --consumers 8"
BY_ID = feature(
    "dedup.id", "Deduplication by random id", "--dedup id", (DUEMQ, ARTEMIS), has_target=False
)

SCENARIOS = [
    Scenario(
        [
            Step(fill_and_drain, (INTAKE, DRAIN)),
            transactions(1),
            transactions(100),
            feature("keys", "100,000 keys over 8 consumers", KEYS, (DUEMQ, ARTEMIS)),
            feature("priorities", "Ten priorities, mixed", "--priorities 10", ALL),
            feature("retry", "10% of deliveries retried", "--retry 10", ALL),
            feature("shuffle", "Acknowledgements in random order", "--shuffle 500", ALL),
            feature("dedup.sequence", "Deduplication by sequence", "--dedup sequence", (DUEMQ,)),
        ]
    ),
    Scenario([BY_ID], needs=Needs(deduplication=True)),
    Scenario([Step(selector, (SELECTOR,), once=True)]),
]
