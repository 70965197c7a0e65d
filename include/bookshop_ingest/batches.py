"""What sources hand to the loader: batches of text cells, a column at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Rows: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]


@dataclass(frozen=True)
class Cells:
    """One column of a batch.

    :param text: each cell as the source spelt it
    :param literal: the cells that the source typed (a number, a boolean, an object, a list or a
        formula's error). No local way of writing numbers applies to them.
    :param absent: the records that lack this field, as opposed to holding null in it
    :param json_strings: other cells are strings to keep whole, even if they look like JSON
    """

    text: pa.Array
    literal: Mask | None = None
    absent: Mask | None = None
    json_strings: bool = False

    def filter(self, keep: Mask) -> Self:
        return replace(
            self,
            text=self.text.filter(keep),
            literal=None if self.literal is None else self.literal[keep],
            absent=None if self.absent is None else self.absent[keep],
        )


@dataclass(frozen=True)
class BrokenRow:
    """A row whose cells could not be matched to the header."""

    row: int
    cells: Sequence[str]
    reason: str


@dataclass(frozen=True)
class Batch:
    """Some rows of a source.

    :param rows: each row's number, as a spreadsheet shows it
    :param whole_records: the rows are JSON records, whose fields may differ from batch to batch
    :param separator: what parts the cells, in delimited text
    """

    rows: Rows
    columns: Mapping[str, Cells]
    broken: Sequence[BrokenRow] = ()
    whole_records: bool = False
    separator: str | None = None

    def filter(self, keep: Mask) -> Self:
        if keep.all():
            return self
        columns = {name: cells.filter(keep) for name, cells in self.columns.items()}
        return replace(self, rows=self.rows[keep], columns=columns)

    def raw(self, indices: Sequence[int] | Rows) -> list[dict[str, Any]]:
        """Whole rows as the source gave them."""
        taken = [cells.text.take(indices).to_pylist() for cells in self.columns.values()]
        rows = zip(*taken, strict=True) if taken else [() for _ in indices]
        return [dict(zip(self.columns, row, strict=True)) for row in rows]


@dataclass
class ReadContext:
    """One pass over a source: the names to look for, and what was noticed on the way.

    :param type_for: the type that a source's column goes into, or None if the load leaves it out
    """

    names: frozenset[str] = frozenset()
    type_for: Callable[[str], str | None] = lambda name: "text"
    encoding: str | None = None
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


@dataclass(frozen=True, kw_only=True)
class FileOrigin:
    """What the ledger needs to load a file exactly once.

    :param digest: hashes the content, which only appends need
    :param feed: what the names of this feed's files start with
    :param pattern: what the rest of those names matches
    :param reloading: the files that this run will load again, after this one
    """

    etag: str
    modified: datetime
    digest: Callable[[], str]
    feed: str
    pattern: str = "*"
    reloading: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class ApiOrigin:
    """What the loader needs to know of an API read.

    :param started: when the read began, if it may move the watermark, which this caps
    :param resumed_at: the watermark from which the read took up
    :param server: whose watermark that is
    :param outside: ranges of versions that the API may send though they were not asked for
    """

    started: datetime | None = None
    resumed_at: datetime | None = None
    server: str | None = None
    outside: Sequence[tuple[datetime, datetime]] = ()
    unix_times: bool = False


@dataclass(frozen=True)
class Source:
    """Something to load. `read` starts from the top at each call."""

    name: str
    read: Callable[[ReadContext], Iterator[Batch]]
    origin: FileOrigin | ApiOrigin


def mask(condition: pa.Array) -> Mask:
    """An Arrow condition as a NumPy mask, in which null is false."""
    filled = condition.fill_null(False) if condition.null_count else condition
    return np.asarray(filled.to_numpy(zero_copy_only=False))


def matches(text: pa.Array, pattern: str) -> Mask:
    return mask(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def present(values: pa.Array) -> Mask:
    return mask(values.is_valid()) if values.null_count else np.ones(len(values), bool)


def without(values: pa.Array, drop: Mask) -> pa.Array:
    """The values, with null where `drop` holds."""
    return pc.if_else(drop, None, values) if drop.any() else values


def text_bytes(text: pa.Array) -> pa.Buffer:
    """The bytes of all values, end to end. One scan of these is far quicker than one for each value."""
    _, offsets, data = text.buffers()
    if data is None or not len(text):
        return pa.py_buffer(b"")
    start, end = np.frombuffer(offsets, np.int32)[[text.offset, text.offset + len(text)]]
    return data[int(start) : int(end)]
