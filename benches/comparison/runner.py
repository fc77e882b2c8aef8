"""Takes one broker through the scenarios, so that a failure costs only its own rows."""

import resource
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from comparison.brokers.base import Broker, Needs
from comparison.model import DUEMQ, Scenario, Step, Trial
from comparison.process import BenchmarkError
from comparison.results import Cell, Results


def explain(error: Exception) -> str:
    return str(error) if isinstance(error, BenchmarkError) else repr(error)


class CpuMeter:
    """The share of one core that each thread of a broker has used since this was made."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._started = time.monotonic()
        self._before = self._seconds()

    def _seconds(self) -> dict[tuple[int, str], float]:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        load = {(0, "load generator"): children.ru_utime + children.ru_stime}
        return self._broker.process.thread_cpu_seconds() | load

    def shares(self) -> dict[str, float]:
        """Threads that have the same name are numbered."""
        elapsed, seconds = time.monotonic() - self._started, self._seconds()
        seen: Counter[str] = Counter()
        shares = {}
        for (thread, name), used in sorted(seconds.items()):
            seen[name] += 1
            label = name if seen[name] == 1 else f"{name} {seen[name]}"
            shares[label] = round((used - self._before.get((thread, name), 0)) / elapsed, 3)
        return shares


@dataclass(frozen=True)
class Runner:
    broker: Broker
    results: Results
    binary: Path
    scale: float
    timeout: float
    runs: int
    fill_runs: int

    def run(self, scenarios: Sequence[Scenario]) -> None:
        for scenario in self._merged(scenarios):
            steps = [step for step in scenario.steps if self._wants(step)]
            if not steps:
                continue
            try:
                self.broker.install()
                if scenario.fills:
                    for _ in range(self.fill_runs):
                        self._run_on_a_fill(scenario, steps)
                elif self.broker.name == DUEMQ:
                    self._run_each_afresh(scenario, steps)
                else:
                    self._run_on_a_warm_peer(scenario, steps)
            except Exception as error:
                self._fail(steps, explain(error))

    def _wants(self, step: Step) -> bool:
        return bool(self.results.wanted(step.rows, self.broker.name))

    def _merged(self, scenarios: Sequence[Scenario]) -> list[Scenario]:
        """Joins the scenarios that can share a process, because a peer is slow to start."""
        shared: defaultdict[tuple[str | None, Needs], list[Step]] = defaultdict(list)
        for scenario in scenarios:
            if not scenario.fills:
                shared[scenario.warm_up, self.broker.relevant(scenario.needs)] += scenario.steps
        return [
            Scenario(sorted(steps, key=lambda step: step.once), warm_up=warm_up, needs=needs)
            for (warm_up, needs), steps in shared.items()
        ] + [scenario for scenario in scenarios if scenario.fills]

    def _run_on_a_fill(self, scenario: Scenario, steps: list[Step]) -> None:
        """A failed step can leave messages, so those after it get a new fill."""
        fill = scenario.steps[0]
        later = [step for step in steps if step is not fill]
        while True:
            with self._started(scenario) as trial:
                if not self._measure(fill, trial, self.fill_runs):
                    self._fail(later, "the fill before it failed")
                    return
                while later and self._repeat(later.pop(0), trial, self.fill_runs):
                    pass
            if not later:
                return

    def _run_each_afresh(self, scenario: Scenario, steps: list[Step]) -> None:
        """Takes finished steps off `steps`. Peak memory is only a step's own in a new process."""
        while steps:
            for _ in range(self.runs):
                with self._started(scenario) as trial:
                    if not self._measure(steps[0], trial, self.runs):
                        break
            steps.pop(0)

    def _run_on_a_warm_peer(self, scenario: Scenario, steps: list[Step]) -> None:
        """Takes finished steps off `steps`. A failure can leave messages, so it restarts."""
        while steps:
            with self._started(scenario) as trial:
                while steps and self._repeat(steps.pop(0), trial, processes=1):
                    self.broker.process.wait_until_quiet()

    @contextmanager
    def _started(self, scenario: Scenario) -> Iterator[Trial]:
        with self.broker.running(scenario.needs):
            trial = Trial(self.broker, self.binary, self.scale, self.timeout)
            if scenario.warm_up is not None and self.broker.name != DUEMQ:
                trial.on_queue(f"{trial.duration(self.broker.warm_up_seconds)} {scenario.warm_up}")
            yield trial

    def _repeat(self, step: Step, trial: Trial, processes: int) -> bool:
        runs = 1 if step.once else self.runs
        return all(self._measure(step, trial, runs * processes) for _ in range(runs))

    def _measure(self, step: Step, trial: Trial, planned_runs: int) -> bool:
        trial.last_size = None
        try:
            meter = CpuMeter(self.broker) if self.broker.name == DUEMQ else None
            figures = step.measure(trial)
            threads = [meter.shares()] if meter else []
            for row in self.results.wanted(step.rows, self.broker.name):
                run = Cell("", [figures[row]], planned_runs, trial.last_size, threads=threads)
                self.results.record(row, self.broker.name, run)
        # Even a mistake in one step must not end a run that takes half an hour.
        except Exception as error:
            self._fail([step], explain(error))
            return False
        trial.earlier.update(figures)
        return True

    def _fail(self, steps: Sequence[Step], reason: str) -> None:
        self.results.fail([row for step in steps for row in step.rows], self.broker.name, reason)
