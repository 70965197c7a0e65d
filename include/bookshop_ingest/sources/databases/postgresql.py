"""Reading PostgreSQL, with COPY."""

from __future__ import annotations

import selectors
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg import sql

from bookshop_ingest.cells.batches import Batch
from bookshop_ingest.cells.column_types import NUMBER_TYPES
from bookshop_ingest.common.errors import Outage, Refusal
from bookshop_ingest.postgres.database import is_login_refused
from bookshop_ingest.postgres.identifiers import quote, spellings
from bookshop_ingest.sources.databases.reading import BATCH_BYTES, Bounds, CsvRows, SourceColumn
from bookshop_ingest.sources.databases.selection import Selection

# How values are printed must not depend on the server's or the user's settings.
_SETTINGS = """
set transaction isolation level repeatable read, read only;
set local timezone = 'UTC';
set local datestyle = 'ISO';
set local intervalstyle = 'iso_8601';
set local bytea_output = 'hex';
set local extra_float_digits = 3
"""
_KINDS_OF_TIME = {"timestamptz": "instants", "timestamp": "clock times", "date": "days"}
_CASTS = {"bool": "text", "money": "numeric"}


@dataclass(frozen=True)
class _Column:
    """A column of the source.

    :param kind: the name of its type in `pg_type`, such as `int4`
    :param sql: its type as the warehouse would declare it
    """

    name: str
    kind: str
    sql: str
    is_array: bool

    @property
    def expression(self) -> str:
        if self.is_array:
            return f"to_json({quote(self.name)})"
        return quote(self.name) + (f"::{_CASTS[self.kind]}" if self.kind in _CASTS else "")


class Snapshot:
    """One state of a table or a query, in a transaction that is never committed."""

    def __init__(self, connection: psycopg.Connection[Any], relation: str) -> None:
        self._connection, self._relation = connection, relation
        self.columns = _columns(connection, relation)

    def read(self, bounds: Bounds) -> Iterator[Batch]:
        literals = {each.name for each in self.columns if each.is_array or each.kind in NUMBER_TYPES}
        rows = CsvRows([each.name for each in self.columns], literals)
        # COPY takes no parameters, so the driver writes each bound as a literal.
        conditions = [
            f"{quote(each.name)} {operator} {sql.quote(value)}"
            for each in self.columns
            if bounds.is_version(each.name) and each.kind in _KINDS_OF_TIME
            for operator, value in bounds.comparisons(_KINDS_OF_TIME[each.kind])
        ]
        values, condition = ", ".join(each.expression for each in self.columns), " and ".join(conditions) or "true"
        statement = f"copy (select {values} from {self._relation} where {condition}) to stdout csv"
        return map(rows.batch, _copy_blocks(self._connection.pgconn, statement))

    def column_constraints(self) -> Mapping[str, Sequence[bool]]:
        """For each column of a table, whether it is required, and whether it is in the key."""
        query = """
            select attname, attnotnull, coalesce(attnum = any(indkey), false)
            from pg_attribute left join pg_index on indrelid = attrelid and indisprimary
            where attrelid = to_regclass(%s)
        """
        return {name: facts for name, *facts in self._connection.execute(query, [self._relation])}

    def most_digits(self, name: str) -> tuple[int, int]:
        """The most digits before and after the point that any value has, in a column of numbers or of their arrays."""
        is_array = any(each.name == name and each.is_array for each in self.columns)
        values = f"select {'unnest' * is_array}({quote(name)}) from {self._relation}"
        [(whole, scale)] = self._connection.execute(
            f"select length(trunc(max(abs(each)))::text), max(min_scale(each)) from ({values}) as t (each)".encode()
        )
        return whole or 0, scale or 0


@dataclass(frozen=True)
class PostgreSQL:
    """A PostgreSQL database to read from.

    :param parameters: returns what libpq needs to connect
    """

    address: str
    parameters: Callable[[], Mapping[str, Any]]

    def read(self, selection: Selection, bounds: Bounds) -> Generator[Batch, None, None]:
        with self.snapshot(selection) as snapshot:
            yield from snapshot.read(bounds)

    def catalogue(self, selection: Selection) -> Sequence[SourceColumn]:
        with self.snapshot(selection) as snapshot:
            facts = snapshot.column_constraints() if selection.source else {}
            return [SourceColumn(each.name, each.sql, *facts.get(each.name, ())) for each in snapshot.columns]

    @contextmanager
    def snapshot(self, selection: Selection) -> Iterator[Snapshot]:
        where, connection = f"{selection.name} at {self.address}", None
        try:
            connection = psycopg.connect(**self.parameters(), prepare_threshold=None, client_encoding="utf8")
            connection.execute(_SETTINGS)
            yield Snapshot(connection, _relation(connection, selection))
        except psycopg.Error as error:
            if connection is None and is_login_refused(error):
                problem = f"{self.address} refused the login; check the connection's user, password and database"
                raise Refusal(problem, str(error)) from None
            if isinstance(error, psycopg.OperationalError):
                raise Outage(f"{where} could not be read ({type(error).__name__}); try again", str(error)) from None
            remedy = "check source= or query=, and the connection's rights"
            raise Refusal(f"{where} was refused ({type(error).__name__}); {remedy}", str(error)) from None
        finally:
            if connection is not None:
                connection.close()


def _relation(connection: psycopg.Connection[Any], selection: Selection) -> str:
    """The SQL for a `from` clause. A table's name is looked up as it is written, and then in lower case."""
    for name in (quote(*parts) for parts in spellings(selection.source)) if selection.source else ():
        if connection.execute("select from pg_class where oid = to_regclass(%s)", [name]).fetchall():
            return name
    return selection.as_sql(quote)


def _columns(connection: psycopg.Connection[Any], relation: str) -> list[_Column]:
    """The columns of a table or a query. A type that the source defines itself, such as an enum, is given as text."""
    result = connection.execute(f"select * from {relation} limit 0".encode()).pgresult
    assert result
    places = range(result.nfields)
    query = """
        select typname, case
                   when typnamespace = 'pg_catalog'::regnamespace then format_type(oid, modifier)
                   when typcategory = 'A' then 'text[]' else 'text'
               end, typcategory = 'A'
        from unnest(%s::oid[], %s::integer[]) with ordinality as field (kind, modifier, place)
        join pg_type on oid = kind order by place
    """
    types = connection.execute(query, [list(map(result.ftype, places)), list(map(result.fmod, places))])
    return [_Column((result.fname(place) or b"").decode(), *facts) for place, facts in zip(places, types, strict=True)]


def _copy_blocks(connection: psycopg.pq.abc.PGconn, statement: str) -> Iterator[bytes]:
    """Run a COPY, and yield its output in blocks of whole rows. The last block may be empty.

    This calls libpq directly, because psycopg's `copy()` costs far more for each row.
    """
    with selectors.DefaultSelector() as selector:
        selector.register(connection.socket, selectors.EVENT_READ)

        def receive() -> None:
            selector.select()
            connection.consume_input()

        def check_result() -> None:
            while connection.is_busy():
                receive()
            result = connection.get_result()
            if result and result.status == psycopg.pq.ExecStatus.FATAL_ERROR:
                raise psycopg.errors.error_from_result(result)

        connection.send_query(statement.encode())
        while connection.flush():
            selector.select(0.01)
        check_result()
        block, next_row = bytearray(), connection.get_copy_data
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
