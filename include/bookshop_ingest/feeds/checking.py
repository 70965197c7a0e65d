"""What can be told of a feed from its options and its table, before any delivery."""

from __future__ import annotations

from bookshop_ingest.cells.paths import names_in
from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.contract.mapping import Mapper, keyless, refuse_text_version, version_column
from bookshop_ingest.contract.table import Table
from bookshop_ingest.ledger.entries import Feed
from bookshop_ingest.load.destination import Destination
from bookshop_ingest.load.run import open_run


def check_feed(destination: Destination, *, needs_key: bool, can_replace_whole: bool = False) -> None:
    """Start a run as the feed would, and ask what its first load would ask.

    :param needs_key: it reads an API or a database, whose reads overlap
    :param can_replace_whole: it reads all of a database's table each time, so that a snapshot needs no key
    """
    options = destination.options
    with open_run(destination, Feed("", "the feed")) as run:
        mapper = Mapper(run.table, options)
        for child in run.tables.children:
            names_in(child.path, "children")
            Mapper(child.table, options.of_child(child.path))
        if options.deleted_path:
            names_in(options.deleted_path, "deleted_path")
        version = version_column(run.table, options)
        if version and run.table.key and (options.version_column or version.is_required):
            refuse_text_version(run.table, version)
        if declared := options.header or options.widths:
            _refuse_unless_some_fit(mapper, list(declared))
        is_replaced = can_replace_whole and options.snapshot is True and not run.table.marks_deletions
        if options.deleted_path or not is_replaced:
            _refuse_if_keyless(run.table, destination, needs_key)


def _refuse_unless_some_fit(mapper: Mapper, names: list[str]) -> None:
    if not mapper.assign(names, "the feed")[0]:
        raise Refusal(f"header= or widths= names no column of {mapper.table.name}; correct the names, or map them")


def _refuse_if_keyless(table: Table, destination: Destination, needs_key: bool) -> None:
    options = destination.options
    needs = {
        "a snapshot cannot tell which rows are gone": options.snapshot,
        "its deletions cannot be applied": options.deleted_path,
        "an overlap would duplicate rows": needs_key,
    }
    for need, applies in needs.items():
        if applies and not table.key:
            raise keyless(table, "the feed", need)
