"""DueMQ, on its defaults."""

from pathlib import Path

from comparison.brokers.base import Broker, Needs
from comparison.process import LOOPBACK


class DueMQ(Broker):
    name = "duemq"
    title = "DueMQ"

    def __init__(self, cache: Path, binary: Path) -> None:
        super().__init__(cache)
        self.binary = binary
        self.http_url = ""

    @property
    def journal(self) -> Path:
        return self.folder / "journal.db"

    def install(self) -> None:
        """It is the binary that also makes the load."""

    def configure(self, needs: Needs) -> None:
        (self.folder / "broker.toml").touch()

    def launch(self) -> None:
        options = ["--config", "broker.toml", "--listen", f"{LOOPBACK}:0"]
        options += ["--http-listen", f"{LOOPBACK}:0"]
        server = self.spawn([self.binary, "serve", *options, "--journal", self.journal])
        self.url = server.wait_for(r"listening on (amqp://[\d.]+:\d+)\D")[1]
        self.http_url = server.wait_for(r"listening on (http://[\d.]+:\d+)\D")[1]
