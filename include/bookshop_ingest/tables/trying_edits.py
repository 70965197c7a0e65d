"""What an edit of a table's file would meet, found without the warehouse's own rows or without changing them."""

from __future__ import annotations

from collections.abc import Sequence

import psycopg

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.contract.table import Table
from bookshop_ingest.ledger import ddl_files
from bookshop_ingest.postgres import altering, foreign_keys, shapes
from bookshop_ingest.postgres.catalogue import find_table, read_table
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.database import translated_errors
from bookshop_ingest.postgres.ddl import DdlFile
from bookshop_ingest.postgres.foreign_keys import ForeignKey, is_foreign_key
from bookshop_ingest.postgres.shapes import Change
from bookshop_ingest.tables.table_files import needs_change, prepare_table

_NEEDS_A_VALUE = "adds a required column with no default, for which the stored rows have no value"


def check_edit(connection: Connection, ddl: DdlFile) -> list[str]:
    """Apply a file to the empty table that its earlier text has made, or refuse as a warehouse with rows would.

    The refusal names every such change, and not only the first. Returns the clauses that the stored rows may forbid.
    """
    changes: list[Change] = []
    with translated_errors(ddl.name):
        if find_table(connection, ddl.table):
            table = read_table(connection, ddl.table)
            with connection.transaction(force_rollback=True):
                _, before = ddl_files.last_run(connection, table.name)
                altering.try_file(connection, ddl)
                wanted = shapes.of_file(connection, ddl)
                changes = list(shapes.changes(shapes.of_table(connection, table.name), wanted, before))
    refusals = []
    for change in changes:
        if change.objection:
            refusals.append(str(shapes.refusal(ddl, table.name, change, change.objection)))
        elif change.needs_empty_table:
            refusals.append(f"{ddl.name} {_NEEDS_A_VALUE}; give it one, or allow nulls\n{change.clause}")
    if refusals:
        raise Refusal(*"\n".join(refusals).splitlines())
    prepare_table(connection, ddl)
    return [change.clause for change in changes if change.tests_rows]


def add_foreign_keys(
    connection: Connection, originals: Sequence[tuple[str | DdlFile, Table]], copies: Sequence[Table]
) -> list[str]:
    """Give a dry run's copies the foreign keys that their tables would have after the edits. Returns notes on those."""
    copy_names = {table.name: copy.name for (_, table), copy in zip(originals, copies, strict=True)}
    kept, notes = foreign_keys.at_either_end(connection, list(copy_names)), []
    for target, table in originals:
        if not (isinstance(target, DdlFile) and needs_change(connection, target, table)):
            continue
        wanted, (_, before) = shapes.of_file(connection, target), ddl_files.last_run(connection, table.name)
        if before is None:
            continue
        own = {key.definition: key for key in kept if key.table == table.name}
        for definition, key in own.items():
            if definition in before.constraints and definition not in wanted.constraints:
                kept.remove(key)
                notes.append(f"Would be applied from {target.name}: drop constraint {key.name}")
        for definition in filter(is_foreign_key, wanted.constraints):
            if definition not in before.constraints and definition not in own:
                try:
                    foreign_keys.add_to_copies(connection, ForeignKey(table.name, definition), copy_names)
                except psycopg.IntegrityError:
                    raise shapes.refusal(target, table.name, Change(f"add {definition}"), shapes.ROWS_FORBID) from None
                notes.append(f"Would be applied from {target.name}: add {definition}")
    for key in kept:
        try:
            with connection.transaction():
                foreign_keys.add_to_copies(connection, key, copy_names)
        except psycopg.errors.UndefinedColumn:
            notes.append(f"The foreign key {key.name} was not tried, as the edit renames one of its columns")
    return notes
