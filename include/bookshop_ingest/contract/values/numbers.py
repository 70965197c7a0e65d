"""Integers, decimals and floats."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bookshop_ingest.cells.batches import Cells, FormatRules, Mask, ReadContext, Rows, mask, matches, present, without
from bookshop_ingest.cells.currencies import CURRENCY, SYMBOLS
from bookshop_ingest.common import limits
from bookshop_ingest.common.errors import Refusal, shown
from bookshop_ingest.contract.values.conventions import Convention
from bookshop_ingest.contract.values.converted import (
    ROUNDED_BY_EXCEL,
    BadValue,
    Converted,
    Converter,
    convert_each_distinct,
)

# A spreadsheet shortens a whole number to an exponent only once it has more digits than this.
_SHORTEST_ROUNDED = 7
_SPACES = " '’\u00a0\u202f\u2009"
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,6})?", re.ASCII)
_EXPONENT = r"(?:[eE][+-]?\d+)?"
_PATTERNS = {
    mark: rf"[+-]?(?:\d*|[1-9]\d{{0,2}}(?:[{group}{_SPACES}]\d{{3}})+)(?:[{mark}]\d*)?{_EXPONENT}"
    for mark, group in ((".", ","), (",", "."))
}


@dataclass
class NumberReader:
    """Rewrites one column's numbers without thousands separators, and with a point for the decimal mark."""

    convention: Convention
    context: ReadContext
    source: str
    rules: Callable[[], FormatRules]
    symbols: set[str] = field(default_factory=set)

    def plain(self, cells: Cells, rows: Rows) -> Converted:
        """Each number in the form `-1234.5`. One that the source stored as a number is left as it is."""
        written = cells.text if cells.literal is None else without(cells.text, cells.literal)
        if written.null_count == len(written):
            return Converted(cells.text)
        has_digit = mask(pc.match_substring_regex(written, r"\d"))
        has_symbols = bool((has_digit & ~matches(written, r"-?[\d.,]*")).any())
        if has_symbols:
            written = self._without_symbols(written)
        has_comma, has_point = (mask(pc.match_substring(written, mark)) for mark in ",.")
        marked = (has_comma | has_point) & has_digit

        way = self.convention.way
        fits = {way: matches(written, _PATTERNS[way])}
        other = "," if way == "." else "."
        needs_other = self.convention.is_open or (marked & ~fits[way]).any()
        fits[other] = matches(written, _PATTERNS[other]) if needs_other else np.zeros(len(rows), bool)
        # JSON and comma-separated files seldom use a decimal comma, so there `1.250` is read with a decimal point by
        # default. In any other file it is ambiguous.
        defaults = ~has_comma & (self.rules().separator == "," or not self.rules().has_header)
        self.convention.observe(written, rows, {mark: fit & marked for mark, fit in fits.items()}, defaults=defaults)

        way = self.convention.way
        if has_symbols:
            written = pc.replace_substring_regex(written, f"[{_SPACES}]", "")
        if (has_comma if way == "." else has_point).any():
            written = pc.replace_substring(written, "," if way == "." else ".", "")
        if way == ",":
            written = pc.replace_substring(written, ",", ".")
        bad = present(written) & ~fits[way]
        return Converted(pc.coalesce(written, cells.text)).rejecting(bad, "is not a number")

    def _without_symbols(self, text: pa.Array) -> pa.Array:
        """Remove currency symbols, and write negatives such as `(5)`, `5-` and `'-5` as `-5`."""
        text = pc.replace_substring(text, "−", "-")
        text = pc.replace_substring_regex(text, r"^'([+-])", r"\1")
        text = pc.replace_substring_regex(text, r"^([^+\-()]*\d[^+\-()]*?)\s*-$", r"-\1")
        text = pc.replace_substring_regex(text, rf"^({CURRENCY}?)\s*\(([^+\-()]+)\)$", r"-\1\2")
        bare = text
        for pattern in (rf"^([+-]?)\s*{CURRENCY}[\s\x{{a0}}]*([\d.,-])", rf"(\d)[\s\x{{a0}}\x{{202f}}]*{CURRENCY}()$"):
            bare = pc.replace_substring_regex(bare, pattern, r"\1\2")
        with_currency = text.filter(mask(pc.not_equal(bare, text)))
        self.symbols.update(
            pc.extract_regex(with_currency, f"(?P<symbol>{CURRENCY})").field("symbol").unique().to_pylist()
        )
        if len({SYMBOLS.get(symbol, symbol) for symbol in self.symbols}) > 1:
            raise Refusal(
                f"{self.source}, {self.convention.column} mixes currencies; "
                "ask for plain numbers, with the currency in a column of its own"
            )
        for symbol in sorted(self.symbols):
            self.context.note_on_cells(f"{self.convention.column}: the symbol {symbol} was left out")
        return bare


def with_implied_decimals(cells: Cells, rows: Rows, *, reader: NumberReader, places: int, then: Converter) -> Converted:
    """Put a decimal point before each number's last digits, and have `then` convert the result."""
    if (is_marked := matches(cells.text, r"\D*\d*[.,]\d.*")).any():
        index, column = int(is_marked.argmax()), reader.convention.column
        raise Refusal(
            f"{reader.source}: {column} has a decimal mark, though implied_decimals= says that it has none; "
            f"ask for the file again, or take {column} out of implied_decimals=",
            f"It has {shown(cells.text[index].as_py())}",
        )
    plain = reader.plain(cells, rows)
    plain = plain.rejecting(_not_matching(plain.values, r"[+-]?\d+"), "is not a number of plain digits")
    text = plain.values
    if places:
        text = pc.replace_substring_regex(text, r"^\+?(-?)", r"\1" + "0" * (places + 1), max_replacements=1)
        text = pc.replace_substring_regex(text, rf"^(-?)0*(\d+)(\d{{{places}}})$", r"\1\2.\3")
    converted = then(Cells(text, literal=present(text)), rows)
    return Converted(converted.values, [*plain.problems, *converted.problems])


def to_decimal(cells: Cells, rows: Rows, *, reader: NumberReader, whole_digits: int, scale: int) -> Converted:
    """Convert numbers to text of the form `-12.5`, with at most these digits before and after the point."""
    fraction = rf"(?:\.\d{{1,{min(scale, 100)}}})?" if scale > 0 else ""
    whole = rf"\d{{1,{min(whole_digits, 100)}}}" if whole_digits > 0 else "0"
    # For an unusual type such as numeric(5,-2), "$." matches nothing, so that Python checks every value.
    exact = f"-?{whole}{fraction}" if scale >= 0 and whole_digits >= 0 else "$."

    convention = reader.convention
    if convention.way == "." and not _not_matching(cells.text, exact).any():
        cannot_inform_convention = not convention.is_open or not fraction
        if cannot_inform_convention or (cells.literal is not None and (cells.literal == present(cells.text)).all()):
            return Converted(cells.text)

    plain = reader.plain(cells, rows)
    text = plain.values
    if (irregular := _not_matching(text, exact)).any() and not fraction:
        text = pc.replace_substring_regex(text, r"^(-?\d+)\.0*$", r"\1")
        irregular = _not_matching(text, exact)
    if not irregular.any():
        return Converted(text, plain.problems)
    rest = convert_each_distinct(
        without(text, ~irregular), lambda value: _exact_decimal(value, whole_digits, scale), pa.string()
    )
    return Converted(pc.if_else(irregular, rest.values, text), [*plain.problems, *rest.problems])


def _not_matching(text: pa.Array, pattern: str) -> Mask:
    return present(text) & ~matches(text, pattern)


def _exact_decimal(text: str, whole_digits: int, scale: int) -> str:
    if not _NUMBER.fullmatch(text):
        raise BadValue("is not a number")
    number = Decimal(text)
    if not number:
        return "0"
    if number.adjusted() >= whole_digits:
        raise BadValue("is too large for the column")
    sign, digits, exponent = number.as_tuple()
    if scale <= 0 and int(exponent) > 0 and number.adjusted() >= _SHORTEST_ROUNDED:
        raise BadValue(ROUNDED_BY_EXCEL)
    significant = "".join(map(str, digits)).rstrip("0")
    places = -int(exponent) - (len(digits) - len(significant))
    if places > scale:
        raise BadValue(f"has more than {scale} decimal places" if scale else "is not a whole number")
    return f"{Decimal((sign, digits[: len(significant)], -places)):f}"


def to_integer(cells: Cells, rows: Rows, *, reader: NumberReader, kind: pa.DataType) -> Converted:
    largest = 2 ** (kind.bit_width - 1)
    digits = len(str(largest))
    text = cells.text
    if pc.all(pc.ascii_is_decimal(text)).as_py() and pc.max(pc.binary_length(text)).as_py() < digits:
        return Converted(text.cast(kind))
    converted = to_decimal(cells, rows, reader=reader, whole_digits=digits, scale=0)
    wide = converted.values.cast(pa.decimal128(20, 0))
    outside = mask(pc.greater_equal(wide, Decimal(largest))) | mask(pc.less(wide, Decimal(-largest)))
    converted = converted.rejecting(outside, "is too large for the column")
    return Converted(converted.values.cast(kind), converted.problems)


def to_float(cells: Cells, rows: Rows, *, reader: NumberReader, kind: pa.DataType) -> Converted:
    digits = limits.NUMBER_DIGITS
    converted = to_decimal(cells, rows, reader=reader, whole_digits=digits, scale=digits)
    text = converted.values
    values = text.cast(kind)
    # A float holds a value exactly enough if it prints as that value, which is always so for one of few digits.
    always_held = 15 if kind == pa.float64() else 6
    printed = values.cast(pa.string())
    lost = mask(pc.greater(pc.binary_length(text), always_held)) & mask(pc.not_equal(text, printed))
    for index in np.flatnonzero(lost).tolist():
        given, stored = Decimal(text[index].as_py()), values[index].as_py()
        lost[index] = given not in (Decimal(printed[index].as_py()), Decimal(f"{stored:.17g}"), Decimal(stored))
    return Converted(values, converted.problems).rejecting(lost, "has more digits than a float holds; use numeric")
