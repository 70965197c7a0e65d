"""Guessing a column's type: one that holds its values unchanged, and is likely to hold those of later files too."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field

import pyarrow.compute as pc

from bookshop_ingest.cells.batches import Cells, Rows, matches, without
from bookshop_ingest.common.errors import Refusal, shown
from bookshop_ingest.contract.table import Column, ColumnType
from bookshop_ingest.contract.values.columns import Converters
from bookshop_ingest.contract.values.conventions import Reread

_ZONED = r".*\d:\d\d.*(Z|[+-]\d\d(:?\d\d)?|UTC|GMT)"
_TOO_FINE = r".*:\d\d[.,]\d{7}.*"
# Each type has its name in SQL, a pattern that every value must match, and a pattern that no value may match because
# the type would lose something of it, such as a leading zero. The types are tried in this order.
_CANDIDATES = {
    "int8": ("bigint", r"-?\d+", ""),
    "numeric": ("numeric", "", r"\+.*|\D*0\d.*|\D*[.,]\d*|.*\d[.,]|.*\d[eE][+-]?\d+"),
    "bool": ("boolean", "(?i:true|false|yes|no)", ""),
    "date": ("date", "", r"\d+|.*:.*"),
    "timestamptz": ("timestamptz", _ZONED, _TOO_FINE),
    "timestamp": ("timestamp", "", rf"\d+|{_ZONED}|{_TOO_FINE}"),
    "time": ("time", ".*:.*", _TOO_FINE),
    "uuid": ("uuid", "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", ""),
    "jsonb": ("jsonb", r"(?s)[\[{].*", ""),
}
_NAME_OF_A_CODE = re.compile(r"(^|_)(id|no|nr|num|number|ref|key|sku|ean|upc|gtin|isbn\d*|plz|account)$|code|zip|phone")
_SHORTEST_CODE, _LONGEST_NUMBER = 5, 9
# A type that fits all but this share of the values is still mentioned, as the misfits may be null markers or typos.
_MOST_MISFIT_SHARE = 0.02


@dataclass
class _Candidate:
    column: Column
    converters: Converters
    misfits: int = 0
    first_misfit: str = ""


@dataclass(frozen=True)
class Guess:
    """The type that is suggested for a column.

    :param remark: a comment to put beside the column in the table file
    :param conventions: the `decimal` and the `date_order` that its values have shown
    """

    sql: str
    remark: str = ""
    conventions: dict[str, str] = field(default_factory=dict)


class ColumnGuesser:
    """Observes a column batch by batch, and keeps track of the types that still fit its values."""

    def __init__(self, name: str, new_converters: Callable[[], Converters]) -> None:
        self._has_implied_decimals = name in (new_converters().options.implied_decimals or {})
        self._name, self._tidier = name, new_converters()
        self._candidates = {
            kind: _Candidate(
                Column(name, ColumnType(kind, -1, sql, sql), False, None, None, False, False), new_converters()
            )
            for kind, (sql, _, _) in _CANDIDATES.items()
        }
        self.filled = 0
        self._is_all_digits = self._is_typed_by_source = True
        self._lengths: set[int] = set()
        self._first_values: set[str] = set()

    def observe(self, cells: Cells, rows: Rows) -> None:
        cells = self._tidier.tidy(cells, self._name)
        values = cells.text.drop_null()
        if not len(values):
            return
        self.filled += len(values)
        # A number that the source stores as a number has no leading zero or plus sign to lose, however it is printed.
        written = values if cells.literal is None else without(cells.text, cells.literal).drop_null()
        self._is_typed_by_source &= not len(written)
        self._is_all_digits = self._is_all_digits and bool(matches(values, r"\d+").all())
        self._lengths.update(pc.utf8_length(values).unique().to_pylist() if self._is_all_digits else ())
        self._first_values.update(value.lower() for value in values[:100].to_pylist() if len(value) < 6)
        for kind, candidate in list(self._candidates.items()):
            _, required_pattern, lossy_pattern = _CANDIDATES[kind]
            is_plausible = (not required_pattern or matches(values, required_pattern).all()) and not (
                lossy_pattern and matches(written if kind == "numeric" else values, lossy_pattern).any()
            )
            if not (is_plausible and self._mostly_converts(candidate, cells, rows)):
                del self._candidates[kind]

    def _mostly_converts(self, candidate: _Candidate, cells: Cells, rows: Rows) -> bool:
        while True:
            try:
                problems = candidate.converters.convert(candidate.column, cells, rows).problems
            except Reread:
                continue  # The earlier values fit the new way of reading too, and that is all that matters here.
            except Refusal:
                return False
            for bad, _ in problems:
                candidate.first_misfit = candidate.first_misfit or cells.text[int(bad.argmax())].as_py()
                candidate.misfits += int(bad.sum())
            return candidate.misfits <= max(_MOST_MISFIT_SHARE * self.filled, self.filled >= 5)

    def guess(self) -> Guess:
        if self._has_implied_decimals:
            return Guess("numeric")
        if not self.filled:
            return Guess("text", "empty so far")
        is_named_as_code = bool(_NAME_OF_A_CODE.search(self._name.lower()))
        for kind, candidate in self._candidates.items():
            sql = candidate.column.type.sql
            # Whole numbers may have a fraction tomorrow, unless they are ids that the source has typed itself.
            if kind == "int8" and not (self._is_typed_by_source and is_named_as_code and "id" in self._name.lower()):
                continue
            if kind == "numeric" and self._is_shaped_like_a_code(is_named_as_code):
                return Guess("text", "shaped like a code; make it numeric if it is an amount")
            if kind == "bool" and self._first_values == {"no"}:  # A column of only "no" may hold Norway's code.
                continue
            if candidate.misfits:
                remedy = "correct that or list it in null_values="
                return Guess("text", f"{sql} but for {shown(candidate.first_misfit)}; {remedy}")
            if doubts := candidate.converters.doubts:
                return Guess("text", f"can be read two ways; make it {sql}, and pass {doubts[0].option}=")
            return Guess(sql, "; ".join(candidate.converters.context.notes), candidate.converters.shown)
        return Guess("text")

    def _is_shaped_like_a_code(self, is_named_as_code: bool) -> bool:
        if not self._is_all_digits:
            return is_named_as_code and not self._is_typed_by_source
        is_uniform = len(self._lengths) == 1 and min(self._lengths) >= _SHORTEST_CODE
        return is_named_as_code or is_uniform or max(self._lengths) > _LONGEST_NUMBER
