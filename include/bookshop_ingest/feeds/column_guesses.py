"""The type to suggest for a column: one that holds its values as they are, and those of tomorrow's file too."""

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
# For each type, its name in SQL, what all its values must look like, and what none may, as it would be lost.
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
# So few misfits are worth naming, as they may be markers or mistakes.
_FEW_MISFITS = 0.02


@dataclass
class _Candidate:
    column: Column
    converters: Converters
    misfits: int = 0
    first_misfit: str = ""


@dataclass(frozen=True)
class Guess:
    """:param conventions: the `decimal` and the `date_order` that its values have shown"""

    sql: str
    remark: str = ""
    conventions: dict[str, str] = field(default_factory=dict)


class ColumnGuesser:
    """Is shown a column batch by batch, and keeps the types that still hold it."""

    def __init__(self, name: str, new_converters: Callable[[], Converters]) -> None:
        self._name, self._tidier = name, new_converters()
        self._candidates = {
            kind: _Candidate(
                Column(name, ColumnType(kind, -1, sql, sql), False, None, None, False, False), new_converters()
            )
            for kind, (sql, _, _) in _CANDIDATES.items()
        }
        self.filled = 0
        self._is_all_digits = self._is_typed = True
        self._lengths: set[int] = set()
        self._first_values: set[str] = set()

    def observe(self, cells: Cells, rows: Rows) -> None:
        cells = self._tidier.tidy(cells, self._name)
        values = cells.text.drop_null()
        if not len(values):
            return
        self.filled += len(values)
        # How a source prints a value that it has typed itself is no part of the value.
        spelt = values if cells.literal is None else without(cells.text, cells.literal).drop_null()
        self._is_typed &= not len(spelt)
        self._is_all_digits = self._is_all_digits and bool(matches(values, r"\d+").all())
        self._lengths.update(pc.utf8_length(values).unique().to_pylist() if self._is_all_digits else ())
        self._first_values.update(value.lower() for value in values[:100].to_pylist() if len(value) < 6)
        for kind, candidate in list(self._candidates.items()):
            _, needed, lost = _CANDIDATES[kind]
            is_plausible = (not needed or matches(values, needed).all()) and not (
                lost and matches(spelt if kind == "numeric" else values, lost).any()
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
            return candidate.misfits <= max(_FEW_MISFITS * self.filled, self.filled >= 5)

    def guess(self) -> Guess:
        if not self.filled:
            return Guess("text", "empty so far")
        is_named_as_code = bool(_NAME_OF_A_CODE.search(self._name.lower()))
        for kind, candidate in self._candidates.items():
            sql = candidate.column.type.sql
            # Whole numbers may have a fraction tomorrow, unless they are ids that the source has typed itself.
            if kind == "int8" and not (self._is_typed and is_named_as_code and "id" in self._name.lower()):
                continue
            if kind == "numeric" and self._is_shaped_like_a_code(is_named_as_code):
                return Guess("text", "shaped like a code; make it numeric if it is an amount")
            if kind == "bool" and self._first_values == {"no"}:  # That is Norway, too.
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
            return is_named_as_code and not self._is_typed
        is_uniform = len(self._lengths) == 1 and min(self._lengths) >= _SHORTEST_CODE
        return is_named_as_code or is_uniform or max(self._lengths) > _LONGEST_NUMBER
