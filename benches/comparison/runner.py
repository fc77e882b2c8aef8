"""Takes the brokers through the scenarios by turns, so that a failure costs only its own rows."""

import resource
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import product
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
class Effort:
    scale: float
    timeout: float
    runs: int
    fill_runs: int


# The scenarios that agree in this can share a peer's process.
Setup = tuple[str | None, Needs]


class Runner:
    """One broker. A peer is slow to start, so it stays up, and idle, while the others run."""

    def __init__(self, broker: Broker, results: Results, binary: Path, effort: Effort) -> None:
        self._broker = broker
        self._results = results
        self._binary = binary
        self._effort = effort
        self._process = ExitStack()
        self._warm: tuple[Setup, Trial] | None = None
        self._is_spent = False
        self._failed_starts: dict[Setup, str] = {}

    def stop(self) -> None:
        self._warm, self._is_spent = None, False
        self._process.close()

    def run_step(self, scenario: Scenario, step: Step, run: int) -> None:
        """Makes the run with this number, from 0, unless an earlier one failed."""
        is_ours = self._broker.name == DUEMQ
        planned = 1 if step.once and not is_ours else self._effort.runs
        if run >= planned or not self._wants(step):
            return
        try:
            if is_ours:
                # Peak memory is only a step's own in a new process.
                with self._started(scenario) as trial:
                    self._measure(step, trial, planned)
            elif self._measure(step, self._warm_peer(scenario, step), planned):
                self._broker.process.wait_until_quiet()
            else:
                # A failure can leave messages.
                self.stop()
        except Exception as error:
            self._fail([step], explain(error))

    def run_fill(self, scenario: Scenario) -> None:
        """A failed step can leave messages, so those after it get a new fill."""
        fill, *rest = scenario.steps
        later = [step for step in rest if self._wants(step)]
        try:
            while later or self._wants(fill):
                with self._started(scenario) as trial:
                    if not self._measure(fill, trial, self._effort.fill_runs):
                        self._fail(later, "the fill before it failed")
                        return
                    while later and self._repeat(later.pop(0), trial):
                        pass
                if not later:
                    return
        except Exception as error:
            self._fail([fill, *later], explain(error))

    def _wants(self, step: Step) -> bool:
        return bool(self._results.unfailed(step.rows, self._broker.name))

    def _warm_peer(self, scenario: Scenario, step: Step) -> Trial:
        setup = (scenario.warm_up, self._broker.relevant(scenario.needs))
        if setup in self._failed_starts:
            raise BenchmarkError(self._failed_starts[setup])
        if not self._warm or self._warm[0] != setup or (self._is_spent and not step.once):
            self.stop()
            try:
                self._warm = (setup, self._process.enter_context(self._started(scenario)))
            except Exception as error:
                self._failed_starts[setup] = explain(error)
                raise
        self._is_spent |= step.once
        return self._warm[1]

    @contextmanager
    def _started(self, scenario: Scenario) -> Iterator[Trial]:
        broker = self._broker
        broker.install()
        with broker.running(scenario.needs):
            trial = Trial(broker, self._binary, self._effort.scale, self._effort.timeout)
            if scenario.warm_up is not None and broker.name != DUEMQ:
                trial.on_queue(f"{trial.duration(broker.warm_up_seconds)} {scenario.warm_up}")
            yield trial

    def _repeat(self, step: Step, trial: Trial) -> bool:
        runs = 1 if step.once else self._effort.runs
        return all(self._measure(step, trial, runs * self._effort.fill_runs) for _ in range(runs))

    def _measure(self, step: Step, trial: Trial, planned_runs: int) -> bool:
        name = self._broker.name
        try:
            step.prepare(trial)
            trial.last_size = None
            meter = CpuMeter(self._broker) if name == DUEMQ else None
            figures = step.measure(trial)
            threads = [meter.shares()] if meter else []
            for row in self._results.wanted(step.rows, name):
                run = Cell("", [figures[row]], planned_runs, trial.last_size, threads=threads)
                self._results.record(row, name, run)
        # Even a mistake in one step must not end a run that takes half an hour.
        except Exception as error:
            self._fail([step], explain(error))
            return False
        trial.earlier.update(figures)
        return True

    def _fail(self, steps: Sequence[Step], reason: str) -> None:
        self._results.fail([row for step in steps for row in step.rows], self._broker.name, reason)


def in_order(scenarios: Sequence[Scenario]) -> list[tuple[Scenario, Step]]:
    """Puts together the steps that can share a process, with those that spend it last."""
    shared: defaultdict[Setup, list[tuple[Scenario, Step]]] = defaultdict(list)
    for scenario in scenarios:
        steps = shared[scenario.warm_up, scenario.needs.without_addresses()]
        steps += [(scenario, step) for step in scenario.steps]
    return [it for steps in shared.values() for it in sorted(steps, key=lambda it: it[1].once)]


def run_all(runners: Sequence[Runner], scenarios: Sequence[Scenario], effort: Effort) -> None:
    """The brokers alternate within each row, so that a change in the machine's speed hits all."""
    with ExitStack() as peers:
        for runner in runners:
            peers.callback(runner.stop)
        for scenario, step in in_order([it for it in scenarios if not it.fills]):
            for run, runner in product(range(effort.runs), runners):
                runner.run_step(scenario, step, run)
    fills = [it for it in scenarios if it.fills]
    for scenario, _, runner in product(fills, range(effort.fill_runs), runners):
        runner.run_fill(scenario)
