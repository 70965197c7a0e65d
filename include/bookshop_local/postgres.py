"""A private PostgreSQL cluster on loopback."""

from __future__ import annotations

import os
import pwd
import secrets
import shutil
import signal
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psycopg
from psycopg import sql

from bookshop_local import packages
from bookshop_local.errors import CommandError
from bookshop_local.ports import free_port
from bookshop_local.processes import Process, stop, wait_until


def unprivileged() -> dict[str, Any]:
    """The arguments for `Popen` that start a server as `nobody` if we are root, as PostgreSQL refuses to be."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": [], "cwd": "/"}


def private_folder(path: Path) -> Path:
    """Make a folder that belongs to the user who runs the servers, and that no one else may read."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.parent.stat().st_uid != os.geteuid():
        raise CommandError(f"{path.parent} belongs to another user. Remove it, and try again.")
    path.mkdir(mode=0o700, exist_ok=True)
    if owner := unprivileged():
        path.parent.chmod(0o711)
        os.chown(path, owner["user"], owner["group"])
    return path


class Postgres:
    """As a context manager, it starts the cluster unless that is running, and stops what it started."""

    def __init__(self, folder: Path, preferred_port: int = 0) -> None:
        self.folder = folder
        self.port = preferred_port
        self._process: Process | None = None

    def __enter__(self) -> Self:
        with suppress(OSError, IndexError, ValueError):
            # The fourth line of this file is the port of a server that is running.
            self.port = int((self.folder / "data/postmaster.pid").read_text().splitlines()[3])
            if self._answers():
                return self
        self.port = free_port(self.port)
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        programs, data = packages.postgres_bin(), private_folder(self.folder) / "data"
        log = self.folder.with_suffix(".log")
        if not data.exists():
            (self.folder / "password").write_text(secrets.token_hex(16))
            (self.folder / "password").chmod(0o644)
            shutil.rmtree(draft := self.folder / "draft", ignore_errors=True)
            options = ["--username=postgres", "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync"]
            command = [programs / "initdb", draft, f"--pwfile={self.folder / 'password'}", *options]
            Process("initdb", command, log, **unprivileged()).finish()
            draft.rename(data)
        settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "max_connections=200", "timezone=UTC"]
        command = [programs / "postgres", "-D", data, "-p", str(self.port), *(f"--{each}" for each in settings)]
        process = self._process = Process("PostgreSQL", command, log, **unprivileged())

        def is_up() -> bool:
            process.check()
            return self._answers()

        wait_until(is_up, "PostgreSQL", interval=0.03)

    def stop(self, *, crash: bool = False) -> None:
        if self._process:
            stop([self._process], signal.SIGQUIT if crash else signal.SIGINT, patience=60)
            self._process = None

    @property
    def superuser(self) -> dict[str, Any]:
        password = (self.folder / "password").read_text()
        return {"host": "127.0.0.1", "port": self.port, "user": "postgres", "password": password, "dbname": "postgres"}

    def as_superuser(self, database: str = "postgres") -> psycopg.Connection[Any]:
        return psycopg.connect(**self.superuser | {"dbname": database}, autocommit=True)

    def ensure_database(self, name: str, user: str, password: str) -> bool:
        """A database, owned by a user who is no superuser. Returns whether it is new."""
        with self.as_superuser() as connection:
            if not connection.execute("select from pg_roles where rolname = %s", [user]).fetchall():
                connection.execute(sql.SQL("create user {} password {}").format(sql.Identifier(user), password))
            if connection.execute("select from pg_database where datname = %s", [name]).fetchall():
                return False
            connection.execute(
                sql.SQL("create database {} owner {}").format(sql.Identifier(name), sql.Identifier(user))
            )
            return True

    def stop_syncing(self) -> None:
        """Have nothing wait for the disk, in a cluster that need not survive a crash of the machine."""
        with self.as_superuser() as connection:
            for setting in ("fsync", "full_page_writes", "synchronous_commit"):
                connection.execute(f"alter system set {setting} = off".encode())
            connection.execute("select pg_reload_conf()")

    def _answers(self) -> bool:
        try:
            self.as_superuser().close()
        except psycopg.OperationalError:
            return False
        return True
