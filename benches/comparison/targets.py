"""Whether DueMQ meets a row's targets."""

from collections.abc import Sequence
from dataclasses import dataclass

from comparison.model import DUEMQ, TITLES, Below, Row, Times
from comparison.results import Results

# With every sync made to take this long, a broker that accepts sooner has not waited for one.
PROBING_SYNC_MS = 50


@dataclass(frozen=True)
class Verdict:
    goal: str
    # None if a figure that it needs is missing.
    is_met: bool | None
    ratio: float | None = None


def accepts_unsynced(results: Results, proof: Row | None, broker: str) -> bool:
    wait_ms = results.cell(proof, broker).median if proof else None
    return wait_ms is not None and wait_ms < PROBING_SYNC_MS


def ratio(
    results: Results, row: Row, other: Row, brokers: Sequence[str], *, at_most: bool = False
) -> float | None:
    """DueMQ's figure in `row`, divided by the best of the brokers' in `other`."""
    ours = results.cell(row, DUEMQ).median
    theirs = [median for name in brokers if (median := results.cell(other, name).median)]
    if ours is None or not theirs or len(theirs) < len(brokers):
        return None
    return ours / (min(theirs) if at_most else max(theirs))


def judge(results: Results, row: Row, target: Below | Times) -> Verdict:
    if isinstance(target, Below):
        ours = results.cell(row, DUEMQ).median
        is_met = None if ours is None else ours < target.limit
        return Verdict(f"under {target.limit:,}{row.unit}", is_met)
    proof = target.proof_of_sync
    brokers = [name for name in target.brokers if not accepts_unsynced(results, proof, name)]
    reference = [TITLES[name] for name in brokers if name != DUEMQ]
    if len(reference) > 1:
        reference = ["the better peer" if target.at_most else "the faster peer"]
    if len(brokers) < len(target.brokers):
        reference.append("(the peer that syncs)")
    if target.row:
        reference.append(f"`{target.row.name}`")
    goal = f"{'at most ' if target.at_most else ''}{target.factor}x {' '.join(reference)}"
    found = ratio(results, row, target.row or row, brokers, at_most=target.at_most)
    if found is None:
        return Verdict(goal, None)
    is_met = found <= target.factor if target.at_most else found >= target.factor
    return Verdict(goal, is_met, found)
