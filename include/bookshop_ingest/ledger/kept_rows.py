"""Rows as they were before a load updated or deleted them, which an undo needs."""

from __future__ import annotations

from psycopg import sql

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.contract.table import Table
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.identifiers import quote
from bookshop_ingest.postgres.reverting import BUNDLE, KEPT_BY, PLACE, WAS_DELETED, WRITER, KeptRows
from bookshop_ingest.postgres.stage import id_array

# So many rows of the largest size still fit into one value.
_ROWS_TOGETHER = 50


def keeping(load_id: int, rows: str, *, are_deleted: bool, child: str | None = None) -> str:
    """The statement that keeps rows for an undo of this load. Given the load's id, this function is a `KeepForUndo`."""
    return f"""
        insert into bookshop_meta.kept_rows (load_id, child, are_deleted, rows, writers)
        select {load_id}, {sql.quote(child)}, {are_deleted}, json_agg(before), array_agg(writer)
        from (
            select *, row_number() over () / {_ROWS_TOGETHER} as bundle from ({rows}) as chosen (before, writer)
        ) as numbered
        group by bundle
    """


def query(table: Table, load_ids: str, *, are_deleted: bool | None = None, child: str | None = None) -> str:
    """A query for kept rows in the table's own types. A column that they did not have is null.

    An erased row has left a JSON null, and is passed over.

    :param load_ids: SQL for an array
    """
    values = [
        f"(r.{quote(name)} #>> '{{}}')::{column.type.sql} as {quote(name)}" if column.is_json else f"r.{quote(name)}"
        for name, column in table.columns.items()
    ]
    return f"""
        select {", ".join(values)}, k.load_id as {KEPT_BY}, k.writers[one.position] as {WRITER},
               k.are_deleted as {WAS_DELETED}, k.id as {BUNDLE}, one.position as {PLACE}
        from bookshop_meta.kept_rows k, json_array_elements(k.rows) with ordinality as one (content, position),
             json_populate_record(
                 null::{table.name}, case json_typeof(one.content) when 'object' then one.content end
             ) r
        where {_chosen(load_ids, are_deleted, child)} and json_typeof(one.content) = 'object'
    """


def of_load(
    connection: Connection,
    table: Table,
    load_id: int,
    *,
    are_deleted: bool,
    child: str | None = None,
) -> KeptRows:
    """The rows that one load has kept. Refuses if the table has since lost one of their columns."""
    chosen = _chosen(id_array([load_id]), are_deleted, child)
    first_row = f"""
        select content from bookshop_meta.kept_rows k, json_array_elements(k.rows) as content
        where {chosen} and json_typeof(content) = 'object' limit 1
    """
    names = [name for (name,) in connection.queue(f"select json_object_keys(({first_row}))").rows]
    if gone := [name for name in names if name not in table.columns]:
        raise Refusal(
            f"{table.name} had a column {gone[0]} at load {load_id}, whose values an undo would lose; "
            "give it that name back for the undo, or send a corrected file"
        )
    is_inserted = are_deleted and not child
    columns = [
        each
        for each in map(table.columns.__getitem__, names)
        if not each.generated or (is_inserted and each.is_identity)
    ]
    return KeptRows(query(table, id_array([load_id]), are_deleted=are_deleted, child=child), columns)


def count(connection: Connection, load_id: int) -> int:
    """How many of its own table's rows a load still has here."""
    chosen = _chosen(id_array([load_id]), None, None)
    query = f"select coalesce(sum(json_array_length(rows)), 0) from bookshop_meta.kept_rows k where {chosen}"
    return int(connection.queue(query).rows[0][0])


def _chosen(load_ids: str, are_deleted: bool | None, child: str | None) -> str:
    of_kind = "true" if are_deleted is None else f"k.are_deleted = {are_deleted}"
    return f"k.load_id = any({load_ids}) and k.child is not distinct from {sql.quote(child)} and {of_kind}"
