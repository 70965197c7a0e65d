"""Reading PostgreSQL, with COPY."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import partial
from itertools import count
from typing import Any

import psycopg
from psycopg import sql

from bookshop_ingest.cells.batches import Batch
from bookshop_ingest.cells.column_types import NUMBER_TYPES
from bookshop_ingest.common.errors import LoadError, Outage, Refusal
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.copying import csv_blocks
from bookshop_ingest.postgres.database import is_login_refused, set_for_transaction
from bookshop_ingest.postgres.identifiers import quote, spellings
from bookshop_ingest.postgres.row_security import MAY_HIDE_ROWS
from bookshop_ingest.sources.databases.reading import Bounds, CsvRows, SourceColumn, TypeFor
from bookshop_ingest.sources.databases.selection import Selection

# How values are printed must not depend on the server's or the user's settings. The time zone is left alone, as a
# view's `at::date` must give the day that the server's own users see.
_SETTINGS = {"datestyle": "ISO", "intervalstyle": "iso_8601", "bytea_output": "hex", "extra_float_digits": "3"}
_TABLES = """
select relname, has_table_privilege(c.oid, 'select') from pg_class c join pg_namespace n on n.oid = relnamespace
where nspname = %s and relkind in ('r', 'p') and not relispartition order by relname collate "C"
"""
# A table that others inherit from shows their rows too, among which its key need not be unique.
_CONSTRAINTS = """
select attname, attnotnull, coalesce(attnum = any(conkey), false) and not (relkind = 'r' and relhassubclass)
from pg_attribute join pg_class on pg_class.oid = attrelid
left join pg_constraint on conrelid = attrelid and contype = 'p'
where attrelid = to_regclass(%s)
"""
# The rows of pg_class are those of the transaction's snapshot, while the functions tell of the present.
_IS_AS_IN_SNAPSHOT = """
select bool_and(c.oid is not null and relfilenode = coalesce(pg_relation_filenode(part), 0))
from (select %(name)s::regclass union select relid from pg_partition_tree(%(name)s::regclass)) as parts (part)
left join pg_class c on c.oid = part
"""
# A value of these types names an object of the source, or can be read by no other server.
_OWN_TYPES = ("reg", "aclitem", "pg_node_tree", "pg_ndistinct", "pg_dependencies", "pg_mcv_list")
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

    def expression(self, *, is_server_in_utc: bool) -> str:
        """The SQL that gives the column's cell for a feed or an export."""
        name = quote(self.name)
        if self.is_array:
            return f"to_json({name})"
        if self.kind == "timestamptz" and not is_server_in_utc:
            return _in_utc(name)
        return f"{name}::{_CASTS[self.kind]}" if self.kind in _CASTS else name


class Snapshot:
    """One state of a table or a query, which one statement reads in a transaction that is never committed."""

    def __init__(self, connection: Connection, relation: str) -> None:
        self._connection, self._relation = connection, relation
        _forbid_hidden_rows(connection, relation)
        self.columns = _columns(connection, relation)

    def read(self, bounds: Bounds) -> Iterator[Batch]:
        literals = {each.name for each in self.columns if each.is_array or each.kind in (*NUMBER_TYPES, "bool")}
        rows = CsvRows([each.name for each in self.columns], literals)
        conditions = [
            bounds.condition(quote(each.name), _KINDS_OF_TIME[each.kind], partial(_bound_as_sql, each.kind))
            for each in self.columns
            if bounds.is_version(each.name) and each.kind in _KINDS_OF_TIME
        ]
        values = [each.expression(is_server_in_utc=_is_in_utc(self._connection)) for each in self.columns]
        query = f"select {', '.join(values)} from {self._relation} where {' and '.join(conditions) or 'true'}"
        return map(rows.batch, csv_blocks(self._connection, query))


class _SchemaState:
    """The chosen tables of a schema, in one repeatable-read transaction."""

    def __init__(self, connection: Connection, schema: str, address: str) -> None:
        self._connection, self._schema, self._address = connection, schema, address
        self._savepoints = count()
        self._tables = [name for name, _ in connection.execute(_TABLES, [schema])]

    def tables(self) -> Sequence[str]:
        return self._tables

    def columns(self, table: str) -> Sequence[SourceColumn]:
        relation = quote(self._schema, table)
        query = """
            with recursive typed (name, place, kind, modifier) as (
                select attname, attnum, atttypid, atttypmod from pg_attribute
                where attrelid = to_regclass(%s) and attnum > 0 and not attisdropped
                union all
                select name, place, typbasetype, typtypmod from typed join pg_type on oid = kind where typtype = 'd'
            )
            select name, kind, modifier from typed join pg_type on oid = kind where typtype <> 'd' order by place
        """
        with self._sparing_the_others(table):
            fields, constraints = (self._connection.queue(each, [relation]) for each in (query, _CONSTRAINTS))
            columns = _typed(self._connection, fields.rows)
            key = {name for name, _, is_in_key in constraints.rows if is_in_key}
        # What `money` means depends on a setting of each server, so it is kept as the number that it is here.
        return [
            SourceColumn(each.name, each.sql.replace("money", "numeric"), is_in_key=each.name in key)
            for each in columns
        ]

    def read(self, table: str, columns: Mapping[str, SourceColumn]) -> Iterator[Batch]:
        connection, relation = self._connection, quote(self._schema, table)
        rows = CsvRows(list(columns), literals=())
        query = f"select {', '.join(map(self._expression, columns.values()))} from {relation}"
        with self._sparing_the_others(table):
            _forbid_hidden_rows(connection, relation)
            yield from map(rows.batch, csv_blocks(connection, query))
            # A table that could not be locked in advance may have been emptied or swapped since the snapshot.
            if connection.execute(_IS_AS_IN_SNAPSHOT, {"name": relation}).fetchone() != (True,):
                raise Outage(f"{relation} at {self._address} was rewritten while its schema was read; try again")

    def caveats(self, table: str) -> Sequence[str]:
        return ()

    def _expression(self, column: SourceColumn) -> str:
        name = quote(column.name)
        if column.sql in ("numeric", "numeric[]"):
            return f"{name}::{column.sql}"
        if column.sql.startswith("timestamp") and column.sql.endswith("with time zone"):
            return name if _is_in_utc(self._connection) else _in_utc(name)
        return name

    @contextmanager
    def _sparing_the_others(self, table: str) -> Iterator[None]:
        try:
            with self._connection.savepoint(f"table_{next(self._savepoints)}"):
                yield
        except psycopg.Error as error:
            raise _translated(error, f"{self._schema}.{table} at {self._address}", "the connection's rights") from None


@dataclass(frozen=True)
class PostgreSQL:
    """A PostgreSQL database to read from.

    :param parameters: returns what libpq needs to connect
    """

    address: str
    parameters: Callable[[], Mapping[str, Any]]

    def read(self, selection: Selection, bounds: Bounds, type_for: TypeFor) -> Generator[Batch, None, None]:
        with self.snapshot(selection) as snapshot:
            yield from snapshot.read(bounds)

    def catalogue(self, selection: Selection) -> Sequence[SourceColumn]:
        with self._selected(selection) as (connection, relation):
            constraints = connection.execute(_CONSTRAINTS, [relation]) if selection.source else ()
            facts = {name: own for name, *own in constraints}
            columns = _columns(connection, relation)
            return [SourceColumn(each.name, each.sql, *facts.get(each.name, ())) for each in columns]

    def estimated_rows(self, selection: Selection) -> int | None:
        if not selection.source:
            return None
        query = """
            select sum(reltuples::float8) from pg_class where relkind in ('r', 'm') and reltuples >= 0
              and (oid = to_regclass(%(name)s) or oid in (select relid from pg_partition_tree(to_regclass(%(name)s))))
        """
        with self._selected(selection) as (connection, relation):
            [(rows,)] = connection.execute(query, {"name": relation})
            return None if rows is None else int(rows)

    @contextmanager
    def snapshot(self, selection: Selection) -> Iterator[Snapshot]:
        with self._selected(selection) as (connection, relation):
            yield Snapshot(connection, relation)

    @contextmanager
    def state_of(self, schema: str, is_chosen: Callable[[str], bool]) -> Iterator[_SchemaState]:
        with self._connected(schema, "schema=, and the connection's rights") as connection:
            tables = connection.execute(_TABLES, [schema]).fetchall()
            connection.rollback()
            _begin(connection, "repeatable read")
            # The locks come before the snapshot, to which a table that is truncated or swapped after it looks empty.
            if lockable := [quote(schema, name) for name, may_lock in tables if may_lock and is_chosen(name)]:
                try:
                    connection.execute(f"lock table {', '.join(lockable)} in access share mode".encode())
                except psycopg.errors.UndefinedTable:
                    raise Outage(f"A table of {schema} at {self.address} has just been dropped; try again") from None
            yield _SchemaState(connection, schema, self.address)

    @contextmanager
    def _selected(self, selection: Selection) -> Iterator[tuple[Connection, str]]:
        """A transaction, and the SQL for the selection in a `from` clause."""
        with self._connected(selection.name, "source= or query=, and the connection's rights") as connection:
            # At this level a statement takes its snapshot once it has its locks, so a table that was truncated and
            # refilled meanwhile does not look empty.
            _begin(connection, "read committed")
            yield connection, _relation(connection, selection)

    @contextmanager
    def _connected(self, subject: str, what_to_check: str) -> Iterator[Connection]:
        connection = None
        try:
            connection = Connection.connect(**self.parameters(), prepare_threshold=None, client_encoding="utf8")
            yield connection
        except psycopg.Error as error:
            if connection is None and is_login_refused(error):
                problem = f"{self.address} refused the login; check the connection's user, password and database"
                raise Refusal(problem, str(error)) from None
            raise _translated(error, f"{subject} at {self.address}", what_to_check) from None
        finally:
            if connection is not None:
                connection.close()


def _begin(connection: Connection, isolation: str) -> None:
    connection.queue(f"set transaction isolation level {isolation}, read only")
    set_for_transaction(connection, _SETTINGS)


def _translated(error: psycopg.Error, where: str, what_to_check: str) -> LoadError:
    if "conflict with recovery" in str(error):
        remedy = "try again, and if it recurs, set hot_standby_feedback or raise max_standby_streaming_delay there"
        return Outage(f"{where} is a standby, which cancelled the read to keep up; {remedy}", str(error))
    if isinstance(error, psycopg.OperationalError):
        return Outage(f"{where} could not be read ({type(error).__name__}); try again", str(error))
    if error.diag.source_function == "check_enable_rls":
        remedy = "give its role BYPASSRLS, or read a view of a role that has that"
        return Refusal(f"Row security may hide rows of {where} from the connection; {remedy}", str(error))
    return Refusal(f"{where} was refused ({type(error).__name__}); check {what_to_check}", str(error))


def _forbid_hidden_rows(connection: Connection, relation: str) -> None:
    """Make any row security an error, unless it is a table's own and is known to show the reader every row."""
    if relation.startswith("("):
        connection.queue("set local row_security = off")
        return
    own = f"select relkind in ('r', 'p') and not ({MAY_HIDE_ROWS}) from pg_class c where oid = to_regclass(%s)"
    connection.queue(f"select set_config('row_security', coalesce(({own}), false)::text, true)", [relation])


def _is_in_utc(connection: Connection) -> bool:
    return connection.info.parameter_status("TimeZone") in ("UTC", "Etc/UTC", "GMT")


def _in_utc(column: str) -> str:
    """SQL for an instant as text in UTC. Before about 1900, other zones' offsets have seconds, which few can parse."""
    return f"case when isfinite({column}) then ({column} at time zone 'UTC') || '+00' else {column}::text end"


def _bound_as_sql(kind: str, bound: date) -> str:
    """A bound as a literal, since COPY takes no parameters."""
    return sql.quote(bound.replace(tzinfo=UTC) if isinstance(bound, datetime) and kind == "timestamptz" else bound)


def _relation(connection: Connection, selection: Selection) -> str:
    """The SQL for a `from` clause. A table's name is looked up as it is written, and then in lower case."""
    for name in (quote(*parts) for parts in spellings(selection.source)) if selection.source else ():
        if connection.execute("select from pg_class where oid = to_regclass(%s)", [name]).fetchall():
            return name
    return selection.as_sql(quote)


def _columns(connection: Connection, relation: str) -> list[_Column]:
    """The columns of a table or a query."""
    result = connection.execute(f"select * from {relation} limit 0".encode()).pgresult
    assert result
    fields = [((result.fname(n) or b"").decode(), result.ftype(n), result.fmod(n)) for n in range(result.nfields)]
    return _typed(connection, fields)


def _typed(connection: Connection, fields: Sequence[tuple[Any, ...]]) -> list[_Column]:
    """Columns from their names, types' OIDs and modifiers. A type of the source's own, such as an enum, is text."""
    query = """
        select typname, case
                   when typnamespace = 'pg_catalog'::regnamespace and not ltrim(typname, '_') ^@ any(%s)
                   then format_type(oid, modifier)
                   when typcategory = 'A' then 'text[]' else 'text'
               end, typcategory = 'A'
        from unnest(%s::oid[], %s::integer[]) with ordinality as field (kind, modifier, place)
        join pg_type on oid = kind order by place
    """
    types = connection.execute(query, [list(_OWN_TYPES), [each[1] for each in fields], [each[2] for each in fields]])
    return [_Column(field[0], *facts) for field, facts in zip(fields, types, strict=True)]
