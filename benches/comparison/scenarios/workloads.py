"""Plain queues under each shape of load: connections, sizes, latency and transports."""

import shlex
from dataclasses import replace

from comparison.brokers.base import MANY, Needs
from comparison.brokers.duemq import DueMQ
from comparison.model import (
    ARTEMIS,
    DUEMQ,
    MEMORY,
    PEERS,
    RABBITMQ,
    RATE,
    TIME,
    Figures,
    Row,
    Scenario,
    Step,
    Times,
    Trial,
    throughput,
)
from comparison.targets import PROBING_SYNC_MS

EIGHT_EACH = "--producers 8 --consumers 8"
ONE_AT_A_TIME = "--in-flight 1 --credit 1000"
SENDERS_64 = f"{ONE_AT_A_TIME} --producers 64"
THOUSAND_CONNECTIONS = "--producers 500 --consumers 500 --in-flight 20"
MIB = 1 << 20

# A journal can absorb a short burst, so a run must write several times what DueMQ's log holds.
LOG_SIZE = 256 * MIB
SMALL_BODY_SECONDS, LARGE_BODY_SECONDS = 10, 5
# For loads that are too slow for that, which begin on a log that has been filled twice.
SLOW_SECONDS = 4

PLAIN = Row(
    "plain",
    "1 producer, 1 consumer, 1,000 in flight",
    RATE,
    targets=(Times(8, (RABBITMQ,)), Times(4, (ARTEMIS,))),
    headline="1 producer, 1 consumer",
)
PLAIN_MEMORY = Row("plain.memory", "… peak memory", MEMORY, (DUEMQ,))
LATENCY = Row(
    "latency",
    "Send to receive, p99 at 10,000 a second",
    TIME,
    targets=(Times(0.5, PEERS, at_most=True),),
)
MEDIAN_LATENCY = Row("latency.median", "… the median", TIME)
MOST_OF_PLAIN = (Times(0.7, (DUEMQ,), PLAIN),)
TLS = Row("tls", "Over TLS", RATE, (DUEMQ,), MOST_OF_PLAIN)
WEBSOCKET = Row("websocket", "Over WebSocket", RATE, (DUEMQ,), MOST_OF_PLAIN)

SYNCS = Row("syncs.small", f"Wait for an accept if a sync takes {PROBING_SYNC_MS} ms", TIME)
SYNCS_LARGE = Row("syncs.large", "… with a body of 1 MiB", TIME)


def sustained(
    row: Row, options: str, seconds: float, queue: str = "work", *, is_slow: bool = False
) -> Step:
    step = throughput(row, options, queue, seconds)

    def prepare(trial: Trial) -> None:
        if trial.broker.name in PEERS and row not in trial.earlier:
            # Each shape takes a peer through code that it has yet to compile.
            throughput(row, options, queue).measure(trial)
        elif trial.broker.name == DUEMQ and is_slow:
            size = 16384
            trial.on_queue(f"--size {size} --count {trial.size(2 * LOG_SIZE // size, peers=0)}")
        trial.broker.process.wait_until_quiet()

    return replace(step, prepare=prepare)


def with_memory(step: Step, memory: Row) -> Step:
    def measure(trial: Trial) -> Figures:
        return {**step.measure(trial), memory: trial.broker.memory_mib()}

    return replace(step, measure=measure, rows=(*step.rows, memory))


def shape(name: str, label: str, factor: float) -> Row:
    return Row(name, label, RATE, targets=(Times(factor, (ARTEMIS,)),), headline=label)


EIGHT = shape("eight", "8 producers, 8 consumers", 4)
QUEUES = shape("queues", "100 queues", 4)
CONNECTIONS = shape("connections", "1,000 connections", 4)
SINGLE = shape("single.1", "One send at a time", 1.5)
SINGLE_16 = shape("single.16", "16 in flight", 2)
SINGLE_64 = shape("single.64", "64 senders, one at a time", 2.5)
SIZE_1K = shape("size.1k", "1 KiB bodies", 4)
SIZE_16K = shape("size.16k", "16 KiB bodies", 2)
SIZE_64K = shape("size.64k", "64 KiB bodies", 1.25)
SIZE_1M = replace(
    shape("size.1m", "1 MiB bodies", 1), targets=(Times(1, PEERS, proof_of_sync=SYNCS_LARGE),)
)


def latency(trial: Trial) -> Figures:
    waits = trial.on_queue(f"{trial.duration(3)} --rate 10000")["received"]["latency_ms"]
    return {LATENCY: waits["p99"], MEDIAN_LATENCY: waits["p50"]}


def over_tls(trial: Trial) -> Figures:
    assert isinstance(trial.broker, DueMQ)
    options = f"{trial.duration()} --ca {shlex.quote(str(trial.broker.certificate))}"
    report = trial.bench(options, trial.broker.tls_url)
    return {TLS: report["received"]["rate"]}


def over_websocket(trial: Trial) -> Figures:
    assert isinstance(trial.broker, DueMQ)
    url = trial.broker.http_url.replace("http", "amqp", 1)
    return {WEBSOCKET: trial.bench(f"{trial.duration()} --websocket", url)["received"]["rate"]}


def waits_for_sync(trial: Trial) -> Figures:
    """The sends are far apart, so that none can be waiting for the sync of another."""

    def wait_ms(size: int) -> float:
        report = trial.on_queue(f"--count 5 --rate 2 --size {size}")
        return report["sent"]["latency_ms"]["p50"]

    return {SYNCS: wait_ms(256), SYNCS_LARGE: wait_ms(MIB)}


SCENARIOS = [
    Scenario(
        [
            with_memory(sustained(PLAIN, "", SMALL_BODY_SECONDS), PLAIN_MEMORY),
            sustained(EIGHT, EIGHT_EACH, SMALL_BODY_SECONDS),
        ]
    ),
    Scenario([Step(over_tls, (TLS,)), Step(over_websocket, (WEBSOCKET,))], needs=Needs(tls=True)),
    Scenario(
        [
            sustained(
                QUEUES, "--addresses 100 --producers 4 --consumers 4", SMALL_BODY_SECONDS, MANY
            )
        ],
        needs=Needs(many_queues=100),
    ),
    Scenario(
        [
            sustained(CONNECTIONS, THOUSAND_CONNECTIONS, SMALL_BODY_SECONDS, is_slow=True),
            sustained(SINGLE, ONE_AT_A_TIME, SLOW_SECONDS, is_slow=True),
            sustained(SINGLE_16, "--in-flight 16 --credit 1000", SLOW_SECONDS, is_slow=True),
            sustained(SINGLE_64, SENDERS_64, SLOW_SECONDS, is_slow=True),
            Step(latency, (LATENCY, MEDIAN_LATENCY)),
            sustained(SIZE_1K, "--size 1024", SMALL_BODY_SECONDS),
            sustained(SIZE_16K, "--size 16384", LARGE_BODY_SECONDS),
            sustained(SIZE_64K, "--size 65536", LARGE_BODY_SECONDS),
            sustained(SIZE_1M, f"--size {MIB} --in-flight 32", LARGE_BODY_SECONDS),
        ]
    ),
    Scenario(
        [Step(waits_for_sync, (SYNCS, SYNCS_LARGE), once=True)],
        warm_up=None,
        needs=Needs(sync_ms=PROBING_SYNC_MS),
    ),
]
