"""Getting the warehouse and a table ready for loading."""

from __future__ import annotations

from bookshop_ingest.contract.table import Table
from bookshop_ingest.errors import Refusal
from bookshop_ingest.postgres import witnesses
from bookshop_ingest.postgres.catalogue import find_table, read_table
from bookshop_ingest.postgres.database import Connection, locked_transaction, translated_errors
from bookshop_ingest.postgres.ddl import DdlFile
from bookshop_ingest.postgres.ledger import schema, tables


def prepare_table(connection: Connection, target: str | DdlFile) -> Table:
    with translated_errors(target.name if isinstance(target, DdlFile) else target):
        schema.upgrade(connection)
        if isinstance(target, str):
            return read_table(connection, target)
        if not _has_run(connection, target):
            # Apart from the load, so that readers wait for an ALTER TABLE no longer than it takes. One
            # lock for all files, since two that say `create schema if not exists` would collide.
            with locked_transaction(connection, "ddl"):
                if not _has_run(connection, target):
                    _run(connection, target)
        return _read_and_compare(connection, target)


def _has_run(connection: Connection, ddl: DdlFile) -> bool:
    found = find_table(connection, ddl.table)
    return found is not None and bool(
        connection.execute(
            "select from bookshop_meta.ddl_files where table_name = %s and digest = %s", [found.name, ddl.digest]
        ).fetchall()
    )


def _run(connection: Connection, ddl: DdlFile) -> None:
    was_missing = find_table(connection, ddl.table) is None
    connection.execute(ddl.sql.encode())
    table = _read_and_compare(connection, ddl)
    if was_missing:
        _start_afresh(connection, table)
    connection.execute("delete from bookshop_meta.ddl_files where table_name = %s", [table.name])
    connection.execute(
        "insert into bookshop_meta.ddl_files (table_name, digest) values (%s, %s)", [table.name, ddl.digest]
    )


def _start_afresh(connection: Connection, table: Table) -> None:
    """A table that has just been made holds no load's rows, even if its file has seeded some."""
    table_id = tables.identify(connection, table, is_new=True)
    tables.forget_loads(connection, table_id)
    seeded, _ = witnesses.count_rows(connection, table)
    tables.note_count(connection, table_id, seeded, has_unknown_rows=False)


def _read_and_compare(connection: Connection, ddl: DdlFile) -> Table:
    table = read_table(connection, ddl.table)
    # PostgreSQL cuts a name at 63 bytes.
    missing = [name for name in ddl.columns if name.encode()[:63].decode(errors="ignore") not in table.columns]
    if missing:
        raise Refusal(
            f"{ddl.name} names columns that {table.name} lacks ({', '.join(missing)}); "
            "add an ALTER TABLE to the end of the file",
            *(f"ALTER TABLE {table.name} ADD COLUMN IF NOT EXISTS {ddl.columns[name]};" for name in missing),
        )
    return table
