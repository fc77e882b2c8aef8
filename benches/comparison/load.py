"""Runs `duemq bench` and reads its report."""

import json
import shlex
from pathlib import Path
from typing import TypedDict, cast

from comparison.process import run


class Percentiles(TypedDict):
    p50: float
    p99: float


class Traffic(TypedDict):
    count: int
    seconds: float
    rate: float
    lap_rates: list[float]
    first_at: float
    last_at: float
    latency_ms: Percentiles
    lateness_ms: Percentiles


class Report(TypedDict):
    """The parts of the report that are used. Those that a run does not produce are None."""

    sent: Traffic
    received: Traffic
    first_due_ms: int


def bench(binary: Path, url: str, options: str, timeout: float) -> Report:
    """Fails if a message is lost, duplicated, early or out of order."""
    output = run([binary, "bench", "--json", "--url", url, *shlex.split(options)], timeout)
    return cast("Report", json.loads(output))
