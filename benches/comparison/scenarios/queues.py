"""Queues: the plain case, each feature beside it, transactions, a backlog and a selector."""

import time

from comparison.brokers.base import Needs
from comparison.model import (
    ALL,
    ARTEMIS,
    DUEMQ,
    MEMORY,
    RABBITMQ,
    RATE,
    Below,
    Figures,
    Row,
    Scenario,
    Step,
    Times,
    Trial,
)

PLAIN = Row(
    "plain",
    "Send and receive, 1,000 in flight",
    RATE,
    targets=(Times(4, (RABBITMQ,)), Times(2, (ARTEMIS,))),
)
PLAIN_MEMORY = Row("plain.memory", "… peak memory", MEMORY, (DUEMQ,))
INTAKE = Row("intake", "Send with no consumer", RATE)
DRAIN = Row("intake.drain", "… then receive", RATE)
IDLE_MEMORY = Row("memory.idle", "Memory when idle", MEMORY, targets=(Below(20),))
BACKLOG_MEMORY = Row(
    "memory.backlog", "Peak memory with 1 million waiting", MEMORY, targets=(Below(100),)
)
SELECTOR = Row(
    "selector", "Messages searched by a selector that matches 1%", RATE, (DUEMQ, ARTEMIS)
)

HALF_OF_PLAIN = Times(0.5, (DUEMQ,), PLAIN)
FLAT_MEMORY = Times(2, (DUEMQ,), PLAIN_MEMORY, at_most=True)


def send_and_receive(rate: Row, memory: Row, options: str) -> Step:
    def measure(trial: Trial) -> Figures:
        report = trial.on_queue(f"--count {trial.size(1_500_000, peers=200_000)} {options}")
        return {rate: report["received"]["rate"], memory: trial.broker.memory_mib()}

    return Step(measure, (rate, memory))


def feature(
    name: str, label: str, options: str, brokers: tuple[str, ...], *, has_target: bool = True
) -> Step:
    rate = Row(name, label, RATE, brokers, (HALF_OF_PLAIN,) if has_target else ())
    flat = (FLAT_MEMORY,) if has_target else ()
    memory = Row(f"{name}.memory", "… peak memory", MEMORY, (DUEMQ,), flat)
    return send_and_receive(rate, memory, options)


def transactions(size: int, duemq: int, peers: int) -> Step:
    label = f"Messages sent in transactions of {size}"
    row = Row(f"transaction.{size}", label, RATE, (DUEMQ, ARTEMIS), (Times(2, (ARTEMIS,)),))

    def measure(trial: Trial) -> Figures:
        report = trial.on_queue(f"--count {trial.size(duemq, peers)} --transaction {size}")
        return {row: report["received"]["rate"]}

    return Step(measure, (row,))


def fill_and_drain(trial: Trial) -> Figures:
    count = trial.size(1_000_000, peers=200_000)
    return {
        INTAKE: trial.on_queue(f"--count {count} --send-only")["sent"]["rate"],
        DRAIN: trial.on_queue(f"--count {count} --receive-only")["received"]["rate"],
    }


def idle(trial: Trial) -> Figures:
    time.sleep(1)
    return {IDLE_MEMORY: trial.broker.memory_mib(peak=False)}


def backlog(trial: Trial) -> Figures:
    trial.on_queue(f"--count {trial.size(1_000_000, peers=1_000_000)} --send-only")
    return {BACKLOG_MEMORY: trial.broker.memory_mib()}


def selector(trial: Trial) -> Figures:
    count = trial.size(1_000_000, peers=1_000_000)
    trial.on_queue(f"--count {count} --send-only")
    report = trial.on_queue(f"--count {count} --receive-only --select 1")
    return {SELECTOR: count / report["received"]["seconds"]}


KEYS = "--keys 100000 --consumers 8"
BY_ID = feature(
    "dedup.id", "Deduplication by random id", "--dedup id", (DUEMQ, ARTEMIS), has_target=False
)

SCENARIOS = [
    Scenario(
        [
            send_and_receive(PLAIN, PLAIN_MEMORY, ""),
            Step(fill_and_drain, (INTAKE, DRAIN)),
            transactions(1, duemq=10_000, peers=3_000),
            transactions(100, duemq=500_000, peers=100_000),
            feature("keys", "100,000 keys over 8 consumers", KEYS, (DUEMQ, ARTEMIS)),
            feature("priorities", "Ten priorities, mixed", "--priorities 10", ALL),
            feature("retry", "10% of deliveries retried", "--retry 10", ALL),
            feature("shuffle", "Acknowledgements in random order", "--shuffle 500", ALL),
            feature("dedup.sequence", "Deduplication by sequence", "--dedup sequence", (DUEMQ,)),
        ]
    ),
    Scenario([BY_ID], needs=Needs(deduplication=True)),
    Scenario([Step(selector, (SELECTOR,))], fills=True),
    Scenario(
        [Step(idle, (IDLE_MEMORY,)), Step(backlog, (BACKLOG_MEMORY,))], fills=True, warm_up=None
    ),
]
