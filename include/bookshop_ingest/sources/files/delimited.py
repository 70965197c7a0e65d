"""CSV and its kin.

Python's strict reader defines the result. Arrow's is several times faster but misreads odd quoting
without an error, so it gets only the blocks whose quoting is regular.
"""

from __future__ import annotations

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bookshop_ingest.cells.batches import Batch, BrokenRow, Cells, FormatRules, ReadContext, matches, text_bytes
from bookshop_ingest.common import limits
from bookshop_ingest.common.errors import NoTable, Refusal, row_too_long
from bookshop_ingest.common.options import Options
from bookshop_ingest.sources.files.dialects import Dialect
from bookshop_ingest.sources.files.header import Header, best_header, check_surroundings, column_names
from bookshop_ingest.sources.files.other_dialects import refuse_other_dialect

_SEPARATORS = ",;\t|"
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t ]*(?:\r\n|\r|\n)', re.IGNORECASE)
_SAMPLE_CHARACTERS = 256 * 1024
_ESCAPED_QUOTE = '\\"'
_ADVICE_ON_ESCAPES = 'if a backslash escapes quotes in this feed, pass escape="\\\\"'
# `describe` suggests these options for the rows that are broken for these reasons.
FEWER_CELLS = "has fewer cells than the header; if its last cells are empty, pass short_rows=True"
ESCAPED_QUOTE = f"has a stray quote; {_ADVICE_ON_ESCAPES}"

csv.field_size_limit(max(csv.field_size_limit(), 2 * limits.ROW_BYTES))


@dataclass(frozen=True)
class _Layout:
    """:param row_width: the cells in a data row, with the empty ones that trailing separators add"""

    separator: str
    names: Sequence[str]
    row_width: int
    quoting: bool | None
    short_rows: bool


class _StrayQuote(list[str]):
    """A row whose quotes leave its cells in doubt."""


def read_delimited(blocks: Iterator[str], context: ReadContext, source: str, options: Options) -> Iterator[Batch]:
    dialect, head = Dialect(options, source), ""
    blocks = dialect.translated(blocks)
    while len(head) < _SAMPLE_CHARACTERS and (block := next(blocks, "")):
        head += block
    separators = dialect.separator or _SEPARATORS
    if declared := _SEPARATOR_LINE.match(head):
        separators, head = dialect.separator or declared[1], head[declared.end() :]
    layout, header = _find_layout(head, separators, dialect, context, source, options)

    # Each column of a batch has a fixed cost, so wide rows need larger blocks to repay it.
    at_once = min(max(len(layout.names) // 50, 1), 3)
    joined = iter(lambda: "".join(islice(blocks, at_once)), "")
    scanner = _Scanner(chain([head], joined), layout, source)
    for _ in range(header.index + 1):
        scanner.next_row()
    yield _from_rows([], 0, layout)
    while block := scanner.next_block():
        first_row = scanner.rows_read + 1
        if batch := _from_well_formed(block, first_row, layout):
            scanner.rows_read += len(batch.rows)
        else:
            batch = _from_rows(scanner.rows_from(block), first_row, layout)
        if layout.quoting is None and '"' in block:
            _refuse_swallowed_rows(batch, layout, source)
        yield dialect.restored(batch)


def _refuse_swallowed_rows(batch: Batch, layout: _Layout, source: str) -> None:
    """A quote that opens one cell by chance and closes another further down makes one cell of all between."""
    separators = len(layout.names) - 1
    for position, cells in enumerate(batch.columns.values()):
        content = text_bytes(cells.text).to_pybytes()
        if not separators or (b"\n" not in content and b"\r" not in content):
            continue
        breaks = pc.count_substring_regex(cells.text, r"[\r\n]+").to_numpy()
        within = pc.count_substring(cells.text, layout.separator).to_numpy()
        suspects = np.flatnonzero((breaks > 0) & (within == breaks * separators))
        for row, raw in zip(batch.rows[suspects], batch.raw(suspects), strict=True):
            lines = [line.split(layout.separator) for line in re.split(r"[\r\n]+", layout.separator.join(raw.values()))]
            # The second line of an address may have a comma too, but it is not shaped as the rows are.
            starts = {_kind_of_start(line[0]) for line in lines}
            shapes = {tuple(bool(re.fullmatch(r"[-\d.,]+", cell)) for cell in line) for line in lines}
            are_alike = len(starts) == 1 or not position or (len(shapes) == 1 and any(*shapes))
            if all(len(line) == len(layout.names) for line in lines) and are_alike:
                raise Refusal(
                    f"{source}, row {row} has a quoted cell whose lines look like whole rows; pass quoting=False "
                    "if quotes are plain text in this feed, or quoting=True if the cell is right"
                )


def _kind_of_start(cell: str) -> str:
    if not any(map(str.isdigit, cell)):
        return "words"
    return "words and numbers" if " " in cell.strip() else "a number or a code"


def _find_layout(
    head: str, separators: str, dialect: Dialect, context: ReadContext, source: str, options: Options
) -> tuple[_Layout, Header]:
    lines = list(islice(io.StringIO(head, newline=""), 4 * limits.HEADER_ROWS))
    if any(len(line) > limits.ROW_BYTES for line in lines):
        raise row_too_long(source)
    found: list[tuple[tuple[int, int, int], str, Header, list[list[str]], list[list[str]]]] = []
    # The separators that do not occur all give the same rows, so one of them stands for the rest.
    absent = [separator for separator in separators if separator not in head]
    for separator in (each for each in separators if each not in absent[1:]):
        if separator in absent and any(score > 1 for (score, _, _), *_ in found):
            continue  # Its rows have one cell each.
        rows = list(map(dialect.restored_cells, csv.reader(lines, **_csv_settings(separator, options.quoting))))
        if header := best_header(rows, context.names, options.header):
            below = [row for row in rows[header.index + 1 :] if any(row)]
            regular = sum(len(row) == len(header.cells) for row in below) if header.width > 1 else 0
            found.append(((header.score, regular, header.width), separator, header, rows, below))
    _, separator, header, rows, below = max(found, key=lambda each: each[0], default=(0, ",", None, [], []))
    if header and not context.is_trial:
        if context.names and not header.score and "\n" in "".join(header.cells):
            raise _unclosed_quote(f"{source}, row {header.index + 1}")
        refuse_other_dialect(lines, rows, header, separator, context, options, source)
        check_surroundings(rows, header, context, source)
    names = column_names(header, context.names, source)
    assert header is not None
    if "\0" in "".join(rows[max(header.index, 0)]):
        raise NoTable(f'{source} may be UTF-16 with no byte order mark; try encoding="utf-16-le"')

    widths = Counter(len(row) for row in below if not "".join(row[len(names) :]).strip())
    usual = max((width for width in widths if width >= len(names)), key=widths.__getitem__, default=0)
    # One row with a cell too many may end in an empty one. Only the habit makes it a trailing separator.
    may_end_empty = any(len(row) == len(names) and not row[-1] for row in below)
    is_habit = usual == len(header.cells) or (widths[usual] > max(len(below) / 2, 1) and not may_end_empty)
    return _Layout(separator, names, usual if is_habit else len(names), options.quoting, options.short_rows), header


def _csv_settings(separator: str, quoting: bool | None) -> dict[str, Any]:
    quotes = csv.QUOTE_NONE if quoting is False else csv.QUOTE_MINIMAL
    return {"delimiter": separator, "skipinitialspace": separator != " ", "quoting": quotes}


def _unclosed_quote(where: str, line: str = "") -> Refusal:
    if _ESCAPED_QUOTE in line:
        return Refusal(f"{where}: a quote is never closed; {_ADVICE_ON_ESCAPES}").suggesting(escape="\\")
    return Refusal(
        f"{where}: a quote is never closed, so the file may be cut short; ask for it again, "
        "or pass quoting=False if quotes are plain text in this feed"
    )


def _from_well_formed(block: str, first_row: int, layout: _Layout) -> Batch | None:
    if len(block) > limits.ROW_BYTES or block.startswith("\ufeff") or not layout.separator.isascii():
        return None
    data = block.encode()
    if layout.quoting is not False and '"' in block and not _quotes_are_regular(data, layout.separator):
        return None
    positions = [str(position) for position in range(layout.row_width)]
    with suppress(pa.ArrowInvalid):  # A ragged row, which the strict reader will find.
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=positions, use_threads=False, block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(
                delimiter=layout.separator,
                quote_char=layout.quoting is not False and '"',
                newlines_in_values=True,
                ignore_empty_lines=False,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(positions, pa.string()), check_utf8=False),
        )
        columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table]
        if all(matches(column, "").all() for column in columns[len(layout.names) :]):
            rows = np.arange(first_row, first_row + table.num_rows)
            return _batch(rows, columns, [], layout)
    return None


def _quotes_are_regular(data: bytes, separator: str) -> bool:
    """Whether each quote opens a cell, closes one, or is doubled within one."""
    characters = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(characters == ord('"'))
    is_edge = np.zeros(256, bool)
    is_edge[list(f'"\r\n{separator}'.encode())] = True
    # A quote at either end of the block is taken as its own neighbour, which is an edge too.
    outside = characters.take(np.concatenate([quotes[0::2] - 1, quotes[1::2] + 1]), mode="clip")
    return len(quotes) % 2 == 0 and bool(is_edge[outside].all())


def _from_rows(rows: Sequence[list[str]], first_row: int, layout: _Layout) -> Batch:
    width = len(layout.names)
    whole, numbers, broken = [], [], []
    for number, cells in enumerate(rows, first_row):
        if isinstance(cells, _StrayQuote):
            reason = "has a stray quote; quote the whole cell and double the quotes inside it, or pass quoting=False"
        elif len(cells) == layout.row_width:
            reason = "has more cells than the header" if "".join(cells[width:]).strip() else ""
        elif not "".join(cells).strip():
            continue
        elif len(cells) == width and cells[-1]:
            reason = ""
        elif len(cells) > layout.row_width:
            reason = "has more cells than the header"
        elif layout.short_rows and not "".join(cells[width:]).strip():
            cells, reason = cells + [""] * (width - len(cells)), ""
        else:
            reason = FEWER_CELLS
        if reason and layout.quoting is not False and any(map(_has_escape, cells)):
            reason = ESCAPED_QUOTE
        if reason:
            broken.append(BrokenRow(number, list(cells), reason))
        else:
            whole.append(cells)
            numbers.append(number)
    columns = islice(zip(*whole, strict=False), width) if whole else [()] * width
    arrays = [pa.array(column, pa.string()) for column in columns]
    return _batch(np.array(numbers, np.int64), arrays, broken, layout)


def _has_escape(cell: str) -> bool:
    """A quote that was escaped has either stayed in the cell, or closed it."""
    return _ESCAPED_QUOTE in cell or cell.endswith("\\")


def _batch(rows: np.ndarray, columns: Sequence[pa.Array], broken: list[BrokenRow], layout: _Layout) -> Batch:
    named = dict(zip(layout.names, map(Cells, columns), strict=False))
    return Batch(rows, named, broken, FormatRules(separator=layout.separator))


class _Scanner:
    """Reads rows strictly, and hands out the text between them as blocks."""

    def __init__(self, blocks: Iterator[str], layout: _Layout, source: str) -> None:
        self.rows_read = 0
        self._blocks = blocks
        self._separator = layout.separator
        self._has_quoting = layout.quoting is not False
        self._source = source
        self._lines: deque[str] = deque()
        self._row_lines: list[str] = []
        self._row_size = 0
        self._reader = csv.reader(self._feed(), strict=True, **_csv_settings(layout.separator, layout.quoting))

    def next_block(self) -> str:
        """Text from the next row on, which ends with a row if its quotes can tell where that is."""
        block = "".join(self._lines) or next(self._blocks, "")
        self._lines.clear()
        if self._has_quoting and '"' in block and block.count('"') % 2:
            self._lines.extend(io.StringIO(next(self._blocks, ""), newline=""))
            rest: list[str] = []
            while self._lines and not (rest and rest[-1].count('"') % 2):
                rest.append(self._lines.popleft())
            block += "".join(rest)
        return block

    def rows_from(self, block: str) -> list[list[str]]:
        """The block's rows. A quoted line break may carry the last one into the next block."""
        lines = list(io.StringIO(block, newline=""))
        self._lines.extendleft(reversed(lines))
        unread = len(lines)
        rows = []
        while unread > 0:
            rows.append(self.next_row())
            unread -= len(self._row_lines)
        return rows

    def next_row(self) -> list[str]:
        self.rows_read += 1
        self._row_lines.clear()
        self._row_size = 0
        try:
            return next(self._reader, [])
        except csv.Error as error:
            if len(self._row_lines) > 1 or "end of data" in str(error):
                raise _unclosed_quote(self._where, "".join(self._row_lines[:1])) from None
            return self._split_around_quotes(self._row_lines[0].rstrip("\r\n"))

    @property
    def _where(self) -> str:
        return f"{self._source}, row {self.rows_read}"

    def _feed(self) -> Iterator[str]:
        while self._lines or (block := next(self._blocks, "")):
            if not self._lines:
                self._lines.extend(io.StringIO(block, newline=""))
            line = self._lines.popleft()
            self._row_lines.append(line)
            self._row_size += len(line)
            if self._row_size > limits.ROW_BYTES:
                raise row_too_long(self._where)
            yield line

    def _split_around_quotes(self, line: str) -> list[str]:
        """Read `"Emma" by Austen` as written, where the strict reader gives up."""
        separator = re.escape(self._separator)
        cell = re.compile(rf'(?: *+"((?:[^"]|"")*+)" *|([^{separator}]*)){separator}')
        cells, in_doubt = [], False
        for match in cell.finditer(line + self._separator):
            quoted, bare = match.groups()
            cells.append(bare if quoted is None else quoted.replace('""', '"'))
            if bare and bare.strip().startswith('"'):
                in_doubt |= bare.count('"') % 2 == 1 or bare.strip().endswith('"')
        return _StrayQuote(cells) if in_doubt else cells
