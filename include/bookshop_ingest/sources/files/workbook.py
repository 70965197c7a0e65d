"""Excel workbooks, read so that a cell gives what the same CSV would."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import islice
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from bookshop_ingest import limits
from bookshop_ingest.batches import Batch, BrokenRow, Cells, ReadContext
from bookshop_ingest.errors import NoTable, Refusal, listed
from bookshop_ingest.options import Options
from bookshop_ingest.records import chunks
from bookshop_ingest.sources.files.header import best_header, column_names
from bookshop_ingest.sources.files.patterns import Pattern
from bookshop_ingest.sources.files.rows import data_rows, is_total
from bookshop_ingest.sources.files.shelf import digest_of_blocks
from bookshop_ingest.sources.files.unpacking import Member
from bookshop_ingest.sources.files.workbook_scan import Place, SheetXml, damaged_workbook, scan_workbook

_DIGESTED = msgspec.json.Encoder(enc_hook=str)


class Workbook:
    """An open workbook. One that is past the limits is refused."""

    def __init__(self, member: Member) -> None:
        self._source = member.where
        if "xl/workbook.xml" not in member.archive.namelist():
            raise Refusal(f"{self._source} is an .ods or .xlsb workbook; have it saved as xlsx or CSV")
        self._scans = scan_workbook(member.archive, self._source)
        self._sheets: dict[str, CalamineSheet] = {}
        with self._errors():
            self._workbook = CalamineWorkbook.from_filelike(member.open_seekable())

    def sheet_names(self, pattern: Pattern | None) -> list[str]:
        """The visible sheets, or those that match. A hidden sheet is read only if it is named in full."""
        sheets = [sheet for sheet in self._workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        named = [sheet.name for sheet in sheets if pattern and sheet.name.casefold() == pattern.text.casefold()]
        visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        matching = named or [name for name in visible if not pattern or pattern.matches(name)]
        if not matching:
            sought = f"sheet {pattern.text!r}" if pattern else "visible sheet"
            raise NoTable(
                f"{self._source} has no {sought}; name one with sheet=",
                f"Its sheets: {listed(sheet.name for sheet in sheets)}",
            )
        return [name for name in matching if self._sheet(name).start] or matching[:1]

    def read(self, name: str, context: ReadContext, options: Options) -> Iterator[Batch]:
        source = f"{self._source}, sheet {name}" if len(self._scans) > 1 else self._source
        with self._errors():
            sheet = self._sheet(name)
            top = [[_spell(cell) for cell in row] for row in islice(_rows(sheet), limits.HEADER_ROWS)]
            header = best_header(top, context.names)
            names = column_names(header, context.names, source)
            assert header is not None
            if context.is_trial:
                yield _to_batch([], 0, names)
                return
            batches = _read_sheet(sheet, self._scans[name], header.index + 1, names, context, options)
            yield from data_rows(batches, context)

    def digest(self, name: str) -> str:
        """Of the cells' values alone, since each saving changes a workbook's bytes."""
        with self._errors():
            return digest_of_blocks(map(_DIGESTED.encode_lines, chunks(_rows(self._sheet(name)), 100)))

    def starts_with_data(self, name: str, width: int) -> bool:
        """Whether a sheet's first row is as wide as another sheet's header, and has a value that no header would."""
        first = next((row for row in _rows(self._sheet(name)) if any(cell != "" for cell in row)), [])
        return len(first) == width > 1 and any(any(map(str.isdigit, _spell(cell))) for cell in first)

    def _sheet(self, name: str) -> CalamineSheet:
        if name not in self._scans:
            raise damaged_workbook(self._source)
        if name not in self._sheets:
            with self._errors():
                self._sheets[name] = self._workbook.get_sheet_by_name(name, load_merged_cells=False)
        return self._sheets[name]

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (CalamineError, OverflowError) as error:
            raise damaged_workbook(self._source, str(error)) from None


def _read_sheet(
    sheet: CalamineSheet, xml: SheetXml, header_row: int, names: list[str], context: ReadContext, options: Options
) -> Iterator[Batch]:
    # The reader keeps the empty rows above the first value, but not the empty columns to its left.
    first_column = (sheet.start or (0, 0))[1] + 1
    left_out = {column for column, name in enumerate(names, first_column) if not context.type_for(name)}
    total_row = _total_row(sheet) if xml.has_uncalculated else None
    for place in xml.uncalculated():
        is_loaded = place.row > header_row and place.row != total_row and place.column not in left_out
        if is_loaded or place.row == header_row:
            raise Refusal(
                f"{xml.source}: the formula in {place} has no saved result; open the workbook in Excel and save it"
            )

    rows = _with_negatives(_rows(sheet), first_column, xml) if xml.has_negatives else _rows(sheet)
    first_row = header_row + 1
    yield _to_batch([], first_row, names)
    for chunk in chunks(islice(rows, header_row, None), options.batch_rows):
        yield _to_batch(chunk, first_row, names)
        first_row += len(chunk)


def _total_row(sheet: CalamineSheet) -> int | None:
    filled = ((number, row) for number, row in enumerate(_rows(sheet), 1) if any(cell != "" for cell in row))
    return next((number for number, row in deque(filled, maxlen=1) if is_total(map(_spell, row))), None)


def _with_negatives(rows: Iterator[list[Any]], first_column: int, xml: SheetXml) -> Iterator[list[Any]]:
    """Put back the negative numbers that were read as times of day."""
    negatives, last = xml.negatives(), (Place(2**63, 0), 0.0)
    place, number = Place(0, 0), 0.0
    for row_number, row in enumerate(rows, 1):
        if time in map(type, row):
            while place.row <= row_number:
                if place.row == row_number and isinstance(row[place.column - first_column], time):
                    row[place.column - first_column] = number
                place, number = next(negatives, last)
        yield row


def _rows(sheet: CalamineSheet) -> Iterator[list[Any]]:
    return sheet.iter_rows(preserve_errors=True) if sheet.start else iter(())


def _to_batch(rows: Sequence[list[Any]], first_row: int, names: Sequence[str]) -> Batch:
    columns = list(zip(*rows, strict=True)) or [()] * len(names)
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
        if cell.is_integer() and abs(cell) <= 2**53:
            return str(int(cell))
        text = f"{cell:.15g}"  # What Excel shows. The rest is the noise of binary fractions.
        return f"{Decimal(text):f}" if "e-" in text else text
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, date | time):
        return cell.isoformat()
    if isinstance(cell, timedelta):
        return str(cell) if cell.days == 0 else f"{cell.total_seconds():f} seconds"
    return cell.value if isinstance(cell, CellError) else str(cell)
