"""Hashes of the keys and the periods that each load had, even where it changed nothing."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray
from psycopg import sql

from bookshop_ingest.postgres.connection import Connection

# A table keeps this many, which take 80 MB. Those of its oldest loads go first.
MOST_HASHES = 10_000_000
STORED_AS = np.dtype("<i8")
_MOST_IN_A_LITERAL = 4_000


def save(connection: Connection, table_id: int, load_id: int, label: str, chunks: Iterable[NDArray[np.int64]]) -> None:
    statement = f"insert into bookshop_meta.traces (table_id, load_id, subject, hashes) values ({table_id}, {load_id}, "
    for hashes in chunks:
        content = hashes.astype(STORED_AS).tobytes()
        if len(hashes) <= _MOST_IN_A_LITERAL:
            connection.queue(f"{statement}{sql.quote(label)}, decode('{content.hex()}', 'hex'))")
        else:
            connection.execute(f"{statement}%s, %b)".encode(), [label, content])


def read(
    connection: Connection, table_id: int, load_ids: Collection[int]
) -> Iterator[tuple[int, str, NDArray[np.int64]]]:
    """Yield the traces of these loads in arrays, each with its load's id and its label."""
    if not load_ids:
        return
    query = (
        "select load_id, subject, hashes from bookshop_meta.traces where table_id = %s and load_id = any(%b::bigint[])"
    )
    for load_id, label, content in connection.execute(query, [table_id, list(load_ids)], binary=True):
        yield load_id, label, np.frombuffer(content, STORED_AS)


def prune(connection: Connection, table_id: int) -> None:
    """Delete a table's oldest traces, down to `MOST_HASHES`."""
    connection.queue(
        """
        delete from bookshop_meta.traces where table_id = %(table)s and load_id <= (
            select max(load_id) from (
                select load_id, sum(octet_length(hashes)) over (order by load_id desc) as bytes_so_far
                from bookshop_meta.traces where table_id = %(table)s
            ) as sizes
            where bytes_so_far > %(most)s
        )
        """,
        {"table": table_id, "most": MOST_HASHES * STORED_AS.itemsize},
    )
