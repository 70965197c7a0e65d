"""What each table's file said when it last ran."""

from __future__ import annotations

import msgspec
from psycopg.types.json import Jsonb

from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.shapes import Shape


def last_run(connection: Connection, table_name: str) -> tuple[str | None, Shape | None]:
    """The digest and the shape that the table's file had when it last ran."""
    query = "select digest, shape from bookshop_meta.ddl_files where table_name = %s order by ran_at desc limit 1"
    digest, shape = connection.execute(query, [table_name]).fetchone() or (None, None)
    return digest, msgspec.convert(shape, Shape | None)


def remember(connection: Connection, table_name: str, digest: str, shape: Shape) -> None:
    connection.execute("delete from bookshop_meta.ddl_files where table_name = %s", [table_name])
    connection.execute(
        "insert into bookshop_meta.ddl_files (table_name, digest, shape) values (%s, %s, %s)",
        [table_name, digest, Jsonb(msgspec.to_builtins(shape))],
    )
