"""Runs a command beside a fresh broker: with_broker.py CACHE (DUEMQ_BINARY | artemis) COMMAND...

The command finds the broker in BROKER_* variables. If it creates BROKER_CRASH_FILE, the broker
gets SIGKILL, and the file goes once another is listening on the same port and journal.
"""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from comparison.brokers.artemis import Artemis
from comparison.brokers.base import Broker, Needs
from comparison.brokers.duemq import DueMQ
from comparison.process import LOOPBACK, BenchmarkError, free_port

POLL_SECONDS = 0.02
LOG_LINES_SHOWN = 40


class DueMQUnderTest(DueMQ):
    """Has the tests' settings, and keeps its port across a restart."""

    def configure(self, needs: Needs) -> None:
        self.address = f"{LOOPBACK}:{free_port()}"

    def launch(self) -> None:
        config = Path(__file__).resolve().with_name("broker.toml")
        options = [f"--config={config}", f"--listen={self.address}", f"--journal={self.journal}"]
        options.append("--http-listen=127.0.0.1:0")
        self.url = f"amqp://{self.address}"
        self.spawn([self.binary, "serve", *options]).wait_for(f"listening on {self.url}")


def read_log(broker: Broker) -> str:
    return "".join(log.read_text(errors="replace") for log in broker.folder.glob("*.log"))


def supervise(broker: Broker, command: tuple[str, ...]) -> int:
    crash_file = broker.folder / "crash"
    variables = {
        "BROKER_URL": broker.url,
        "BROKER_KIND": broker.name,
        "BROKER_CRASH_FILE": str(crash_file),
    }
    if isinstance(broker, DueMQ):
        variables["BROKER_JOURNAL"] = str(broker.journal)

    log = ""
    with subprocess.Popen(command, env=os.environ | variables) as suite:
        try:
            while suite.poll() is None:
                if crash_file.exists():
                    broker.kill()
                    log += read_log(broker)
                    broker.launch()
                    crash_file.unlink()
                time.sleep(POLL_SECONDS)
        finally:
            suite.terminate()

    log += read_log(broker)
    # A panic that ends only one connection can go unnoticed by the tests.
    panics = [line for line in log.splitlines() if "panicked at" in line]
    if suite.returncode == 0 and not panics:
        return 0
    last_lines = log.splitlines()[-LOG_LINES_SHOWN:]
    print(*panics, "The broker's log ends:", *last_lines, sep="\n", file=sys.stderr)
    return 1


def main(cache_name: str, program: str, *command: str) -> int:
    # Unwind on SIGTERM too, so that no broker is left behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    cache = Path(cache_name)
    cache.mkdir(parents=True, exist_ok=True)
    broker = Artemis(cache) if program == "artemis" else DueMQUnderTest(cache, Path(program))
    try:
        broker.install()
        with broker.running(Needs(deduplication=True)):
            return supervise(broker, command)
    except BenchmarkError as error:
        print(f"{broker.title}: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
