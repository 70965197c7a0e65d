"""The types that our checks do not know. They are staged as text, and PostgreSQL has the last word."""

from __future__ import annotations

from collections.abc import Sequence

import psycopg

from bookshop_ingest.common.errors import Refusal, shown
from bookshop_ingest.common.limits import ROWS_PER_PART
from bookshop_ingest.contract.table import Column, Table
from bookshop_ingest.postgres import wire
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.database import refused_value
from bookshop_ingest.postgres.identifiers import quote
from bookshop_ingest.postgres.stage import ROW

# These round a value or cut it short without a word. Beside each is a type that keeps it whole.
_LOSSY = {"interval": "interval", "timetz": "timetz", "name": "text", "char": "text"}


def cast_rare_types(connection: Connection, table: Table, columns: Sequence[Column], stage: str) -> None:
    """Change the stage's text columns to their real types. Refuses a value that the cast would round or cut short."""
    rare = [column for column in columns if not wire.is_native(column.type.name)]
    # The bare type first, since a cast to a length cuts a value short where an assignment fails.
    casts = [
        f"alter {quote(c.name)} type {c.type.sql} using {quote(c.name)}"
        f"{'::numeric' if c.type.name == 'money' else ''}::{c.type.bare_sql}"
        for c in rare
    ]
    try:
        for column in rare:
            _refuse_loss(connection, table, column, stage)
        if casts:
            connection.execute(f"alter table {stage} {', '.join(casts)}".encode())
    except (psycopg.ProgrammingError, psycopg.NotSupportedError) as error:
        raise refused_value(error, table.name) from None  # Here, even these quote the value.


def _refuse_loss(connection: Connection, table: Table, column: Column, stage: str) -> None:
    kind, value = column.type, quote(column.name)
    if not (whole := _LOSSY.get((kind.element or kind).name)):
        return
    whole += "[]" if kind.element else ""
    if whole == kind.sql:
        return
    changes = f"{value}::{whole} <> {value}::{whole}::{kind.sql}::{whole}"
    for row, text in connection.execute(f"select {ROW}, {value} from {stage} where {changes} limit 1".encode()):
        raise Refusal(
            f"{table.name}: {kind.sql} would round or cut short the {column.name} of row {abs(row) % ROWS_PER_PART}; "
            "correct it, or widen the column's type",
            f"It is {shown(text)}",
        )
