"""Reading any other database through its DB-API driver. Whether rows are streamed is up to the driver."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np

from bookshop_ingest.cells.batches import Batch
from bookshop_ingest.cells.records import to_cells
from bookshop_ingest.common.errors import LoadError, Outage, Refusal
from bookshop_ingest.postgres.identifiers import quote
from bookshop_ingest.sources.databases.reading import DATABASE_ROWS, Bounds, refuse_repeated_names
from bookshop_ingest.sources.databases.selection import Selection

_ROWS_AT_ONCE = 5_000


@dataclass(frozen=True)
class OtherDatabase:
    """A database that is neither PostgreSQL nor MySQL.

    :param placeholder: how its driver marks a parameter, such as `?` or `%s`
    """

    address: str
    connect: Callable[[], Any]
    placeholder: str

    def read(self, selection: Selection, bounds: Bounds) -> Generator[Batch, None, None]:
        """Yield the rows. Standard SQL cannot forbid a query to write, so the transaction is never committed."""
        where = f"{selection.name} at {self.address}"
        try:
            with closing(self.connect()) as connection:
                yield from self._batches(connection.cursor(), selection, bounds)
        except LoadError:
            raise
        except Exception as error:
            # Each driver has exception classes of its own, so they are recognised by the names that DB-API gives them.
            if {"ProgrammingError", "DataError"} & {each.__name__ for each in type(error).__mro__}:
                raise Refusal(f"{where} was refused; check source= or query=, and the rights", str(error)) from None
            raise Outage(f"{where} could not be read ({type(error).__name__}); try again", str(error)) from None

    def catalogue(self, selection: Selection) -> None:
        return None

    def _batches(self, cursor: Any, selection: Selection, bounds: Bounds) -> Generator[Batch, None, None]:
        statement = f"select * from {selection.as_sql(quote)} where"
        cursor.execute(f"{statement} 1 = 0")
        names = [name for name, *_ in cursor.description]
        cursor.fetchall()
        refuse_repeated_names(names)
        comparisons = [(name, *each) for name in names if bounds.is_version(name) for each in bounds.comparisons(None)]
        if comparisons:
            statement = statement.replace("%", "%%") if "%" in self.placeholder else statement
            condition = " and ".join(
                f"{quote(name)} {operator} {self.placeholder}" for name, operator, _ in comparisons
            )
            cursor.execute(f"{statement} {condition}", [value for *_, value in comparisons])
        else:
            cursor.execute(f"{statement} 1 = 1")
        read = 0
        while (records := cursor.fetchmany(_ROWS_AT_ONCE)) or not read:
            rows = np.arange(read + 1, read + len(records) + 1)
            columns = list(zip(*records, strict=True)) or [()] * len(names)
            cells = [to_cells(_with_postgres_text(values), rows, source=selection.name) for values in columns]
            yield Batch(rows, dict(zip(names, cells, strict=True)), rules=DATABASE_ROWS)
            if not (read := read + len(records)):
                return


def _with_postgres_text(values: Sequence[Any]) -> list[Any]:
    """Replace bytes and intervals, which JSON has no type for, with the text that PostgreSQL reads them from."""
    return [
        rf"\x{value.hex()}"
        if isinstance(value, bytes | bytearray | memoryview)
        else f"{value.days} days {value.seconds}.{value.microseconds:06} seconds"
        if isinstance(value, timedelta)
        else value
        for value in values
    ]
