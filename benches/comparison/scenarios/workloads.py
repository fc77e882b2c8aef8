"""Plain queues under each shape of load: connections, sizes, latency and transports."""

import shlex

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
MIB = 1 << 20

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


def with_memory(rate: Row, memory: Row, options: str) -> Step:
    step = throughput(rate, options)

    def measure(trial: Trial) -> Figures:
        return {**step.measure(trial), memory: trial.broker.memory_mib()}

    return Step(measure, (rate, memory))


def shape(name: str, label: str, factor: float, proof_of_sync: Row | None = None) -> Row:
    target = Times(factor, PEERS, proof_of_sync=proof_of_sync)
    return Row(name, label, RATE, targets=(target,), headline=label)


EIGHT = shape("eight", "8 producers, 8 consumers", 5)
QUEUES = shape("queues", "100 queues", 5)
CONNECTIONS = shape("connections", "1,000 connections", 5)
SINGLE = shape("single.1", "One send at a time", 2.5)
SINGLE_64 = shape("single.64", "64 senders, one at a time", 4)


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
    Scenario([with_memory(PLAIN, PLAIN_MEMORY, ""), throughput(EIGHT, EIGHT_EACH)]),
    Scenario([Step(over_tls, (TLS,)), Step(over_websocket, (WEBSOCKET,))], needs=Needs(tls=True)),
    Scenario(
        [throughput(QUEUES, "--addresses 100 --producers 4 --consumers 4", MANY)],
        needs=Needs(many_queues=100),
    ),
    Scenario(
        [
            throughput(CONNECTIONS, "--producers 500 --consumers 500 --in-flight 20"),
            throughput(SINGLE, ONE_AT_A_TIME),
            throughput(SINGLE_64, SENDERS_64),
            Step(latency, (LATENCY, MEDIAN_LATENCY)),
            throughput(shape("size.1k", "1 KiB bodies", 5), "--size 1024"),
            throughput(shape("size.16k", "16 KiB bodies", 1.5), "--size 16384"),
            throughput(
                shape("size.1m", "1 MiB bodies", 1, SYNCS_LARGE), f"--size {MIB} --in-flight 32"
            ),
        ]
    ),
    Scenario(
        [Step(waits_for_sync, (SYNCS, SYNCS_LARGE), once=True)],
        warm_up=None,
        needs=Needs(sync_ms=PROBING_SYNC_MS),
    ),
]
