"""Runs the parts of a check on a throwaway stack, and prints what they find."""

from __future__ import annotations

import os
from argparse import Namespace

from bookshop_ingest import Warehouse
from bookshop_local import stack as local
from bookshop_local.check.feeds import check_feeds
from bookshop_local.check.findings import Findings
from bookshop_local.check.models import check_models
from bookshop_local.check.table_files import check_edits, create_tables, files_at, files_in
from bookshop_local.declared_feeds import declared_feeds, in_project
from bookshop_local.errors import CommandError
from bookshop_local.project import Project


def check(project: Project, arguments: Namespace) -> None:
    files = files_in(project)
    earlier_files = files_at(project, arguments.against) if arguments.against is not None else None
    _forget_real_systems(project)
    with in_project(project):
        feeds = declared_feeds(project, arguments.feeds)
        with local.throwaway(project) as stack:
            stack.postgres.stop_syncing()
            for variable, value in stack.settings["variables"].items():
                os.environ.setdefault(f"AIRFLOW_VAR_{variable.upper()}", str(value))
            warehouse = _empty_warehouse(stack, "checked")
            create_tables(warehouse, files)  # If a file fails here, the check of its feed will say why.
            of_feeds, without_tables = check_feeds(feeds, stack, warehouse)
            findings = [of_feeds]
            if earlier_files is not None:
                earlier = _empty_warehouse(stack, "earlier")
                findings.append(check_edits(earlier, earlier_files, files, arguments.against))
            if not arguments.feeds and project.dbt.is_dir():
                findings.append(check_models(project, warehouse, stack.folder / "dbt", without_tables))
    _report(findings)


def _forget_real_systems(project: Project) -> None:
    """Drop the shell's connections and credentials. Its Variables stay, as a table's name may need one."""
    variables = {name: value for name, value in os.environ.items() if name.startswith("AIRFLOW_VAR_")}
    environment = project.environment(personal=False) | variables
    for name in list(os.environ):
        del os.environ[name]
    os.environ.update({name: value for name, value in environment.items() if not name.startswith("AIRFLOW_CONN_")})


def _empty_warehouse(stack: local.Stack, name: str) -> Warehouse:
    """A new database, as the superuser, since a table's file may need rights that the real loader has."""
    superuser = stack.postgres.superuser
    stack.postgres.ensure_database(name, superuser["user"], superuser["password"])
    return Warehouse(superuser | {"dbname": name})


def _report(findings: list[Findings]) -> None:
    for note in (note for each in findings for note in each.notes):
        print(note)
    if failed := [each for each in findings if each.faults]:
        counts = [f"{each.subject} that are not right: {len(each.faults)} of {each.checked}" for each in failed]
        raise CommandError("\n".join([*(fault for each in failed for fault in each.faults), *counts]))
    print(*(f"{each.subject} checked: {each.checked}." for each in findings), "All are right.")
