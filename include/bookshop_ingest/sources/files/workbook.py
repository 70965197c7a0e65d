"""Excel workbooks, read so that a cell gives what the same CSV would."""

from __future__ import annotations

import zipfile
from collections import deque
from collections.abc import Iterator, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import islice
from typing import IO, Any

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
from bookshop_ingest.errors import Refusal, listed
from bookshop_ingest.options import Options
from bookshop_ingest.records import chunks
from bookshop_ingest.sources.files.header import Header, best_header, column_names
from bookshop_ingest.sources.files.rows import is_total
from bookshop_ingest.sources.files.workbook_scan import Place, SheetXml, damaged_workbook, scan_workbook


def read_workbook(stream: IO[bytes], context: ReadContext, source: str, options: Options) -> Iterator[Batch]:
    with zipfile.ZipFile(stream) as archive:
        scans = scan_workbook(archive, source)
        stream.seek(0)
        try:
            sheet, header = _choose_sheet(CalamineWorkbook.from_filelike(stream), context, source, options.sheet)
            names = column_names(header, context.names, source)
            assert header is not None
            if sheet.name not in scans:
                raise damaged_workbook(source)
            yield from _read_sheet(sheet, scans[sheet.name], header.index + 1, names, context, options)
        except (CalamineError, OverflowError) as error:
            raise damaged_workbook(source, str(error)) from None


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


def _choose_sheet(
    workbook: CalamineWorkbook, context: ReadContext, source: str, chosen: str | None
) -> tuple[CalamineSheet, Header | None]:
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if chosen is None:
        candidates = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    else:
        candidates = [sheet.name for sheet in sheets if sheet.name.casefold() == chosen.casefold()]
    if not candidates:
        raise Refusal(
            f"{source} has no {'visible sheet' if chosen is None else f'sheet {chosen!r}'}; name one with sheet=",
            f"Its sheets: {listed(sheet.name for sheet in sheets)}",
        )

    found = []
    for name in candidates:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        top = [[_spell(cell) for cell in row] for row in islice(_rows(sheet), limits.HEADER_ROWS)]
        found.append((sheet, best_header(top, context.names)))
    filled = [(sheet, header) for sheet, header in found if header]
    if not filled:
        return found[0]
    best = max(header.score for _, header in filled)
    # A sheet that lacks a column or two still holds data, which must not be passed over in silence.
    fitting = [(sheet, header) for sheet, header in filled if header.score * 2 > best or not context.names]
    if len(fitting) > 1:
        raise Refusal(
            f"{source} has {len(fitting)} sheets that fit; choose one with sheet=",
            f"They are {listed(sheet.name for sheet, _ in fitting)}",
        )
    return (fitting or filled)[0]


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
