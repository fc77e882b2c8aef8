"""The admin API, the commands and the views, on a small journal and on a large one."""

import json
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.request import ProxyHandler, build_opener

from comparison.brokers.duemq import DueMQ
from comparison.model import DUEMQ, RATE, TIME, Below, Figures, Row, Scenario, Step, Trial
from comparison.process import BenchmarkError, run

DAY_MS = 86_400_000
SAMPLES = 5
# The hour keeps the pending messages out of the way of the steps that follow a fill.
OVER_30_DAYS = "--after 1h --spread 30d"
VIEW_LAG_SECONDS = 1

# By name, the label and the path.
REQUESTS = {
    "page": ("a page from the 15th day", "scheduled?from={middle}"),
    "id": ("a message by its id", "scheduled?id={some_id}"),
    "count": ("the count for one day", "scheduled/count?from={middle}&to={next_day}"),
    "timeline": ("the month's timeline", "scheduled/timeline?step=1d&buckets=31"),
}
COMMANDS = {
    "status": "status",
    "queues": "queue list",
    "list": "scheduled list work --from 15d",
    "count": "scheduled count work",
}
QUERIES = {
    "addresses": "SELECT * FROM addresses",
    "messages": "SELECT id, due_at FROM messages WHERE address = 'work' LIMIT 50",
}

CANCEL = Row("admin.cancel", "… admin API: cancel them all", RATE, (DUEMQ,))
BYSTANDER = Row(
    "admin.cancel.other", "… p99 of 10,000 a second meanwhile", TIME, (DUEMQ,), (Below(20),)
)


def ask(trial: Trial, path: str, body: object = None) -> dict[str, Any]:
    assert isinstance(trial.broker, DueMQ)
    data = None if body is None else json.dumps(body).encode()
    opener = build_opener(ProxyHandler({}))
    try:
        with opener.open(f"{trial.broker.http_url}/api/{path}", data, trial.timeout) as response:
            return dict(json.load(response))
    except OSError as error:
        raise BenchmarkError(f"{path}: {error}") from None


def median_ms(action: Callable[[], object]) -> float:
    times = []
    for _ in range(SAMPLES):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1000


def tools(prefix: str, lead: str) -> Step:
    """Times each tool on a queue that has messages scheduled over 30 days."""

    def row(name: str, label: str, *targets: Below) -> Row:
        return Row(f"{prefix}.{name}", lead + label, TIME, (DUEMQ,), targets)

    requests = {
        row(f"api.{name}", f"admin API: {label}", Below(50)): path
        for name, (label, path) in REQUESTS.items()
    }
    commands = {row(f"cli.{name}", f"`duemq {words}`"): words for name, words in COMMANDS.items()}
    queries = {row(f"sql.{name}", f"`sqlite3`: `{sql}`"): sql for name, sql in QUERIES.items()}

    def measure(trial: Trial) -> Figures:
        assert isinstance(trial.broker, DueMQ)
        middle = round(time.time() * 1000) + 15 * DAY_MS
        some_id = ask(trial, f"scheduled?from={middle}")["items"][0]["id"]
        values = {"middle": middle, "next_day": middle + DAY_MS, "some_id": some_id}

        def prints(*command: str) -> None:
            if not run(command, trial.timeout).strip():
                raise BenchmarkError(f"{' '.join(command[1:])} printed nothing")

        actions: dict[Row, Callable[[], object]] = {}
        for row, path in requests.items():
            actions[row] = partial(ask, trial, path.format(**values))
        for row, words in commands.items():
            options = [*words.split(), "--url", trial.broker.http_url]
            actions[row] = partial(prints, str(trial.binary), *options)
        for row, sql in queries.items():
            actions[row] = partial(prints, "sqlite3", "-readonly", str(trial.broker.journal), sql)
        return {row: median_ms(action) for row, action in actions.items()}

    return Step(measure, (*requests, *commands, *queries))


def cancel(trial: Trial) -> Figures:
    pending = ask(trial, "scheduled/count?address=work")["count"]
    started = time.perf_counter()
    job = ask(trial, "scheduled/cancel", {"filter": {"address": "work"}})
    other = trial.on_queue(f"--rate 10000 --count {trial.size(50_000, peers=0)}", "other")
    while job["state"] == "running":
        job = ask(trial, f"jobs/{job['id']}?wait=10s")
    elapsed = time.perf_counter() - started
    if job["affected"] != pending:
        raise BenchmarkError(f"{job['affected']} of {pending} were cancelled")
    return {CANCEL: pending / elapsed, BYSTANDER: other["received"]["latency_ms"]["p99"]}


def on_a_small_journal(trial: Trial) -> Figures:
    trial.on_queue(f"--count 1000 --send-only {OVER_30_DAYS}")
    time.sleep(VIEW_LAG_SECONDS)
    return SMALL.measure(trial)


SMALL = tools("admin.small", "1,000 pending, ")
LARGE = tools("admin.large", "… ")
CANCEL_ALL = Step(cancel, (CANCEL, BYSTANDER), once=True)
SCENARIOS = [Scenario([Step(on_a_small_journal, SMALL.rows, once=True)])]
