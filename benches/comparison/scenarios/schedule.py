"""Scheduled messages: taking in ten million, and staying on time while holding them."""

import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime

from comparison.brokers.duemq import DueMQ
from comparison.model import (
    ARTEMIS,
    DUEMQ,
    MEMORY,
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
)
from comparison.process import BenchmarkError
from comparison.scenarios import admin
from comparison.scenarios.admin import OVER_30_DAYS, VIEW_LAG_SECONDS
from comparison.scenarios.queues import INTAKE

SCHEDULERS = (DUEMQ, ARTEMIS)

FAST_INTAKE = (Times(4, (ARTEMIS,)), Times(2, (RABBITMQ,), INTAKE))
HALF_OF_RABBITMQ = (Times(0.5, (RABBITMQ,), INTAKE),)


@dataclass(frozen=True)
class Fill:
    """Schedules ten million messages."""

    options: str
    rate: Row
    first: Row
    last: Row
    small_memory: Row
    memory: Row

    def step(self) -> Step:
        rows = (self.rate, self.first, self.last, self.small_memory, self.memory)
        return Step(self.measure, rows)

    def measure(self, trial: Trial) -> Figures:
        count = trial.size(10_000_000, peers=500_000)
        tenth = count // 10
        options = f"{self.options} --send-only --lap {tenth}"
        start = trial.on_queue(f"{options} --count {tenth}")
        small_memory = trial.broker.memory_mib()
        rest = trial.on_queue(f"{options} --first {tenth} --count {count - tenth}")
        return {
            self.rate: count / (start["sent"]["seconds"] + rest["sent"]["seconds"]),
            self.first: start["sent"]["rate"],
            self.last: rest["sent"]["lap_rates"][-1],
            self.small_memory: small_memory,
            self.memory: trial.broker.memory_mib(),
            PENDING: count,
            NEXT_DUE_MS: min(start["first_due_ms"], rest["first_due_ms"]),
        }


def fill(
    name: str,
    label: str,
    options: str,
    brokers: tuple[str, ...] = SCHEDULERS,
    targets: tuple[Times, ...] = FAST_INTAKE,
) -> Fill:
    first = Row(f"{name}.first", "… the first tenth", RATE, brokers)
    small = Row(f"{name}.memory.tenth", "… peak memory at a tenth", MEMORY, brokers, (Below(128),))
    flat = (Below(128), Times(1.5, (DUEMQ,), small, at_most=True))
    return Fill(
        options,
        Row(name, label, RATE, brokers, targets),
        first,
        Row(f"{name}.last", "… the last tenth", RATE, brokers, (Times(0.5, (DUEMQ,), first),)),
        small,
        Row(f"{name}.memory", "… peak memory with all pending", MEMORY, brokers, flat),
    )


# What a fill tells later steps; these two are not in the table.
PENDING = Row("pending", "", "")
NEXT_DUE_MS = Row("next due", "", "")

MONTH = fill("schedule.month", "Schedule 10 million over 30 days", OVER_30_DAYS)
HOUR = fill("schedule.hour", "Schedule 10 million over an hour", "--after 5m --spread 1h")
MANY_QUEUES = fill(
    "schedule.queues",
    "Schedule 10 million over 1,000 queues",
    f"{OVER_30_DAYS} --addresses 1000",
    targets=(Times(0.7, (DUEMQ,), MONTH.rate),),
)
WITH_IDS = fill(
    "schedule.ids",
    "Schedule 10 million with ids",
    f"{OVER_30_DAYS} --schedule-ids",
    (DUEMQ,),
    (Times(0.6, (DUEMQ,), MONTH.rate),),
)
CANCEL = Row("cancel", "… cancel 1 million of them by id", RATE, (DUEMQ,), HALF_OF_RABBITMQ)
COUNTS = Row("counts", "… exact counts and next due time, in SQL", TIME, (DUEMQ,), (Below(10),))
LATENESS = Row(
    "lateness", "… p99 lateness at 10,000 due a second, none early", TIME, SCHEDULERS, (Below(2),)
)
BURST = Row(
    "burst", "… 1 million due in one millisecond", RATE, SCHEDULERS, (Times(4, (ARTEMIS,)),)
)
BYSTANDER = Row("burst.other", "… another queue's p99 meanwhile", TIME, SCHEDULERS, (Below(20),))
RESTART = Row("restart", "… SIGKILL to first delivery", TIME, SCHEDULERS, (Below(1000),))


def rfc3339(epoch_ms: float) -> str:
    instant = datetime.fromtimestamp(int(epoch_ms) / 1000, UTC)
    return instant.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def sleep_until(epoch_seconds: float) -> None:
    time.sleep(max(0, epoch_seconds - time.time()))


def counts(trial: Trial) -> Figures:
    assert isinstance(trial.broker, DueMQ)
    time.sleep(VIEW_LAG_SECONDS)
    query = "SELECT scheduled, ready, next_due_at FROM addresses WHERE name = 'work'"
    started = time.perf_counter()
    try:
        with closing(sqlite3.connect(f"{trial.broker.journal.as_uri()}?mode=ro", uri=True)) as db:
            found = db.execute(query).fetchone()
    except sqlite3.Error as error:
        raise BenchmarkError(f"cannot read the view: {error}") from None
    elapsed = time.perf_counter() - started
    expected = (trial.earlier[PENDING], 0, rfc3339(trial.earlier[NEXT_DUE_MS]))
    if found != expected:
        raise BenchmarkError(f"the view says {found}, not {expected}")
    return {COUNTS: elapsed * 1000}


def lateness(trial: Trial) -> Figures:
    report = trial.on_queue(f"{trial.duration(3)} --rate 10000 --after 1s --spread 500ms")
    return {LATENESS: report["received"]["lateness_ms"]["p99"]}


def burst(trial: Trial) -> Figures:
    count = trial.size(1_000_000, peers=250_000)
    # A guess at how long it takes both to send the burst and to drain it.
    seconds = count / trial.earlier[MONTH.rate]
    due = time.time() + 2 * seconds + 2
    sent = trial.on_queue(f"--count {count} --send-only --at {rfc3339(due * 1000)}")["sent"]
    if sent["last_at"] > due - 0.5:
        raise BenchmarkError("the burst was not all sent before it fell due")
    sleep_until(due - 0.5)
    with ThreadPoolExecutor() as pool:
        drained = pool.submit(trial.on_queue, f"--count {count} --receive-only")
        sleep_until(due - 0.05)
        other = trial.on_queue(f"--rate 1000 --count {100 + round(seconds * 1000)}", "other")
        return {
            BURST: drained.result()["received"]["rate"],
            BYSTANDER: other["received"]["latency_ms"]["p99"],
        }


def restart(trial: Trial) -> Figures:
    """The message falls due just after the kill, so it has to come out of the schedule."""
    due = time.time() + 1
    trial.on_queue(f"--count 1 --send-only --at {rfc3339(due * 1000)}")
    sleep_until(due - 0.01)
    killed = time.time()
    trial.broker.kill()
    trial.broker.launch()
    delivered = trial.on_queue("--count 1 --receive-only")["received"]["first_at"]
    return {RESTART: (delivered - killed) * 1000}


def cancel(trial: Trial) -> Figures:
    count = trial.size(1_000_000, peers=0)
    return {CANCEL: trial.on_queue(f"--count {count} --cancel")["sent"]["rate"]}


def scenario(pending: Fill, *steps: Step) -> Scenario:
    return Scenario([pending.step(), *steps], fills=True, warm_up="--after 100ms")


SCENARIOS = [
    scenario(
        MONTH,
        Step(counts, (COUNTS,)),
        admin.LARGE,
        Step(lateness, (LATENESS,)),
        Step(burst, (BURST, BYSTANDER), once=True),
        Step(restart, (RESTART,), once=True),
        admin.CANCEL_ALL,
    ),
    scenario(HOUR),
    scenario(MANY_QUEUES),
    scenario(WITH_IDS, Step(cancel, (CANCEL,), once=True)),
]
