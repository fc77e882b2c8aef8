"""The Rust client, against the library that it is built on."""

from comparison.model import DUEMQ, RATE, Figures, Row, Scenario, Step, Times, Trial
from comparison.process import run

# The number of messages, and how many are in flight.
PIPELINED, SINGLE = (150_000, 1_000), (5_000, 1)


def row(name: str, label: str, bare: Row | None = None) -> Row:
    targets = (Times(0.8, (DUEMQ,), bare),) if bare else ()
    return Row(f"client.{name}", label, RATE, (DUEMQ,), targets)


def sends(result: Row, way: str, load: tuple[int, int]) -> Step:
    def measure(trial: Trial) -> Figures:
        program = trial.binary.parent / "examples/client_rate"
        count, in_flight = str(trial.size(load[0], peers=0)), str(load[1])
        return {
            result: float(run([program, trial.broker.url, way, count, in_flight], trial.timeout))
        }

    return Step(measure, (result,))


BARE_PIPELINED = row("pipelined.bare", "Bare fe2o3-amqp, pipelined")
BARE_SINGLE = row("single.bare", "Bare fe2o3-amqp, one at a time")
ASYNC = row("pipelined", "Rust client: `send_async`", BARE_PIPELINED)
RECEIPTS = row("pipelined.receipts", "Rust client: `send_async_with_receipt`")
SEND = row("single", "Rust client: `send`, one at a time", BARE_SINGLE)

SCENARIOS = [
    Scenario(
        [
            sends(BARE_PIPELINED, "bare", PIPELINED),
            sends(ASYNC, "client", PIPELINED),
            sends(RECEIPTS, "receipts", PIPELINED),
            sends(BARE_SINGLE, "bare", SINGLE),
            sends(SEND, "receipts", SINGLE),
        ]
    )
]
