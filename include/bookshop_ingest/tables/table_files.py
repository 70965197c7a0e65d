"""Getting the warehouse and a table ready for loading. A table's file is the truth about it."""

from __future__ import annotations

import re
from collections.abc import Sequence

import msgspec
import psycopg
from psycopg.types.json import Jsonb

from bookshop_ingest.common.errors import Outage
from bookshop_ingest.common.limits import MIB
from bookshop_ingest.contract.table import Table
from bookshop_ingest.ledger import schema, tables
from bookshop_ingest.ledger.restore_check import RestoreCheck
from bookshop_ingest.postgres import shapes, views
from bookshop_ingest.postgres.catalogue import find_table, read_table
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.database import locked_transaction, translated_errors
from bookshop_ingest.postgres.ddl import DdlFile, alterations
from bookshop_ingest.postgres.identifiers import quote
from bookshop_ingest.postgres.shapes import Change, Shape

# While a change waits for one reader, every other reader waits behind it.
LOCK_SECONDS = 3
LARGEST_REWRITE = 128 * MIB


def prepare_table(connection: Connection, target: str | DdlFile, notes: list[str], *, may_alter: bool = True) -> Table:
    """Create the table from its file, or apply the file's edits to it, and return the table as it then is.

    :param notes: gets what was changed, and what the table has that its file does not
    """
    with translated_errors(target.name if isinstance(target, DdlFile) else target):
        schema.upgrade(connection)
        if isinstance(target, str):
            return read_table(connection, target)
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
        notes += _additions_by_hand(connection, target, table)
        return table


def try_on_a_copy(connection: Connection, target: str | DdlFile, table: Table, notes: list[str]) -> Table:
    """A temporary copy of a table with its rows, changed as its file asks. It has no foreign keys and no triggers."""
    copy = f"pg_temp.{quote(f'copy of {table.name}')}"
    names = ", ".join(quote(name) for name, column in table.columns.items() if not column.generated)
    connection.queue(f"create temporary table {copy} (like {table.name} including all)")
    connection.queue(f"insert into {copy} ({names}) overriding system value select {names} from {table.name}")
    connection.execute(
        """
        select setval(pg_get_serial_sequence(%(copy)s, attname), last_value)
        from pg_attribute, pg_sequence_last_value(pg_get_serial_sequence(%(table)s, attname)) as last_value
        where attrelid = %(oid)s and attidentity <> '' and last_value is not null
        """,
        {"copy": copy, "table": table.name, "oid": table.oid},
    )
    if isinstance(target, DdlFile) and needs_change(connection, target, table):
        for clause in alterations(target):
            connection.execute(f"alter table {copy} {clause}".encode())
        wanted, (_, before) = shapes.of_file(connection, target), _last_run(connection, table)
        changes = [
            each
            for each in shapes.changes(shapes.of_table(connection, copy), wanted, before)
            if "FOREIGN KEY" not in each.clause
        ]
        _refuse_objections(connection, target, table, changes)
        for change in changes:
            _alter(connection, target, table, change, copy)
        notes += [f"Would be applied from {target.name}: {change.clause}" for change in changes]
    return read_table(connection, copy)


def _last_run(connection: Connection, table: Table) -> tuple[str | None, Shape | None]:
    """The digest and the shape that the table's file had when it last ran."""
    query = "select digest, shape from bookshop_meta.ddl_files where table_name = %s order by ran_at desc limit 1"
    digest, shape = connection.execute(query, [table.name]).fetchone() or (None, None)
    return digest, msgspec.convert(shape, Shape | None)


def needs_change(connection: Connection, target: str | DdlFile, table: Table) -> bool:
    if isinstance(target, str):
        return False
    digest, shape = _last_run(connection, table)
    return digest != target.digest or shape is None or not shape.columns.keys() <= table.columns.keys()


def _remember(connection: Connection, ddl: DdlFile, table: Table, shape: Shape) -> None:
    connection.execute("delete from bookshop_meta.ddl_files where table_name = %s", [table.name])
    connection.execute(
        "insert into bookshop_meta.ddl_files (table_name, digest, shape) values (%s, %s, %s)",
        [table.name, ddl.digest, Jsonb(msgspec.to_builtins(shape))],
    )


def _create(connection: Connection, ddl: DdlFile) -> None:
    """Create the table. It counts as holding no load's rows, even if its file has seeded some."""
    connection.execute(ddl.sql.encode())
    table = read_table(connection, ddl.table)
    tables.start_over(RestoreCheck(connection, table, tables.identify(connection, table, is_new=True)))
    _remember(connection, ddl, table, shapes.of_file(connection, ddl))


def _follow(connection: Connection, ddl: DdlFile, table: Table) -> list[str]:
    """Run the file, and make the changes that its CREATE TABLE asks for. Returns notes of those."""
    connection.execute(f"set local lock_timeout = '{LOCK_SECONDS}s'".encode())
    _, before = _last_run(connection, table)
    table_id = tables.identify(connection, table)
    try:
        was_as_left = RestoreCheck(connection, table, table_id).state().is_as_left
        # Its own ALTERs go first, as they may rename a column. But an index may need a column that is yet to come.
        has_run = _try_file(connection, ddl)
        wanted = shapes.of_file(connection, ddl)
        changes = list(shapes.changes(shapes.of_table(connection, table.name), wanted, before))
        notes = _apply(connection, ddl, table, changes)
        if not has_run:
            connection.execute(ddl.sql.encode())
    except psycopg.errors.LockNotAvailable:
        raise Outage(
            f"{ddl.name} has changed, but a reader has held {table.name} for {LOCK_SECONDS} s; "
            "try again, or end that reader's transaction"
        ) from None
    restore_check = RestoreCheck(connection, read_table(connection, table.name), table_id)
    if was_as_left and not restore_check.state().is_as_left:
        restore_check.take_afresh()  # The change has rewritten the rows, which must not pass for a restore.
    _remember(connection, ddl, table, wanted)
    return notes


def _try_file(connection: Connection, ddl: DdlFile) -> bool:
    """Run the file, and return False if it needs a column that the table does not have yet."""
    try:
        with connection.transaction():
            connection.execute(ddl.sql.encode())
    except psycopg.errors.UndefinedColumn:
        return False
    return True


def _refuse_objections(connection: Connection, ddl: DdlFile, table: Table, changes: Sequence[Change]) -> None:
    for change in changes:
        if reason := change.objection or _objection_to_rewrite(connection, table, change):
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
    return notes + [f"Views made again: {', '.join(remade)}"] * bool(remade)


def _alter(connection: Connection, ddl: DdlFile, table: Table, change: Change, name: str) -> None:
    """Apply one change, or refuse if the stored rows do not allow it.

    :param name: that of the table, or of its copy
    """
    try:
        connection.execute(f"alter table {name} {change.clause}".encode())
    except psycopg.IntegrityError:
        raise shapes.refusal(
            ddl, table.name, change, "asks for what the stored rows do not allow, so mend those first"
        ) from None


def _objection_to_rewrite(connection: Connection, table: Table, change: Change) -> str | None:
    """Why a change is left to a person, if it would rewrite a large table and so hold up its readers for long."""
    size = """
        select sum(pg_table_size(oid)) from pg_class
        where oid = %(oid)s or oid in (select relid from pg_partition_tree(%(oid)s::oid))
    """
    [(size_in_bytes,)] = connection.execute(size, {"oid": table.oid})
    if size_in_bytes <= LARGEST_REWRITE or not (change.retypes or change.clause.startswith("add column")):
        return None
    file_of_copy = "select pg_relation_filenode('pg_temp.bookshop_copy')"
    with connection.transaction(force_rollback=True):
        connection.execute(f"create temporary table bookshop_copy (like {table.name})".encode())
        before = connection.execute(file_of_copy).fetchone()
        connection.execute(f"alter table pg_temp.bookshop_copy {change.clause}".encode())
        is_rewritten = connection.execute(file_of_copy).fetchone() != before
    return f"would rewrite all {size_in_bytes // MIB:,} MiB of {table.name}" if is_rewritten else None


def _additions_by_hand(connection: Connection, ddl: DdlFile, table: Table) -> list[str]:
    """A note on the columns and indexes that the table has and its file does not name."""
    indexes = connection.execute(
        """
        select relname from pg_index join pg_class on pg_class.oid = indexrelid
        where indrelid = %s and not exists (select from pg_constraint where conindid = indexrelid)
        """,
        [table.oid],
    )
    text = ddl.sql.casefold().replace('""', '"')
    names = [*table.columns, *(name for (name,) in indexes)]
    unnamed = [name for name in names if not re.search(rf"(?<!\w){re.escape(name.casefold())}(?!\w)", text)]
    return [f"{table.name} has {', '.join(unnamed)}, which {ddl.name} does not"] * bool(unnamed)
