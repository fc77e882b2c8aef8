"""Installs RabbitMQ and Artemis, measures them and DueMQ on loopback, and prints a table.

Needs Linux, cargo, micromamba, Maven, a JDK and libaio. Results go to stderr as they come,
and the Markdown table to stdout. The exit status is 1 if DueMQ fails a row.
"""

import argparse
import json
import resource
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from comparison.brokers.artemis import Artemis
from comparison.brokers.base import INSTALL_TIMEOUT_SECONDS
from comparison.brokers.duemq import DueMQ
from comparison.brokers.rabbitmq import RabbitMQ
from comparison.model import ALL, DUEMQ, Row, Times
from comparison.process import BenchmarkError, run
from comparison.results import Results
from comparison.runner import Runner
from comparison.scenarios import ROWS, SCENARIOS

PROJECT = Path(__file__).resolve().parents[2]


def rows_named(text: str) -> list[Row]:
    """`a` also names `a.b`. The rows that a target refers to come along."""
    chosen: set[Row] = set()
    for name in text.split(","):
        matches = [row for row in ROWS if f"{row.name}.".startswith(f"{name}.")]
        if not matches:
            raise argparse.ArgumentTypeError(f"no row is named {name!r}; see --list")
        chosen.update(matches)
    targets = [target for row in chosen for target in row.targets]
    chosen.update(target.row for target in targets if isinstance(target, Times) and target.row)
    return [row for row in ROWS if row in chosen]


def brokers_named(text: str) -> list[str]:
    names = text.split(",")
    if not set(names) <= set(ALL):
        raise argparse.ArgumentTypeError(f"choose from {','.join(ALL)}")
    return names


def positive(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise argparse.ArgumentTypeError("must be more than 0")
    return float(text)


def count(text: str) -> int:
    positive(text)
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--list", action="store_true", help="name the rows, and stop")
    add("--rows", type=rows_named, default=ROWS, help="such as plain,fanout.live (default: all)")
    add("--brokers", type=brokers_named, default=ALL, help=f"(default: {','.join(ALL)})")
    add("--runs", type=count, default=3, help="of each short row (default: 3)")
    add("--fill-runs", type=count, default=1, help="of rows that fill a broker first (default: 1)")
    add("--scale", type=positive, default=1.0, help="multiplies every number of messages")
    add("--timeout", type=positive, default=300.0, help="seconds for one load (default: 300)")
    add("--duemq", type=Path, metavar="BINARY", help="(default: cargo build --release)")
    add("--cache", type=Path, default=PROJECT / "target/peers", help="for the peers and all data")
    return parser.parse_args()


def build() -> Path:
    print("building DueMQ", file=sys.stderr)
    targets = ["--bin", "duemq", "--example", "client_rate"]
    command = ["cargo", "build", "--release", *targets, "--message-format=json"]
    events = map(json.loads, run(command, INSTALL_TIMEOUT_SECONDS, PROJECT).splitlines())
    programs = (Path(event["executable"]) for event in events if event.get("executable"))
    return next(program for program in programs if program.name == "duemq")


def measure(runner: Runner, rows: Sequence[Row]) -> None:
    try:
        runner.broker.install()
    except BenchmarkError as error:
        runner.results.fail(rows, runner.broker, f"cannot install it: {error}")
        return
    for scenario in SCENARIOS:
        runner.run(scenario)


def main() -> int:
    options = parse_options()
    if options.list:
        for row in options.rows:
            print(f"{row.name:32}{row.label:56}{', '.join(row.brokers)}")
        return 0
    try:
        binary = options.duemq.resolve(strict=True) if options.duemq else build()
        cache = options.cache.resolve()
        cache.mkdir(parents=True, exist_ok=True)
    except (BenchmarkError, OSError) as error:
        sys.exit(f"error: {error}")

    # The brokers inherit this limit, and hundreds of queues need many files.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536), most_files))
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)

    known = (DueMQ(cache, binary), RabbitMQ(cache), Artemis(cache))
    brokers = [broker for broker in known if broker.name in options.brokers]
    results = Results(options.rows, brokers)
    effort = (options.scale, options.timeout, options.runs, options.fill_runs)
    try:
        for broker in brokers:
            measure(Runner(broker, results, binary, *effort), options.rows)
    except KeyboardInterrupt:
        return 130
    finally:
        print(results.table())
        if options.scale != 1:
            print(f"\nEvery number of messages was multiplied by {options.scale}.")
    return int(results.has_failed(DUEMQ))
