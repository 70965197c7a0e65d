"""Knowing an erased value or key again, by salted hashes alone."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bookshop_ingest.cells.batches import Mask, present
from bookshop_ingest.cells.column_types import TEXT_TYPES
from bookshop_ingest.contract.hashes import text_hashes
from bookshop_ingest.contract.table import Column, Table

# A hash starts with a few bits of a quick one, which spare most rows the slow one and are too few to give a value away.
_HINT_BITS = 24
_HINT_DIGITS = _HINT_BITS // 4
_STRING_WITHIN_JSON = re.compile(r'"((?:[^"\\]|\\.)*)"')
_NUMBER = re.compile(r"[-+]?[\d.,]+")


def as_value(column: Column, values: pa.Array) -> pa.Array:
    """Checked values as the text that is hashed, which is the same in any letter case."""
    return _folded(_as_text(column, values))


def as_key(columns: Sequence[Column], values: Mapping[str, pa.Array]) -> pa.Array:
    return pc.binary_join_element_wise(*(_as_text(column, values[column.name]) for column in columns), "\x1f")


def salted(texts: pa.Array, salt: str) -> list[str]:
    return [
        f"{hint:0{_HINT_DIGITS}x}{hashlib.sha256(f'{salt}{text}'.encode()).hexdigest()}"
        for hint, text in zip(_hints(texts, salt).tolist(), texts.to_pylist(), strict=True)
    ]


@dataclass(frozen=True)
class SaltedHashes:
    """The salted hashes of some values of one column, or of some keys."""

    salt: str
    hashes: frozenset[str]

    @cached_property
    def _known_hints(self) -> np.ndarray:
        return np.array([int(each[:_HINT_DIGITS], 16) for each in self.hashes], np.uint64)

    def include(self, texts: pa.Array) -> Mask:
        """Which of these texts have one of the hashes."""
        found = np.isin(_hints(texts, self.salt), self._known_hints) & present(texts)
        if found.any():
            found[found] = [each in self.hashes for each in salted(texts.filter(found), self.salt)]
        return np.asarray(found)


@dataclass(frozen=True)
class Erased:
    """All that has been erased from one table.

    :param values: by the column's name
    :param keys: by the names of the key's columns
    """

    values: Mapping[str, SaltedHashes]
    keys: Mapping[tuple[str, ...], SaltedHashes]

    @property
    def columns(self) -> Collection[str]:
        return {*self.values, *(name for key in self.keys for name in key)}

    def among(self, table: Table, values: Mapping[str, pa.Array], rows: int) -> Mask:
        """The checked rows that have an erased value or key."""
        found = np.zeros(rows, bool)
        for name in self.values.keys() & values.keys():
            found |= self.values[name].include(as_value(table.columns[name], values[name]))
        for key in (key for key in self.keys if values.keys() >= set(key)):
            found |= self.keys[key].include(as_key([table.columns[name] for name in key], values))
        return found

    def is_in_cells(self, cells: Iterable[str | None], *, are_in_place: bool) -> bool:
        """Whether a rejected row has an erased value anywhere.

        :param are_in_place: its cells lie under their columns, so an equal number elsewhere is another number
        """
        texts = [each for cell in cells if cell for each in (cell, *_STRING_WITHIN_JSON.findall(cell))]
        folded = _folded(
            pa.array([each for each in texts if not (are_in_place and _NUMBER.fullmatch(each))], pa.string())
        )
        return len(folded) > 0 and any(hashes.include(folded).any() for hashes in self.values.values())


def _as_text(column: Column, values: pa.Array) -> pa.Array:
    text = values.cast(pa.string())
    if column.type.name == "numeric":
        return pc.replace_substring_regex(text, r"^(-?)0*(\d+?)(?:\.0*|(\.\d*?)0*)?$", r"\1\2\3")
    is_blind_to_case = column.type.name == "citext" or column.loose_collation
    return _folded(text) if is_blind_to_case and column.type.name in TEXT_TYPES else text


def _folded(text: pa.Array) -> pa.Array:
    # By way of capitals, so that both forms of the Greek sigma are one.
    return pc.utf8_lower(pc.utf8_upper(pc.utf8_trim_whitespace(text)))


def _hints(texts: pa.Array, salt: str) -> np.ndarray:
    hashes = text_hashes(pc.binary_join_element_wise(texts.fill_null(""), salt[:8], ""))
    return np.asarray(hashes >> np.uint64(64 - _HINT_BITS))
