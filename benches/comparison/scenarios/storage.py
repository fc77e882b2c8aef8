"""The main rows on a disk whose syncs are slow, and on PostgreSQL."""

import time

from comparison.brokers.base import Needs
from comparison.brokers.duemq import DueMQ
from comparison.model import (
    DUEMQ,
    RABBITMQ,
    RATE,
    TIME,
    Below,
    Figures,
    Row,
    Scenario,
    Step,
    Times,
    Trial,
    throughput,
)
from comparison.scenarios.workloads import EIGHT, EIGHT_EACH, ONE_AT_A_TIME, PLAIN, SENDERS_64

SYNC_MS = 2
DEEP = 10_000


def slow(name: str, label: str, within_half_of: Row | None = None) -> Row:
    targets = (Times(0.5, (DUEMQ,), within_half_of),) if within_half_of else ()
    return Row(f"slow.{name}", f"{SYNC_MS} ms syncs: {label}", RATE, targets=targets)


POSTGRES = Row(
    "postgres", "One node on PostgreSQL", RATE, (DUEMQ,), (Times(2, (RABBITMQ,), PLAIN),)
)
TAKEOVER = Row(
    "takeover",
    "SIGKILL to a standby's first delivery, with 1 million pending",
    TIME,
    (DUEMQ,),
    (Below(10_000),),
)


class Standby(DueMQ):
    def __init__(self, active: DueMQ) -> None:
        super().__init__(active.cache, active.binary)
        self.database_url = active.database_url

    def configure(self, needs: Needs) -> None:
        (self.folder / "broker.toml").touch()


def takeover(trial: Trial) -> Figures:
    assert isinstance(trial.broker, DueMQ)
    pending = trial.size(1_000_000, peers=0)
    trial.on_queue(f"--count {pending} --send-only --after 1h --spread 30d --schedule-ids")
    standby = Standby(trial.broker)
    with standby.running(Needs()):
        trial.on_queue("--count 1 --send-only --after 1s")
        killed = time.time()
        trial.broker.kill()
        standby.process.wait_for("this node is active")
        report = trial.bench("work --count 1 --receive-only", standby.url)
    # The runner asks each step's broker for its CPU time.
    trial.broker.launch()
    return {TAKEOVER: (report["received"]["first_at"] - killed) * 1000}


SCENARIOS = [
    Scenario(
        [
            throughput(slow("plain", "1,000 in flight")),
            throughput(slow("deep", "10,000 in flight", PLAIN), f"--in-flight {DEEP}"),
            throughput(slow("eight", "8 producers, 8 consumers", EIGHT), EIGHT_EACH),
            throughput(slow("single.1", "one send at a time"), ONE_AT_A_TIME),
            throughput(slow("single.64", "64 senders, one at a time"), SENDERS_64),
        ],
        needs=Needs(sync_ms=SYNC_MS, in_flight=DEEP),
    ),
    Scenario([throughput(POSTGRES)], needs=Needs(postgres=True)),
    Scenario([Step(takeover, (TAKEOVER,), once=True)], needs=Needs(postgres=True)),
]
