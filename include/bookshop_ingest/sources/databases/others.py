"""Reading any other database through its DB-API driver. Whether rows are streamed is up to the driver."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from datetime import date, timedelta
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from bookshop_ingest.cells.batches import Batch
from bookshop_ingest.cells.csv_lines import BATCH_BYTES
from bookshop_ingest.cells.records import to_cells
from bookshop_ingest.common.errors import LoadError, Outage, Refusal
from bookshop_ingest.common.masking import mask_labelled_secrets
from bookshop_ingest.postgres.identifiers import quote
from bookshop_ingest.sources.databases.reading import (
    DATABASE_ROWS,
    Bounds,
    TypeFor,
    bytes_as_text,
    refuse_repeated_names,
)
from bookshop_ingest.sources.databases.selection import Selection

_ROWS_AT_ONCE = 5_000


@dataclass(frozen=True)
class OtherDatabase:
    """A database that is neither PostgreSQL nor MySQL.

    :param placeholder: how Airflow's hook says that its driver marks a parameter, such as `?` or `%s`
    :param secrets: texts that the driver may quote in an error, and that must not be shown
    """

    address: str
    connect: Callable[[], Any]
    placeholder: str
    secrets: Sequence[str] = field(default=(), repr=False)

    def read(self, selection: Selection, bounds: Bounds, type_for: TypeFor) -> Generator[Batch, None, None]:
        """Yield the rows. Standard SQL cannot forbid a query to write, so the transaction is never committed."""
        where = f"{selection.name} at {self.address}"
        try:
            with closing(self.connect()) as connection:
                yield from self._batches(connection, selection, bounds, type_for)
        except LoadError:
            raise
        except Exception as error:
            detail = self._without_secrets(str(error))
            # Each driver has exception classes of its own, so they are recognised by the names that DB-API gives them.
            if {"ProgrammingError", "DataError"} & {each.__name__ for each in type(error).__mro__}:
                raise Refusal(f"{where} was refused; check source= or query=, and the rights", detail) from None
            raise Outage(f"{where} could not be read ({type(error).__name__}); try again", detail) from None

    def catalogue(self, selection: Selection) -> None:
        return None

    def estimated_rows(self, selection: Selection) -> None:
        return None

    def state_of(self, schema: str, is_chosen: Callable[[str], bool]) -> NoReturn:
        raise Refusal(f"A mirror reads PostgreSQL, MySQL or MariaDB; give each table of {self.address} its own feed")

    def _without_secrets(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "***")
        return mask_labelled_secrets(text)

    def _batches(self, connection: Any, selection: Selection, bounds: Bounds, type_for: TypeFor) -> Iterator[Batch]:
        driver = _driver_of(connection)
        if driver and driver.__name__ == "oracledb":
            # By default it rounds decimals to floats, and gives a locator in place of a long text.
            driver.defaults.fetch_decimals, driver.defaults.fetch_lobs = True, False
        cursor, statement = connection.cursor(), f"select * from {selection.as_sql(quote)} where"
        cursor.execute(f"{statement} 1 = 0")
        names = [name for name, *_ in cursor.description]
        cursor.fetchall()
        refuse_repeated_names(names)

        parameters = _Parameters(driver.__name__ if driver else "", self.placeholder)
        versions = [parameters.escaped(quote(name)) for name in names if bounds.is_version(name)]
        condition = " and ".join(bounds.condition(each, None, parameters.add) for each in versions)
        if parameters.values:
            cursor.execute(f"{parameters.escaped(statement)} {condition}", parameters.for_the_driver)
        else:
            cursor.execute(f"{statement} 1 = 1")

        read = 0
        for records in _chunks(cursor):
            rows = np.arange(read + 1, read + len(records) + 1)
            columns = list(zip(*records, strict=True)) or [()] * len(names)
            cells = {
                name: to_cells(_with_postgres_text(values, name, type_for(name)), rows, source=selection.name)
                for name, values in zip(names, columns, strict=True)
            }
            yield Batch(rows, cells, rules=DATABASE_ROWS)
            read += len(records)


class _Parameters:
    """The parameters of one statement, marked as its driver expects.

    Two drivers need names, though their hooks say `%s`. Oracle's takes nothing else. SQL Server's would take a `%s` in
    the user's own text for a parameter, and does not undo a doubled `%`.
    """

    def __init__(self, driver: str, placeholder: str) -> None:
        self._named = {"oracledb": ":{}", "pymssql": "%({})s"}.get(driver)
        self._placeholder = placeholder
        self.values: dict[str, date] = {}

    def add(self, value: date) -> str:
        """Add a parameter, and return its mark."""
        name = f"bookshop_bound_{len(self.values)}"
        self.values[name] = value
        return self._named.format(name) if self._named else self._placeholder

    def escaped(self, text: str) -> str:
        """SQL in the form that reaches the server unchanged from a statement with parameters."""
        return text.replace("%", "%%") if "%" in self._placeholder and not self._named else text

    @property
    def for_the_driver(self) -> dict[str, date] | list[date]:
        return self.values if self._named else list(self.values.values())


def _driver_of(connection: Any) -> ModuleType | None:
    """The DB-API module that a connection comes from."""
    packages = (sys.modules.get(each.__module__.partition(".")[0]) for each in type(connection).__mro__)
    return next((each for each in packages if hasattr(each, "paramstyle")), None)


def _chunks(cursor: Any) -> Iterator[list[Any]]:
    """Yield the rows in lists that are bounded in length and in bytes. The last may be empty."""
    chunk, size = [], 0
    while (record := cursor.fetchone()) is not None:
        chunk.append(record)
        size += sum(len(value) for value in record if isinstance(value, str | bytes | bytearray | memoryview))
        if len(chunk) >= _ROWS_AT_ONCE or size >= BATCH_BYTES:
            yield chunk
            chunk, size = [], 0
    yield chunk


def _with_postgres_text(values: Sequence[Any], column: str, target: str | None) -> list[Any]:
    """Replace bytes and intervals, which JSON has no type for, with the text that PostgreSQL reads them from."""
    return [
        bytes_as_text(bytes(value), column, target)
        if isinstance(value, bytes | bytearray | memoryview)
        else f"{value.days} days {value.seconds}.{value.microseconds:06} seconds"
        if isinstance(value, timedelta)
        else value
        for value in values
    ]
