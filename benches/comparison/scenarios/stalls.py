"""What one client's largest requests cost another, at their usual size and at ten times that."""

import json
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import partial
from http.client import HTTPConnection
from typing import Any
from urllib.parse import quote

from comparison import amqp
from comparison.brokers.base import Needs
from comparison.brokers.duemq import DueMQ
from comparison.bystander import at_a_distance, longest_wait_ms
from comparison.model import DUEMQ, MEMORY, TIME, Below, Figures, Row, Scenario, Step, Trial
from comparison.process import BenchmarkError, run

MEGABYTE = 1_000_000
POLL_SECONDS = 0.05
# A link is given no more than 262,144 unsettled deliveries.
HELD_BY_ONE = 200_000
LINKS_OF_ONE = 1000
# The broker puts off some work, such as the views, for less than this.
SETTLING_SECONDS = 0.6
# For the bystander to connect, before a load that begins by itself.
LEAD_SECONDS = 0.5

# A case prepares for a size, and gives the load that the bystander is to sit through.
type Load = Iterator[Callable[[], object]]
type Case = Callable[[Trial, int], AbstractContextManager[Callable[[], object]]]


def duemq(trial: Trial) -> DueMQ:
    assert isinstance(trial.broker, DueMQ)
    return trial.broker


def request(trial: Trial, method: str, path: str, address: str, body: object = None) -> Any:  # noqa: ANN401
    host = duemq(trial).http_url.removeprefix("http://")
    with closing(HTTPConnection(host, timeout=trial.timeout)) as connection:
        query = f"?address={quote(address)}" if address else ""
        content = None if body is None else json.dumps(body)
        connection.request(method, f"/api/{path}{query}", content)
        response = connection.getresponse()
        answer = json.load(response)
    if not response.status < 300:
        raise BenchmarkError(f"{path}: {answer['error']}")
    return answer


def post_each(trial: Trial, path: str, addresses: Mapping[str, object]) -> None:
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(partial(request, trial, "POST", path), addresses, addresses.values()))


def wait_until(trial: Trial, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + trial.timeout
    while not condition():
        if time.monotonic() > deadline:
            raise BenchmarkError(f"the broker did not finish in {trial.timeout:.0f} s")
        time.sleep(POLL_SECONDS)


def wait_for(trial: Trial, address: str, **counts: int) -> None:
    """Waits until an address has these counts, such as `ready=0`."""
    info = partial(request, trial, "GET", "address", address)
    wait_until(trial, lambda: counts.items() <= info().items())


def restart(trial: Trial, settings: Iterable[str] = ()) -> None:
    with (trial.broker.folder / "broker.toml").open("a") as file:
        file.writelines(f"{line}\n" for line in settings)
    trial.broker.kill()
    trial.broker.launch()


def clients(trial: Trial, addresses: list[str], credit: int) -> list[amqp.Client]:
    """As many connections as it takes to receive from all of these."""
    connected = []
    for first in range(0, len(addresses), LINKS_OF_ONE):
        connected.append(amqp.Client(trial.broker.url, trial.timeout))
        connected[-1].receivers(addresses[first : first + LINKS_OF_ONE], credit)
    return connected


def all_at_once(
    trial: Trial, count: int, seconds: float, send: Callable[[str], object], ready: int
) -> Callable[[], None]:
    """`send` may take `seconds` to give each of `count` queues a message that has this instant.

    The load lasts from the instant until they have `ready` messages each.
    """
    instant = int(time.time() + seconds) + 1
    send(time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(instant)))
    if time.time() > instant - LEAD_SECONDS:
        raise BenchmarkError("the time of the messages came while they were being sent")
    time.sleep(instant - LEAD_SECONDS - time.time())

    def load() -> None:
        for number in (0, count // 2, count - 1):
            wait_for(trial, f"work-{number}", ready=ready)

    return load


def fall_due_together(trial: Trial, count: int, options: str, seconds: float) -> Callable[[], None]:
    def send(at: str) -> None:
        trial.bench(f"work --send-only --count {count} --addresses {count} --at {at} {options}")

    return all_at_once(trial, count, seconds, send, ready=1)


@contextmanager
def large_messages_due(trial: Trial, count: int) -> Load:
    yield fall_due_together(trial, count, f"--size {MEGABYTE} --in-flight 4", 2 + count / 50)


@contextmanager
def fan_out(trial: Trial, queues: int, size: int, count: int) -> Load:
    restart(trial, (f"[[queue]]\nname = 'copy-{n}'\nsubscribe = ['news']" for n in range(queues)))

    def load() -> None:
        trial.bench(f"news --topic --send-only --count {count} --size {size} --after 100ms")
        wait_for(trial, "topic://news", scheduled=0)

    yield load
    wait_for(trial, f"copy-{queues - 1}", ready=count)


@contextmanager
def lowered_max_size(trial: Trial, count: int) -> Load:
    trial.on_queue(f"--send-only --count {count} --after 1h --spread 1d")

    def load() -> None:
        settings = {"max_size": 10, "overflow": "discard_oldest"}
        request(trial, "PATCH", "address/settings", "work", settings)
        wait_for(trial, "work", scheduled=10)

    yield load


@contextmanager
def selectors(trial: Trial, subscriptions: int) -> Load:
    made = {f"topic://news::s{n}": {"selector": f"n = {n}"} for n in range(subscriptions)}
    post_each(trial, "address", made)

    def load() -> None:
        trial.bench(f"news --topic --send-only --count {trial.size(4000, peers=0)}")
        wait_for(trial, "topic://news", ready=0)

    yield load


@contextmanager
def settling(trial: Trial, count: int, action: Callable[[amqp.Client, int], None]) -> Load:
    trial.on_queue(f"--send-only --count {count}")
    holders = []
    for first in range(0, count, HELD_BY_ONE):
        held = min(HELD_BY_ONE, count - first)
        [client] = clients(trial, ["work"], held)
        client.expect(amqp.TRANSFER, held)
        holders.append((client, held))

    def load() -> None:
        for client, held in holders:
            action(client, held)
        wait_for(trial, "work", unsettled=0)

    yield load


def settle_all(outcome: amqp.Encoded, *, commit: bool | None = None) -> Case:
    def action(client: amqp.Client, held: int) -> None:
        if commit is None:
            client.settle(0, held - 1, outcome)
        else:
            client.settle_in_transaction(held, outcome, commit=commit)

    return partial(settling, action=action)


@contextmanager
def transaction_of_sends(trial: Trial, count: int) -> Load:
    yield partial(trial.on_queue, f"--send-only --count {count} --transaction {count}")


@contextmanager
def subscribing(trial: Trial, count: int) -> Load:
    yield partial(clients, trial, [f"news::s{n}" for n in range(count)], 0)


@contextmanager
def recovering(trial: Trial, count: int) -> Load:
    clients(trial, [f"news::s{n}" for n in range(count)], 0)
    restart(trial)
    # Nobody is served before it listens, so that is the wait.
    trial.earlier[RECOVERY] = (time.time() - trial.broker.process.started_at) * 1000
    yield partial(trial.bench, "news --topic --send-only --count 100 --in-flight 1")


@contextmanager
def changing_settings(trial: Trial, wildcards: int) -> Load:
    subscribers = clients(trial, [f"topic://news.{n}.#" for n in range(wildcards)], 0)
    topics = [f"topic://news.{n}.local" for n in range(0, wildcards, 10)]
    post_each(trial, "address", {name: {} for name in [*topics, "work"]})
    yield partial(request, trial, "PATCH", "address/settings", "work", {"delivery_limit": 3})
    for client in subscribers:
        client.close()


@contextmanager
def idle_consumers(trial: Trial, count: int) -> Load:
    consumers = clients(trial, ["work"] * count, 100)
    yield partial(trial.on_queue, f"--send-only --count {min(count, 2000)} --in-flight 1")
    for client in consumers:
        client.close()


@contextmanager
def leftovers(trial: Trial, count: int) -> Load:
    def disk_mib() -> float:
        return duemq(trial).journal.stat().st_size / 2**20

    trial.on_queue(f"--send-only --count {count} --size 1000")
    full = disk_mib()

    def load() -> None:
        with closing(clients(trial, ["work"], count)[0]) as client:
            for first in range(0, count, 100):
                client.expect(amqp.TRANSFER, 100)
                client.settle(first + 1, first + 99, amqp.ACCEPTED)
            wait_for(trial, "work", ready=count // 100)
        # The figure tells if the space never comes back.
        with suppress(BenchmarkError):
            patient = Trial(trial.broker, trial.binary, trial.scale, 15 + count / 50_000)
            wait_until(patient, lambda: disk_mib() < max(full / 10, 10))
        trial.earlier[DISK] = disk_mib()

    yield load


@contextmanager
def grouping(trial: Trial, count: int) -> Load:
    trial.on_queue(f"--send-only --count {count} --keys 100")
    query = "SELECT key, count(*) FROM messages GROUP BY key"
    yield partial(run, ["sqlite3", "-readonly", duemq(trial).journal, query], trial.timeout)


@contextmanager
def far_from_postgres(trial: Trial, count: int, case: Case) -> Load:
    def is_active() -> bool:
        with suppress(BenchmarkError):
            return bool(request(trial, "GET", "overview", ""))
        return False

    broker = duemq(trial)
    assert broker.database_url is not None
    with at_a_distance(broker.database_url, 0.001) as broker.database_url:
        restart(trial)
        wait_until(trial, is_active)
        with case(trial, count) as load:
            yield load


@contextmanager
def small_messages_due(trial: Trial, count: int) -> Load:
    yield fall_due_together(trial, count, "", 3 + count / 100)


@contextmanager
def expiring(trial: Trial, count: int) -> Load:
    def send(at: str) -> None:
        message = {"text": "", "expires_at": at}
        post_each(trial, "messages", {f"work-{number}": message for number in range(count)})

    yield all_at_once(trial, count, 3 + count / 300, send, ready=0)


RECOVERY = Row("start", "time to start", TIME)
DISK = Row("disk", "size of the journal afterwards", MEMORY)


def step(name: str, label: str, case: Case, size: int, extras: Iterable[Row]) -> Step:
    def row(suffix: str, text: str, unit: str, *targets: Below) -> Row:
        return Row(f"stalls.{name}.{suffix}", text, unit, (DUEMQ,), targets)

    wait = row("wait", f"{label.format(size)}: a bystander's longest wait", TIME, Below(25))
    memory = row("memory", "… peak memory", MEMORY, Below(150))
    duration = row("time", "… time to finish", TIME)
    own = {extra: row(extra.name, f"… {extra.label}", extra.unit) for extra in extras}

    def measure(trial: Trial) -> Figures:
        figures = {}

        def timed(load: Callable[[], object]) -> None:
            started = time.perf_counter()
            load()
            figures[duration] = (time.perf_counter() - started) * 1000
            time.sleep(SETTLING_SECONDS)

        count = trial.size(size, peers=0) if size >= 1000 else max(1, round(size * trial.scale))
        with case(trial, count) as load:
            figures[wait] = longest_wait_ms(trial.broker.url, trial.timeout, partial(timed, load))
            figures[memory] = trial.broker.memory_mib()
        return figures | {row: trial.earlier[extra] for extra, row in own.items()}

    return Step(measure, (wait, memory, duration, *own.values()), once=True)


def sizes(
    name: str, label: str, case: Case, usual: int, *extras: Row, large: int = 0
) -> list[Step]:
    """`large` is for a case that a limit or the disk keeps from ten times its size."""
    return [
        step(f"usual.{name}", label, case, usual, extras),
        step(f"large.{name}", label, case, large or 10 * usual, extras),
    ]


ON_SQLITE = [
    *sizes("due", "1 MB falls due at each of {:,} queues", large_messages_due, 150),
    *sizes("copies", "1 MB fans out to {:,} queues", partial(fan_out, size=MEGABYTE, count=1), 150),
    *sizes(
        "wide", "200 messages fan out to {:,} queues", partial(fan_out, size=256, count=200), 1000
    ),
    *sizes("max_size", "`max_size` is lowered under {:,} scheduled", lowered_max_size, 300_000),
    *sizes("selectors", "4,000 sends to {:,} selectors", selectors, 2000),
    *sizes("reject", "{:,} deliveries are rejected", settle_all(amqp.REJECTED), 200_000),
    *sizes("release", "{:,} are released", settle_all(amqp.RELEASED), 200_000),
    *sizes(
        "lost",
        "{:,} lose their consumer",
        partial(settling, action=lambda it, _: it.close()),
        200_000,
    ),
    *sizes("rollback", "{:,} accepts roll back", settle_all(amqp.ACCEPTED, commit=False), 200_000),
    *sizes("commit", "{:,} accepts commit", settle_all(amqp.ACCEPTED, commit=True), 200_000),
    *sizes("batch", "{:,} sends commit", transaction_of_sends, 5000),
    *sizes("subscribe", "{:,} subscriptions are made", subscribing, 30_000, large=90_000),
    *sizes(
        "recover",
        "Sends to {:,} recovered subscriptions",
        recovering,
        30_000,
        RECOVERY,
        large=90_000,
    ),
    *sizes(
        "settings", "A setting changes beside {:,} wildcards", changing_settings, 9000, large=40_000
    ),
    *sizes("idle", "2,000 lone sends to {:,} idle consumers", idle_consumers, 5000),
    *sizes("leftovers", "1% of {:,} messages of 1 kB are left", leftovers, 190_000, DISK),
    *sizes("views", "`sqlite3` groups {:,} messages by key", grouping, 380_000),
]
ON_POSTGRES = [
    *sizes(
        "pg.due",
        "PostgreSQL 1 ms away, {:,} queues fire",
        partial(far_from_postgres, case=small_messages_due),
        1000,
    ),
    *sizes(
        "pg.expiry",
        "PostgreSQL 1 ms away, messages expire at {:,} queues",
        partial(far_from_postgres, case=expiring),
        2000,
    ),
]
SCENARIOS = [Scenario(ON_SQLITE), Scenario(ON_POSTGRES, needs=Needs(postgres=True))]
