"""The SQL in docs/operations.md, as it is written there, through the stock sqlite3 shell."""

import os
import re
import subprocess
import time
from datetime import UTC, datetime
from pathlib import Path

from client import HOUR, PATIENCE_SECONDS, Client, now, settle
from proton import Delivery, symbol

PAGE = Path(__file__).parents[3] / "docs" / "operations.md"
RECIPES = dict(re.findall(r"```sql\n-- ([^\n]*)\n(.*?)```", PAGE.read_text(), re.DOTALL))
DISTANT = "2099-01-31T09:00:00.000Z"


def query(sql: str) -> list[str]:
    command = ["sqlite3", "-readonly", "-batch", "-list", os.environ["BROKER_JOURNAL"], sql]
    # Other tests leave binary bodies in the same journal.
    return subprocess.check_output(command, errors="replace").splitlines()


def remind(client: Client, name: str, at: int, customer: int) -> None:
    annotations = {
        symbol("x-opt-delivery-time"): at,
        symbol("x-opt-schedule-id"): name,
        symbol("x-opt-key"): f"customer-{customer}",
    }
    client.send("reminders", f"Pay the {name}", annotations, properties={"customer": customer})


def test_every_recipe_gives_the_right_answer(client: Client) -> None:
    soon_at = (now() + HOUR // 2) // 1000
    soon = datetime.fromtimestamp(soon_at, UTC).strftime("%Y-%m-%dT%H:%M:%S.000Z")
    remind(client, "fine", soon_at * 1000, 7)
    remind(client, "rent", int(datetime.fromisoformat(DISTANT).timestamp()) * 1000, 42)
    client.consumer("prices::audit")
    for _ in range(50):
        client.send("topic://prices", "9.99")
    client.send("orders", '{"order": 1, "total": 250}')
    client.send("orders", b'{"order": 2, "total": 1500}', inferred=True)
    client.send("orders", "not JSON")
    _, first = client.consumer("orders").take()
    settle(first, Delivery.REJECTED)
    client.consumer("orders.dlq").take()

    expected = {
        "What does each address hold?": ["orders|queue|2|0|", f"reminders|queue|0|2|{soon}"],
        "Which subscriptions are furthest behind?": ["prices|audit|50"],
        "What falls due in the next hour?": [f"{soon}|fine|Pay the fine"],
        "How many fall due on each day?": [f"{soon[:10]}|1", "2099-01-31|1"],
        "When is this schedule id due?": [f"{DISTANT}|Pay the rent"],
        "What is held for one customer?": ["reminders|scheduled|customer-42|Pay the rent"],
        "Which orders are large, by their JSON bodies?": ["2|1500"],
        "What is in the dead-letter queues?": ['orders.dlq|{"order": 1, "total": 250}'],
    }
    assert RECIPES.keys() == expected.keys()

    def missing() -> set[str]:
        return {row for title, sql in RECIPES.items() for row in {*expected[title]} - {*query(sql)}}

    # The views may lag the broker a little.
    deadline = time.monotonic() + PATIENCE_SECONDS
    while missing() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not missing()
