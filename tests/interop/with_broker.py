"""Runs a command beside a fresh broker: with_broker.py CACHE (DUEMQ_BINARY | artemis) COMMAND...

The command finds the broker in BROKER_* variables. If it creates BROKER_CRASH_FILE, the broker
gets SIGKILL, and the file goes once another is listening on the same port and journal.
With BROKER_SECURE set, DueMQ has the users of secure.toml, and TLS.
With BROKER_PEERS set, it is the first of three that replicate every topic to each other.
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


class Site(DueMQ):
    """One of the brokers at `addresses`."""

    def __init__(self, cache: Path, binary: Path, cluster: str, addresses: dict[str, str]) -> None:
        super().__init__(cache, binary)
        self.cluster, self.addresses = cluster, addresses

    def configure(self, needs: Needs) -> None:
        settings = f"name = '{self.cluster}'\n"
        settings += f"[[topic]]\nname = '#'\nreplicate_to = {list(self.addresses)}\n"
        for name, address in self.addresses.items():
            if name != self.cluster:
                settings += f"[[peer]]\nname = '{name}'\nurl = 'amqp://{address}'\n"
        (self.folder / "broker.toml").write_text(settings, "utf-8")

    def launch(self) -> None:
        address = self.addresses[self.cluster]
        self.url = f"amqp://{address}"
        options = ["--config=broker.toml", f"--listen={address}", "--http-listen=off"]
        self.spawn([self.binary, "serve", *options]).wait_for(f"listening on {self.url}")


class ReplicatedDueMQ(Site):
    """Starts its two peers too."""

    def __init__(self, cache: Path, binary: Path) -> None:
        addresses = {name: f"{LOOPBACK}:{free_port()}" for name in ("eu", "us", "ap")}
        super().__init__(cache, binary, "eu", addresses)
        self.variables: dict[str, str] = {}

    def configure(self, needs: Needs) -> None:
        super().configure(needs)
        for name in ("us", "ap"):
            peer = Site(self.cache, self.binary, name, self.addresses)
            self.cleanup.enter_context(peer.running(needs))
            self.variables[f"BROKER_{name.upper()}_URL"] = peer.url


class SecureDueMQ(DueMQ):
    """Has a user, and a certificate of its own."""

    def configure(self, needs: Needs) -> None:
        amqps, https = (f"{LOOPBACK}:{free_port()}" for _ in range(2))
        certificate, key = self.folder / "broker.crt", self.folder / "broker.key"
        request = "req -x509 -newkey rsa:2048 -noenc -subj /CN=broker -addext"
        rest = [f"subjectAltName=IP:{LOOPBACK}", "-out", str(certificate), "-keyout", str(key)]
        subprocess.run(["openssl", *request.split(), *rest], check=True, capture_output=True)
        (self.folder / "broker.toml").write_text(
            Path(__file__).with_name("secure.toml").read_text("utf-8")
            + f"[amqp]\ntls_listen = '{amqps}'\n"
            + f"[tls]\ncertificate = '{certificate.name}'\nkey = '{key.name}'\n",
            "utf-8",
        )
        self.https = https
        self.variables = {
            "BROKER_TLS_URL": f"amqps://{amqps}",
            "BROKER_WEBSOCKET_URL": f"wss://{https}",
            "BROKER_CERTIFICATE": str(certificate),
            "NODE_EXTRA_CA_CERTS": str(certificate),
        }

    def launch(self) -> None:
        options = [f"--listen={LOOPBACK}:0", f"--http-listen={self.https}"]
        server = self.spawn([self.binary, "serve", "--config=broker.toml", *options])
        self.url = server.wait_for(r"listening on (amqp://[\d.]+:\d+)\D")[1]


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
        variables["BROKER_BINARY"] = str(broker.binary.resolve())
    if isinstance(broker, SecureDueMQ | ReplicatedDueMQ):
        variables |= broker.variables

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
    duemq: type[DueMQ] = SecureDueMQ if "BROKER_SECURE" in os.environ else DueMQUnderTest
    if "BROKER_PEERS" in os.environ:
        duemq = ReplicatedDueMQ
    broker = Artemis(cache) if program == "artemis" else duemq(cache, Path(program))
    try:
        broker.install()
        with broker.running(Needs(deduplication=True)):
            return supervise(broker, command)
    except BenchmarkError as error:
        print(f"{broker.title}: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
