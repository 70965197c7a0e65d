"""A query's distinct keys, numbered, so that Python can look each one up in a trace and hand back what it finds."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Iterator, Sequence

from bookshop_ingest.postgres.connection import Connection, Row
from bookshop_ingest.postgres.identifiers import quote
from bookshop_ingest.postgres.stage import id_array, names_of

HAD_BY = "_bookshop_had_by"
_NUMBER = "_bookshop_number"
_ROWS_AT_ONCE = 50_000


class NumberedKeys:
    """A temporary table of the distinct values that some rows have in these columns.

    :param is_needed: if not, the table stays empty, which spares reading the rows
    """

    def __init__(self, connection: Connection, rows: str, columns: Sequence[str], *, is_needed: bool) -> None:
        self._connection, self._columns = connection, columns
        distinct = f"select distinct {names_of(columns, 't')} from ({rows}) t where {is_needed}"
        self._keys = temporary_table(connection, f"select *, row_number() over () as {_NUMBER} from ({distinct}) t")
        self._marks = temporary_table(connection, f"select 0::bigint as {_NUMBER}, 0::bigint as {HAD_BY} where false")

    def batches(self) -> Iterator[tuple[list[int], list[Row]]]:
        """Yield some keys' numbers, and their values as texts."""
        texts = ", ".join(f"{quote(name)}::text" for name in self._columns)
        with self._connection.cursor("bookshop_numbered_keys") as cursor:
            cursor.execute(f"select {_NUMBER}, {texts} from {self._keys}".encode())
            while rows := cursor.fetchmany(_ROWS_AT_ONCE):
                yield [row[0] for row in rows], [row[1:] for row in rows]

    def mark(self, numbers: Iterable[int], load_ids: Iterable[int]) -> None:
        """Note for each of these keys the load that has had it."""
        self._connection.queue(
            f"insert into {self._marks} select * from unnest({id_array(numbers)}, {id_array(load_ids)})"
        )

    def marked(self) -> str:
        """A temporary table of the keys that were marked, each with its load's id in `HAD_BY`."""
        self._connection.queue(f"analyze {self._marks}")
        return temporary_table(self._connection, f"select * from {self._keys} join {self._marks} using ({_NUMBER})")


def has_rows(connection: Connection, query: str) -> bool:
    return bool(connection.queue(f"select from ({query}) t limit 1").count)


def temporary_table(connection: Connection, query: str) -> str:
    """Keep a query's rows until the transaction ends, with statistics, and return their table's name."""
    name = f"pg_temp.bookshop_{uuid.uuid4().hex}"
    connection.queue(f"create temporary table {name} on commit drop as {query}")
    connection.queue(f"analyze {name}")
    return name
