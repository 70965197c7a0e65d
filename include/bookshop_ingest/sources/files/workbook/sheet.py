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
from bookshop_ingest.common.errors import EmptyFile, Refusal
from bookshop_ingest.common.options import Options
from bookshop_ingest.sources.files.header import Header, best_header, check_surroundings, column_names, two_row_header
from bookshop_ingest.sources.files.totals.labelled import is_bare_total, is_labelled_total
from bookshop_ingest.sources.files.workbook.details import Area, Place, SheetDetails, zero_padded

T = TypeVar("T")
_TYPES_THAT_KEEP_ZEROS = ("text", "varchar", "bpchar", "citext")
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
        """The sheet's rows from row 1. Each starts at the first column that holds anything, which may not be A."""
        return iter(()) if self.is_empty else self.cells.iter_rows(preserve_errors=True)

    def starts_with_data(self, width: int) -> bool:
        """Whether the first row has this many cells and a digit in one of them, which suggests data and no header."""
        first = next((row for row in self.rows() if any(cell != "" for cell in row)), [])
        return len(first) == width > 1 and any(any(map(str.isdigit, _as_text(cell))) for cell in first)

    def read(self, context: ReadContext, options: Options) -> Iterator[Batch]:
        top = [list(map(_as_text, row)) for row in islice(self.rows(), limits.HEADER_ROWS + 1)]
        header = best_header(top, context.names, options.header)
        areas = self._areas_merged_down()
        if header is None:
            raise EmptyFile(self.source)
        if not context.is_trial:
            self._refuse_second_row(top, header, areas)
            check_surroundings(top, header, context, self.source)
        names = column_names(header, context.names, self.source)
        yield _to_batch([], 0, names)

        header_row = header.index + 1
        types = {column: context.type_for(name) for column, name in enumerate(names, self._first_column)}
        self._refuse_uncalculated(header_row, {column for column, kind in types.items() if not kind})
        padded = (each for each in self.details.padded() if types.get(each[0].column) in _TYPES_THAT_KEEP_ZEROS)
        rows = self._corrected(
            self._corrected(self.rows(), self.details.negatives(), _restore_negative), padded, _restore_padding
        )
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
        """Refuse a header that merged cells show to have two rows.

        A header that is merged over an empty row is only tall.
        """
        row = header.index + 1
        if 0 < row < len(top) and any(first.row == row for first, _ in areas) and any(map(str.strip, top[row])):
            raise two_row_header(self.source, row)
        if row > 1 and any(first.row == row - 1 and last.row == row for first, last in areas):
            raise two_row_header(self.source, row - 1)

    def _refuse_uncalculated(self, header_row: int, left_out: Collection[int]) -> None:
        """Refuse a formula with no saved result, if it is in the header or in a cell that would be loaded.

        :param left_out: the numbers of the columns that the load leaves out
        """
        totals: set[int] | None = None
        for place in self.details.uncalculated():
            if totals is None:
                totals = {n for n, row in enumerate(self.rows(), 1) if is_labelled_total(map(_as_text, row))}
                # A total with no saved figures cannot be checked, so it is skipped only if it is the last row.
                totals &= {max(n for n, row in enumerate(self.rows(), 1) if any(cell != "" for cell in row))}
            is_loaded = place.row > header_row and place.row not in totals and place.column not in left_out
            if is_loaded or place.row == header_row:
                raise Refusal(
                    f"{self.source}: the formula in {place} has no saved result; open the workbook in Excel and save it"
                )

    def _corrected(
        self, rows: Iterator[list[Any]], details: Iterator[tuple[Place, T]], correct: Callable[[Any, T], Any]
    ) -> Iterator[list[Any]]:
        """Yield the rows, with `correct(cell, detail)` in place of each cell that has a detail."""
        upcoming = next(details, None)
        if upcoming is None:
            yield from rows
            return
        for number, row in enumerate(rows, 1):
            while upcoming and upcoming[0].row <= number:
                (place, detail), upcoming = upcoming, next(details, None)
                if place.row == number and 0 <= (index := place.column - self._first_column) < len(row):
                    row[index] = correct(row[index], detail)
            yield row

    def _filled_down(
        self, rows: Iterable[list[Any]], areas: Sequence[Area], context: ReadContext, repeated: set[int]
    ) -> Iterator[list[Any]]:
        """Give each row the value of a cell that is merged over it.

        :param repeated: is filled with the positions of the columns in which a merged number is repeated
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


def _restore_negative(cell: Any, number: float) -> Any:
    """Put back a negative number that calamine turned into a time of day because of its cell's date format."""
    return number if isinstance(cell, time) else cell


def _restore_padding(cell: Any, padding: str) -> Any:
    is_code = type(cell) in (int, float) and 0 <= cell < 10**_DIGITS_KEPT and cell == int(cell)
    return zero_padded(padding, int(cell)) if is_code else cell


def _to_batch(rows: Sequence[list[Any]], first_row: int, names: Sequence[str]) -> Batch:
    columns: list[Sequence[Any]] = list(zip(*rows, strict=True))
    columns += [[""] * len(rows)] * (len(names) - len(columns))
    cells = {name: _to_cells(column) for name, column in zip(names, columns, strict=False)}
    numbers = np.arange(first_row, first_row + len(rows))
    overflows = np.zeros(len(rows), bool)
    for column in columns[len(names) :]:
        overflows |= [bool(_as_text(cell).strip()) for cell in column]
    broken = [
        BrokenRow(int(numbers[index]), list(map(_as_text, rows[index])), "has more cells than the header")
        for index in np.flatnonzero(overflows).tolist()
    ]
    return Batch(numbers, cells, broken).filter(~overflows)


def _to_cells(values: Sequence[Any]) -> Cells:
    if set(map(type, values)) <= {str}:
        return Cells(pa.array(values, pa.string()))
    literal = np.array([isinstance(value, int | float | CellError) for value in values])
    return Cells(pa.array(list(map(_as_text, values)), pa.string()), literal)


def _as_text(cell: Any) -> str:
    """Write a cell's value as a CSV would hold it."""
    if isinstance(cell, float):
        if cell.is_integer() and abs(cell) < 10**_DIGITS_KEPT:
            return str(int(cell))
        text = f"{cell:.15g}"  # This is what Excel shows. The rest is the noise of binary fractions.
        return f"{Decimal(text):f}" if "e-" in text else text
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, int) and abs(cell) >= 10**_DIGITS_KEPT:
        return _as_text(float(cell))
    if isinstance(cell, date | time):
        return cell.isoformat()
    if isinstance(cell, timedelta):
        return str(cell) if cell.days == 0 else f"{cell.total_seconds():f} seconds"
    return cell.value if isinstance(cell, CellError) else str(cell)
