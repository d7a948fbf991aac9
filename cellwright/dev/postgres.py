"""A throwaway Postgres on loopback."""

import os
import pwd
import secrets
import shutil
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cellwright.dev.programs import fetch, open_to_all
from cellwright.dev.workspace import HOST, Service, ServiceError, Workspace

USER = "cellwright"


class Postgres:
    def __init__(self, workspace: Workspace, durable: bool) -> None:
        self._workspace = workspace
        self._durable = durable
        self._programs = _program_folder()
        self._data = workspace.path / "data"
        self._password = secrets.token_hex(16)
        self.port = workspace.free_port()
        self.url = f"postgresql://{USER}:{self._password}@{HOST}:{self.port}/postgres"
        self._create_data_folder()
        self.start()

    def start(self) -> None:
        settings = {
            "listen_addresses": HOST,
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 200,
            "fsync": "on" if self._durable else "off",
        }
        flags = [f"--{name}={value}" for name, value in settings.items()]
        self.service = self._run("postgres", *flags)
        self.service.wait_until(self._ready)

    def stop(self) -> None:
        """Stop as in a crash. `start` brings it back with its data."""
        self.service.stop()

    def _create_data_folder(self) -> None:
        password_file = self._workspace.path / "password"
        password_file.write_text(self._password)
        if account := _account():
            for path in (password_file, self._workspace.path):
                os.chown(path, account["user"], account["group"])
        initdb = self._run(
            "initdb",
            f"--username={USER}",
            f"--pwfile={password_file}",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--locale=C",
            "--no-sync",
        )
        if initdb.process.wait() != 0:
            raise initdb.failure("failed")

    def _run(self, program: str, *flags: str) -> Service:
        return self._workspace.start(
            program,
            [self._programs / program, "-D", self._data, *flags],
            stop_signal=signal.SIGQUIT,
            env={"LC_ALL": "C", "PATH": os.environ.get("PATH", os.defpath)},
            **_account(),
        )

    def _ready(self) -> bool:
        try:
            return "ready" in (self._data / "postmaster.pid").read_text().split()
        except FileNotFoundError:
            return False


@contextmanager
def local_postgres(*, durable: bool = False) -> Iterator[Postgres]:
    """With `durable`, a commit waits for the disk, as it does in production."""
    parent = Path(tempfile.gettempdir())
    if _account() and not open_to_all(parent):
        parent = Path("/tmp")
    with Workspace(parent) as workspace:
        yield Postgres(workspace, durable)


def _account() -> dict[str, Any]:
    """Popen's options for whom to run as: Postgres refuses root."""
    if os.geteuid() != 0:
        return {}
    try:
        nobody = pwd.getpwnam("nobody")
    except KeyError:
        raise ServiceError(
            "Postgres refuses to run as root, and no user `nobody` exists."
        ) from None
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def _program_folder() -> Path:
    if found := shutil.which("postgres"):
        folder = Path(found).resolve().parent
        if (folder / "initdb").exists() and (not _account() or open_to_all(folder)):
            return folder
    folder = fetch("postgres").parent
    if _account() and not open_to_all(folder):
        raise ServiceError(
            f"Postgres refuses to run as root, and other users cannot reach {folder}. "
            "Set CELLWRIGHT_CACHE_DIR to a folder that they can."
        )
    return folder
