"""`bookshop undo`, `accept` and `erase`."""

from __future__ import annotations

import getpass
import sys
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import bookshop_ingest as engine
from bookshop_local.connections import open_warehouse
from bookshop_local.errors import CommandError
from bookshop_local.project import Project

Report = TypeVar("Report")


def undo(project: Project, arguments: Namespace) -> None:
    with open_warehouse(project, arguments.conn) as warehouse:
        _confirm_and_run(
            partial(engine.undo, warehouse, arguments.load_id, by=_user()),
            "Undo",
            arguments,
        )
    print("Undone.")


def erase(project: Project, arguments: Namespace) -> None:
    column, has_value, value = (arguments.match or "").partition("=")
    if (arguments.person is None) != bool(has_value) or (arguments.person is not None and arguments.table):
        raise CommandError("Write either --person someone@example.com, or a table and COLUMN=VALUE")
    with open_warehouse(project, arguments.conn) as warehouse:
        if arguments.person is None:
            attempt = partial(engine.erase, warehouse, arguments.table, column.strip(), value)
        else:
            attempt = partial(engine.erase_person, warehouse, arguments.person)
        report = _confirm_and_run(attempt, "Erase", arguments)
    if report.still_stands:
        raise CommandError(f"Erased, but the value still stands in {', '.join(report.still_stands)}.")
    print("Erased.")


def _confirm_and_run(attempt: Callable[..., Report], question: str, arguments: Namespace) -> Report:
    """Show a dry run of a repair, and make the repair once the user agrees. With --yes, make it at once."""
    if arguments.yes:
        print(report := attempt(is_dry_run=False))
        return report
    print(preview := attempt(is_dry_run=True), f"{question}? [y/N] ", sep="\n", end="", flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise CommandError("Nothing was changed.")
    if isinstance(preview, engine.Report):
        return attempt(is_dry_run=False, confirms=preview.fingerprint)
    return attempt(is_dry_run=False)


def accept(project: Project, arguments: Namespace) -> None:
    with open_warehouse(project, arguments.conn) as warehouse:
        print(engine.accept(warehouse, arguments.load_id, skip=arguments.skip, restored=arguments.restored, by=_user()))


def _user() -> str:
    return f"{getpass.getuser()}, on the command line"
