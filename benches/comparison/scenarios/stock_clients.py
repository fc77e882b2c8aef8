"""The broker's CPU for each message under clients that settle one by one."""

from functools import cache

from comparison.brokers.base import INSTALL_TIMEOUT_SECONDS
from comparison.model import ARTEMIS, CPU, PEERS, RATE, Figures, Row, Scenario, Step, Times, Trial
from comparison.process import PROJECT, Command, run

DRIVERS = PROJECT / "benches/drivers/run"


@cache
def install(client: str) -> None:
    run([DRIVERS, client, "install"], INSTALL_TIMEOUT_SECONDS)


def under(client: str, title: str, target: Times) -> Step:
    label = f"{title}: for each message sent and received"
    cpu = Row(f"cpu.{client}", label, CPU, targets=(target,))
    rate = Row(f"cpu.{client}.rate", "… at about this rate", RATE)

    def load(trial: Trial, seconds: float) -> int:
        broker = trial.broker
        command: Command = [DRIVERS, client, broker.url, broker.queue("work"), str(seconds)]
        return int(run(command, trial.timeout))

    def prepare(trial: Trial) -> None:
        install(client)
        # Each client takes a peer through code of its own, and compiling that is not counted.
        if trial.broker.name in PEERS and cpu not in trial.earlier:
            load(trial, trial.seconds(10))
            trial.broker.process.wait_until_quiet()

    def measure(trial: Trial) -> Figures:
        broker, seconds = trial.broker, trial.seconds(3)
        before = broker.process.cpu_seconds()
        count = load(trial, seconds)
        return {cpu: (broker.process.cpu_seconds() - before) / count * 1e6, rate: count / seconds}

    return Step(measure, (cpu, rate), prepare=prepare)


A_QUARTER = Times(0.25, PEERS, at_most=True)
SCENARIOS = [
    Scenario(
        [
            under("jms", "Qpid JMS", Times(0.4, (ARTEMIS,), at_most=True)),
            under("proton", "Proton", A_QUARTER),
            under("rhea", "rhea", A_QUARTER),
        ]
    )
]
