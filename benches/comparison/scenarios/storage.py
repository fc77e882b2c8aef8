"""The main rows on a disk whose syncs are slow, and on PostgreSQL."""

from comparison.brokers.base import Needs
from comparison.model import DUEMQ, RABBITMQ, RATE, Row, Scenario, Times, throughput
from comparison.scenarios.workloads import EIGHT, EIGHT_EACH, ONE_AT_A_TIME, PLAIN, SENDERS_64

SYNC_MS = 2
DEEP = 10_000


def slow(name: str, label: str, within_half_of: Row | None = None) -> Row:
    targets = (Times(0.5, (DUEMQ,), within_half_of),) if within_half_of else ()
    return Row(f"slow.{name}", f"{SYNC_MS} ms syncs: {label}", RATE, targets=targets)


POSTGRES = Row(
    "postgres", "One node on PostgreSQL", RATE, (DUEMQ,), (Times(2, (RABBITMQ,), PLAIN),)
)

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
]
