"""Finding the Astro project at hand, which need not be where Bookshop is installed."""

from __future__ import annotations

import os
from pathlib import Path

# `./dev` and the Dockerfile set this.
PROJECT_SETTING = "BOOKSHOP_PROJECT"
# The file that says which Bookshop a project uses.
PIN_FILE = "requirements-bookshop.txt"
DBT_FOLDER = "include/dbt"


def find_root() -> Path | None:
    """The project that the environment names, or else the one in which the current folder lies, if any."""
    if named := os.environ.get(PROJECT_SETTING):
        return Path(named).absolute()
    return next((folder for folder in (Path.cwd(), *Path.cwd().parents) if os.path.isfile(folder / PIN_FILE)), None)
