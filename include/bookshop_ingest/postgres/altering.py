"""The statements by which a table follows its file."""

from __future__ import annotations

import psycopg

from bookshop_ingest.contract.table import Table
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.ddl import DdlFile
from bookshop_ingest.postgres.identifiers import quote


def run_file(connection: Connection, ddl: DdlFile) -> None:
    connection.execute(ddl.sql.encode())


def try_file(connection: Connection, ddl: DdlFile) -> bool:
    """Run the file, and return False if it needs a column that the table does not have yet."""
    try:
        with connection.transaction():
            run_file(connection, ddl)
    except psycopg.errors.UndefinedColumn:
        return False
    return True


def alter(connection: Connection, table_name: str, clause: str) -> None:
    connection.execute(f"alter table {table_name} {clause}".encode())


def limit_lock_waits(connection: Connection, seconds: int) -> None:
    connection.execute(f"set local lock_timeout = '{seconds}s'".encode())


def temporary_copy(connection: Connection, table: Table) -> str:
    """Copy a table with its rows, though with no foreign keys and no triggers, and return the copy's name."""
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
    _take_constraint_names(connection, table, copy)
    return copy


def _take_constraint_names(connection: Connection, table: Table, copy: str) -> None:
    """Give a copy's keys the names that the table's have, for a file's own ALTER and for a statement that is shown."""
    query = """
        select distinct on (copied.conname) copied.conname, own.conname
        from pg_constraint as copied join pg_constraint as own
          on own.conrelid = %s and pg_get_constraintdef(own.oid) = pg_get_constraintdef(copied.oid)
        where copied.conrelid = %s::text::regclass and copied.contype in ('p', 'u', 'x')
          and to_regclass(format('pg_temp.%%I', own.conname)) is null
    """
    for copied_name, own_name in connection.execute(query, [table.oid, copy]).fetchall():
        alter(connection, copy, f"rename constraint {quote(copied_name)} to {quote(own_name)}")


def size_in_bytes(connection: Connection, table: Table) -> int:
    query = """
        select sum(pg_table_size(oid)) from pg_class
        where oid = %(oid)s or oid in (select relid from pg_partition_tree(%(oid)s::oid))
    """
    [(size,)] = connection.execute(query, {"oid": table.oid})
    return int(size)


def would_rewrite(connection: Connection, table: Table, clause: str) -> bool:
    """Whether a change would rewrite the table's rows, as it does those of an empty copy."""
    file_of_copy = "select pg_relation_filenode('pg_temp.bookshop_copy')"
    with connection.transaction(force_rollback=True):
        connection.execute(f"create temporary table bookshop_copy (like {table.name})".encode())
        before = connection.execute(file_of_copy).fetchone()
        alter(connection, "pg_temp.bookshop_copy", clause)
        return connection.execute(file_of_copy).fetchone() != before


def own_indexes(connection: Connection, table: Table) -> list[str]:
    """The names of the table's indexes, other than those of its constraints."""
    query = """
        select relname from pg_index join pg_class on pg_class.oid = indexrelid
        where indrelid = %s and not exists (select from pg_constraint where conindid = indexrelid)
    """
    return [name for (name,) in connection.execute(query, [table.oid])]
