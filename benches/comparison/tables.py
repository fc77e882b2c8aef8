"""The results, in Markdown."""

import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from comparison.model import ALL, DUEMQ, PEERS, RATE, TITLES, Row
from comparison.results import Results, number
from comparison.targets import Verdict, judge, ratio

KEY = (
    "Each figure is a median, with ± half the range of its runs; one without ± is a single run."
    " In brackets is a peer's number of messages, where that differs from DueMQ's."
)
OUTCOMES = {True: "met", False: "**missed**", None: "not judged"}
IDLE_SHARE = 0.005


def table(head: Sequence[str], alignment: Sequence[str], body: Iterable[Sequence[str]]) -> str:
    lines = ([cell.replace("|", "\\|") for cell in cells] for cells in (head, alignment, *body))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def figure(results: Results, row: Row, broker: str) -> str:
    cell = results.cell(row, broker)
    if broker not in row.brokers:
        return ""
    if cell.median is None:
        return "failed" if cell.failure else "not run"
    text = number(cell.median) + row.unit
    if len(cell.samples) > 1 and cell.median:
        text += f" ±{(max(cell.samples) - min(cell.samples)) / 2 / abs(cell.median):.0%}"
    is_same_size = cell.size in (None, results.cell(row, DUEMQ).size)
    return text if is_same_size else f"{text} ({cell.size:,})"


def outcome(verdict: Verdict) -> str:
    found = "" if verdict.ratio is None else f" ({verdict.ratio:.2f}x)"
    return f"{verdict.goal}: {OUTCOMES[verdict.is_met]}{found}"


def targets(results: Results, row: Row) -> str:
    """A rate with no target shows how it compares all the same."""
    if row.targets:
        return "; ".join(outcome(judge(results, row, target)) for target in row.targets)
    peers = [name for name in PEERS if name in row.brokers]
    found = ratio(results, row, row, peers) if row.unit == RATE else None
    return "" if found is None else f"none ({found:.2f}x the faster peer)"


def figures(results: Results, rows: Sequence[Row]) -> str:
    brokers = [name for name in ALL if any(name in row.brokers for row in rows)]
    return table(
        ["", "Row", *(TITLES[name] for name in brokers), "Target"],
        ["---", "---", *["--:"] * len(brokers), "---"],
        (
            [
                row.label,
                f"`{row.name}`",
                *(figure(results, row, name) for name in brokers),
                targets(results, row),
            ]
            for row in rows
        ),
    )


def threads(results: Results, rows: Sequence[Row]) -> list[str]:
    shares = {
        row.headline: {
            name: statistics.median(run.get(name, 0) for run in runs)
            for name in {name for run in runs for name in run}
        }
        for row in rows
        if row.headline and (runs := results.cell(row, DUEMQ).threads)
    }
    names = sorted({name for row in shares.values() for name in row if row[name] > IDLE_SHARE})
    body = (
        [label, *(f"{row.get(name, 0):.0%}" for name in names)] for label, row in shares.items()
    )
    note = "The share of one core that each of DueMQ's threads used, and the load generator."
    shown = table(["", *names], ["---", *["--:"] * len(names)], body)
    return ["## CPU by thread", note, shown] if names else []


def summary(results: Results, rows: Sequence[Row]) -> str:
    counts = Counter(judge(results, row, target).is_met for row in rows for target in row.targets)
    text = f"Targets: {counts[True]} met, {counts[False]} missed, {counts[None]} not judged."
    sittings = results.sittings()
    if len(sittings) > 1:
        text += f" The figures come from {len(sittings)} sittings: {', '.join(sittings)}."
    if results.scale != 1:
        text += f" Counts and times were multiplied by {results.scale}."
    return text


def markdown(results: Results, sections: Mapping[str, Sequence[Row]]) -> str:
    shown = {title: [row for row in rows if results.has(row)] for title, rows in sections.items()}
    every_row = [row for rows in shown.values() for row in rows]
    parts = [summary(results, every_row), KEY]
    for title, rows in shown.items():
        if rows:
            parts += [f"## {title}", figures(results, rows)]
    parts += threads(results, every_row)
    failures = [
        f"- {TITLES[broker]} failed `{row.name}`: {reason}"
        for row in every_row
        for broker in ALL
        if (reason := results.cell(row, broker).failure)
    ]
    if failures:
        parts += ["## Failures", "\n".join(failures)]
    return "\n\n".join(parts) + "\n"
