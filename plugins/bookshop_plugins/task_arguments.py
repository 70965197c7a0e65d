"""A task's arguments as the API server sees them: as the DAG writes them, with no template filled in."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from bookshop_ingest import Refusal, is_file_name, parse_ddl


def written_argument(operator: Any, name: str) -> str | None:
    """An operator's argument, if it is text and the same for all its mapped instances."""
    value = getattr(operator, "partial_kwargs", {}).get(name) or getattr(operator, name, None)
    return value if isinstance(value, str) else None


def literal_argument(operator: Any, name: str) -> str | None:
    """An operator's argument, or None if it is a template."""
    value = written_argument(operator, name)
    return value if value and "{{" not in value and "{%" not in value else None


def declared_table(operator: Any) -> str | None:
    """The table that the DAG names for one of our tasks, or None if that cannot be known before the task runs."""
    table = literal_argument(operator, "_linked_table") or literal_argument(operator, "table")
    if not table or is_file_name(table):
        return None
    # For a task that is not mapped, Airflow has stored the text of the table's .sql file in place of its name.
    with suppress(Refusal):
        return parse_ddl("", table).table if "(" in table and "create" in table.lower() else table
    return None
