"""Reading CSV, TSV and other delimited text.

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
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bookshop_ingest.cells.batches import Batch, BrokenRow, Cells, FormatRules, ReadContext, matches, text_bytes
from bookshop_ingest.cells.csv_lines import ParsedLines
from bookshop_ingest.common import limits
from bookshop_ingest.common.errors import EmptyFile, NoTable, Refusal, row_too_long
from bookshop_ingest.common.options import Options
from bookshop_ingest.sources.files.dialects import USUAL_SEPARATORS, Dialect
from bookshop_ingest.sources.files.header import Header, best_header, check_surroundings, column_names
from bookshop_ingest.sources.files.other_dialects import refuse_other_dialect

_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t ]*(?:\r\n|\r|\n)', re.IGNORECASE)
_SAMPLE_CHARACTERS = 256 * 1024
_ESCAPED_QUOTE = '\\"'
_ADVICE_ON_ESCAPES = 'if a backslash escapes quotes in this feed, pass escape="\\\\"'

csv.field_size_limit(max(csv.field_size_limit(), 2 * limits.ROW_BYTES))


@dataclass(frozen=True)
class _Layout:
    """How a file's rows are split into columns.

    :param row_width: the number of cells in a data row, including the empty ones that trailing separators add
    """

    separator: str
    names: Sequence[str]
    row_width: int
    quoting: bool | None
    short_rows: bool


class _StrayQuote(list[str]):
    """The cells of a row that has a stray quote, and so may have been split wrongly."""


def read_delimited(blocks: Iterator[str], context: ReadContext, source: str, options: Options) -> Iterator[Batch]:
    dialect, first_blocks = Dialect(options, source), list[str]()
    blocks = dialect.translated(blocks)
    while sum(map(len, first_blocks)) < _SAMPLE_CHARACTERS and (block := next(blocks, "")):
        first_blocks.append(block)
    separators = dialect.separator or USUAL_SEPARATORS
    if first_blocks and (declared := _SEPARATOR_LINE.match(first_blocks[0])):
        separators, first_blocks[0] = dialect.separator or declared[1], first_blocks[0][declared.end() :]
    head, blocks = "".join(first_blocks), chain(filter(None, first_blocks), blocks)
    layout, header = _find_layout(head, separators, dialect, context, source, options)

    # Each column of a batch has a fixed cost, so wide rows need larger blocks to repay it.
    blocks_per_batch = min(max(len(layout.names) // 50, 1), 3)
    joined = iter(lambda: "".join(islice(blocks, blocks_per_batch)), "")
    strict_reader = _StrictReader(joined, layout, source)
    for _ in range(header.index + 1):
        strict_reader.next_row()
    yield _from_rows([], 0, layout)
    while block := strict_reader.next_block():
        first_row = strict_reader.rows_read + 1
        if batch := _from_well_formed(block, first_row, layout):
            strict_reader.rows_read += len(batch.rows)
        else:
            batch = _from_rows(strict_reader.rows_from(block), first_row, layout)
        if layout.quoting is None and '"' in block:
            _refuse_swallowed_rows(batch, layout, source)
        yield dialect.restored(batch)


def _refuse_swallowed_rows(batch: Batch, layout: _Layout, source: str) -> None:
    """Refuse a quoted cell whose lines look like whole rows.

    If one plain-text quote happens to open a cell and another to close one further down, a CSV parser takes all the
    rows between them for a single cell.
    """
    separators_per_row = len(layout.names) - 1
    for position, cells in enumerate(batch.columns.values()):
        content = text_bytes(cells.text).to_pybytes()
        if not separators_per_row or (b"\n" not in content and b"\r" not in content):
            continue
        line_breaks = pc.count_substring_regex(cells.text, r"[\r\n]+").to_numpy()
        separators_in_cell = pc.count_substring(cells.text, layout.separator).to_numpy()
        suspects = np.flatnonzero((line_breaks > 0) & (separators_in_cell == line_breaks * separators_per_row))
        for row, raw in zip(batch.rows[suspects], batch.raw(suspects), strict=True):
            lines = [line.split(layout.separator) for line in re.split(r"[\r\n]+", layout.separator.join(raw.values()))]
            # A real cell of several lines, such as an address, may hold separators too. Swallowed rows differ in that
            # they resemble each other: they start alike, or have numbers in the same columns.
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


@dataclass(frozen=True)
class _Split:
    """A file's first rows, as one of the possible separators splits them."""

    separator: str
    header: Header
    rows: Sequence[list[str]]

    @property
    def data_rows(self) -> list[list[str]]:
        return [row for row in self.rows[self.header.index + 1 :] if any(row)]

    @property
    def rank(self) -> tuple[int, int, int]:
        """The best split names the most columns, then has the most rows as wide as its header, then is the widest."""
        header = self.header
        width = len(header.cells)
        # A row may end in a separator that the header lacks, as a header from `header=` always does.
        regular_rows = sum(len(row) >= width and not any(row[width:]) for row in self.data_rows)
        return header.score, regular_rows if header.width > 1 else 0, header.width


def _find_layout(
    head: str, separators: str, dialect: Dialect, context: ReadContext, source: str, options: Options
) -> tuple[_Layout, Header]:
    """Find the separator, the header and the width of a row from the start of the text."""
    lines = list(islice(io.StringIO(head, newline=""), 4 * limits.HEADER_ROWS))
    if any(len(line) > limits.ROW_BYTES for line in lines):
        raise row_too_long(source)
    splits: list[_Split] = []
    # The separators that do not occur all give the same rows, so only the first of them is tried.
    absent = [separator for separator in separators if separator not in head]
    for separator in (each for each in separators if each not in absent[1:]):
        if separator in absent and any(split.header.score > 1 for split in splits):
            continue  # This separator gives rows of one cell, which cannot name more columns than that.
        rows = list(map(dialect.restored_cells, csv.reader(lines, **_csv_settings(separator, options.quoting))))
        if header := best_header(rows, context.names, options.header):
            splits.append(_Split(separator, header, rows))
    if not splits:
        raise EmptyFile(source)
    best = max(splits, key=lambda split: split.rank)
    header = best.header
    if not context.is_trial:
        if context.names and not header.score and "\n" in "".join(header.cells):
            raise _unclosed_quote(f"{source}, row {header.index + 1}")
        refuse_other_dialect(lines, best.rows, header, best.separator, context, options, source)
        check_surroundings(best.rows, header, context, source)
    names = column_names(header, context.names, source)
    if "\0" in "".join(best.rows[max(header.index, 0)]):
        raise NoTable(f'{source} may be UTF-16 with no byte order mark; try encoding="utf-16-le"')
    row_width = _row_width(best.data_rows, header, len(names))
    return _Layout(best.separator, names, row_width, options.quoting, options.short_rows), header


def _row_width(rows: Sequence[list[str]], header: Header, columns: int) -> int:
    """How many cells a data row should have. That is more than the columns if rows end in a trailing separator."""
    widths = Counter(len(row) for row in rows if not "".join(row[columns:]).strip())
    usual = max((width for width in widths if width >= columns), key=widths.__getitem__, default=0)
    # A row with one separator too many also has a spare empty cell, if its last column is empty. So spare cells
    # are put down to trailing separators only if the header has them too, or most rows do.
    may_end_empty = any(len(row) == columns and not row[-1] for row in rows)
    # A lone row proves nothing against a header that lacks them, but `header=` has no say in that.
    is_lone_row = len(rows) == 1 and header.index >= 0
    is_in_most_rows = widths[usual] > len(rows) / 2 and not (may_end_empty or is_lone_row)
    return usual if usual == len(header.cells) or is_in_most_rows else columns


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
    """Parse a block with Arrow's fast reader. Returns None if the block needs the strict reader."""
    if len(block) > limits.ROW_BYTES or block.startswith("\ufeff") or not layout.separator.isascii():
        return None
    data = block.encode()
    if layout.quoting is not False and '"' in block and not _quotes_are_regular(data, layout.separator):
        return None
    positions = [str(position) for position in range(layout.row_width)]
    # Arrow raises this for a row with too many or too few cells, which the strict reader then reports.
    with suppress(pa.ArrowInvalid):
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
            batch = _batch(rows, columns, [], layout)
            return replace(batch, columns=ParsedLines.of(batch.columns, data, layout, len(rows)))
    return None


def _quotes_are_regular(data: bytes, separator: str) -> bool:
    """Whether each quote opens a cell, closes one, or is doubled within one."""
    characters = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(characters == ord('"'))
    is_edge = np.zeros(256, bool)
    is_edge[list(f'"\r\n{separator}'.encode())] = True
    # The character before each opening quote, and after each closing one, must be the edge of a cell. At either end of
    # the block, `clip` gives the quote itself, which counts as an edge.
    outside = characters.take(np.concatenate([quotes[0::2] - 1, quotes[1::2] + 1]), mode="clip")
    return len(quotes) % 2 == 0 and bool(is_edge[outside].all())


def _from_rows(rows: Sequence[list[str]], first_row: int, layout: _Layout) -> Batch:
    """Make a batch of rows from the strict reader. Rows that do not fit the header become its broken rows."""
    width = len(layout.names)
    whole, numbers, broken = [], [], []
    for number, cells in enumerate(rows, first_row):
        suggestion: dict[str, object] = {}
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
            reason = "has fewer cells than the header; if its last cells are empty, pass short_rows=True"
            suggestion = {"short_rows": True}
        if reason and layout.quoting is not False and any(map(_shows_escaped_quote, cells)):
            reason, suggestion = f"has a stray quote; {_ADVICE_ON_ESCAPES}", {"escape": "\\"}
        if reason:
            broken.append(BrokenRow(number, list(cells), reason, suggestion))
        else:
            whole.append(cells)
            numbers.append(number)
    columns = islice(zip(*whole, strict=False), width) if whole else [()] * width
    arrays = [pa.array(column, pa.string()) for column in columns]
    return _batch(np.array(numbers, np.int64), arrays, broken, layout)


def _shows_escaped_quote(cell: str) -> bool:
    """Whether a cell shows signs of a quote that was escaped with a backslash.

    Such a quote either stays in the cell, or closes it and leaves the backslash at its end.
    """
    return _ESCAPED_QUOTE in cell or cell.endswith("\\")


def _batch(rows: np.ndarray, columns: Sequence[pa.Array], broken: list[BrokenRow], layout: _Layout) -> Batch:
    named = dict(zip(layout.names, map(Cells, columns), strict=False))
    return Batch(rows, named, broken, FormatRules(separator=layout.separator))


class _StrictReader:
    """Reads rows with Python's strict CSV reader, and hands out unread text in blocks for Arrow to try first."""

    def __init__(self, blocks: Iterator[str], layout: _Layout, source: str) -> None:
        self.rows_read = 0
        self._blocks = blocks
        self._separator = layout.separator
        self._has_quoting = layout.quoting is not False
        self._source = source
        self._lines: deque[str] = deque()
        self._row_lines: list[str] = []
        self._row_size = 0
        self._reader = csv.reader(self._next_lines(), strict=True, **_csv_settings(layout.separator, layout.quoting))

    def next_block(self) -> str:
        """The next block of unread text. If it ends within quotes, it is extended to the line that closes them."""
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

    def _next_lines(self) -> Iterator[str]:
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
        """Split a line that the strict reader gave up on, keeping a cell such as `"Emma" by Austen` as written."""
        separator = re.escape(self._separator)
        cell = re.compile(rf'(?: *+"((?:[^"]|"")*+)" *|([^{separator}]*)){separator}')
        cells, in_doubt = [], False
        for match in cell.finditer(line + self._separator):
            quoted, bare = match.groups()
            cells.append(bare if quoted is None else quoted.replace('""', '"'))
            if bare and bare.strip().startswith('"'):
                in_doubt |= bare.count('"') % 2 == 1 or bare.strip().endswith('"')
        return _StrayQuote(cells) if in_doubt else cells
