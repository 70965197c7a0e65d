"""Reading MySQL and MariaDB. The server writes each row as a line of CSV, so no driver converts a value."""

from __future__ import annotations

import json
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from bookshop_ingest.cells.batches import Batch
from bookshop_ingest.common.errors import Outage, Refusal
from bookshop_ingest.sources.databases.reading import BATCH_BYTES, Bounds, CsvRows, SourceColumn
from bookshop_ingest.sources.databases.selection import Selection

# By default the server hangs up on a client that takes no rows for a minute, which a slow warehouse can cause.
_SETTINGS = "set time_zone = '+00:00', net_write_timeout = 3600, sql_select_limit = default"
# These numbers are the codes that MySQL's protocol gives to column types.
_FLOAT, _TIMESTAMP, _DATE, _TIME, _DATETIME, _BIT, _JSON = 4, 7, 10, 11, 12, 16, 245
_NUMBERS = (0, 1, 2, 3, _FLOAT, 5, 8, 9, 13, _BIT, 246)
_KINDS_OF_TIME = {_TIMESTAMP: "instants", _DATE: "days", _DATETIME: "clock times"}
# These codes mean that the server is busy, is stopping or has timed out, so a retry may succeed.
_TEMPORARY_ERRORS = (1040, 1053, 1152, 1158, 1159, 1160, 1161, 1203, 1205, 1213, 1317, 1927, 1969, 3024, 4031)
_WAREHOUSE_TYPES = {
    **dict.fromkeys(("tinyint", "year"), "smallint"),
    **dict.fromkeys(("smallint", "mediumint"), "integer"),
    **dict.fromkeys(("int", "bigint"), "bigint"),
    **dict.fromkeys(
        ("binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob", "geometry", "point"), "bytea"
    ),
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

    def read(self, selection: Selection, bounds: Bounds) -> Generator[Batch, None, None]:
        with self._cursor(selection) as cursor:
            relation = selection.as_sql(_quote)
            cursor.execute(f"select * from {relation} limit 0")
            cursor.fetchall()
            columns = [(name, kind) for name, kind, *_ in cursor.description]
            rows = CsvRows([name for name, _ in columns], {name for name, kind in columns if kind in _NUMBERS})
            conditions = [
                (f"{_quote(name)} {operator} ".replace("%", "%%") + "%s", value)
                for name, kind in columns
                if bounds.is_version(name) and kind in _KINDS_OF_TIME
                for operator, value in bounds.comparisons(_KINDS_OF_TIME[kind])
            ]
            line = ", ',', ".join(_as_cell(_quote(name), kind) for name, kind in columns)
            selecting = f"select concat({line}) from {relation}".replace("%", "%%")
            condition = " and ".join(each for each, _ in conditions) or "true"
            cursor.execute(f"{selecting} where {condition}", [value for _, value in conditions])
            yield from map(rows.batch, _blocks(cursor, selection))

    def catalogue(self, selection: Selection) -> Sequence[SourceColumn] | None:
        if not selection.source:
            return None
        with self._cursor(selection) as cursor:
            cursor.execute(f"show columns from {selection.as_sql(_quote)}")
            return [
                SourceColumn(
                    name.decode(),
                    _warehouse_type(kind.decode()),
                    is_null == b"NO" and b"date" not in kind,
                    key == b"PRI",
                )
                for name, kind, is_null, key, *_ in cursor.fetchall()
            ]

    @contextmanager
    def _cursor(self, selection: Selection) -> Iterator[Any]:
        """A cursor that streams its rows, in a read-only transaction. The driver's errors become Bookshop's."""
        try:
            import pymysql
        except ImportError:
            raise Refusal("MySQL and MariaDB need a driver; install airflow-provider-bookshop[mysql]") from None

        class Cursor(pymysql.cursors.SSCursor):  # type: ignore[misc]
            def __del__(self) -> None:
                """Do nothing. PyMySQL's own method would read all the remaining rows after a load has failed."""

        connection, where = None, f"{selection.name} at {self.address}"
        try:
            connection = pymysql.connect(**self._parameters(), charset="utf8mb4", use_unicode=False, connect_timeout=10)
            cursor = connection.cursor(Cursor)
            cursor.execute(_SETTINGS)
            cursor.execute("start transaction read only")
            yield cursor
        except pymysql.Error as error:
            code = error.args[0] if error.args and isinstance(error.args[0], int) else 0
            is_client_error = 2000 <= code < 3000  # These are the driver's own, such as a lost connection.
            if not code or code in _TEMPORARY_ERRORS or is_client_error:
                raise Outage(f"{where} could not be read (error {code}); try again", str(error)) from None
            remedy = "source= or query=, and the rights" if connection else "the user, the password and the database"
            raise Refusal(f"{where} was refused (error {code}); check {remedy}", str(error)) from None
        finally:
            if connection:
                if result := getattr(connection, "_result", None):
                    # Otherwise PyMySQL would read all the remaining rows when it discards the result.
                    result.unbuffered_active = False
                with suppress(pymysql.Error):
                    connection.close()

    def _parameters(self) -> dict[str, Any]:
        tls, mode = self.extras.get("ssl") or {}, str(self.extras.get("ssl_mode") or "").upper()
        tls = json.loads(tls) if isinstance(tls, str) else dict(tls)
        if mode.startswith(("REQUIRED", "VERIFY")):
            tls = {"verify_mode": mode != "REQUIRED", "check_hostname": mode == "VERIFY_IDENTITY"} | tls
        login = {"user": self.user, "password": (self.password or "").encode(), "database": self.database}
        place = {"host": self.host, "port": self.port, "unix_socket": self.extras.get("unix_socket")}
        return {**place, **login, "ssl": tls or None, "ssl_disabled": mode == "DISABLED"}


def _quote(name: str) -> str:
    return f"`{name.replace('`', '``')}`"


def _as_cell(column: str, kind: int) -> str:
    """The SQL expression that writes a column's value as a cell of CSV."""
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
    is_binary = f"charset({column}) = 'binary' and {kind not in (_TIME, _JSON)}"
    return f"if({column} is null, '', if({is_binary}, {as_bytes}, {as_text}))"


def _blocks(cursor: Any, selection: Selection) -> Iterator[bytes]:
    """Yield the result in blocks of whole lines. The last block may be empty."""
    block = bytearray()
    for (line,) in iter(cursor.read_next, None):
        if line is None:
            raise Refusal(f"A row of {selection.name} is longer than the server's max_allowed_packet; raise that")
        block += line
        block += b"\n"
        if len(block) >= BATCH_BYTES:
            yield bytes(block)
            block.clear()
    yield bytes(block)


def _warehouse_type(declared: str) -> str:
    """The PostgreSQL type that holds every value of a MySQL type such as `decimal(10,2) unsigned`."""
    name = declared.partition("(")[0].partition(" ")[0]
    if name == "decimal":
        return f"numeric({declared.partition('(')[2].partition(')')[0]})"
    return "numeric(20)" if name == "bigint" and "unsigned" in declared else _WAREHOUSE_TYPES.get(name, "text")
