"""What the ledger knows of a table's history of states."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from bookshop_ingest.ledger.rows import as_literal
from bookshop_ingest.postgres.connection import Connection


@dataclass(frozen=True, kw_only=True)
class HistoryRecord:
    """The ledger's record of one table's history.

    :param name: that of the history's table
    :param after_delivery: the last delivery that the table had before its history began
    :param relation: the table's OID, which changes if it is made anew
    :param columns: the number of each of the table's columns, which outlives a change of its name
    :param checksum: the table's, when the history last agreed with it at the end of a run
    """

    name: str
    after_delivery: int
    relation: int = 0
    columns: Mapping[str, int]
    checksum: str = ""


def read(connection: Connection, table_id: int) -> HistoryRecord | None:
    """The record of the table's history. None if it has none, or that was dropped to stop keeping one."""
    rows = connection.queue(f"""
        select row_history from bookshop_meta.tables
        where table_id = {table_id} and to_regclass(row_history ->> 'name') is not null
    """).rows
    return msgspec.convert(rows[0][0], HistoryRecord) if rows else None


def save(connection: Connection, table_id: int, record: HistoryRecord) -> None:
    connection.queue(f"update bookshop_meta.tables set row_history = {as_literal(record)} where table_id = {table_id}")
