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

LOOPBACK = "127.0.0.1"
START_TIMEOUT_SECONDS = 180

Command = Sequence[str | Path]


class BenchmarkError(Exception):
    """Something could not be measured. The message says why, in one line."""


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def run(command: Command, timeout: float, folder: Path | None = None) -> str:
    """Returns the output of a command that must succeed."""
    name = Path(command[0]).name
    try:
        done = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, timeout=timeout, check=False
        )
    except subprocess.TimeoutExpired:
        raise BenchmarkError(f"{name} did not finish in {timeout:.0f} s") from None
    except OSError as error:
        raise BenchmarkError(f"cannot run {name}: {error.strerror}") from None
    if done.returncode != 0:
        reason = last_line(done.stderr or done.stdout).removeprefix("error: ")
        raise BenchmarkError(reason or f"{name} exited with status {done.returncode}")
    return done.stdout


class Server:
    """A process in a group of its own, with its output in a file."""

    def __init__(self, command: Command, log: Path, variables: Mapping[str, str]) -> None:
        self.log = log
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

    def memory_mib(self, *, peak: bool) -> float:
        """Resident memory: now, or the most since the start."""
        field = "VmHWM" if peak else "VmRSS"
        status = Path(f"/proc/{self._process.pid}/status")
        is_running = self._process.poll() is None
        if is_running and (match := re.search(rf"{field}:\s*(\d+) kB", status.read_text())):
            return int(match[1]) / 1024
        raise BenchmarkError("the broker has exited")

    def kill(self) -> None:
        if self._process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
