"""Rows that are kept as lines of CSV: a database's until a cell is asked for, and a file's beside their cells."""

from __future__ import annotations

import io
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bookshop_ingest.cells.batches import Cells, Lines, Mask, Rows, mask, present, text_bytes
from bookshop_ingest.cells.line_hashes import hash_lines
from bookshop_ingest.common.hash_index import Hashes
from bookshop_ingest.common.limits import MIB

BATCH_BYTES = 2 * MIB


class CsvLines(Lines):
    """Lines of CSV from a database, in which an empty cell is NULL unless it is quoted.

    :param lines: the bytes of each row, with its line end
    :param literals: the names of the columns that hold numbers, booleans, or lists as JSON
    """

    def __init__(self, lines: pa.Array, names: Sequence[str], literals: Collection[str]) -> None:
        self.lines, self._names, self._literals = lines, names, literals

    @classmethod
    def of(cls, block: bytes, names: Sequence[str], literals: Collection[str] = ()) -> CsvLines:
        """Find the rows in a block of whole ones."""
        return cls(_lines_in(block), names, literals)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, name: str) -> Cells:
        return self._cells[name]

    def take(self, indices: Rows) -> CsvLines:
        return CsvLines(self.lines.take(indices), self._names, self._literals)

    def hashes(self) -> Hashes:
        layout = [(name, name in self._literals) for name in self._names]
        return hash_lines(self.lines.to_numpy(zero_copy_only=False), layout)

    @cached_property
    def _cells(self) -> dict[str, Cells]:
        columns = _split(self.lines, self._names) if len(self.lines) else [pa.array([], pa.string())] * len(self)
        return {
            name: Cells(text, _are_json(text) if name in self._literals else None)
            for name, text in zip(self._names, columns, strict=True)
        }


class ParsedLines(Lines):
    """A block of a file's lines, and the cells that they were split into.

    :param block: whole rows, whose quoting is regular and which end in line feeds
    :param layout: all that decides how a line is split, and what its cells are called
    :param chosen: the positions in the block of the rows that `cells` has
    :param rows_in_block: how many rows the block has
    """

    def __init__(
        self, cells: Mapping[str, Cells], block: bytes, layout: object, chosen: Rows, rows_in_block: int
    ) -> None:
        self._cells, self._block, self._layout = cells, block, layout
        self._chosen, self._rows_in_block = chosen, rows_in_block

    @classmethod
    def of(cls, cells: Mapping[str, Cells], block: bytes, layout: object, rows: int) -> Mapping[str, Cells]:
        """The cells with their lines or, if a row may end in anything but a line feed, without them."""
        if not block.endswith(b"\n") or _has_lone_carriage_return(block):
            return cells
        return cls(cells, block, layout, np.arange(rows), rows)

    def __iter__(self) -> Iterator[str]:
        return iter(self._cells)

    def __len__(self) -> int:
        return len(self._cells)

    def __getitem__(self, name: str) -> Cells:
        return self._cells[name]

    def take(self, indices: Rows) -> ParsedLines:
        cells = {name: each.take(indices) for name, each in self._cells.items()}
        return ParsedLines(cells, self._block, self._layout, self._chosen[indices], self._rows_in_block)

    def hashes(self) -> Hashes:
        hashes = hash_lines(io.BytesIO(self._block), self._layout)
        if len(hashes) != self._rows_in_block:  # Some cell holds a line feed.
            hashes = hash_lines(_lines_in(self._block).to_numpy(zero_copy_only=False), self._layout)
        assert len(hashes) == self._rows_in_block
        return hashes[self._chosen]


def _has_lone_carriage_return(block: bytes) -> bool:
    characters = np.frombuffer(block, np.uint8)
    return b"\r" in block and bool(((characters[:-1] == ord("\r")) & (characters[1:] != ord("\n"))).any())


def _lines_in(block: bytes) -> pa.Array:
    """The bytes of each row of a block, with its line end."""
    characters = np.frombuffer(block, np.uint8)
    ends = np.flatnonzero(characters == ord("\n"))
    if b'"' in block:  # A line feed that follows an odd number of quotes lies within a cell.
        ends = ends[np.flatnonzero(characters == ord('"')).searchsorted(ends) % 2 == 0]
    offsets = np.append(0, ends + 1).astype(np.int32)
    return pa.Array.from_buffers(pa.binary(), len(ends), [None, pa.py_buffer(offsets), pa.py_buffer(block)])


def _split(lines: pa.Array, names: Sequence[str]) -> list[pa.Array]:
    # A blank first line, which is skipped, stops Arrow from dropping a byte order mark in the first value.
    content = b"".join([b"\n", text_bytes(lines)])
    table = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1, skip_rows=1),
        pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
            check_utf8=False,
        ),
    )
    return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table]


def _are_json(text: pa.Array) -> Mask:
    """Which cells of a typed column are also JSON, as all but `NaN` and `Infinity` are."""
    has_letters = np.frombuffer(text_bytes(text), np.uint8).max(initial=0) > ord("9")
    if not has_letters:
        return present(text)
    return present(text) & ~mask(pc.is_in(text, pa.array(["NaN", "Infinity", "-Infinity"])))
