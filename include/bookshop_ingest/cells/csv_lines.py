"""Rows that a database has written as CSV, which is far quicker than making Python objects."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bookshop_ingest.cells.batches import Cells, Mask, Rows, UnsplitLines, mask, present, text_bytes
from bookshop_ingest.cells.line_hashes import hash_lines
from bookshop_ingest.common.hash_index import Hashes
from bookshop_ingest.common.limits import MIB

BATCH_BYTES = 2 * MIB


class CsvLines(UnsplitLines):
    """Lines of CSV, in which an empty cell is NULL unless it is quoted.

    :param lines: the bytes of each row, with its line end
    :param literals: the names of the columns that hold numbers, booleans, or lists as JSON
    """

    def __init__(self, lines: pa.Array, names: Sequence[str], literals: Collection[str]) -> None:
        self.lines, self._names, self._literals = lines, names, literals

    @classmethod
    def of(cls, block: bytes, names: Sequence[str], literals: Collection[str] = ()) -> CsvLines:
        """Find the rows in a block of whole ones."""
        characters = np.frombuffer(block, np.uint8)
        ends = np.flatnonzero(characters == ord("\n"))
        if b'"' in block:  # A line feed that follows an odd number of quotes lies within a cell.
            ends = ends[np.flatnonzero(characters == ord('"')).searchsorted(ends) % 2 == 0]
        offsets = np.append(0, ends + 1).astype(np.int32)
        lines = pa.Array.from_buffers(pa.binary(), len(ends), [None, pa.py_buffer(offsets), pa.py_buffer(block)])
        return cls(lines, names, literals)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, name: str) -> Cells:
        return self._cells[name]

    def take(self, indices: Rows) -> CsvLines:
        return CsvLines(self.lines.take(indices), self._names, self._literals)

    def hashes(self) -> Hashes:
        return hash_lines(self.lines, [(name, name in self._literals) for name in self._names])

    @cached_property
    def _cells(self) -> dict[str, Cells]:
        columns = _split(self.lines, self._names) if len(self.lines) else [pa.array([], pa.string())] * len(self)
        return {
            name: Cells(text, _are_json(text) if name in self._literals else None)
            for name, text in zip(self._names, columns, strict=True)
        }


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
