"""ActiveMQ Artemis on libaio, with the advice of its performance tuning chapter."""

import os
import re
from pathlib import Path

from comparison.brokers.base import INSTALL_TIMEOUT_SECONDS, Broker, Needs
from comparison.process import (
    LOOPBACK,
    START_TIMEOUT_SECONDS,
    BenchmarkError,
    Command,
    free_port,
    run,
)

VERSION = "2.44.0"
# Tuning makes over a thousand syncs.
SLOWEST_TUNED_SYNC_MS = 10


def heap_mib() -> int:
    """Artemis pages to disk once messages fill half of this."""
    machine_mib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
    return min(8192, machine_mib // 3)


def edit(path: Path, replacements: dict[str, str]) -> None:
    text = path.read_text()
    for pattern, replacement in replacements.items():
        text, count = re.subn(pattern, replacement, text)
        if count == 0:
            raise BenchmarkError(f"{path.name} has nothing that matches {pattern}")
    path.write_text(text)


class Artemis(Broker):
    name = "artemis"
    title = "Artemis"
    # Its compiler shares the cores with the load.
    # On two busy cores its rate keeps rising for most of a minute.
    warm_up_seconds = 60

    @property
    def home(self) -> Path:
        return self.cache / f"apache-artemis-{VERSION}"

    def install(self) -> None:
        if self.home.exists():
            return
        artifact = f"-Dartifact=org.apache.activemq:apache-artemis:{VERSION}:tar.gz:bin"
        fetch = ["mvn", "-q", "-B", "dependency:copy", artifact, "-DoutputDirectory=."]
        run(fetch, INSTALL_TIMEOUT_SECONDS, self.cache)
        run(["tar", "xzf", f"{self.home.name}-bin.tar.gz"], INSTALL_TIMEOUT_SECONDS, self.cache)

    def relevant(self, needs: Needs) -> Needs:
        """It creates queues and subscriptions as they are used."""
        return needs.without_addresses()

    def configure(self, needs: Needs) -> None:
        port = free_port()
        self.url = f"amqp://{LOOPBACK}:{port}"
        # `create` also times the disk, and tunes the journal's buffer to it.
        options = (
            f"--force --silent --aio --host {LOOPBACK} --default-port {port} --no-web"
            " --user compare --password compare --allow-anonymous --no-amqp-acceptor"
            " --no-mqtt-acceptor --no-stomp-acceptor --no-hornetq-acceptor"
        )
        if needs.sync_ms > SLOWEST_TUNED_SYNC_MS:
            options += " --no-autotune"
        create: Command = [self.home / "bin/artemis", "create", self.folder]
        run([*create, *options.split()], START_TIMEOUT_SECONDS, variables=self.environment)
        credit = f"amqpCredits={4 * needs.in_flight};amqpLowCredits={2 * needs.in_flight}"
        heap = f"-Xms{heap_mib()}M -Xmx{heap_mib()}M"
        edit(self.folder / "etc/artemis.profile", {r"-Xms\w+ -Xmx\w+": heap})
        detection = str(needs.deduplication).lower()
        edit(
            self.folder / "etc/broker.xml",
            {
                # Enough that the client's number in flight is the limit.
                "amqpCredits=1000;amqpLowCredits=300": credit,
                "amqpDuplicateDetection=true": f"amqpDuplicateDetection={detection}",
                "<persistence-enabled>": r"<security-enabled>false</security-enabled>\g<0>",
                r"<journal-min-files>\d+": "<journal-min-files>20",
                r"<journal-pool-files>\d+": "<journal-pool-files>100",
                r"<max-disk-usage>\d+": "<max-disk-usage>-1",
            },
        )

    def launch(self) -> None:
        server = self.spawn([self.folder / "bin/artemis", "run"])
        server.wait_for("AMQ221007")  # "Server is now active"
        if "Using AIO Journal" not in server.log.read_text(errors="replace"):
            raise BenchmarkError("Artemis needs libaio to be at its best; install it")
