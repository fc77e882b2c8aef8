"""Makes the journals that prove that a released format still opens.

    tests/formats/make.py DUEMQ FOLDER

DUEMQ is the binary of the release, and FOLDER has its broker.toml. For each database, the script
fills a journal, kills the broker in mid-traffic, and saves two files in FOLDER: the journal, and
what that release's admin API shows once it has recovered a copy.

It makes format 2. For an earlier format, use the script as it was in the commit that added that
folder. It needs python-qpid-proton, and PostgreSQL as tests/cluster does.
"""

import gzip
import json
import re
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Protocol

from proton import Condition, Delivery, Message, symbol, timestamp
from proton.reactor import DurableSubscription, ReceiverOption, Selector
from proton.utils import BlockingConnection, BlockingSender

POSTGRES = Path(__file__).parent.parent / "cluster" / "postgres"
SCHEMA = "released_journal"
YEAR_2099 = 4_070_908_800_000
MINUTE = 60_000
DAY = 86_400_000
# A message of this size has its body in a row of its own.
LARGE = 20_000
# The kinds of row that the journal must hold when its broker is killed.
REQUIRED_ROWS = [
    "annotations",
    "bodies",
    "ready_blocks",
    "spans",
    "scheduled_blocks WHERE CAST(merged AS integer) = 1",
    "scheduled_blocks WHERE CAST(merged AS integer) = 0",
    "schedule_ids",
    "histories WHERE retry_at IS NOT NULL",
    "stored_subscriptions WHERE jms_key IS NOT NULL",
    "producers",
    "seen_ids",
    "controls",
]


def wait_for(is_done: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not is_done():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.05)


class Journal(Protocol):
    name: str
    location: str
    required_rows: list[str]

    def count(self, rows: str) -> int: ...

    def save(self, folder: Path) -> None: ...


class SqliteJournal:
    def __init__(self, scratch: Path) -> None:
        self.name = "sqlite"
        self.folder = scratch / "data"
        self.location = str(self.folder / "journal.db")
        self.required_rows = [*REQUIRED_ROWS, "id_changes"]

    def count(self, rows: str) -> int:
        with closing(sqlite3.connect(f"file:{self.location}?mode=ro", uri=True)) as db:
            return int(db.execute(f"SELECT count(*) FROM {rows}").fetchone()[0])

    def save(self, folder: Path) -> None:
        with tarfile.open(folder / "sqlite.tar.gz", "w:gz") as archive:
            for file in sorted(self.folder.iterdir()):
                archive.add(file, file.name)


class PostgresJournal:
    def __init__(self, server: str) -> None:
        self.name = "postgres"
        self.server = server
        self.location = f"{server}?schema={SCHEMA}"
        self.required_rows = REQUIRED_ROWS

    def count(self, rows: str) -> int:
        query = f"SELECT count(*) FROM {SCHEMA}.{rows}"
        return int(subprocess.check_output(["psql", "-XAtc", query, self.server]))

    def save(self, folder: Path) -> None:
        dump = subprocess.check_output(["pg_dump", "--no-owner", "-n", SCHEMA, self.server])
        (folder / "postgres.sql.gz").write_bytes(gzip.compress(dump))


@contextmanager
def postgres_journal(scratch: Path) -> Iterator[Journal]:
    scratch.chmod(0o755)
    server = subprocess.check_output([POSTGRES, "start", scratch / "server"], text=True)
    try:
        yield PostgresJournal(server.strip())
    finally:
        subprocess.check_call([POSTGRES, "stop", scratch / "server"])


@contextmanager
def sqlite_journal(scratch: Path) -> Iterator[Journal]:
    yield SqliteJournal(scratch)


class Broker:
    def __init__(self, binary: Path, settings: Path, journal: Journal, log: Path) -> None:
        ports = ["--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"]
        command = [str(binary), "serve", "--config", str(settings), "--journal", journal.location]
        with log.open("w") as output:
            self.process = subprocess.Popen(command + ports, stderr=output)

        def listener(scheme: str) -> str:
            found = re.search(rf"{scheme}://127\.0\.0\.1:\d\d+", log.read_text())
            return found[0] if found else ""

        wait_for(lambda: listener("amqp") and listener("http"))
        self.amqp, self.http = listener("amqp"), listener("http")
        wait_for(self.is_active)

    def is_active(self) -> bool:
        try:
            return bool(self.ask("GET", "/healthz"))
        except OSError:
            return False

    def ask(self, method: str, path: str, body: object = None) -> Any:  # noqa: ANN401
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.http + path, data, method=method)
        with urllib.request.urlopen(request) as response:
            return json.load(response)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


class Traffic:
    """What clients do to the broker. Each message's body is unique, and so names it."""

    def __init__(self, broker: Broker, journal: Journal) -> None:
        self.broker = broker
        self.journal = journal
        self.connection = BlockingConnection(broker.amqp, timeout=60)
        self.senders: dict[str, BlockingSender] = {}
        # The bodies that the journal must still hold.
        self.held: set[str] = set()
        self.unanswered: list[Delivery] = []

    def sender(self, address: str) -> BlockingSender:
        if address not in self.senders:
            self.senders[address] = self.connection.create_sender(address)
        return self.senders[address]

    def begin_send(self, address: str, body: str, asks: dict[str, Any], **fields: object) -> None:
        annotations = {symbol(f"x-opt-{name}"): value for name, value in asks.items()}
        message = Message(body, annotations=annotations, **fields)
        sent = self.sender(address).link.send(message)
        assert isinstance(sent, Delivery)
        self.unanswered.append(sent)
        self.held.add(body)

    def wait_for_answers(self) -> None:
        self.connection.wait(lambda: all(sent.settled for sent in self.unanswered))
        for sent in self.unanswered:
            assert sent.remote_state == Delivery.ACCEPTED, sent.remote.condition
        self.unanswered.clear()

    def send(
        self, address: str, body: str, asks: dict[str, Any] | None = None, **fields: object
    ) -> None:
        self.begin_send(address, body, asks or {}, **fields)
        self.wait_for_answers()

    def cancel(self, address: str, schedule_id: str, body: str) -> None:
        self.send(address, body, {"schedule-cancel": schedule_id})
        self.held.remove(body)

    def settle(self, address: str, outcome: object, **fields: object) -> None:
        """Takes the next message, and gives it an outcome."""
        receiver = self.connection.create_receiver(address, credit=0)
        body = receiver.receive().body
        assert isinstance(body, str) and receiver.fetcher is not None
        delivery = receiver.fetcher.unsettled.popleft()
        for name, value in fields.items():
            setattr(delivery.local, name, value)
        delivery.update(outcome)
        delivery.settle()
        receiver.close()  # type: ignore[no-untyped-call]
        if outcome == Delivery.ACCEPTED and "::" not in address:
            self.held.remove(body)

    def queues(self) -> None:
        for n in range(70):
            keys = {"key": f"customer-{n % 3}", "event-time": timestamp(YEAR_2099 - n)}
            properties = {"n": n, "région": "Zürich", "paid": n % 2 == 0}
            fields = {"id": f"order-{n}", "priority": n % 10, "properties": properties}
            self.send("orders", f"order {n}", keys, **fields)
        self.send("orders", "order that expires", expiry_time=YEAR_2099 / 1000)
        self.send("orders", "large order " + "-" * 70_000, {"ordering-key": "large"})
        for _ in range(5):
            self.settle("orders", Delivery.ACCEPTED)

    def failures(self) -> None:
        for body in ["retried by its queue", "retried at a time", "rejected", "never tried"]:
            self.send("retries", body)
        self.settle("retries", Delivery.MODIFIED, failed=True)
        later = {symbol("x-opt-delivery-time"): YEAR_2099, symbol("x-opt-note"): "call first"}
        self.settle("retries", Delivery.MODIFIED, annotations=later)
        self.settle("retries", Delivery.REJECTED, condition=Condition("app:bad", "no such card"))

    def deduplication(self) -> None:
        self.send("payments", "payment by id", {"deduplication-id": "payment-1"})
        self.send("payments", "payment in sequence", {"producer-name": "till", "sequence-id": 41})

    def topics(self) -> None:
        options: list[ReceiverOption] = [DurableSubscription(), Selector("n > 1")]
        durable = self.connection.create_receiver("topic://news", 0, name="late", options=options)
        durable.link.detach()
        self.broker.ask("POST", "/api/address?address=news::audit", {})
        self.broker.ask("POST", "/api/address?address=topic://news.%23::all", {})
        for n in range(4):
            self.send("topic://news", f"news {n}", properties={"n": n})
            self.send("topic://prices", f"price {n}")
        self.settle("news::audit", Delivery.ACCEPTED)
        self.send("topic://prices", "future price", {"delivery-time": YEAR_2099})

    def repeats(self) -> None:
        def repeat(name: str, **terms: object) -> None:
            asks = {f"delivery-{term}": value for term, value in terms.items()}
            self.send("repeats", name, {"schedule-id": name, **asks})

        repeat("hourly", time=YEAR_2099, period=60 * MINUTE, repeat=-1)
        repeat("three-ticks", period=11_000 * DAY, repeat=2)
        repeat("nightly", time=YEAR_2099, cron="30 2 * * *", timezone="Europe/Berlin")
        repeat("weekdays", time=YEAR_2099, cron="0 0 9 ? * MON-FRI", timezone="US/Eastern")
        repeat("two-day-fields", time=YEAR_2099, cron="0 0 8 1-7 * SAT")

    def overrides(self) -> None:
        settings = {"max_size": 500, "overflow": "block", "visibility": "45s"}
        self.broker.ask("POST", "/api/address?address=configured", {"settings": settings})
        self.send("configured", "behind a pause")
        self.broker.ask("POST", "/api/address/pause?address=configured")

    def merged_schedule(self, address: str) -> None:
        """A schedule is merged at 16 MiB, so this adds that much and then cancels it."""
        for n in range(70):
            asks = {"delivery-time": YEAR_2099 + n * 37 % 70 * MINUTE, "schedule-id": f"id-{n}"}
            self.begin_send(address, f"{address} {n}", asks)
        filler = "-" * 1_000_000
        for n in range(18):
            self.send(address, filler, {"delivery-time": YEAR_2099 + DAY, "schedule-id": f"f{n}"})
        for n in range(18):
            self.cancel(address, f"f{n}", filler)
        self.cancel(address, "id-7", f"{address} 7")

    def burst(self) -> None:
        """Leaves changes that are only in the log, if the kill comes at once."""
        for n in range(3):
            self.begin_send("burst", f"burst {n}", {"delivery-time": YEAR_2099 + n})
        self.begin_send("orders", "order of the burst", {})
        self.wait_for_answers()

    def run(self) -> None:
        for step in (self.queues, self.failures, self.deduplication, self.topics, self.repeats):
            step()
        self.overrides()
        self.merged_schedule("swept")
        wait_for(lambda: self.journal.count("schedule_ids"))
        self.connection.create_receiver("orders", credit=0).receive()
        self.send("large", "large".ljust(LARGE, "-"))
        self.merged_schedule("logged")
        self.send("swept", "unmerged", {"delivery-time": YEAR_2099, "schedule-id": "unmerged"})
        self.send("marker", "the last before the burst")
        wait_for(lambda: self.journal.count("addresses WHERE name = 'marker' AND ready = 1"))
        self.burst()


def shown_by(broker: Broker) -> dict[str, Any]:
    """The API's answer to each request that together show every address, setting and message."""
    answers: dict[str, Any] = {}

    def get(path: str) -> Any:  # noqa: ANN401
        answers[path] = broker.ask("GET", path)
        assert answers[path].get("next") is None
        return answers[path]

    for kind in ("queue", "topic", "subscription"):
        for listed in get(f"/api/addresses?kind={kind}&limit=1000")["items"]:
            query = "?address=" + listed["address"].replace("#", "%23")
            get(f"/api/address{query}")
            if listed["ready"]:
                get(f"/api/messages{query}&limit=1000&max_body=100000")
            if listed["scheduled"]:
                get(f"/api/scheduled{query}&limit=1000")
    return answers


def make(binary: Path, folder: Path, journal: Journal, log: Path) -> None:
    settings = folder / "broker.toml"
    with closing(Broker(binary, settings, journal, log)) as broker:
        traffic = Traffic(broker, journal)
        traffic.run()
    missing = [rows for rows in journal.required_rows if not journal.count(rows)]
    if journal.count("addresses WHERE name = 'burst' AND scheduled > 0"):
        missing.append("the log")
    if missing:
        sys.exit(f"The kill came too late for rows of {missing}. Try again.")
    journal.save(folder)

    with closing(Broker(binary, settings, journal, log)) as broker:
        answers = shown_by(broker)
    items = [item for answer in answers.values() for item in answer.get("items", [])]
    bodies = {item["body"]["text"] for item in items if "body" in item}
    assert bodies == traffic.held, bodies ^ traffic.held
    lines = [
        json.dumps([path, answer], ensure_ascii=False) + "\n" for path, answer in answers.items()
    ]
    (folder / f"{journal.name}.jsonl.gz").write_bytes(gzip.compress("".join(lines).encode()))


def main() -> None:
    binary, folder = (Path(argument).resolve() for argument in sys.argv[1:])
    for new_journal in (sqlite_journal, postgres_journal):
        with tempfile.TemporaryDirectory() as scratch, new_journal(Path(scratch)) as journal:
            make(binary, folder, journal, Path(scratch) / "log")


if __name__ == "__main__":
    main()
