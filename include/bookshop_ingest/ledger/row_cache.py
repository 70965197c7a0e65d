"""Hashes of the rows that a table is known to hold, for as long as its checksum is the one that is kept with them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from psycopg import sql

from bookshop_ingest.ledger.traces import STORED_AS
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.scans import Checksum


@dataclass(frozen=True)
class Entry:
    """:param columns: those that the list had"""

    columns: Sequence[str]
    checksum: Checksum


def entry(connection: Connection, table_id: int, subject: str) -> Entry | None:
    found = connection.queue(f"""
        select columns, rows, other_writers + own_rows * xmin::text::bigint from bookshop_meta.row_cache
        where table_id = {table_id} and subject = {sql.quote(subject)} limit 1
    """).rows
    return next((Entry(columns, Checksum.of(rows, writers)) for columns, rows, writers in found), None)


def hashes(connection: Connection, table_id: int) -> NDArray[np.int64]:
    query = "select hashes from bookshop_meta.row_cache where table_id = %s"
    chunks = connection.execute(query, [table_id], binary=True)
    return np.concatenate([np.empty(0, np.int64), *(np.frombuffer(chunk, STORED_AS) for (chunk,) in chunks)])


def drop(connection: Connection, table_id: int) -> None:
    connection.queue(f"delete from bookshop_meta.row_cache where table_id = {table_id}")


def add(
    connection: Connection,
    table_id: int,
    subject: str,
    columns: Sequence[str],
    chunks: Iterable[NDArray[np.int64]],
    *,
    untouched: Checksum,
    own_rows: int,
) -> None:
    """This must run in the very subtransaction that wrote the table's rows.

    :param untouched: the checksum of the rows that the load has left as they were
    :param own_rows: how many it has written
    """
    shared = [subject, list(columns), untouched.rows + own_rows, own_rows, untouched.writers]
    for position, chunk in enumerate(chunks):
        connection.execute(
            "insert into bookshop_meta.row_cache values (%s, %s, %s, %s, %s, %s, %s, %b)",
            [table_id, position, *shared, chunk.astype(STORED_AS).tobytes()],
        )
