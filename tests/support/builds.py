"""Builds of Bookshop, as a wheel or in a Git repository on loopback, and commands that run apart from the tests'."""

import os
import shutil
import subprocess
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from bookshop_local.shipped import SAMPLE_ROOT
from tests.support.own_project import commit_all, git

UV = [sys.executable, "-m", "uv", "--quiet"]


def outside():
    """The environment of a user who has uv, and nothing of the tests' own project."""
    own = ("AIRFLOW", "BOOKSHOP", "PYTHON", "VIRTUAL_ENV")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(own)}
    return environment | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])}


def run(*command, **options):
    finished = subprocess.run(
        command, capture_output=True, text=True, env=outside() | options.pop("env", {}), **options
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def install(folder, *requirements):
    """Make a virtual environment, and return the folder of its programs."""
    run(*UV, "venv", "--python", sys.executable, folder)
    run(*UV, "pip", "install", "--python", folder, "-c", SAMPLE_ROOT / "constraints.txt", *requirements)
    return folder / "bin"


def copy_of_checkout(folder):
    shutil.copytree(SAMPLE_ROOT, folder, ignore=shutil.ignore_patterns(".git", ".venv", ".bookshop", ".*_cache"))
    return folder


def build_wheel(source, folder):
    run(*UV, "build", "--wheel", "--no-create-gitignore", "--out-dir", folder, source)
    return max(folder.glob("*.whl"))


def publish(repository):
    """Commit all, for a server that only hands out files. Returns the commit's id."""
    commit = commit_all(repository)
    git(repository, "repack", "-a", "-d")
    git(repository, "update-server-info")
    return commit


class _QuietFiles(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


def file_server(folder):
    return ThreadingHTTPServer(("127.0.0.1", 0), partial(_QuietFiles, directory=folder))
