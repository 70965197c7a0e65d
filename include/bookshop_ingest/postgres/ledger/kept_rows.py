"""Rows as they were before a load, and putting them back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from psycopg import sql

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.contract.table import DELETED_AT, LOAD_ID, Column, Table
from bookshop_ingest.postgres.database import Connection
from bookshop_ingest.postgres.identifiers import quote

# So many rows of the largest size still fit into one value.
_ROWS_TOGETHER = 50


class Edited(Exception):
    """The table is not as its loads left it."""


def as_json(table: Table, alias: str) -> str:
    """SQL for a whole row as one object. A JSON column goes in as text, or its `null` would come back as NULL."""
    if not any(map(_is_json, table.columns.values())):
        return f"row_to_json({alias}.*)"
    values = [f"{alias}.{quote(name)}{'::text' * _is_json(column)}" for name, column in table.columns.items()]
    return f"(select row_to_json(whole.*) from (select {', '.join(values)}) as whole)"


def _is_json(column: Column) -> bool:
    return column.type.name in ("json", "jsonb")


def keeping(load_id: int, rows: str, *, are_deleted: bool, child: str | None = None) -> str:
    """SQL that keeps rows for the undo of a load.

    :param rows: a query for whole rows of the table, each as `as_json` gives it
    """
    return f"""
        insert into bookshop_meta.kept_rows (load_id, child, are_deleted, rows)
        select {load_id}, {sql.quote(child)}, {are_deleted}, json_agg(kept)
        from (select kept, row_number() over () / {_ROWS_TOGETHER} as bundle from ({rows}) as chosen (kept)) as numbered
        group by bundle
    """


def has_edits(connection: Connection, table: Table, load_ids: Sequence[int]) -> bool:
    """Whether a row that names one of these loads was last written by another transaction than theirs, or an undo's."""
    chosen = f"{LOAD_ID} = any({sql.quote(list(load_ids))}::bigint[]) and xmin::text not in ({_writers(min(load_ids))})"
    return bool(connection.execute(f"select from {table.name} where {chosen} limit 1".encode()).fetchall())


def _writers(load_id: int) -> str:
    """A query for the transactions in which loads and undos have written rows, from this load on."""
    return f"""
        select unnest(writers) from bookshop_meta.loads where load_id >= {load_id}
        union select xmin::text from bookshop_meta.kept_rows where load_id >= {load_id}
    """


def put_back(
    connection: Connection,
    table: Table,
    load_id: int,
    inserted: int,
    children: Sequence[tuple[Table, Mapping[str, str]]],
) -> None:
    """Take back one load, which must be the table's last.

    :param inserted: how many rows it added
    :param children: each child table that it wrote to, with the columns of its foreign key
    """

    def run(statement: str) -> int:
        return connection.execute(statement.encode()).rowcount

    for child, link in children:
        is_of = " and ".join(f"c.{quote(own)} = t.{quote(theirs)}" for own, theirs in link.items())
        later = f"t.{LOAD_ID} = {load_id} and age(c.xmin) < age(t.xmin) and c.xmin::text not in ({_writers(load_id)})"
        if run(f"select from {child.name} c, {table.name} t where {is_of} and {later} limit 1"):
            raise Edited
        # A row that was only marked as deleted has kept its children in place.
        is_untouched = f"t.{DELETED_AT} is not null" if table.marks_deletions else "false"
        run(
            f"delete from {child.name} c using {table.name} t "
            f"where {is_of} and t.{LOAD_ID} = {load_id} and not ({is_untouched})"
        )

    updated, columns = _kept(connection, table, load_id, None, are_deleted=False)
    if columns:
        values = [name for name in columns if name not in table.key]
        same_key = " and ".join(f"t.{quote(name)} = k.{quote(name)}" for name in table.key)
        restored = run(f"""
            update {table.name} t set {", ".join(f"{quote(name)} = k.{quote(name)}" for name in values)}
            from ({updated}) k where {same_key} and t.{LOAD_ID} = {load_id}
        """)
        if connection.execute(f"select count(*) from ({updated}) k".encode()).fetchone() != (restored,):
            raise Edited
    if run(f"delete from {table.name} where {LOAD_ID} = {load_id}") != inserted:
        raise Edited
    for each, name in [(table, None), *((child, child.name) for child, _ in children)]:
        deleted, columns = _kept(connection, each, load_id, name, are_deleted=True)
        if columns:
            names = ", ".join(map(quote, columns))
            run(f"insert into {each.name} ({names}) overriding system value select {names} from ({deleted}) k")
    run(f"delete from bookshop_meta.kept_rows where load_id = {load_id}")


def _kept(
    connection: Connection, table: Table, load_id: int, child: str | None, *, are_deleted: bool
) -> tuple[str, list[str]]:
    """A query for the kept rows, and those of their columns that can be written. With no rows, there are none."""
    chosen = (
        f"k.load_id = {load_id} and k.child is not distinct from {sql.quote(child)} and k.are_deleted = {are_deleted}"
    )
    first_row = f"select k.rows -> 0 from bookshop_meta.kept_rows k where {chosen} limit 1"
    names = [name for (name,) in connection.execute(f"select json_object_keys(({first_row}))".encode())]
    if gone := [name for name in names if name not in table.columns]:
        raise Refusal(
            f"{table.name} had a column {gone[0]} at load {load_id}, whose values an undo would lose; "
            "give it that name back for the undo, or send a corrected file"
        )
    columns = [table.columns[name] for name in names if not table.columns[name].generated]
    values = [
        f"(r.{quote(each.name)} #>> '{{}}')::{each.type.sql} as {quote(each.name)}"
        if _is_json(each)
        else f"r.{quote(each.name)}"
        for each in columns
    ]
    rows = f"bookshop_meta.kept_rows k, json_populate_recordset(null::{table.name}, k.rows) r"
    return f"select {', '.join(values)} from {rows} where {chosen}", [each.name for each in columns]
