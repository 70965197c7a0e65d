"""One sheet's rows as batches."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from python_calamine import CalamineSheet, CellError

from bookshop_ingest.cells.batches import Batch, BrokenRow, Cells, ReadContext
from bookshop_ingest.cells.records import chunks_by_size
from bookshop_ingest.common import limits
from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.common.options import Options
from bookshop_ingest.sources.files.header import Header, best_header, check_surroundings, column_names, two_row_header
from bookshop_ingest.sources.files.totals.labelled import is_bare_total, is_labelled_total
from bookshop_ingest.sources.files.workbook.details import Area, Place, SheetDetails, shown_with

T = TypeVar("T")
_TAKES_PADDING = ("text", "varchar", "bpchar", "citext")
_DIGITS_KEPT = 15


@dataclass(frozen=True)
class Sheet:
    cells: CalamineSheet
    details: SheetDetails
    source: str

    @property
    def is_empty(self) -> bool:
        return not self.cells.start

    def rows(self) -> Iterator[list[Any]]:
        """From row 1, but only from the first column that holds anything."""
        return iter(()) if self.is_empty else self.cells.iter_rows(preserve_errors=True)

    def starts_with_data(self, width: int) -> bool:
        """Whether the first row is as wide as another sheet's header, and has a value that no header would."""
        first = next((row for row in self.rows() if any(cell != "" for cell in row)), [])
        return len(first) == width > 1 and any(any(map(str.isdigit, _spell(cell))) for cell in first)

    def read(self, context: ReadContext, options: Options) -> Iterator[Batch]:
        top = [list(map(_spell, row)) for row in islice(self.rows(), limits.HEADER_ROWS + 1)]
        header = best_header(top, context.names, options.header)
        areas = self._areas_merged_down()
        if header and not context.is_trial:
            self._refuse_second_row(top, header, areas)
            check_surroundings(top, header, context, self.source)
        names = column_names(header, context.names, self.source)
        assert header is not None
        yield _to_batch([], 0, names)

        header_row = header.index + 1
        types = {column: context.type_for(name) for column, name in enumerate(names, self._first_column)}
        self._refuse_uncalculated(header_row, {column for column, kind in types.items() if not kind})
        padded = (each for each in self.details.padded() if types.get(each[0].column) in _TAKES_PADDING)
        rows = self._mended(self._mended(self.rows(), self.details.negatives(), _negative), padded, _padded)
        repeated: set[int] = set()
        if areas := [area for area in areas if area[0].row > header_row]:
            rows = self._filled_down(rows, areas, context, repeated)
        first_row = header_row + 1
        for chunk in chunks_by_size(islice(rows, header_row, None), options.batch_rows):
            batch = _to_batch(chunk, first_row, names)
            yield replace(batch, repeated_numbers=[names[n] for n in repeated if n < len(names)])
            first_row += len(chunk)

    @property
    def _first_column(self) -> int:
        return (self.cells.start or (0, 0))[1] + 1

    def _areas_merged_down(self) -> list[Area]:
        areas = self.details.merged()
        if areas is None:
            corners = self.cells.merged_cell_ranges
            areas = [(Place(top + 1, left + 1), Place(end + 1, right + 1)) for (top, left), (end, right) in corners]
        return [(first, last) for first, last in areas if last.row > first.row]

    def _refuse_second_row(self, top: Sequence[Sequence[str]], header: Header, areas: Sequence[Area]) -> None:
        """A header's cell may be merged downwards only to make it tall, and then the row beneath is empty."""
        row = header.index + 1
        if 0 < row < len(top) and any(first.row == row for first, _ in areas) and any(map(str.strip, top[row])):
            raise two_row_header(self.source, row)
        if row > 1 and any(first.row == row - 1 and last.row == row for first, last in areas):
            raise two_row_header(self.source, row - 1)

    def _refuse_uncalculated(self, header_row: int, left_out: Collection[int]) -> None:
        totals: set[int] | None = None
        for place in self.details.uncalculated():
            if totals is None:
                totals = {n for n, row in enumerate(self.rows(), 1) if is_labelled_total(map(_spell, row))}
                # Only the last row is taken for a total without a sum to show it.
                totals &= {max(n for n, row in enumerate(self.rows(), 1) if any(cell != "" for cell in row))}
            is_loaded = place.row > header_row and place.row not in totals and place.column not in left_out
            if is_loaded or place.row == header_row:
                raise Refusal(
                    f"{self.source}: the formula in {place} has no saved result; open the workbook in Excel and save it"
                )

    def _mended(
        self, rows: Iterator[list[Any]], found: Iterator[tuple[Place, T]], mend: Callable[[Any, T], Any]
    ) -> Iterator[list[Any]]:
        """The rows, with what is known of some cells put into them."""
        upcoming = next(found, None)
        if upcoming is None:
            yield from rows
        for number, row in enumerate(rows, 1):
            while upcoming and upcoming[0].row <= number:
                (place, known), upcoming = upcoming, next(found, None)
                if place.row == number and 0 <= (index := place.column - self._first_column) < len(row):
                    row[index] = mend(row[index], known)
            yield row

    def _filled_down(
        self, rows: Iterable[list[Any]], areas: Sequence[Area], context: ReadContext, repeated: set[int]
    ) -> Iterator[list[Any]]:
        """Give each row the value of a cell that is merged over it.

        :param repeated: gets the positions of the columns in which a number is so repeated
        """
        starting = defaultdict(list)
        for first, last in areas:
            starting[first.row].append((first.column - self._first_column, last.row))
        spanning: dict[int, tuple[Any, int]] = {}
        for number, row in enumerate(rows, 1):
            spanning = {index: (value, last) for index, (value, last) in spanning.items() if last >= number}
            # A row that holds nothing of its own only makes the one above it taller.
            own = [str(cell) for index, cell in enumerate(row) if index not in spanning] if spanning else []
            # A total is known by its first filled cell, which a value from above would hide.
            has_own_cells = any(own) and not is_bare_total(own)
            for index, (value, _) in spanning.items():
                row[index] = value if has_own_cells else ""
                if has_own_cells and value != "":
                    context.note("Cells that are merged over several rows give their value to each")
                    repeated.update([index] if type(value) in (int, float) else [])
            spanning |= {index: (row[index], last) for index, last in starting[number] if 0 <= index < len(row)}
            yield row


def _negative(cell: Any, number: float) -> Any:
    return number if isinstance(cell, time) else cell


def _padded(cell: Any, picture: str) -> Any:
    is_code = type(cell) in (int, float) and 0 <= cell < 10**_DIGITS_KEPT and cell == int(cell)
    return shown_with(picture, int(cell)) if is_code else cell


def _to_batch(rows: Sequence[list[Any]], first_row: int, names: Sequence[str]) -> Batch:
    columns: list[Sequence[Any]] = list(zip(*rows, strict=True))
    columns += [[""] * len(rows)] * (len(names) - len(columns))
    cells = {name: _to_cells(column) for name, column in zip(names, columns, strict=False)}
    numbers = np.arange(first_row, first_row + len(rows))
    overflows = np.zeros(len(rows), bool)
    for column in columns[len(names) :]:
        overflows |= [bool(_spell(cell).strip()) for cell in column]
    broken = [
        BrokenRow(int(numbers[index]), list(map(_spell, rows[index])), "has more cells than the header")
        for index in np.flatnonzero(overflows).tolist()
    ]
    return Batch(numbers, cells, broken).filter(~overflows)


def _to_cells(values: Sequence[Any]) -> Cells:
    if set(map(type, values)) <= {str}:
        return Cells(pa.array(values, pa.string()))
    literal = np.array([isinstance(value, int | float | CellError) for value in values])
    return Cells(pa.array(list(map(_spell, values)), pa.string()), literal)


def _spell(cell: Any) -> str:
    if isinstance(cell, float):
        if cell.is_integer() and abs(cell) < 10**_DIGITS_KEPT:
            return str(int(cell))
        text = f"{cell:.15g}"  # This is what Excel shows. The rest is the noise of binary fractions.
        return f"{Decimal(text):f}" if "e-" in text else text
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, int) and abs(cell) >= 10**_DIGITS_KEPT:
        return _spell(float(cell))
    if isinstance(cell, date | time):
        return cell.isoformat()
    if isinstance(cell, timedelta):
        return str(cell) if cell.days == 0 else f"{cell.total_seconds():f} seconds"
    return cell.value if isinstance(cell, CellError) else str(cell)
