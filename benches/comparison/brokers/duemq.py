"""DueMQ, on its defaults."""

from pathlib import Path

from comparison.brokers.base import INSTALL_TIMEOUT_SECONDS, Broker, Needs
from comparison.process import (
    LOOPBACK,
    PROJECT,
    START_TIMEOUT_SECONDS,
    free_port,
    run,
)

POSTGRES = PROJECT / "tests/cluster/postgres"


class DueMQ(Broker):
    name = "duemq"
    title = "DueMQ"

    def __init__(self, cache: Path, binary: Path) -> None:
        super().__init__(cache)
        self.binary = binary
        self.http_url = ""
        self.tls_url = ""
        self.database_url: str | None = None

    @property
    def journal(self) -> Path:
        return self.folder / "journal.db"

    @property
    def certificate(self) -> Path:
        return self.folder / "broker.crt"

    def install(self) -> None:
        """It is the binary that also makes the load."""

    def configure(self, needs: Needs) -> None:
        (self.folder / "broker.toml").write_text(self._tls_settings() if needs.tls else "")
        self.database_url = self._start_postgres() if needs.postgres else None

    def _tls_settings(self) -> str:
        request = (
            "openssl req -x509 -newkey rsa:2048 -noenc -subj /CN=broker -keyout broker.key"
            f" -out {self.certificate.name} -addext subjectAltName=IP:{LOOPBACK}"
            " -addext basicConstraints=CA:FALSE"
        )
        run(request.split(), START_TIMEOUT_SECONDS, self.folder)
        address = f"{LOOPBACK}:{free_port()}"
        self.tls_url = f"amqps://{address}"
        return (
            f"amqp.tls_listen = '{address}'\n"
            f"tls.certificate = '{self.certificate.name}'\ntls.key = 'broker.key'\n"
        )

    def _start_postgres(self) -> str:
        # The server may run as another user.
        self.folder.chmod(0o755)
        folder = self.folder / "postgres"
        settings = ["shared_buffers = 1GB", "max_wal_size = 4GB"]
        url = run([POSTGRES, "start", folder, *settings], INSTALL_TIMEOUT_SECONDS)
        self.cleanup.callback(run, [POSTGRES, "stop", folder], START_TIMEOUT_SECONDS)
        return url.strip()

    def launch(self) -> None:
        options = ["--config", "broker.toml", "--listen", f"{LOOPBACK}:0"]
        options += ["--http-listen", f"{LOOPBACK}:0"]
        journal = self.database_url or self.journal
        server = self.spawn([self.binary, "serve", *options, "--journal", journal])
        self.url = server.wait_for(r"listening on (amqp://[\d.]+:\d+)\D")[1]
        self.http_url = server.wait_for(r"listening on (http://[\d.]+:\d+)\D")[1]
