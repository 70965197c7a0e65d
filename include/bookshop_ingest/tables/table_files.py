"""Getting the warehouse and a table ready for loading. A table's file is the truth about it."""

from __future__ import annotations

import re
from collections.abc import Sequence

import psycopg

from bookshop_ingest.common.errors import Outage
from bookshop_ingest.common.limits import MIB
from bookshop_ingest.contract.table import Table
from bookshop_ingest.ledger import ddl_files, schema, tables
from bookshop_ingest.ledger.restore_check import RestoreCheck
from bookshop_ingest.postgres import altering, shapes, views
from bookshop_ingest.postgres.catalogue import find_table, read_table
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.database import locked_transaction, translated_errors
from bookshop_ingest.postgres.ddl import DdlFile, alterations
from bookshop_ingest.postgres.mirroring import SourceDefinition
from bookshop_ingest.postgres.shapes import Change

# While a change waits for one reader, every other reader waits behind it.
LOCK_SECONDS = 3
LARGEST_REWRITE = 128 * MIB


def prepare_table(connection: Connection, target: str | DdlFile, *, may_alter: bool = True) -> tuple[Table, list[str]]:
    """Create the table from its file, or apply the file's edits to it.

    Returns the table as it then is, and notes on what was changed and on what it has that its file does not.
    """
    notes = []
    with translated_errors(target.name if isinstance(target, DdlFile) else target):
        schema.upgrade_ledger(connection)
        if isinstance(target, str):
            return read_table(connection, target), []
        if not find_table(connection, target.table):
            # One lock for all new tables, since two files that say `create schema if not exists` would collide.
            with locked_transaction(connection, "ddl"):
                if not find_table(connection, target.table):
                    _create(connection, target)
        table = read_table(connection, target.table)
        if may_alter and needs_change(connection, target, table):
            # It is apart from the load, so that readers wait for an ALTER TABLE no longer than it takes.
            with locked_transaction(connection, table.name):
                if needs_change(connection, target, read_table(connection, target.table)):
                    notes += _follow(connection, target, table)
            table = read_table(connection, target.table)
        return table, notes + _additions_by_hand(connection, target, table)


def try_on_a_copy(connection: Connection, target: str | DdlFile, table: Table) -> tuple[Table, list[str]]:
    """A temporary copy of a table with its rows, changed as its file asks, and notes on those changes."""
    copy, notes = altering.temporary_copy(connection, table), []
    if isinstance(target, DdlFile) and needs_change(connection, target, table):
        for clause in alterations(target):
            altering.alter(connection, copy, clause)
        wanted, (_, before) = shapes.of_file(connection, target), ddl_files.last_run(connection, table.name)
        changes = [
            each
            for each in shapes.changes(shapes.of_table(connection, copy), wanted, before)
            if "FOREIGN KEY" not in each.clause
        ]
        _refuse_objections(connection, target, table, changes)
        for change in changes:
            _alter(connection, target, table, change, copy)
        notes = [f"Would be applied from {target.name}: {change.clause}" for change in changes]
    return read_table(connection, copy), notes


def needs_change(connection: Connection, target: str | DdlFile, table: Table) -> bool:
    if isinstance(target, str):
        return False
    digest, shape = ddl_files.last_run(connection, table.name)
    return digest != target.digest or shape is None or not shape.columns.keys() <= table.columns.keys()


def _create(connection: Connection, ddl: DdlFile) -> None:
    """Create the table. It counts as holding no load's rows, even if its file has seeded some."""
    altering.run_file(connection, ddl)
    table = read_table(connection, ddl.table)
    tables.start_over(RestoreCheck(connection, table, tables.identify(connection, table, is_new=True)))
    ddl_files.remember(connection, table.name, ddl.digest, shapes.of_file(connection, ddl))


def _follow(connection: Connection, ddl: DdlFile, table: Table) -> list[str]:
    """Run the file, and make the changes that its CREATE TABLE asks for. Returns notes of those."""
    altering.limit_lock_waits(connection, LOCK_SECONDS)
    _, before = ddl_files.last_run(connection, table.name)
    table_id = tables.identify(connection, table)
    try:
        was_as_left = RestoreCheck(connection, table, table_id).state().is_as_left
        # Its own ALTERs go first, as they may rename a column. But an index may need a column that is yet to come.
        has_run = altering.try_file(connection, ddl)
        wanted = shapes.of_file(connection, ddl)
        changes = list(shapes.changes(shapes.of_table(connection, table.name), wanted, before))
        notes = _apply(connection, ddl, table, changes)
        if not has_run:
            altering.run_file(connection, ddl)
    except psycopg.errors.LockNotAvailable:
        raise Outage(
            f"{ddl.name} has changed, but a reader has held {table.name} for {LOCK_SECONDS} s; "
            "try again, or end that reader's transaction"
        ) from None
    restore_check = RestoreCheck(connection, read_table(connection, table.name), table_id)
    if was_as_left and not restore_check.state().is_as_left:
        restore_check.take_afresh()  # The change has rewritten the rows, which must not pass for a restore.
    ddl_files.remember(connection, table.name, ddl.digest, wanted)
    return notes


def _refuse_objections(connection: Connection, ddl: DdlFile, table: Table, changes: Sequence[Change]) -> None:
    for change in changes:
        reason = change.objection
        if not (reason or isinstance(ddl, SourceDefinition)):  # Nobody chooses when a mirror's source changes.
            reason = _objection_to_rewrite(connection, table, change)
        if reason:
            raise shapes.refusal(ddl, table.name, change, reason)


def _apply(connection: Connection, ddl: DdlFile, table: Table, changes: Sequence[Change]) -> list[str]:
    _refuse_objections(connection, ddl, table, changes)
    retypes = [change for change in changes if change.retypes]
    try:
        with views.dropped_meanwhile(connection, table.name, [str(change.retypes) for change in retypes]) as remade:
            for change in changes:
                _alter(connection, ddl, table, change, table.name)
    except views.ForeignView as view:
        reason = f"changes a type that {view} depends on, which Bookshop cannot make again"
        raise shapes.refusal(ddl, table.name, retypes[0], reason) from None
    notes = [f"Applied from {ddl.name}: {change.clause}" for change in changes]
    if remade:
        notes.append(f"Views made again: {', '.join(remade)}")
    return notes


def _alter(connection: Connection, ddl: DdlFile, table: Table, change: Change, name: str) -> None:
    """Apply one change, or refuse if the stored rows do not allow it.

    :param name: that of the table, or of its copy
    """
    try:
        altering.alter(connection, name, change.clause)
    except psycopg.IntegrityError:
        raise shapes.refusal(ddl, table.name, change, shapes.ROWS_FORBID) from None


def _objection_to_rewrite(connection: Connection, table: Table, change: Change) -> str | None:
    """Why a change is left to a person, if it would rewrite a large table and so hold up its readers for long."""
    size = altering.size_in_bytes(connection, table)
    may_rewrite = change.retypes or change.clause.startswith("add column")
    if size > LARGEST_REWRITE and may_rewrite and altering.would_rewrite(connection, table, change.clause):
        return f"would rewrite all {size // MIB:,} MiB of {table.name}"
    return None


def _additions_by_hand(connection: Connection, ddl: DdlFile, table: Table) -> list[str]:
    """A note on the columns and indexes that the table has and its file does not name."""
    text = ddl.sql.casefold().replace('""', '"')
    names = [*table.columns, *altering.own_indexes(connection, table)]
    unnamed = [name for name in names if not re.search(rf"(?<!\w){re.escape(name.casefold())}(?!\w)", text)]
    return [f"{table.name} has {', '.join(unnamed)}, which {ddl.name} does not"] if unnamed else []
