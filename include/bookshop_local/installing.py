"""Installs what Bookshop needs, once Bookshop itself is there: `python -m bookshop_local.installing local`.

A project names only the Bookshop that it uses, and that one says what else to install. So an upgrade changes one line.
"""

from __future__ import annotations

import subprocess
import sys
from importlib.metadata import requires

from packaging.requirements import Requirement

from bookshop_local.shipped import IS_CHECKOUT, SAMPLE_ROOT

DISTRIBUTION = "airflow-provider-bookshop"


def requirements(extra: str | None = None) -> list[Requirement]:
    """What Bookshop always needs or, given an extra, what that one adds."""
    declared = list(map(Requirement, requires(DISTRIBUTION) or ()))
    if extra is None:
        return [each for each in declared if not each.marker]
    added = [each for each in declared if each.marker and each.marker.evaluate({"extra": extra})]
    for each in added:
        each.marker = None
    return added


def install(*arguments: object) -> None:
    """Run `uv pip install` for this Python, and exit if it fails."""
    # Without compiled bytecode, each Airflow or dbt command takes nearly twice as long.
    command = ["uv", "pip", "install", "--quiet", "--compile-bytecode", f"--python={sys.executable}"]
    if status := subprocess.run([*command, *map(str, arguments)], check=False).returncode:
        sys.exit(status)


def main(purpose: str) -> None:
    """Install the tested versions of what `./dev` needs ("local"), or of what the stand-ins do ("standins")."""
    arguments = [f"--constraint={SAMPLE_ROOT / 'constraints.txt'}", *requirements(purpose)]
    if purpose == "local":
        arguments += [*requirements(), "--requirement=requirements.txt"]
        if IS_CHECKOUT:
            arguments.append(f"--group={SAMPLE_ROOT / 'pyproject.toml'}:dev")
    install(*arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
