"""Programs from the system's package manager, installed when they are missing."""

from __future__ import annotations

import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from bookshop_local.errors import CommandError

_HOMEBREW_NAMES = {"postgresql": "postgresql@15", "redis-server": "redis", "chromium": "--cask chromium"}


def postgres_bin() -> Path:
    """The folder of PostgreSQL's server programs, which are installed if they are missing."""

    def find() -> Path | None:
        # Debian and Homebrew keep the server off the PATH.
        folders = [
            *sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda folder: -float(folder.parent.name)),
            *Path("/opt/homebrew/opt").glob("postgresql*/bin"),
            *Path("/usr/local/opt").glob("postgresql*/bin"),
            *map(Path, os.get_exec_path()),
        ]
        return next((each for each in folders if (each / "postgres").exists() and (each / "initdb").exists()), None)

    return _require("postgresql", find)


def program(name: str, package: str | None = None) -> Path:
    """The path of a program, which is installed if it is missing.

    :param package: its Debian package, if that has another name
    """

    def find() -> Path | None:
        found = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
        return Path(found) if found else None

    return _require(package or name, find)


def _require(package: str, find: Callable[[], Path | None]) -> Path:
    with open(__file__) as lock:
        # Another process, such as a worker of the tests, may be halfway through installing it or something else.
        fcntl.flock(lock, fcntl.LOCK_EX)
        return find() or _install(package, find)


def _install(package: str, find: Callable[[], Path | None]) -> Path:
    if shutil.which("apt-get"):
        sudo = "" if os.geteuid() == 0 else "sudo "
        command = f"{sudo}apt-get update && {sudo}env DEBIAN_FRONTEND=noninteractive apt-get install -y {package}"
    elif shutil.which("brew"):
        command = f"brew install {_HOMEBREW_NAMES.get(package, package)}"
    else:
        raise CommandError(f"{package} is missing. Install it, put it on your PATH, and try again.")
    print(f"Installing {package} …", file=sys.stderr, flush=True)
    # With -n, sudo never asks for a password from inside another command.
    subprocess.run(command.replace("sudo ", "sudo -n "), shell=True, capture_output=True, check=False)
    if found := find():
        return found
    raise CommandError(f"{package} is missing, and could not be installed. Type this, and try again:\n\n    {command}")
