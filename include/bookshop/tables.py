"""Where tables' `.sql` files are found, and which tables a load writes."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from airflow.sdk import DAG, conf, get_current_context

from bookshop_ingest import DdlFile, Mirror, Options, history_name, quote, resolve_table, table_name


def sql_folders(dag: DAG | None = None) -> list[Path]:
    """Where a table's `.sql` file is sought, for this DAG or else for that of the running task.

    On Astronomer, DAGs run from a bundle in a temporary folder. Airflow puts that on Python's path, so a `sql` folder
    is sought beside the DAG and in each folder above it, up to the first that is on the path.
    """
    with suppress(RuntimeError, KeyError):  # Outside a task there is no context.
        dag = dag or get_current_context()["dag"]
    if not dag:
        return _project_sql_folders()
    dag_folder = Path(dag.folder)
    upwards = [dag_folder, *dag_folder.parents]
    python_path = set(map(Path, sys.path))
    depth = next((number for number, folder in enumerate(upwards) if folder in python_path), 0)
    beside_or_above = [folder / "sql" for folder in upwards[: depth + 1]]
    search_path = map(Path, dag.template_searchpath or ())
    return list(dict.fromkeys([dag_folder, *search_path, *beside_or_above, *_project_sql_folders()]))


def _project_sql_folders() -> list[Path]:
    return [Path(conf.get("core", "dags_folder"), "sql"), Path(__file__).parents[2] / "dags/sql"]


def written_tables(target: str | DdlFile, options: Options, folders: Sequence[Path]) -> list[str]:
    """The names of a load's table, its child tables and its history, as far as they are known before it runs."""
    children = (resolve_table(each, folders) for each in (options.children or {}).values())
    names = list(map(table_name, [target, *children]))
    if options.history:
        names.append(history_name(names[0]))
    # A name with a brace in it is a template that has not been rendered yet.
    return [name for name in names if "{" not in name]


def mirrored_tables(mirror: Mirror, candidates: Sequence[str] | None = None) -> list[str]:
    """The warehouse's names for the tables and histories that a mirror writes.

    :param candidates: the source's tables. By default, those that the mirror names without a pattern.
    """
    names = []
    for table in filter(mirror.takes, mirror.named_tables if candidates is None else candidates):
        parts = (each if re.fullmatch(r"[a-z_][a-z0-9_]*", each) else quote(each) for each in (mirror.into, table))
        names.append(name := ".".join(parts))
        if mirror.keeps_history_of(table):
            names.append(history_name(name))
    return names
