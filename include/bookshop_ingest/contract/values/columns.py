"""Choosing the function that converts a column's cells, by the column's type."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bookshop_ingest.cells.batches import Cells, FormatRules, ReadContext, Rows, Source, mask, text_bytes, without
from bookshop_ingest.cells.column_types import NUMBER_TYPES, TEXT_TYPES
from bookshop_ingest.common import limits
from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.common.options import Options
from bookshop_ingest.contract.table import Column, ColumnType
from bookshop_ingest.contract.values import documents, numbers, text, times
from bookshop_ingest.contract.values.conventions import Convention
from bookshop_ingest.contract.values.converted import Converted, Converter
from bookshop_ingest.contract.values.dates import ORDERS
from bookshop_ingest.contract.values.isbn import to_isbn

_INTEGERS = {"int2": pa.int16(), "int4": pa.int32(), "int8": pa.int64()}
_FLOATS = {"float4": pa.float32(), "float8": pa.float64()}
_TIMESTAMPS = {"timestamptz": times.INSTANT, "timestamp": times.WALL_CLOCK}
_KEEPS_SPACES = (*TEXT_TYPES, "json", "jsonb", "verbatim")
_TYPMOD_OFFSET = 4  # PostgreSQL adds this to a length or a precision in `atttypmod`.


@dataclass(frozen=True)
class Lessons:
    """What a source's cells have taught its converters, and so all by which one row bears on another or on the receipt.

    :param ways: the decimal marks and date orders that were not declared and are settled, by option and column
    """

    ways: Mapping[str, str] = field(default_factory=dict)
    notes: frozenset[str] = frozenset()

    def include(self, others: Lessons) -> bool:
        return others.ways.items() <= self.ways.items() and others.notes <= self.notes


@dataclass
class Converters:
    """A converter for each column of one load.

    What they learn of how a column writes its numbers or dates is kept when the source is read again.

    :param rules: the format rules of the batch that is being converted
    """

    source: Source
    options: Options
    context: ReadContext
    rules: FormatRules = field(default_factory=FormatRules)
    _converters: dict[str, Converter] = field(default_factory=dict)
    _conventions: list[Convention] = field(default_factory=list)

    def convert(self, column: Column, cells: Cells, rows: Rows) -> Converted:
        if column.name not in self._converters:
            converter = self._converter_for(column.name, column.type)
            places = (self.options.implied_decimals or {}).get(column.name)
            if places is not None and column.type.name in NUMBER_TYPES:
                reader = self._number_reader(column.name)
                converter = partial(numbers.with_implied_decimals, reader=reader, places=places, then=converter)
            self._converters[column.name] = converter
        return self._converters[column.name](cells, rows)

    def tidy(self, cells: Cells, name: str, kind: str = "text") -> Cells:
        """Remove NUL characters and padding from cells, and make null those that are empty or in `null_values=`.

        :param name: the column's name, for notes
        :param kind: the name of the column's type. Text and JSON keep their spaces, unless the format trims text.
        """
        values = cells.text
        content = np.frombuffer(text_bytes(values), np.uint8)
        lowest_byte = content.min(initial=0x7F)
        if lowest_byte == 0:
            self.context.note_on_cells(f"{name}: NUL characters were removed")
            values = pc.replace_substring(values, "\0", "")
        if self.rules.trims_text or kind not in _KEEPS_SPACES:
            if lowest_byte <= ord(" ") or content.max(initial=0) > 0x7F:
                values = pc.utf8_trim_whitespace(values)
            if pc.min(pc.binary_length(values)).as_py() == 0:
                values = without(values, mask(pc.equal(values, "")))
        may_have_formulas = self.rules.separator and lowest_byte <= ord('"') and (content == ord("=")).any()
        if may_have_formulas and mask(pc.starts_with(values, '="')).any():
            # Exporters write a code as ="00123" so that Excel does not take it for a number.
            values = pc.replace_substring_regex(values, r'^="([^"]*)"$', r"\1") if kind not in TEXT_TYPES else values
            values = without(values, mask(pc.is_in(values, pa.array(["", '=""']))))
        if self.options.null_values:
            markers = pa.array([marker.lower() for marker in self.options.null_values])
            values = without(values, mask(pc.is_in(pc.utf8_lower(values), markers)))
        return replace(cells, text=values)

    @property
    def doubts(self) -> list[Convention]:
        """The conventions of the columns whose values can still be read in two ways."""
        return [convention for convention in self._conventions if convention.doubt]

    def refuse_ambiguous_columns(self, *, at_end: bool) -> None:
        """Refuse a source with columns that can be read two ways, and name them all."""
        self._settle_decimals(at_end=at_end)
        doubtful = self.doubts
        if doubtful and (at_end or any(convention.is_overdue for convention in doubtful)):
            columns = ", ".join(convention.column for convention in doubtful)
            remedies = " and ".join(dict.fromkeys(f"{convention.option}=" for convention in doubtful))
            raise Refusal(
                f"{self.source.name}: {columns} can be read two ways; say which with {remedies}",
                *(str(convention.doubt) for convention in doubtful),
            )

    def _settle_decimals(self, *, at_end: bool) -> None:
        """Give each column whose numbers leave the decimal mark open the mark that the other columns agree on."""
        decimals = [convention for convention in self._conventions if convention.option == "decimal"]
        shown_elsewhere = {convention.way for convention in decimals if convention.is_shown}
        for convention in decimals:
            if convention.is_open and (at_end or convention.is_sampled):
                convention.settle(next(iter(shown_elsewhere)) if len(shown_elsewhere) == 1 else None)

    def _converter_for(self, name: str, kind: ColumnType) -> Converter:
        where: dict[str, Any] = {"context": self.context, "column": name, "source": self.source.name}
        precision = kind.modifier if kind.modifier >= 0 else 6
        match kind.name:
            case "array" if kind.element:
                element = self._converter_for(name, kind.element)
                return partial(documents.to_array, element=element, **where)
            case "json" | "jsonb":
                return partial(documents.to_json, **where)
            case "int2" | "int4" | "int8":
                return partial(numbers.to_integer, reader=self._number_reader(name), kind=_INTEGERS[kind.name])
            case "float4" | "float8":
                return partial(numbers.to_float, reader=self._number_reader(name), kind=_FLOATS[kind.name])
            case "numeric" | "money":
                whole, scale = (16, 2) if kind.name == "money" else _numeric_digits(kind.modifier)
                return partial(numbers.to_decimal, reader=self._number_reader(name), whole_digits=whole, scale=scale)
            case "date":
                return self._time_reader(name).to_date
            case "timestamp" | "timestamptz":
                return partial(self._time_reader(name).to_timestamp, kind=_TIMESTAMPS[kind.name], precision=precision)
            case "time":
                return partial(times.to_time, precision=precision, context=self.context, column=name)
            case "bool":
                return text.to_boolean
            case "uuid":
                return text.to_uuid
            case "isbn":
                return to_isbn
            case "enum":
                return partial(text.to_enum, labels=kind.labels)
            case "varchar" | "bpchar" if kind.modifier >= 0:
                return partial(text.to_text, length=kind.modifier - _TYPMOD_OFFSET)
            case _:
                return text.to_text

    def _number_reader(self, name: str) -> numbers.NumberReader:
        convention = self._new_convention(name, "decimal", [".", ","])
        return numbers.NumberReader(convention, self.context, self.source.name, lambda: self.rules)

    def _time_reader(self, name: str) -> times.TimeReader:
        convention = self._new_convention(name, "date_order", list(ORDERS))
        return times.TimeReader(convention, ZoneInfo(self.options.timezone), lambda: self.rules, self.context)

    def _new_convention(self, name: str, option: str, ways: list[str]) -> Convention:
        self._conventions.append(Convention(self.source, name, option, ways, getattr(self.options, option)))
        convention = self._conventions[-1]
        if not convention.declared and (way := self.context.conventions.get(f"{option} {name}")):
            convention.ways = [way]
        return convention

    @property
    def shown(self) -> dict[str, str]:
        """The `decimal` and `date_order` that the values have proved. Another file may need them declared."""
        return {each.option: each.way for each in self._conventions if each.is_shown}

    @property
    def settled(self) -> dict[str, str]:
        """Each column's settled decimal mark or date order, in the form that `ReadContext.conventions` takes."""
        return {f"{each.option} {each.column}": each.way for each in self._conventions if not each.is_open}

    @property
    def lessons(self) -> Lessons:
        learnt = [each for each in self._conventions if not (each.is_open or each.declared)]
        ways = {f"{each.option} {each.column}": each.way for each in learnt}
        return Lessons(ways, frozenset(self.context.notes_on_cells))


def _numeric_digits(modifier: int) -> tuple[int, int]:
    """The digits that a `numeric` holds before and after the point."""
    if modifier < 0:
        return limits.NUMBER_DIGITS, limits.NUMBER_DIGITS
    packed = modifier - _TYPMOD_OFFSET
    scale = ((packed & 0x7FF) ^ 1024) - 1024  # The scale is the low 11 bits, and may be negative.
    return (packed >> 16) - scale, scale
