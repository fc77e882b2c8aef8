"""The admin API with ten million messages pending."""

import json
import statistics
import time
from typing import Any
from urllib.request import ProxyHandler, build_opener

from comparison.brokers.duemq import DueMQ
from comparison.model import DUEMQ, RATE, TIME, Below, Figures, Row, Step, Trial
from comparison.process import BenchmarkError

DAY_MS = 86_400_000
SAMPLES = 9


def quick(name: str, label: str) -> Row:
    return Row(f"admin.{name}", f"… admin API: {label}", TIME, (DUEMQ,), (Below(50),))


PAGE = quick("page", "a page from the 15th day")
BY_ID = quick("id", "a message by its id")
COUNT = quick("count", "the count for one day")
TIMELINE = quick("timeline", "the month's timeline")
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


def median_ms(trial: Trial, path: str) -> float:
    times = []
    for _ in range(SAMPLES):
        started = time.perf_counter()
        ask(trial, path)
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1000


def browse(trial: Trial) -> Figures:
    middle = round(time.time() * 1000) + 15 * DAY_MS
    page = f"scheduled?from={middle}"
    some_id = ask(trial, page)["items"][0]["id"]
    return {
        PAGE: median_ms(trial, page),
        BY_ID: median_ms(trial, f"scheduled?id={some_id}"),
        COUNT: median_ms(trial, f"scheduled/count?from={middle}&to={middle + DAY_MS}"),
        TIMELINE: median_ms(trial, "scheduled/timeline?step=1d&buckets=31"),
    }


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


BROWSE = Step(browse, (PAGE, BY_ID, COUNT, TIMELINE))
CANCEL_ALL = Step(cancel, (CANCEL, BYSTANDER))
