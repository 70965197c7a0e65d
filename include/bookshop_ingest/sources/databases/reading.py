"""The interface that each kind of database implements, and how its rows become batches."""

from __future__ import annotations

from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from typing import Protocol, TypeAlias
from zoneinfo import ZoneInfo

import numpy as np

from bookshop_ingest.cells.batches import Batch, FormatRules
from bookshop_ingest.cells.column_types import TEXT_TYPES
from bookshop_ingest.cells.csv_lines import CsvLines
from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.sources.databases.selection import Selection

DATABASE_ROWS = FormatRules(trims_text=False, version_may_be_empty=True)

# Gives the type of the warehouse's column that a source's column goes into, if any.
TypeFor: TypeAlias = Callable[[str], str | None]


@dataclass(frozen=True)
class Bounds:
    """The range of versions to read. Reading a few rows outside it does no harm.

    :param is_version: says whether a column of the source, given by name, fills the table's version column
    :param zone: the time zone of the source's times that state none
    :param takes_unversioned: the rows that have no version are read too
    """

    since: datetime | None = None
    until: datetime | None = None
    is_version: Callable[[str], bool] = lambda name: False
    zone: ZoneInfo = field(default_factory=lambda: ZoneInfo("UTC"))
    takes_unversioned: bool = False

    def condition(self, column: str, kind: str | None, as_sql: Callable[[date], str]) -> str:
        """SQL for whether a row is to be read, going by one version column.

        :param as_sql: writes a bound as a literal, or as a parameter's placeholder
        """
        within = " and ".join(f"{column} {operator} {as_sql(value)}" for operator, value in self._comparisons(kind))
        if not within:
            return "1 = 1"
        return f"({within} or {column} is null)" if self.takes_unversioned else within

    def _comparisons(self, kind: str | None) -> list[tuple[str, date]]:
        """The operator and value of each condition on a version column.

        :param kind: what the column holds: "instants", "clock times", "days", or None if the driver does not say.
            The range is widened by an hour for clock times outside UTC, since clocks go back, and by a day for days
            and for a column of unknown kind, which may be in any zone.
        """
        slack = {"instants": timedelta(), "clock times": timedelta(hours=0 if self.zone.key == "UTC" else 1)}
        found: list[tuple[str, date]] = []
        for operator, bound, sign in ((">=", self.since, -1), ("<=", self.until, 1)):
            if bound:
                moment = bound.astimezone(UTC if kind == "instants" else self.zone).replace(tzinfo=None)
                moment += sign * slack.get(kind or "", timedelta(days=1))
                found.append((operator, moment.date() if kind == "days" else moment))
        return found


@dataclass(frozen=True)
class SourceColumn:
    """A column as the source's catalogue describes it.

    :param sql: the warehouse's type that holds all its values
    :param zero: the text of the value that stands for no date, if the column can hold one
    """

    name: str
    sql: str
    is_required: bool = False
    is_in_key: bool = False
    zero: str | None = None


class SchemaState(Protocol):
    """Some tables of one schema, as they were at one moment. A `Refusal` about one table leaves the others readable."""

    def tables(self) -> Sequence[str]:
        """The names of all the schema's tables, whether chosen or not."""

    def columns(self, table: str) -> Sequence[SourceColumn]:
        """A table's columns, whatever rights the reader has to them."""

    def read(self, table: str, columns: Mapping[str, SourceColumn]) -> Iterator[Batch]:
        """Yield some columns of every row, each cell as the text that PostgreSQL reads the column's type from.

        :param columns: by the names that the batches are to give them
        """

    def caveats(self, table: str) -> Sequence[str]:
        """Notes on how a table's copy may fall short of its source."""


class Database(Protocol):
    """A database to read from.

    :param address: a URL with no login, such as `postgres://host:5432/name`
    """

    @property
    def address(self) -> str: ...

    def read(self, selection: Selection, bounds: Bounds, type_for: TypeFor) -> Generator[Batch, None, None]:
        """Yield the rows. There is at least one batch, so that the column names of an empty result are checked too."""

    def catalogue(self, selection: Selection) -> Sequence[SourceColumn] | None:
        """The selection's columns, or None if their types can only be guessed from its rows."""

    def estimated_rows(self, selection: Selection) -> int | None:
        """How many rows the catalogue believes a table to have, or None if it cannot say."""

    def state_of(self, schema: str, is_chosen: Callable[[str], bool]) -> AbstractContextManager[SchemaState]:
        """Hold one state of a schema, in which the chosen tables can be read."""


class CsvRows:
    """Numbers the rows that a database has written as CSV, and makes batches of them.

    :param literals: the names of the columns that hold numbers, booleans, or lists as JSON
    """

    def __init__(self, names: Sequence[str], literals: Collection[str]) -> None:
        refuse_repeated_names(names)
        self._names, self._literals, self._read = names, literals, 0

    def batch(self, block: bytes) -> Batch:
        """The next block of whole rows. They are not split into cells until a column is asked for."""
        columns = CsvLines.of(block, self._names, self._literals)
        first, self._read = self._read + 1, self._read + len(columns.lines)
        return Batch(np.arange(first, self._read + 1), columns, rules=DATABASE_ROWS)


def bytes_as_text(value: bytes, column: str, target: str | None) -> str:
    """Bytes as the cell that a column of the target type needs."""
    if target == "uuid" and len(value) == 16:
        return value.hex()
    if target not in (*TEXT_TYPES, "uuid"):
        return rf"\x{value.hex()}"
    try:
        return value.decode()
    except UnicodeError:
        raise Refusal(f"{column} holds bytes that are not UTF-8 text; make its column a bytea") from None


def refuse_repeated_names(names: Sequence[str]) -> None:
    if repeated := {name for name in names if names.count(name) > 1}:
        raise Refusal(f"The query gives two columns the name {min(repeated)}; give each its own, with `as`")
