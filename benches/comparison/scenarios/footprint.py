"""How soon a broker starts, and what idle connections and a backlog cost it."""

import time
from concurrent.futures import ThreadPoolExecutor

from comparison.model import (
    ARTEMIS,
    MEMORY,
    RATE,
    SMALL_MEMORY,
    TIME,
    Below,
    Figures,
    Row,
    Scenario,
    Step,
    Times,
    Trial,
)
from comparison.process import BenchmarkError

IDLE_CONNECTIONS = 1000

START = Row("start", "Start to first accept", TIME, targets=(Below(100),))
IDLE = Row("memory.idle", "Memory when idle", MEMORY, targets=(Below(20),))
CONNECTION = Row(
    "memory.connection",
    "Memory for each of 1,000 idle consumers' connections",
    SMALL_MEMORY,
    targets=(Below(32),),
)
MILLION = Row("memory.backlog", "Peak memory with 1 million waiting", MEMORY, targets=(Below(100),))
BACKLOG = Row(
    "backlog",
    "Fill with 10 million, then drain",
    RATE,
    targets=(Times(4, (ARTEMIS,)),),
    headline="Fill a backlog, then drain it",
)
FILL = Row("backlog.fill", "… the fill", RATE)
DRAIN = Row("backlog.drain", "… the drain", RATE)
PEAK = Row("backlog.memory", "… peak memory", MEMORY, targets=(Below(128),))


def start(trial: Trial) -> Figures:
    """On an empty folder. It includes the start of the client, which takes a few milliseconds."""
    accepted_at = trial.on_queue("--count 1")["sent"]["last_at"]
    return {START: (accepted_at - trial.broker.process.started_at) * 1000}


def idle(trial: Trial) -> Figures:
    time.sleep(1)
    return {IDLE: trial.broker.memory_mib(peak=False)}


def idle_connections(trial: Trial) -> Figures:
    trial.on_queue("--count 1")
    process = trial.broker.process
    before = process.memory_mib(peak=False)
    with ThreadPoolExecutor() as pool:
        # Three messages in two seconds keep the connections open.
        load = pool.submit(trial.on_queue, f"--consumers {IDLE_CONNECTIONS} --count 3 --rate 1")
        while not load.done() and process.sockets() < IDLE_CONNECTIONS:
            time.sleep(0.05)
        time.sleep(1)
        after, is_open = process.memory_mib(peak=False), not load.done()
        load.result()
    if not is_open:
        raise BenchmarkError("the connections closed before they were measured")
    return {CONNECTION: (after - before) * 1024 / IDLE_CONNECTIONS}


def backlog(trial: Trial) -> Figures:
    def fill(first: int, end: int) -> float:
        options = f"--first {first} --count {end - first} --send-only"
        return trial.on_queue(options)["sent"]["seconds"] if end > first else 0

    million = trial.size(1_000_000, peers=1_000_000)
    count = trial.size(10_000_000, peers=1_000_000)
    filling = fill(0, million)
    at_a_million = trial.broker.memory_mib()
    filling += fill(million, count)
    draining = trial.on_queue(f"--count {count} --receive-only")["received"]["seconds"]
    return {
        MILLION: at_a_million,
        BACKLOG: count / (filling + draining),
        FILL: count / filling,
        DRAIN: count / draining,
        PEAK: trial.broker.memory_mib(),
    }


SCENARIOS = [
    Scenario(
        [
            Step(start, (START,), once=True),
            Step(idle, (IDLE,), once=True),
            Step(idle_connections, (CONNECTION,), once=True),
        ],
        warm_up=None,
    ),
    Scenario([Step(backlog, (MILLION, BACKLOG, FILL, DRAIN, PEAK))], fills=True),
]
