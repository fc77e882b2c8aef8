"""How the comparison judges, saves and resumes. The figures here are made up."""

from pathlib import Path

import pytest
from comparison import tables
from comparison.brokers.base import Broker, Needs
from comparison.main import rows_named
from comparison.model import (
    ALL,
    ARTEMIS,
    DUEMQ,
    PEERS,
    RABBITMQ,
    RATE,
    TIME,
    Figures,
    Row,
    Scenario,
    Step,
    Times,
    Trial,
)
from comparison.process import BenchmarkError
from comparison.results import Cell, Results
from comparison.runner import Effort, Runner, run_all
from comparison.scenarios import ROWS
from comparison.scenarios.groups import GROUPS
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


def test_a_group_names_rows_and_brings_those_that_their_targets_refer_to() -> None:
    names = {group: {row.name for row in rows_named(group)} for group in GROUPS}
    assert {"single.16", "size.64k"} <= names["main"]
    assert "schedule.month" in names["ten-million"]


class Sleeper(Broker):
    """A process that only notes its starts."""

    def __init__(self, cache: Path, events: list[str]) -> None:
        super().__init__(cache)
        self.events = events

    def install(self) -> None:
        """There is nothing to fetch."""

    def configure(self, needs: Needs) -> None:
        """It has no settings."""

    def launch(self) -> None:
        self.events.append(f"start {self.name}")
        self.spawn(["sleep", "60"])


class Ours(Sleeper):
    name = DUEMQ


class Theirs(Sleeper):
    name = ARTEMIS


def test_brokers_alternate_and_a_peer_restarts_only_after_a_failure(file: Path) -> None:
    events: list[str] = []

    def step(row: Row, fails_on: str | None = None) -> Step:
        def measure(trial: Trial) -> Figures:
            events.append(f"{row.name} {trial.broker.name}")
            if trial.broker.name == fails_on:
                raise BenchmarkError("1 missing")
            return {row: 1}

        return Step(measure, (row,))

    results, effort = Results(file, 1), Effort(scale=1, timeout=1, runs=2, fill_runs=1)
    results.choose([ROW, PROOF], ALL, again=False)
    brokers = [kind(file.parent, events) for kind in (Ours, Theirs)]
    scenario = Scenario([step(PROOF, fails_on=ARTEMIS), step(ROW)], warm_up=None)
    run_all([Runner(broker, results, file, effort) for broker in brokers], [scenario], effort)
    assert ", ".join(events) == (
        "start duemq, proof duemq, start artemis, proof artemis, start duemq, proof duemq, "
        "start duemq, row duemq, start artemis, row artemis, start duemq, row duemq, row artemis"
    )
    assert results.cell(ROW, ARTEMIS).is_complete
    assert results.cell(PROOF, ARTEMIS).failure == "1 missing"
