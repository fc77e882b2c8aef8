"""The broker's CPU for each message under clients that settle one by one."""

from functools import cache

from comparison.brokers.base import INSTALL_TIMEOUT_SECONDS
from comparison.model import CPU, PEERS, RATE, Figures, Row, Scenario, Step, Times, Trial
from comparison.process import PROJECT, Command, run

DRIVERS = PROJECT / "benches/drivers/run"


@cache
def install(client: str) -> None:
    run([DRIVERS, client, "install"], INSTALL_TIMEOUT_SECONDS)


def under(client: str, title: str) -> Step:
    label = f"{title}: for each message sent and received"
    cpu = Row(f"cpu.{client}", label, CPU, targets=(Times(0.25, PEERS, at_most=True),))
    rate = Row(f"cpu.{client}.rate", "… at about this rate", RATE)

    def measure(trial: Trial) -> Figures:
        install(client)
        broker, seconds = trial.broker, trial.seconds(3)
        load: Command = [DRIVERS, client, broker.url, broker.queue("work"), str(seconds)]
        # Each client takes a peer through code of its own, and compiling that is not counted.
        if broker.name in PEERS and cpu not in trial.earlier:
            run(load, trial.timeout)
            broker.process.wait_until_quiet()
        before = broker.process.cpu_seconds()
        count = int(run(load, trial.timeout))
        return {cpu: (broker.process.cpu_seconds() - before) / count * 1e6, rate: count / seconds}

    return Step(measure, (cpu, rate))


SCENARIOS = [Scenario([under("jms", "Qpid JMS"), under("proton", "Proton"), under("rhea", "rhea")])]
