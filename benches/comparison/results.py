"""What was measured, and the Markdown table that shows it."""

import statistics
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from comparison.brokers.base import Broker
from comparison.model import DUEMQ, RATE, Below, Row, Times


@dataclass
class Cell:
    samples: list[float] = field(default_factory=list)
    size: int | None = None
    failure: str | None = None

    @property
    def median(self) -> float | None:
        """One failure spoils the cell: a broker that loses messages has no speed."""
        return statistics.median(self.samples) if self.samples and not self.failure else None


def quantity(value: float, unit: str) -> str:
    return f"{value:,.0f}{unit}" if value >= 100 else f"{value:.1f}{unit}"


def table_line(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


class Results:
    def __init__(self, rows: Sequence[Row], brokers: Sequence[Broker]) -> None:
        self._rows = rows
        self._titles = {broker.name: broker.title for broker in brokers}
        self._cells: defaultdict[tuple[Row, str], Cell] = defaultdict(Cell)

    def wanted(self, rows: Sequence[Row], broker: Broker) -> list[Row]:
        return [row for row in rows if row in self._rows and broker.name in row.brokers]

    def record(self, row: Row, broker: Broker, value: float, size: int | None) -> None:
        cell = self._cells[row, broker.name]
        cell.samples.append(value)
        cell.size = size
        print(f"{broker.name:9}{row.name:32}{quantity(value, row.unit)}", file=sys.stderr)

    def fail(self, rows: Sequence[Row], broker: Broker, reason: str) -> None:
        for row in self.wanted(rows, broker):
            self._cells[row, broker.name].failure = reason
            print(f"{broker.name:9}{row.name:32}failed: {reason}", file=sys.stderr)

    def has_failed(self, broker: str) -> bool:
        return any(self._cells[row, broker].failure for row in self._rows)

    def table(self) -> str:
        columns = len(self._titles)
        lines = [
            table_line(["", *self._titles.values(), "Ratio to the peers", "Target"]),
            table_line(["---", *["--:"] * columns, "---", "---"]),
        ]
        for row in self._rows:
            figures = [self._figure(row, broker) for broker in self._titles]
            targets = "; ".join(self._verdict(row, target) for target in row.targets)
            lines.append(table_line([row.label, *figures, self._ratios(row), targets]))
        failures = [
            f"- {title} failed `{row.name}`: {reason}"
            for row in self._rows
            for broker, title in self._titles.items()
            if (reason := self._cells[row, broker].failure)
        ]
        key = "Medians. In brackets: a peer's number of messages, where it differs from DueMQ's."
        return "\n".join([*lines, "", key, "", *failures]).rstrip()

    def _figure(self, row: Row, broker: str) -> str:
        cell = self._cells[row, broker]
        if broker not in row.brokers:
            return "n/a"
        if cell.median is None:
            return "failed" if cell.failure else "not run"
        is_same_size = cell.size in (None, self._cells[row, DUEMQ].size)
        return quantity(cell.median, row.unit) + ("" if is_same_size else f" ({cell.size:,})")

    def _ratio(self, row: Row, other: Row, brokers: Sequence[str]) -> float | None:
        ours = self._cells[row, DUEMQ].median
        theirs = [median for name in brokers if (median := self._cells[other, name].median)]
        return ours / max(theirs) if ours and len(theirs) == len(brokers) else None

    def _ratios(self, row: Row) -> str:
        return ", ".join(
            f"{ratio:.1f}x {title}"
            for broker, title in self._titles.items()
            if row.unit == RATE and broker != DUEMQ and (ratio := self._ratio(row, row, [broker]))
        )

    def _verdict(self, row: Row, target: Below | Times) -> str:
        if isinstance(target, Below):
            ours = self._cells[row, DUEMQ].median
            goal = f"under {target.limit:,}{row.unit}"
            return goal if ours is None else f"{goal}: {outcome(is_met=ours < target.limit)}"
        peers = [self._titles.get(name, name) for name in target.brokers if name != DUEMQ]
        reference = ["the faster peer"] if len(peers) > 1 else peers
        if target.row:
            reference = [*reference, f"`{target.row.name}`"]
        goal = f"{'at most ' if target.at_most else ''}{target.factor}x {' '.join(reference)}"
        ratio = self._ratio(row, target.row or row, target.brokers)
        if ratio is None:
            return goal
        is_met = ratio <= target.factor if target.at_most else ratio >= target.factor
        return f"{goal}: {outcome(is_met=is_met)} ({ratio:.2f}x)"


def outcome(*, is_met: bool) -> str:
    return "met" if is_met else "**missed**"
