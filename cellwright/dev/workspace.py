"""A temporary folder, ports and child processes that never outlive this process."""

import errno
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

HOST = "127.0.0.1"
START_SECONDS = 240  # a start takes seconds, but a busy machine must not fail it
STOP_SECONDS = 20

# Below the range that the kernel gives to outgoing connections, so that none takes a port
# while its server restarts.
PORTS = range(20_000, 32_000)

# The children join this shell's process group. Its stdin closes when we die, even by kill -9.
# QUIT comes first because it lets Postgres give back its shared memory.
REAPER = """trap '' HUP INT QUIT TERM; read _; kill -QUIT 0; sleep 1; rm -rf "$1"; kill -KILL 0"""


class ServiceError(Exception):
    """A local service could not be found or started."""


class Service:
    """One child process, with its output in a file."""

    def __init__(
        self, name: str, process: subprocess.Popen[bytes], log_file: Path, stop_signal: int
    ) -> None:
        self.name = name
        self.process = process
        self.log_file = log_file
        self._stop_signal = stop_signal

    @property
    def alive(self) -> bool:
        return self.process.poll() is None

    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    def failure(self, what: str) -> ServiceError:
        ending = "\n".join(self.log().splitlines()[-20:])
        return ServiceError(f"{self.name} {what}. Its last output:\n{ending}")

    def check_alive(self) -> None:
        if not self.alive:
            raise self.failure(f"exited with status {self.process.returncode}")

    def wait_until(self, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not ready():
            self.check_alive()
            if time.monotonic() > deadline:
                raise self.failure(f"was not ready within {START_SECONDS} s")
            time.sleep(0.1)

    def stop(self) -> None:
        self.process.send_signal(self._stop_signal)
        try:
            self.process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


class Workspace:
    """Closing it stops its processes, newest first, and removes its folder."""

    def __init__(self, parent: Path | None = None) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="cellwright-", dir=parent))
        # In a group of their own the children miss Ctrl-C, so we can stop them in order.
        self._reaper = subprocess.Popen(
            ["/bin/sh", "-c", REAPER, "cellwright-reaper", self.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        self._cleanup = ExitStack()
        self._cleanup.enter_context(self._reaper)
        self._cleanup.callback(self._reaper.kill)
        self._cleanup.callback(shutil.rmtree, self.path, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._cleanup.close()

    def free_port(self) -> int:
        """A TCP port that nothing listens on, and that no other workspace will be given."""
        for port in random.SystemRandom().sample(PORTS, 1_000):
            # The UDP port of the same number is our claim on it, seen by other processes too.
            claim = socket.socket(type=socket.SOCK_DGRAM)
            try:
                claim.bind((HOST, port))
                with socket.socket() as probe:
                    probe.bind((HOST, port))
            except OSError as error:
                claim.close()
                if error.errno != errno.EADDRINUSE:
                    raise
            else:
                self._cleanup.enter_context(claim)
                return port
        raise ServiceError(f"No free port on {HOST} from {PORTS.start} to {PORTS.stop}.")

    def start(
        self,
        name: str,
        command: Sequence[str | Path],
        stop_signal: int = signal.SIGKILL,
        **popen_options: Any,
    ) -> Service:
        """Run a command. Its data is thrown away, so by default it gets no time to save any."""
        log_file = self.path / f"{name}.log"
        with log_file.open("ab") as log:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.path,
                process_group=self._reaper.pid,
                **popen_options,
            )
        service = Service(name, process, log_file, stop_signal)
        self._cleanup.callback(service.stop)
        return service
