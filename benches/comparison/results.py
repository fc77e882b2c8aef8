"""What was measured. It is saved as it comes, and a later run can add to it."""

import json
import statistics
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from comparison.model import Row
from comparison.process import BenchmarkError


@dataclass
class Cell:
    """One broker's runs of one row."""

    sitting: str = ""
    samples: list[float] = field(default_factory=list)
    planned_runs: int = 1
    size: int | None = None
    failure: str | None = None
    # For each run, the share of one core that each of DueMQ's threads and the load used.
    threads: list[dict[str, float]] = field(default_factory=list)

    @property
    def median(self) -> float | None:
        """One failure spoils the cell: a broker that loses messages has no speed."""
        return statistics.median(self.samples) if self.samples and not self.failure else None

    @property
    def is_complete(self) -> bool:
        return len(self.samples) >= self.planned_runs and not self.failure


def number(value: float) -> str:
    """Three digits, which is more than the noise leaves."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.{0 if abs(rounded) >= 100 else 1 if abs(rounded) >= 10 else 2}f}"


class Results:
    def __init__(self, file: Path, scale: float) -> None:
        self.scale = scale
        self._file = file
        self._sitting = datetime.now(UTC).isoformat(timespec="seconds")
        self._cells: dict[str, dict[str, Cell]] = {}
        self._wanted: set[tuple[Row, str]] = set()
        self._begun: set[tuple[Row, str]] = set()
        if file.exists():
            self._load()

    def choose(self, rows: Sequence[Row], brokers: Sequence[str], *, again: bool) -> None:
        """Sets what is to be measured."""
        self._wanted = {
            (row, broker)
            for row in rows
            for broker in brokers
            if broker in row.brokers and (again or not self.cell(row, broker).is_complete)
        }

    def wanted(self, rows: Sequence[Row], broker: str) -> list[Row]:
        return [row for row in rows if (row, broker) in self._wanted]

    def unfailed(self, rows: Sequence[Row], broker: str) -> list[Row]:
        """The wanted rows that have not failed in this sitting."""
        return [
            row
            for row in self.wanted(rows, broker)
            if not ((row, broker) in self._begun and self.cell(row, broker).failure)
        ]

    def cell(self, row: Row, broker: str) -> Cell:
        return self._cells.get(row.name, {}).get(broker, Cell())

    def has(self, row: Row) -> bool:
        return row.name in self._cells

    def sittings(self) -> list[str]:
        return sorted({cell.sitting for cells in self._cells.values() for cell in cells.values()})

    def record(self, row: Row, broker: str, run: Cell) -> None:
        """Adds the samples of `run`."""
        cell = self._begin(row, broker)
        cell.samples += run.samples
        cell.threads += run.threads
        cell.size, cell.planned_runs = run.size, run.planned_runs
        print(f"{broker:9}{row.name:32}{number(run.samples[-1])}{row.unit}", file=sys.stderr)
        self._save()

    def fail(self, rows: Sequence[Row], broker: str, reason: str) -> None:
        for row in self.wanted(rows, broker):
            self._begin(row, broker).failure = reason
            print(f"{broker:9}{row.name:32}failed: {reason}", file=sys.stderr)
        self._save()

    def has_failed(self, broker: str) -> bool:
        return any(self.cell(row, broker).failure for row, name in self._wanted if name == broker)

    def _begin(self, row: Row, broker: str) -> Cell:
        """What an earlier sitting saved stays until there is something in its place."""
        cells = self._cells.setdefault(row.name, {})
        if (row, broker) not in self._begun:
            self._begun.add((row, broker))
            cells[broker] = Cell(self._sitting)
        return cells[broker]

    def _load(self) -> None:
        try:
            saved = json.loads(self._file.read_text())
            for row, cells in saved["rows"].items():
                self._cells[row] = {broker: Cell(**cell) for broker, cell in cells.items()}
            scale = saved["scale"]
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise BenchmarkError(f"cannot read {self._file}: {error!r}") from None
        if scale != self.scale:
            raise BenchmarkError(f"{self._file} was measured with --scale {scale}")

    def _save(self) -> None:
        draft = self._file.with_suffix(".new")
        draft.write_text(json.dumps({"scale": self.scale, "rows": self._cells}, default=asdict))
        draft.replace(self._file)
