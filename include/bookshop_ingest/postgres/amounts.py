"""What the watch on values asks of a table."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from decimal import Decimal

from bookshop_ingest.cells.column_types import NUMBER_TYPES
from bookshop_ingest.contract.table import Column, Table
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.identifiers import quote
from bookshop_ingest.postgres.stage import ROW, Stage

_ROWS_COMPARED = 2_000
# Each column takes two of the 1,664 values that a query can select.
_COLUMNS_PER_QUERY = 500

Compared = tuple[str, Decimal | None, Decimal | None]


def key_columns(connection: Connection, table: Table) -> Collection[str]:
    """The columns of the table's primary key and of its foreign keys, and those that are unique by themselves."""
    query = f"""
        select attname::text from pg_constraint join pg_attribute on attrelid = conrelid and attnum = any(conkey)
        where conrelid = {table.oid} and (contype in ('p', 'f') or (contype = 'u' and cardinality(conkey) = 1))
    """
    return {name for (name,) in connection.queue(query).rows}


def stored_and_staged(stage: Stage, columns: Sequence[Column]) -> dict[str, list[Compared]]:
    """For each column, the key and both values of an even sample of the staged rows that the table has too."""
    step = (stage.most_rows or 0) // _ROWS_COMPARED + 1
    key = " || ', ' || ".join(f"s.{quote(name)}::text" for name in stage.key)
    found = {}
    for start in range(0, len(columns), _COLUMNS_PER_QUERY):
        some = columns[start : start + _COLUMNS_PER_QUERY]
        values = ", ".join(_as_number(column, alias) for column in some for alias in "ts")
        rows = stage.run(f"""
            select {key}, {values}
            from (
                select * from {stage.name} s
                where not ({stage.is_placeholder} or {stage.is_gone}) and hashint8({ROW}) % {step} = 0
                limit {_ROWS_COMPARED}
            ) as s join {stage.table.name} t on {stage.same_key}
            order by s.{ROW}
        """).rows
        for position, column in enumerate(some):
            found[column.name] = [(row[0], row[2 * position + 1], row[2 * position + 2]) for row in rows]
    return found


def _as_number(column: Column, alias: str) -> str:
    """SQL for a number itself, or for 1 in place of any other value."""
    value = f"{alias}.{quote(column.name)}"
    if column.type.name in NUMBER_TYPES:
        return f"nullif({value}::numeric, 'NaN')"
    return f"nullif(num_nonnulls({value}), 0)::numeric"
