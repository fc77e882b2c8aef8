"""Installs RabbitMQ and Artemis, and measures them and DueMQ on loopback.

Needs Linux, cargo, a C compiler, micromamba, Maven, a JDK, libaio, Node.js, openssl and sqlite3.
Results go to stderr and results.json as they come. At the end the tables go to stdout and
tables.md, and a chart to chart.svg. The exit status is 1 if DueMQ fails a row.
"""

import argparse
import json
import resource
import signal
import sys
import time
from pathlib import Path

from comparison import chart, tables
from comparison.brokers.artemis import Artemis
from comparison.brokers.base import INSTALL_TIMEOUT_SECONDS
from comparison.brokers.duemq import DueMQ
from comparison.brokers.rabbitmq import RabbitMQ
from comparison.model import ALL, DUEMQ, Row, Times
from comparison.process import PROJECT, BenchmarkError, run
from comparison.results import Results
from comparison.runner import Effort, Runner, run_all
from comparison.scenarios import ROWS, SCENARIOS, TABLES
from comparison.scenarios.groups import GROUPS


def rows_named(text: str) -> list[Row]:
    """`a` also names `a.b`. The rows that a target refers to come along."""
    chosen: set[Row] = set()
    for name in (name for word in text.split(",") for name in GROUPS.get(word, [word])):
        matches = [row for row in ROWS if f"{row.name}.".startswith(f"{name}.")]
        if not matches:
            raise argparse.ArgumentTypeError(f"no row is named {name!r}; see --list")
        chosen.update(matches)
    targets = [target for row in chosen for target in row.targets]
    for target in targets:
        if isinstance(target, Times):
            chosen.update(row for row in (target.row, target.proof_of_sync) if row)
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
    groups = " or ".join(GROUPS)
    add("--rows", type=rows_named, default=ROWS, help=f"such as plain,fanout.live, or {groups}")
    add("--brokers", type=brokers_named, default=ALL, help=f"(default: {','.join(ALL)})")
    add("--runs", type=count, default=3, help="of each row (default: 3)")
    add("--fill-runs", type=count, default=1, help="of the long fills (default: 1)")
    add("--scale", type=positive, default=1.0, help="multiplies every count and duration")
    add("--timeout", type=positive, default=300.0, help="seconds for one load (default: 300)")
    add("--duemq", type=Path, metavar="BINARY", help="(default: cargo build --release)")
    add("--cache", type=Path, default=PROJECT / "target/peers", help="for the peers and all data")
    out = PROJECT / "target/comparison" / time.strftime("%Y%m%d-%H%M%S")
    add("--out", type=Path, default=out, help="for the results; those already there are kept")
    add("--again", action="store_true", help="also measure the chosen rows that --out has")
    return parser.parse_args()


def build() -> Path:
    print("building DueMQ", file=sys.stderr)
    targets = ["--bin", "duemq", "--example", "client_rate"]
    command = ["cargo", "build", "--release", *targets, "--message-format=json"]
    events = map(json.loads, run(command, INSTALL_TIMEOUT_SECONDS, PROJECT).splitlines())
    programs = (Path(event["executable"]) for event in events if event.get("executable"))
    return next(program for program in programs if program.name == "duemq")


def report(results: Results, folder: Path) -> None:
    text = tables.markdown(results, TABLES)
    (folder / "tables.md").write_text(text, "utf-8")
    (folder / "chart.svg").write_text(chart.svg(results, ROWS), "utf-8")
    print(text, end="")
    print(f"The results are in {folder}", file=sys.stderr)


def main() -> int:
    options = parse_options()
    if options.list:
        for row in options.rows:
            print(f"{row.name:32}{row.label:80}{', '.join(row.brokers)}")
        return 0
    try:
        binary = options.duemq.resolve(strict=True) if options.duemq else build()
        cache = options.cache.resolve()
        for folder in (cache, options.out):
            folder.mkdir(parents=True, exist_ok=True)
        results = Results(options.out / "results.json", options.scale)
    except (BenchmarkError, OSError) as error:
        sys.exit(f"error: {error}")

    # The brokers inherit this limit, and hundreds of queues need many files.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536), most_files))
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)

    known = (DueMQ(cache, binary), RabbitMQ(cache), Artemis(cache))
    brokers = [broker for broker in known if broker.name in options.brokers]
    results.choose(options.rows, options.brokers, again=options.again)
    effort = Effort(options.scale, options.timeout, options.runs, options.fill_runs)
    try:
        run_all([Runner(broker, results, binary, effort) for broker in brokers], SCENARIOS, effort)
    except KeyboardInterrupt:
        return 130
    finally:
        report(results, options.out)
    return int(results.has_failed(DUEMQ))
