"""Checks each feed's options against its table, and loads its example data."""

from __future__ import annotations

from typing import Any

from bookshop_ingest import LoadError, Warehouse, is_file_name
from bookshop_local.check.example_loads import ExampleLoader
from bookshop_local.check.findings import Findings, failures_in_any_order
from bookshop_local.declared_feeds import Feed, rendered_task
from bookshop_local.errors import CommandError
from bookshop_local.stack import Stack


def check_feeds(feeds: list[Feed], stack: Stack, warehouse: Warehouse) -> tuple[Findings, list[str]]:
    """Check the feeds, and leave their tables in the warehouse.

    Also returns the tables that only a real system can make, as `schema.table` or, for a mirror, `schema.*`.
    """
    findings, fitting = Findings("Feeds", len(feeds)), []
    for name, entry in feeds:
        try:
            findings.notes += _check_options((name, entry), warehouse)
            fitting.append((name, entry))
        except (LoadError, CommandError) as error:
            findings.faults.append(f"{name}: {error}")
    loader = ExampleLoader(stack, warehouse)
    findings.faults += [f"{name}: {error}" for (name, _), error in failures_in_any_order(fitting, loader.load)]
    if loader.without_example:
        findings.notes.append(f"No example data was loaded for: {', '.join(loader.without_example)}")
    return findings, loader.without_tables


def _check_options(feed: Feed, warehouse: Warehouse) -> list[str]:
    """Refuse options that do not fit each other or the table. Returns any advice."""
    from bookshop_feed_tasks import warnings_about

    name, entry = feed
    load: Any = rendered_task(feed, only_table=True)
    notes = [f"{name}: {warning}" for warning in warnings_about(entry)]
    if "schema" in entry:
        return notes
    if entry.keys() & {"source", "query"} and entry.get("snapshot") is None:
        notes.append(
            f'{name}: a run will ask when the source first loses rows; add "snapshot": True, or False to keep them'
        )
    if is_file_name(entry["table"]):
        load.check(warehouse)
    else:
        notes.append(f"{name}: no file makes {entry['table']}, so its options were checked without it")
    return notes
