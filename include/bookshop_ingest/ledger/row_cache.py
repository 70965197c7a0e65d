"""Hashes of the lines that a table is known to hold, for as long as its checksum is the one that is kept with them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
from psycopg import sql

from bookshop_ingest.common.hash_index import Hashes
from bookshop_ingest.contract.values.columns import Lessons
from bookshop_ingest.ledger.traces import STORED_AS
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.scans import Checksum


@dataclass(frozen=True)
class Entry:
    """What is kept of a table's last list, beside its hashes.

    :param subject: a digest of all that decides what a line's values are
    :param columns: those that the list had
    """

    subject: str
    columns: Sequence[str]
    lessons: Lessons


def find(connection: Connection, table_id: int, subject: str) -> tuple[Entry, Checksum] | None:
    """The table's entry if it has this subject, and the checksum for which it holds."""
    found = connection.queue(f"""
        select columns, lessons, rows, other_writers + own_rows * xmin::text::bigint from bookshop_meta.row_cache
        where table_id = {table_id} and subject = {sql.quote(subject)} limit 1
    """).rows
    for columns, lessons, rows, writers in found:
        return Entry(subject, columns, msgspec.convert(lessons, Lessons)), Checksum.of(rows, writers)
    return None


def hashes(connection: Connection, table_id: int) -> tuple[Hashes, Hashes]:
    """The hashes of the lines, and those of their keys."""
    return _joined(connection, table_id, "hashes"), _joined(connection, table_id, "key_hashes")


def _joined(connection: Connection, table_id: int, column: str) -> Hashes:
    query = f"select {column} from bookshop_meta.row_cache where table_id = %s order by position"
    chunks = [chunk for (chunk,) in connection.execute(query.encode(), [table_id], binary=True)]
    return np.frombuffer(b"".join(chunks), STORED_AS)


def drop(connection: Connection, table_id: int) -> None:
    connection.queue(f"delete from bookshop_meta.row_cache where table_id = {table_id}")


def add(
    connection: Connection,
    table_id: int,
    entry: Entry,
    chunks: Iterable[tuple[Hashes, Hashes]],
    *,
    untouched: Checksum,
    own_rows: int,
) -> None:
    """This must run in the very subtransaction that wrote the table's rows.

    :param chunks: the hashes of some lines, with those of their keys
    :param untouched: the checksum of the rows that the load has left as they were
    :param own_rows: how many it has written
    """
    statement = """
        insert into bookshop_meta.row_cache
            (table_id, position, subject, columns, lessons, rows, own_rows, other_writers, hashes, key_hashes)
        values (%s, %s, %s, %s, %s, %s, %s, %s, %b, %b)
    """
    described = [entry.subject, list(entry.columns), msgspec.json.encode(entry.lessons).decode()]
    figures = [untouched.rows + own_rows, own_rows, untouched.writers]
    for position, chunk in enumerate(chunks):
        contents = [each.astype(STORED_AS, copy=False).tobytes() for each in chunk]
        connection.execute(statement, [table_id, position, *described, *figures, *contents])
