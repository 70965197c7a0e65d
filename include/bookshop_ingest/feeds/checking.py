"""What can be told of a feed from its options and its table, before any delivery."""

from __future__ import annotations

from bookshop_ingest.cells.names import looks_like, normalise
from bookshop_ingest.cells.paths import names_in
from bookshop_ingest.common.errors import Refusal, listed
from bookshop_ingest.contract.mapping import Mapper, keyless, refuse_text_version, version_column
from bookshop_ingest.contract.table import Table
from bookshop_ingest.ledger.entries import Feed
from bookshop_ingest.load.destination import Destination
from bookshop_ingest.load.run import open_run
from bookshop_ingest.sources.files.patterns import Pattern, folder_values
from bookshop_ingest.sources.files.totals.control import summed_names


def check_feed(destination: Destination, *, needs_key: bool, can_replace_whole: bool = False, path: str = "") -> None:
    """Start a run as the feed would, and ask what its first load would ask.

    :param needs_key: it reads an API or a database, whose reads overlap
    :param can_replace_whole: it reads all of a database's table each time, so that a snapshot needs no key
    :param path: the prefix and the pattern of its files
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
            _refuse_misfit_names(mapper, list(declared), path)
        for name in summed_names(options.control_row or ()):
            _refuse_unknown_sum(mapper, name, list(declared or ()))
        is_replaced = can_replace_whole and options.snapshot is True and not run.table.marks_deletions
        if options.deleted_path or not is_replaced:
            _refuse_if_keyless(run.table, destination, needs_key)


def _refuse_misfit_names(mapper: Mapper, names: list[str], path: str) -> None:
    """Refuse a declared header that lacks a column which each row needs, unless a file's or a sheet's name fills it."""
    table, options = mapper.table, mapper.options
    assigned, _ = mapper.assign(names, "the feed")
    if not assigned:
        raise Refusal(f"header= or widths= names no column of {table.name}; correct the names, or map them")
    placeholders = [name for text in (path, options.sheet, options.member) for name in Pattern(text or "").names]
    filled = {*assigned, *map(mapper.column_for, [*placeholders, *folder_values(path)])}
    needed = [name for name, column in mapper.writable.items() if column.is_required or name in options.period]
    if lacking := [name for name in needed if name not in filled]:
        raise Refusal(
            f"header= or widths= lacks {', '.join(lacking)}, which {table.name} requires; "
            f'add it, or take it from the path, as in pattern="*_{{{lacking[0]}}}.txt"'
        )


def _refuse_unknown_sum(mapper: Mapper, name: str, declared: list[str]) -> None:
    """Refuse a sum of a column that the files lack. Without a declared header, only a likely typo can be told."""
    if declared:
        known = [*declared, *filter(None, map(mapper.column_for, declared))]
        if normalise(name) not in map(normalise, known):
            raise Refusal(f"control_row= sums {name}, which header= or widths= lacks; name one of {listed(declared)}")
        return
    similar = [column for column in mapper.writable if looks_like(name, column)]
    if similar and not (mapper.column_for(name) or mapper.is_withheld(name)):
        raise Refusal(
            f"control_row= sums {name}, which {mapper.table.name} lacks; write {{{similar[0]}}}, "
            f'or pass columns={{"{name}": None}} if the files have such a column'
        )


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
