"""Knowing a value or a key again by a salted hash alone."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bookshop_ingest.cells.batches import Mask, present
from bookshop_ingest.cells.column_types import TEXT_TYPES
from bookshop_ingest.contract.hashes import text_hashes
from bookshop_ingest.contract.table import Column

# A hash starts with a few bits of a quick one, which spare most rows the slow one and are too few to give a value away.
_HINT_BITS = 24
_HINT_DIGITS = _HINT_BITS // 4


def as_value(column: Column, values: pa.Array) -> pa.Array:
    """Checked values as the text that is hashed, which is the same in any letter case."""
    return folded(_as_text(column, values))


def as_key(columns: Sequence[Column], values: Mapping[str, pa.Array]) -> pa.Array:
    return joined(*(_as_text(column, values[column.name]) for column in columns))


def joined(*texts: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*texts, "\x1f")


def folded(text: pa.Array) -> pa.Array:
    # By way of capitals, so that both forms of the Greek sigma are one.
    return pc.utf8_lower(pc.utf8_upper(pc.utf8_trim_whitespace(text)))


def salted(texts: pa.Array, salt: str) -> list[str]:
    return [
        f"{hint:0{_HINT_DIGITS}x}{hashlib.sha256(f'{salt}{text}'.encode()).hexdigest()}"
        for hint, text in zip(_hints(texts, salt).tolist(), texts.to_pylist(), strict=True)
    ]


@dataclass(frozen=True)
class SaltedHashes:
    """The salted hashes of some values, or of some keys."""

    by_salt: Mapping[str, frozenset[str]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.by_salt)

    def plus(self, salt: str, hashes: Iterable[str]) -> SaltedHashes:
        both = self.by_salt.get(salt, frozenset()).union(hashes)
        return SaltedHashes({**self.by_salt, salt: both}) if both else self

    def include(self, texts: pa.Array) -> Mask:
        """Which of these texts have one of the hashes."""
        found = np.zeros(len(texts), bool)
        for salt, hashes in self.by_salt.items() if len(texts) else ():
            likely = np.isin(_hints(texts, salt), self._hints[salt]) & present(texts)
            if likely.any():
                found[likely] |= np.array([each in hashes for each in salted(texts.filter(likely), salt)])
        return found

    @cached_property
    def _hints(self) -> dict[str, np.ndarray]:
        return {
            salt: np.array([int(each[:_HINT_DIGITS], 16) for each in hashes], np.uint64)
            for salt, hashes in self.by_salt.items()
        }


def _as_text(column: Column, values: pa.Array) -> pa.Array:
    text = values.cast(pa.string())
    if column.type.name == "numeric":
        return pc.replace_substring_regex(text, r"^(-?)0*(\d+?)(?:\.0*|(\.\d*?)0*)?$", r"\1\2\3")
    is_blind_to_case = column.type.name == "citext" or column.loose_collation
    return folded(text) if is_blind_to_case and column.type.name in TEXT_TYPES else text


def _hints(texts: pa.Array, salt: str) -> np.ndarray:
    hashes = text_hashes(pc.binary_join_element_wise(texts.fill_null(""), salt[:8], ""))
    return np.asarray(hashes >> np.uint64(64 - _HINT_BITS))
