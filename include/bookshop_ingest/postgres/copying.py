"""COPY: sending encoded rows to PostgreSQL, and reading a query's as CSV."""

from __future__ import annotations

import selectors
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import chain, islice

import psycopg
import pyarrow as pa

from bookshop_ingest.cells.csv_lines import BATCH_BYTES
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


def csv_blocks(connection: Connection, query: str) -> Iterator[bytes]:
    """Yield a query's result as CSV, in blocks of whole rows. The last block may be empty.

    This calls libpq directly, because psycopg's `copy()` costs far more for each row.
    """
    connection.flush()
    raw = connection.pgconn
    with selectors.DefaultSelector() as selector:
        selector.register(raw.socket, selectors.EVENT_READ)

        def receive() -> None:
            selector.select()
            raw.consume_input()

        def check_result() -> None:
            while raw.is_busy():
                receive()
            result = raw.get_result()
            if result and result.status != psycopg.pq.ExecStatus.COPY_OUT:
                # The connection takes no other statement until libpq has said that there are no more results.
                while raw.status == psycopg.pq.ConnStatus.OK and raw.is_busy():
                    receive()
                raw.get_result()
            if result and result.status == psycopg.pq.ExecStatus.FATAL_ERROR:
                raise psycopg.errors.error_from_result(result)

        raw.send_query(f"copy ({query}) to stdout csv".encode())
        while raw.flush():
            selector.select(0.01)
        check_result()
        block, next_row = bytearray(), raw.get_copy_data
        while True:
            size, row = next_row(1)
            if size > 0:
                block += row
            elif size < 0:
                break
            elif len(block) < BATCH_BYTES:
                receive()
            else:
                yield bytes(block)
                block.clear()
        check_result()
        yield bytes(block)
