"""Sending encoded rows to PostgreSQL."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import closing
from itertools import chain, islice

import pyarrow as pa

from bookshop_ingest.common.pipeline import read_ahead
from bookshop_ingest.postgres import wire
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.database import drain
from bookshop_ingest.postgres.identifiers import quote

_BATCHES_PER_COPY = 32


def copy_rows(
    connection: Connection,
    table: str,
    columns: Iterable[str],
    encoded: Iterable[pa.Buffer],
    stop_if_cancelled: Callable[[], None],
) -> int:
    """Send the rows while another thread encodes the next, and return how many PostgreSQL took."""
    statement = f"copy {table} ({', '.join(map(quote, columns))}) from stdin (format binary)".encode()
    copied = 0
    with closing(read_ahead([encoded])) as buffers:
        cursor, first = connection.cursor(), list[pa.Buffer]()
        # There are several statements, because a COPY tells of a broken constraint only when it ends.
        while True:
            with cursor.copy(statement) as copy:
                copy.write(wire.HEADER)
                for buffer in chain(first, islice(buffers, _BATCHES_PER_COPY)):
                    stop_if_cancelled()
                    copy.write(memoryview(buffer))
                    drain(connection)
                copy.write(wire.TRAILER)
            copied += int(cursor.rowcount)
            if not (first := list(islice(buffers, 1))):
                return copied
