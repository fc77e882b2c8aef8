"""Child processes: commands that finish, and servers that run until they are killed."""

import os
import re
import signal
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
LOOPBACK = "127.0.0.1"
START_TIMEOUT_SECONDS = 180
QUIET_SECONDS, QUIET_TIMEOUT_SECONDS = 0.1, 3

Command = Sequence[str | Path]


class BenchmarkError(Exception):
    """Something could not be measured. The message says why, in one line."""


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def run(
    command: Command,
    timeout: float,
    folder: Path | None = None,
    variables: Mapping[str, str] | None = None,
) -> str:
    """Returns the output of a command that must succeed."""
    name = Path(command[0]).name
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env={**os.environ, **(variables or {})},
            capture_output=True,
            text=True,
            timeout=timeout,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise BenchmarkError(f"{name} did not finish in {timeout:.0f} s") from None
    except OSError as error:
        raise BenchmarkError(f"cannot run {name}: {error.strerror}") from None
    if done.returncode != 0:
        reason = last_line(done.stderr or done.stdout).removeprefix("error: ")
        raise BenchmarkError(reason or f"{name} exited with status {done.returncode}")
    return done.stdout


def read_stat(folder: Path) -> tuple[str, float]:
    """The name and the CPU seconds of a process or thread, from its folder in /proc."""
    name, _, rest = (folder / "stat").read_text().partition("(")[2].rpartition(")")
    user, system = rest.split()[11:13]
    return name, (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


class Server:
    """A process in a group of its own, with its output in a file."""

    def __init__(self, command: Command, log: Path, variables: Mapping[str, str]) -> None:
        self.log = log
        self.started_at = time.time()
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                command,
                cwd=log.parent,
                env={**os.environ, **variables},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def wait_for(self, pattern: str) -> re.Match[str]:
        started = time.monotonic()
        while True:
            has_exited = self._process.poll() is not None
            output = self.log.read_text(errors="replace")
            if match := re.search(pattern, output):
                return match
            waited = time.monotonic() - started
            if has_exited or waited > START_TIMEOUT_SECONDS:
                raise BenchmarkError(f"did not start: {last_line(output)}")
            # Restarts are timed, so the pause stays small beside the time so far.
            time.sleep(0.001 + waited / 50)

    @property
    def _proc(self) -> Path:
        if self._process.poll() is not None:
            output = self.log.read_text(errors="replace")
            raise BenchmarkError(f"the broker has exited: {last_line(output)}")
        return Path(f"/proc/{self._process.pid}")

    def memory_mib(self, *, peak: bool) -> float:
        """Resident memory: now, or the most since the start."""
        status = (self._proc / "status").read_text()
        return int(status.partition("VmHWM:" if peak else "VmRSS:")[2].split()[0]) / 1024

    def cpu_seconds(self) -> float:
        return read_stat(self._proc)[1]

    def wait_until_quiet(self) -> None:
        """Lets it finish compiling and compacting, which the next load would pay for."""
        deadline = time.monotonic() + QUIET_TIMEOUT_SECONDS
        with suppress(BenchmarkError):
            while time.monotonic() < deadline:
                before = self.cpu_seconds()
                time.sleep(QUIET_SECONDS)
                if self.cpu_seconds() - before < QUIET_SECONDS / 4:
                    return

    def thread_cpu_seconds(self) -> dict[tuple[int, str], float]:
        """By each thread's id and name."""
        threads = {}
        for folder in (self._proc / "task").iterdir():
            with suppress(FileNotFoundError, ProcessLookupError):
                name, seconds = read_stat(folder)
                threads[int(folder.name), name] = seconds
        return threads

    def sockets(self) -> int:
        count = 0
        for descriptor in (self._proc / "fd").iterdir():
            with suppress(FileNotFoundError):
                count += descriptor.readlink().name.startswith("socket:")
        return count

    def kill(self) -> None:
        if self._process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
