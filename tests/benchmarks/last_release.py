"""The last release as a contender. Its source comes from this repository's history, and runs on today's libraries."""

import compileall
import os
import subprocess
import sys

NAME, COMMIT = "Release 3.0", "ede52e71447faa4d65fbf10ba73b48719c1ba4c1"
_FOLDERS = ["include", "plugins"]
_CREATE_LEDGER = """
import os
from bookshop_ingest.ledger import schema
from bookshop_ingest.postgres.connection import Connection

with Connection.connect(os.environ["WAREHOUSE_URL"], autocommit=True) as connection:
    schema.upgrade(connection)
"""


def unpacked(root):
    """The folder of its source, or None if the history lacks it, as a shallow clone's does."""
    home = root / ".bookshop/peers" / COMMIT
    if not (home / "installed").exists():
        archive = subprocess.run(["git", "archive", COMMIT, *_FOLDERS], cwd=root, capture_output=True)
        if archive.returncode:
            print(f"{NAME} is left out, as Git does not have it; try `git fetch --unshallow`", file=sys.stderr)
            return None
        home.mkdir(parents=True, exist_ok=True)
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=home, check=True)
        compileall.compile_dir(home, quiet=1)
        (home / "installed").touch()
    return home


def on_path(home, environment):
    """An environment in which its packages come before the installed ones."""
    return environment | {"PYTHONPATH": os.pathsep.join(str(home / folder) for folder in _FOLDERS)}


def create_ledger(home, environment):
    subprocess.run([sys.executable, "-c", _CREATE_LEDGER], env=on_path(home, environment), check=True)
