"""How the comparison judges, saves and resumes. The figures here are made up."""

from pathlib import Path

import pytest
from comparison import tables
from comparison.model import ALL, ARTEMIS, DUEMQ, PEERS, RABBITMQ, RATE, TIME, Row, Times
from comparison.process import BenchmarkError
from comparison.results import Cell, Results
from comparison.scenarios import ROWS
from comparison.targets import PROBING_SYNC_MS, judge

ROW, PROOF = Row("row", "A row", RATE), Row("proof", "Proof", TIME)


def record(results: Results, row: Row, *figures: float) -> None:
    for broker, figure in zip(ALL, figures, strict=False):
        results.record(row, broker, Cell(samples=[figure]))


@pytest.fixture
def file(tmp_path: Path) -> Path:
    return tmp_path / "results.json"


def test_rows_have_names_of_their_own_and_targets_refer_to_them() -> None:
    assert len({row.name for row in ROWS}) == len(ROWS)
    ratios = [target for row in ROWS for target in row.targets if isinstance(target, Times)]
    assert {row for it in ratios for row in (it.row, it.proof_of_sync) if row} <= set(ROWS)


def test_the_better_peer_is_the_higher_for_a_rate_and_the_lower_for_a_cost(file: Path) -> None:
    results = Results(file, 1)
    record(results, ROW, 8, 2, 4)
    rate = judge(results, ROW, Times(2, PEERS))
    cost = judge(results, ROW, Times(2, PEERS, at_most=True))
    assert (rate.ratio, rate.is_met, cost.ratio, cost.is_met) == (2, True, 4, False)


def test_a_failed_peer_leaves_the_target_unjudged(file: Path) -> None:
    results = Results(file, 1)
    results.choose([ROW], ALL, again=False)
    record(results, ROW, 8, 2, 4)
    results.fail([ROW], ARTEMIS, "1 missing")
    assert judge(results, ROW, Times(2, PEERS)).is_met is None


def test_a_peer_that_does_not_wait_for_its_sync_is_left_out(file: Path) -> None:
    results = Results(file, 1)
    record(results, ROW, 8, 2, 4)
    record(results, PROOF, PROBING_SYNC_MS, PROBING_SYNC_MS, 1)
    assert judge(results, ROW, Times(1, PEERS, proof_of_sync=PROOF)).ratio == 4


def test_a_later_run_measures_only_what_is_unfinished(file: Path) -> None:
    first = Results(file, 1)
    first.record(ROW, DUEMQ, Cell(samples=[90, 100, 110], planned_runs=3))
    first.record(ROW, RABBITMQ, Cell(samples=[1], planned_runs=3))
    later = Results(file, 1)
    later.choose([ROW], ALL, again=False)
    assert [broker for broker in ALL if later.wanted([ROW], broker)] == list(PEERS)
    later.record(ROW, RABBITMQ, Cell(samples=[20]))
    assert "| 100/s ±10% | 20.0/s | not run |" in tables.markdown(later, {"Rows": [ROW]})
    with pytest.raises(BenchmarkError, match="--scale 1"):
        Results(file, 0.5)
