"""Takes one broker through the scenarios, so that a failure costs only its own rows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from comparison.brokers.base import Broker
from comparison.model import DUEMQ, Scenario, Step, Trial
from comparison.process import BenchmarkError
from comparison.results import Results

WARM_UP_MESSAGES = 300_000


@dataclass(frozen=True)
class Runner:
    broker: Broker
    results: Results
    binary: Path
    scale: float
    timeout: float
    runs: int
    fill_runs: int

    def run(self, scenario: Scenario) -> None:
        steps = [step for step in scenario.steps if self.results.wanted(step.rows, self.broker)]
        if not steps:
            return
        try:
            if scenario.fills:
                for _ in range(self.fill_runs):
                    self._run_on_a_fill(scenario, steps)
            elif self.broker.name == DUEMQ:
                self._run_each_afresh(scenario, steps)
            else:
                self._run_on_a_warm_peer(scenario, steps)
        except BenchmarkError as error:
            self._fail(steps, str(error))

    def _run_on_a_fill(self, scenario: Scenario, steps: list[Step]) -> None:
        """A failed step can leave messages, so those after it get a new fill."""
        fill = scenario.steps[0]
        later = [step for step in steps if step is not fill]
        while True:
            with self._started(scenario) as trial:
                if not self._measure(fill, trial):
                    self._fail(later, "the fill before it failed")
                    return
                while later and self._measure(later.pop(0), trial):
                    pass
            if not later:
                return

    def _run_each_afresh(self, scenario: Scenario, steps: list[Step]) -> None:
        """Peak memory is only a step's own in a new process."""
        for step in steps:
            for _ in range(self.runs):
                with self._started(scenario) as trial:
                    if not self._measure(step, trial):
                        break

    def _run_on_a_warm_peer(self, scenario: Scenario, steps: list[Step]) -> None:
        """Takes finished steps off `steps`. A failure can leave messages, so it restarts."""
        while steps:
            with self._started(scenario) as trial:
                is_clean = True
                while steps and is_clean:
                    step = steps.pop(0)
                    is_clean = all(self._measure(step, trial) for _ in range(self.runs))

    @contextmanager
    def _started(self, scenario: Scenario) -> Iterator[Trial]:
        with self.broker.running(scenario.needs):
            trial = Trial(self.broker, self.binary, self.scale, self.timeout)
            if scenario.warm_up is not None and self.broker.name != DUEMQ:
                trial.on_queue(
                    f"--count {trial.size(0, peers=WARM_UP_MESSAGES)} {scenario.warm_up}"
                )
            yield trial

    def _measure(self, step: Step, trial: Trial) -> bool:
        trial.last_size = None
        try:
            figures = step.measure(trial)
        except BenchmarkError as error:
            self._fail([step], str(error))
            return False
        trial.earlier.update(figures)
        for row in self.results.wanted(step.rows, self.broker):
            self.results.record(row, self.broker, figures[row], trial.last_size)
        return True

    def _fail(self, steps: Sequence[Step], reason: str) -> None:
        self.results.fail([row for step in steps for row in step.rows], self.broker, reason)
