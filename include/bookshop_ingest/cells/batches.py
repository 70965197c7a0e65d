"""What sources hand to the loader: batches of text cells, a column at a time."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from decimal import Decimal
from typing import Any, Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bookshop_ingest.cells.names import normalise
from bookshop_ingest.common.hash_index import Hashes
from bookshop_ingest.common.limits import ROWS_PER_PART

Rows: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]


@dataclass(frozen=True, kw_only=True)
class ListUpdates:
    """How a format's record may replace only some groups of a list, by giving an object in place of the list.

    :param field: the record's field for the list, which is also the object's field for its items
    :param groups: the object's field that names the groups to replace
    :param group: the field in which an item names its group
    :param from_first_item: a field of the record that repeats that of the list's first item
    """

    field: str
    groups: str
    group: str
    from_first_item: str


@dataclass(frozen=True, kw_only=True)
class FormatRules:
    """What a batch's format means by its cells. The defaults are those of a sheet or a CSV.

    :param has_header: every row has the same fields. In JSON, each record has its own.
    :param trims_text: spaces around a text are padding, and an empty text is no value
    :param is_whole_state: a record is all that the source knows, so a field that no record has is gone.
        Otherwise the table keeps what it has for such a column.
    :param later_wins: of two different rows with one key and version, the later is right, not a reject
    :param absent_is_unchanged: a field that a record lacks keeps its stored value, where otherwise it is NULL
    :param has_fixed_fields: the format itself names the fields, so none can be a mistyped column
    :param version_may_be_empty: a row with no version loads, where otherwise it is rejected
    :param list_updates: None unless a record may update only a part of one of its lists
    :param separator: what parts the cells, in delimited text
    :param time_unit: `s` or `ms`, if a number in a column of times counts those since 1970
    """

    has_header: bool = True
    trims_text: bool = True
    is_whole_state: bool = False
    later_wins: bool = False
    absent_is_unchanged: bool = False
    has_fixed_fields: bool = False
    version_may_be_empty: bool = False
    list_updates: ListUpdates | None = None
    separator: str | None = None
    time_unit: str | None = None


RECORDS_IN_A_FILE = FormatRules(has_header=False)
LIVE_RECORDS = FormatRules(has_header=False, trims_text=False, is_whole_state=True, later_wins=True)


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

    @classmethod
    def absent_from(cls, records: int) -> Self:
        return cls(pa.nulls(records, pa.string()), absent=np.ones(records, bool), json_strings=True)

    def filter(self, keep: Mask) -> Self:
        return self.take(np.flatnonzero(keep))

    def take(self, indices: Rows) -> Self:
        return replace(
            self,
            text=self.text.take(indices),
            literal=None if self.literal is None else self.literal[indices],
            absent=None if self.absent is None else self.absent[indices],
        )


class Lines(Mapping[str, Cells]):
    """The columns of a batch that still has its rows as the lines of its source, which are quicker to hash."""

    @abstractmethod
    def take(self, indices: Rows) -> Lines:
        """Some of the lines. Any that are not yet split into cells stay so."""

    @abstractmethod
    def hashes(self) -> Hashes:
        """One for each line, over its bytes and the columns' names."""


class RawRow(dict[str, Any]):
    """A row's cells as text, with what else it takes to read them again: which are `literal`, `absent` or `whole`."""

    kinds: Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class BrokenRow:
    """A row whose cells could not be matched to the header.

    :param suggestion: the options that would most likely mend it, which `describe` tries out
    """

    row: int
    cells: Sequence[str]
    reason: str
    suggestion: Mapping[str, object] = field(default_factory=dict)

    @property
    def has_one_cell(self) -> bool:
        return sum(bool(cell.strip()) for cell in self.cells) == 1


@dataclass(frozen=True)
class Batch:
    """Some rows of a source.

    :param rows: each row's number, as a spreadsheet shows it
    :param part: the position of its part in the source
    :param named_values: for columns that both the rows and the part's name supply, what the name says
    :param deleted: the records that say only that their row is gone, or None if the source has no such records
    :param repeated_numbers: the columns in which one merged number stands in several rows
    """

    rows: Rows
    columns: Mapping[str, Cells]
    broken: Sequence[BrokenRow] = ()
    rules: FormatRules = FormatRules()
    part: int = 0
    named_values: Mapping[str, Cells] = field(default_factory=dict)
    deleted: Mask | None = None
    repeated_numbers: Sequence[str] = ()

    @property
    def size(self) -> int:
        return len(self.rows) + len(self.broken)

    def in_part(self, part: int) -> Self:
        """The same rows, numbered as those of one part of a source."""
        if not part:
            return self
        first = part * ROWS_PER_PART
        broken = [replace(each, row=first + each.row) for each in self.broken]
        return replace(self, rows=first + self.rows, broken=broken, part=part)

    def filter(self, keep: Mask) -> Self:
        return self if keep.all() else self.take(np.flatnonzero(keep))

    def take(self, indices: Rows) -> Self:
        columns: Mapping[str, Cells]
        if isinstance(self.columns, Lines):
            columns = self.columns.take(indices)
        else:
            columns = {name: cells.take(indices) for name, cells in self.columns.items()}
        return replace(
            self,
            rows=self.rows[indices],
            columns=columns,
            named_values={name: cells.take(indices) for name, cells in self.named_values.items()},
            deleted=None if self.deleted is None else self.deleted[indices],
        )

    def absent(self, name: str | None) -> Mask:
        """The rows that lack a field, as opposed to holding null in it. With no name, that is all of them."""
        absent = self.columns[name].absent if name and not isinstance(self.columns, Lines) else None
        return np.full(len(self.rows), name is None) if absent is None else absent

    def between(self, start: int, end: int | None) -> Self:
        """The rows from one number up to, and without, another."""
        limit = end or ROWS_PER_PART
        broken = [each for each in self.broken if start <= each.row < limit]
        return replace(self.filter((self.rows >= start) & (self.rows < limit)), broken=broken)

    def without_rows(self, rows: Collection[int]) -> Self:
        if not rows:
            return self
        unwanted = set(rows)
        broken = [each for each in self.broken if each.row not in unwanted]
        return replace(self.filter(~np.isin(self.rows, list(unwanted))), broken=broken)

    def first_cells(self) -> pa.Array:
        """The first cell of each row that is not empty, trimmed."""
        first = pa.nulls(len(self.rows), pa.string())
        for cells in self.columns.values():
            first = _filled(cells.text) if first.null_count == len(first) else pc.coalesce(first, _filled(cells.text))
            if not first.null_count:
                break
        return first

    def filled_cells(self) -> Rows:
        """How many cells of each row are not empty."""
        filled = [present(_filled(cells.text)) for cells in self.columns.values()]
        return np.asarray(np.sum(filled, axis=0, dtype=np.int64))

    def raw(self, indices: Sequence[int] | Rows) -> list[RawRow]:
        """Whole rows as the source gave them."""
        if not len(indices):
            return []
        chosen = pa.array(indices, pa.int64())
        taken = [cells.text.take(chosen).to_pylist() for cells in self.columns.values()]
        rows = zip(*taken, strict=True) if taken else [() for _ in indices]
        raws = [RawRow(zip(self.columns, row, strict=True)) for row in rows]
        literal = {name: cells.literal for name, cells in self.columns.items() if cells.literal is not None}
        absent = {name: cells.absent for name, cells in self.columns.items() if cells.absent is not None}
        whole = [name for name, cells in self.columns.items() if cells.json_strings]
        for raw, index in zip(raws, indices, strict=True):
            raw.kinds = {
                "literal": [name for name, flags in literal.items() if flags[index]],
                "absent": [name for name, flags in absent.items() if flags[index]],
                "whole": whole,
                "deleted": ["*"] if self.deleted is not None and self.deleted[index] else [],
            }
        return raws


@dataclass(frozen=True)
class ControlTotal:
    """One figure of a control row: the count of the rows, or the sum of a column."""

    figure: str
    declared: Decimal
    found: Decimal


@dataclass
class ReadContext:
    """One pass over a source: the names to look for, and what was noticed on the way.

    :param type_for: the type that a source's column goes into, or None if the load leaves it out
    :param column_for: the column that a source's name goes to, if any
    :param is_trial: only the names of the first batch are wanted, to see whether a part fits
    :param may_unwrap: a lone JSON object may be a wrapper around the records, and not a record itself
    :param ends_with_line_end: None unless the source is plain text, in which a cut does not show otherwise
    :param ends_with_total: whether it has a total of all its rows, or None if that is not known
    :param takes_doubted_rows: a person has said that the rows which only seem to be totals or footers are data
    :param title_rows: those above the header of the part in hand
    :param control_totals: by the part's name and the figure
    :param notes_on_cells: those of the notes that converting a cell has given rise to
    :param conventions: how columns write their numbers or dates, if an earlier pass has settled that
    """

    names: frozenset[str] = frozenset()
    type_for: Callable[[str], str | None] = lambda name: "text"
    column_for: Callable[[str], str | None] = lambda name: name
    is_trial: bool = False
    may_unwrap: bool = True
    encoding: str | None = None
    ends_with_line_end: bool | None = None
    ends_with_total: bool | None = None
    takes_doubted_rows: bool = False
    title_rows: Sequence[Sequence[str]] = ()
    control_totals: dict[tuple[str, str], ControlTotal] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    notes_on_cells: set[str] = field(default_factory=set)
    conventions: Mapping[str, str] = field(default_factory=dict)

    def score(self, names: Iterable[str]) -> int:
        """How many of the table's columns these name. With no table to go by, any names score 1."""
        given = set(map(normalise, names))
        return len(given.intersection(map(normalise, self.names))) if self.names else int(bool(given))

    def is_wanted(self, name: str) -> bool:
        return bool(self.names) and self.score([name]) > 0

    def take_names_from(self, other: ReadContext) -> None:
        """Look for the names of another table from now on."""
        self.names, self.type_for, self.column_for = other.names, other.type_for, other.column_for

    def resume_conventions(self, conventions: Mapping[str, str]) -> None:
        self.conventions = conventions

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def note_on_cells(self, text: str) -> None:
        self.notes_on_cells.add(text)
        self.note(text)


@dataclass(frozen=True)
class Source:
    """Something to load.

    :param read: starts from the top at each call
    :param parts: what each part is called. One that is the whole source needs no name.
    :param unwanted: ranges of versions that the source may hold though they were not asked for
    :param expected_hashes: those of some keys, of which the source should hold one
    :param moves_a_watermark: its versions are worth watching
    :param page_starts: the first row of each page that has come so far. Within one, no row is later than another.
    :param name_values: what the name of a lone file supplies, which holds even if it has no rows
    :param is_the_truth: its table is right if it equals it, as with a database, so its values are not watched
    :param prepare: is applied to the rows that must be checked, just before they are
    """

    name: str
    read: Callable[[ReadContext], Iterator[Batch]]
    parts: Sequence[str] = ("",)
    unwanted: Sequence[tuple[datetime, datetime]] = ()
    expected_hashes: Collection[int] = ()
    moves_a_watermark: bool = False
    page_starts: Sequence[int] = ()
    name_values: Mapping[str, str] = field(default_factory=dict)
    is_the_truth: bool = False
    prepare: Callable[[Batch, ReadContext], Batch] = lambda batch, context: batch

    def part_name(self, part: int) -> str:
        return f"{self.name}, {self.parts[part]}" if self.parts[part] else self.name

    def row_name(self, row: int) -> str:
        """A row as a message names it: `row 7`, or `sheet Leeds, row 7`."""
        part, number = divmod(abs(int(row)), ROWS_PER_PART)
        return f"{self.parts[part]}, row {number}" if self.parts[part] else f"row {number}"


def mask(condition: pa.Array) -> Mask:
    """An Arrow condition as a NumPy mask, in which null is false."""
    filled = condition.fill_null(False) if condition.null_count else condition
    return np.asarray(filled.to_numpy(zero_copy_only=False))


def matches(text: pa.Array, pattern: str) -> Mask:
    """Which values match a regular expression from start to end."""
    return mask(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def present(values: pa.Array) -> Mask:
    """Which values are not null."""
    return mask(values.is_valid()) if values.null_count else np.ones(len(values), bool)


def without(values: pa.Array, drop: Mask) -> pa.Array:
    """The values, with null where `drop` holds."""
    return pc.if_else(drop, None, values) if drop.any() else values


def _filled(text: pa.Array) -> pa.Array:
    trimmed = pc.utf8_trim_whitespace(text)
    return without(trimmed, mask(pc.equal(trimmed, "")))


def text_bytes(text: pa.Array) -> pa.Buffer:
    """The bytes of all values, end to end. One scan of these is far quicker than one for each value."""
    _, offsets, data = text.buffers()
    if data is None or not len(text):
        return pa.py_buffer(b"")
    bounds = np.frombuffer(offsets, np.int32)
    start, end = bounds.item(text.offset), bounds.item(text.offset + len(text))
    return data.slice(start, end - start)
