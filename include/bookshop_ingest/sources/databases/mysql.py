"""Reading MySQL and MariaDB. The server writes each row as a line of CSV, so no driver converts a value."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from bookshop_ingest.cells.batches import Batch, Cells
from bookshop_ingest.cells.column_types import TEXT_TYPES
from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.sources.databases.mysql_session import Session, connected
from bookshop_ingest.sources.databases.mysql_tls import Tls
from bookshop_ingest.sources.databases.reading import Bounds, CsvRows, SourceColumn, TypeFor, bytes_as_text
from bookshop_ingest.sources.databases.selection import Selection

# These numbers are the codes that MySQL's protocol gives to column types.
_FLOAT, _TIMESTAMP, _DATE, _TIME, _DATETIME, _BIT, _JSON = 4, 7, 10, 11, 12, 16, 245
_NUMBERS = (0, 1, 2, 3, _FLOAT, 5, 8, 9, 13, _BIT, 246)
_KINDS_OF_TIME = {_TIMESTAMP: "instants", _DATE: "days", _DATETIME: "clock times"}
_UNBOUNDED = (_JSON, 249, 250, 251, 252, 255)
_ZERO_DATE = "0000-00-00"
_TABLES = """
select table_name, coalesce(transactions, 'YES') = 'YES'
from information_schema.tables left join information_schema.engines using (engine)
where table_schema = {} and table_type in ('BASE TABLE', 'SYSTEM VERSIONED')
"""
_WAREHOUSE_TYPES = {
    **dict.fromkeys(("tinyint", "year"), "smallint"),
    **dict.fromkeys(("smallint", "mediumint"), "integer"),
    **dict.fromkeys(("int", "bigint"), "bigint"),
    **dict.fromkeys(("binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob"), "bytea"),
    **dict.fromkeys(("geometry", "point", "linestring", "polygon", "geometrycollection", "geomcollection"), "bytea"),
    **dict.fromkeys(("multipoint", "multilinestring", "multipolygon", "vector"), "bytea"),
    **{"float": "real", "double": "double precision", "bit": "numeric(20)", "json": "jsonb", "uuid": "uuid"},
    **{"date": "date", "datetime": "timestamp", "timestamp": "timestamptz", "time": "interval"},
}


@dataclass(frozen=True, kw_only=True)
class MySQL:
    """A MySQL or MariaDB database to read from.

    :param extras: the connection's extras, named as Airflow's MySQL provider names them
    """

    host: str
    port: int
    database: str | None
    user: str | None
    password: str | None = field(repr=False)
    extras: Mapping[str, Any] = field(repr=False)

    @property
    def address(self) -> str:
        return f"mysql://{self.host}:{self.port}/{self.database or ''}"

    def read(self, selection: Selection, bounds: Bounds, type_for: TypeFor) -> Generator[Batch, None, None]:
        with self._session(selection.name) as session:
            relation = selection.as_sql(_quote, is_mysql=True)
            # `select *` would leave out a table's invisible columns.
            names = [each.name for each in _columns(session, relation)] if selection.source else None
            fields = _fields(session, relation, names)
            conditions = [
                bounds.condition(_quote(each.name), _KINDS_OF_TIME[each.kind], lambda bound: f"'{bound}'")
                for each in fields
                if bounds.is_version(each.name) and each.kind in _KINDS_OF_TIME
            ]
            rows = CsvRows([each.name for each in fields], {each.name for each in fields if each.kind in _NUMBERS})
            decoded = [each.name for each in fields if each.is_binary and type_for(each.name) in (*TEXT_TYPES, "uuid")]
            rest = f"from {relation} where {' and '.join(conditions) or 'true'}"
            for block in _blocks(session, fields, list(map(_as_cell, fields)), rest):
                batch = rows.batch(block)
                texts = {name: _decoded(batch.columns[name], name, type_for(name)) for name in decoded}
                yield replace(batch, columns={**batch.columns, **texts}) if texts else batch

    def catalogue(self, selection: Selection) -> Sequence[SourceColumn] | None:
        if not selection.source:
            return None
        with self._session(selection.name) as session:
            return _columns(session, selection.as_sql(_quote))

    def estimated_rows(self, selection: Selection) -> int | None:
        if not selection.source:
            return None
        *schema, name = selection.table
        with self._session(selection.name) as session:
            found = session.rows(f"""
                select table_rows from information_schema.tables
                where table_schema = {_literal(schema[0]) if schema else "database()"} and table_name = {_literal(name)}
            """)
        return int(found[0][0]) if found and found[0][0] is not None else None

    @contextmanager
    def state_of(self, schema: str, is_chosen: Callable[[str], bool]) -> Iterator[_SchemaState]:
        with self._session(schema) as session:
            yield _SchemaState(session, schema, is_chosen)

    @contextmanager
    def _session(self, subject: str) -> Iterator[Session]:
        login = {"user": self.user, "password": (self.password or "").encode(), "database": self.database}
        place = {"host": self.host, "port": self.port, "unix_socket": self.extras.get("unix_socket")}
        with connected(self.address, subject, place | login, Tls.of(self.extras)) as session:
            yield session


@dataclass(frozen=True)
class _Field:
    """A column of a result.

    :param kind: the protocol's code for its type
    """

    name: str
    kind: int
    is_binary: bool


class _SchemaState:
    """The chosen tables of a schema, in one repeatable-read transaction."""

    def __init__(self, session: Session, schema: str, is_chosen: Callable[[str], bool]) -> None:
        self._session, self._schema = session, schema
        listed = session.rows(_TABLES.format(_literal(schema)))
        self._has_snapshots = {name.decode(): bool(int(has_them)) for name, has_them in sorted(listed)}
        # These statements read no row, so they take the tables' locks before the first read takes the snapshot. To
        # that, a table that was swapped after it would look empty.
        for table in filter(is_chosen, self._has_snapshots):
            with suppress(Refusal):  # Reading the table will be refused in the same way.
                session.rows(f"select 1 from {self._relation(table)} limit 0")

    def tables(self) -> Sequence[str]:
        return list(self._has_snapshots)

    def columns(self, table: str) -> Sequence[SourceColumn]:
        return _columns(self._session, self._relation(table))

    def read(self, table: str, columns: Mapping[str, SourceColumn]) -> Iterator[Batch]:
        relation = self._relation(table)
        fields = _fields(self._session, relation, [each.name for each in columns.values()])
        cells = [
            f"if({_as_cell(own)} like '{_ZERO_DATE}%', '', {_as_cell(own)})" if column.zero else _as_cell(own)
            for column, own in zip(columns.values(), fields, strict=True)
        ]
        return map(CsvRows(list(columns), literals=()).batch, _blocks(self._session, fields, cells, f"from {relation}"))

    def caveats(self, table: str) -> Sequence[str]:
        if self._has_snapshots[table]:
            return ()
        return ["The source's storage engine has no transactions, so this table may be of a later moment than others"]

    def _relation(self, table: str) -> str:
        return f"{_quote(self._schema)}.{_quote(table)}"


def _columns(session: Session, table: str) -> list[SourceColumn]:
    columns = []
    for name, declared, is_null, key, *_ in session.rows(f"show columns from {table}"):
        zero = _zero_of(declared.decode())
        is_required = is_null == b"NO" and not zero
        columns.append(
            SourceColumn(name.decode(), _warehouse_type(declared.decode()), is_required, key == b"PRI", zero)
        )
    return columns


def _fields(session: Session, relation: str, names: Sequence[str] | None) -> list[_Field]:
    """These columns of a table, or all of a query's."""
    nothing = f"select {', '.join(map(_quote, names)) if names else '*'} from {relation} limit 0"
    kinds = session.kinds(nothing)
    # The outer join gives one row of nulls, of which the character sets can be asked.
    asking = ", ".join(f"charset(nothing.{_quote(name)})" for name, _ in kinds)
    [charsets] = session.rows(f"select {asking} from (select 1) one left join ({nothing}) nothing on true")
    has_no_text = (*_NUMBERS, *_KINDS_OF_TIME, _TIME, _JSON)
    return [
        _Field(name, kind, charset == b"binary" and kind not in has_no_text)
        for (name, kind), charset in zip(kinds, charsets, strict=True)
    ]


def _blocks(session: Session, fields: Sequence[_Field], cells: Sequence[str], rest: str) -> Iterator[bytes]:
    """Yield the result of `select <cells> <rest>` in blocks of whole lines of CSV."""
    line = ", ',', ".join(cells)
    return session.lines(f"select concat({line}) {rest}", may_be_long=any(each.kind in _UNBOUNDED for each in fields))


def _decoded(cells: Cells, name: str, target: str | None) -> Cells:
    """Cells of bytes, as the text or the UUIDs that those are."""
    values = (each and bytes_as_text(bytes.fromhex(each[2:]), name, target) for each in cells.text.to_pylist())
    return Cells(pa.array(values, pa.string()))


def _literal(text: str) -> str:
    """A text as SQL, in a form that does not depend on `sql_mode`."""
    return f"_utf8mb4 x'{text.encode().hex()}'"


def _quote(name: str) -> str:
    return f"`{name.replace('`', '``')}`"


def _as_cell(source: _Field) -> str:
    """The SQL expression that writes a column's value as a cell of CSV."""
    column, kind = _quote(source.name), source.kind
    if kind == _FLOAT:  # The server prints only six digits of a float, so it is printed as a double if that loses any.
        short = f"cast({column} as char)"
        return f"ifnull(if(cast({short} as float) = {column}, {short}, cast({column} + 0e0 as char)), '')"
    if kind == _TIMESTAMP:
        return f"ifnull(concat({column}, if({column} + 0 > 0, 'Z', '')), '')"
    if kind in _NUMBERS or kind in _KINDS_OF_TIME:
        return f"ifnull(concat({column}{' + 0' if kind == _BIT else ''}), '')"
    # PostgreSQL reads bytes as \x and their hex digits. The backslash is char(92), as its literal depends on sql_mode.
    as_bytes = f"concat(char(92 using utf8mb4), 'x', hex({column}))"
    as_text = f"""concat('"', replace(convert({column} using utf8mb4), '"', '""'), '"')"""
    return f"if({column} is null, '', {as_bytes if source.is_binary else as_text})"


def _zero_of(declared: str) -> str | None:
    """How a type such as `datetime(3)` prints the value that stands for no date, if it has one."""
    name, _, rest = declared.partition(" ")[0].partition("(")
    if name not in ("date", "datetime", "timestamp"):
        return None
    fraction = ".".ljust(int(rest.rstrip(")")) + 1, "0") if rest else ""
    return _ZERO_DATE if name == "date" else f"{_ZERO_DATE} 00:00:00{fraction}"


def _warehouse_type(declared: str) -> str:
    """The PostgreSQL type that holds every value of a MySQL type such as `decimal(10,2) unsigned`."""
    name = declared.partition("(")[0].partition(" ")[0]
    if name == "decimal":
        return f"numeric({declared.partition('(')[2].partition(')')[0]})"
    return "numeric(20)" if name == "bigint" and "unsigned" in declared else _WAREHOUSE_TYPES.get(name, "text")
