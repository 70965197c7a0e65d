"""Ports on loopback."""

from __future__ import annotations

import fcntl
import os
import socket
import tempfile
from dataclasses import dataclass
from functools import cache

# The local PostgreSQL listens here, unless the port is taken.
POSTGRES_PORT = 5544


@dataclass(frozen=True)
class Ports:
    """The stand-ins' ports. The defaults are those in `airflow_settings.yaml`. 0 takes any free port."""

    web: int = 8000
    s3: int = 9000
    smtp: int = 2525


def free_port(preferred: int = 0) -> int:
    """The preferred port if it is free, and otherwise any free one."""
    preferred = preferred if preferred and _claim(preferred) else 0
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", preferred))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@cache
def _claim(port: int) -> bool:
    """Reserve a port against other checkouts until this process exits. Returns False if another has it.

    A server binds its port a while after the port is chosen, so two that start at once could choose the same.
    """
    try:
        lock = os.open(os.path.join(tempfile.gettempdir(), f"bookshop-port-{port}"), os.O_CREAT | os.O_NOFOLLOW, 0o644)
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True
