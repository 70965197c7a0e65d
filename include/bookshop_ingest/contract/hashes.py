"""A 64-bit hash for each row of some checked columns.

The ledger keeps these hashes, so the functions must never change. Equal values give equal hashes however the source
spelt them, and a null adds nothing.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bookshop_ingest.cells.batches import present, text_bytes, without
from bookshop_ingest.cells.column_types import INTEGER_TYPES, TIME_TYPES
from bookshop_ingest.contract.table import Column, Table

_Words = NDArray[np.uint64]

# Texts up to this long are hashed side by side, which pads them all to the longest.
_SHORT_BYTES = 127
_POSITIONS = np.arange(1, _SHORT_BYTES // 4 + 2, 2, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
_FAMILIES = {
    **dict.fromkeys(INTEGER_TYPES, "integer"),
    **dict.fromkeys(("text", "varchar", "isbn", "enum", "bpchar"), "text"),
    **{name: name for name in (*TIME_TYPES, "uuid", "numeric", "bool", "time")},
}


def key_label(table: Table) -> str | None:
    """The label under which the ledger keeps hashes of this table's keys, or None if they cannot be hashed."""
    hashed = _described([table.columns[name] for name in table.key])
    return hashed and f"key: {hashed}"


def period_label(table: Table, period: Sequence[str]) -> str | None:
    """The label under which the ledger keeps hashes of these periods, or None if they cannot be hashed."""
    hashed = _described([table.columns[name] for name in period])
    return hashed and f"period: {hashed}"


def _described(columns: Sequence[Column]) -> str | None:
    """A name for what is hashed, or None if PostgreSQL may take values for equal that have different hashes."""
    if not columns or any(column.type.name not in _FAMILIES or column.loose_collation for column in columns):
        return None
    return ", ".join(f"{column.name} {_FAMILIES[column.type.name]}" for column in columns)


def row_hashes(columns: Sequence[Column], values: Mapping[str, pa.Array], label: str = "") -> NDArray[np.int64]:
    """One hash for each row, over these columns.

    :param label: a text that counts as part of every row
    """
    total = np.full(len(values[columns[0].name]), _digest(label.encode()), np.uint64)
    for column in columns:
        cells = values[column.name]
        hashes = _mixed(_value_hashes(column, cells) ^ _salt(column.name))
        total += hashes * present(cells) if cells.null_count else hashes
    return _mixed(total).view(np.int64)


def _value_hashes(column: Column, cells: pa.Array) -> _Words:
    if pa.types.is_floating(cells.type):
        return np.asarray(cells.cast(pa.float64()).fill_null(0).to_numpy().view(np.uint64))
    if not pa.types.is_string(cells.type):
        numbers = cells.cast(pa.int32()) if pa.types.is_date32(cells.type) else cells
        return np.asarray(numbers.cast(pa.int64()).fill_null(0).to_numpy().view(np.uint64))
    text = cells.fill_null("") if cells.null_count else cells
    if column.type.name == "numeric":
        without_zeros = pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".")
        text = pc.ascii_ltrim(pc.if_else(pc.match_substring(text, "."), without_zeros, text), "0")
    return text_hashes(pc.ascii_rtrim(text, " ") if column.type.name == "bpchar" else text)


def text_hashes(text: pa.Array) -> _Words:
    lengths = pc.binary_length(text).to_numpy()
    is_long = lengths > _SHORT_BYTES
    short = without(text, is_long).fill_null("") if is_long.any() else text
    width = int(lengths[~is_long].max(initial=0)) // 8 + 1
    words = np.frombuffer(text_bytes(pc.ascii_rpad(short, 8 * width, "\0")), np.uint64).reshape(-1, width)
    # A word of padding adds nothing, so a text's hash does not depend on the others in its batch.
    hashes: _Words = np.einsum("ij->i", _mixed(words * _POSITIONS[:width]))
    if is_long.any():
        hashes[is_long] = [_digest(value) for value in text.filter(is_long).cast(pa.binary()).to_pylist()]
    return hashes


def _mixed(words: _Words) -> _Words:
    """Mix in place, as SplitMix64 does: each bit comes to depend on every bit of its word, and zero stays zero."""
    shifted = np.empty_like(words)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words ^= np.right_shift(words, np.uint64(shift), out=shifted)
        words *= np.uint64(factor)
    words ^= np.right_shift(words, np.uint64(31), out=shifted)
    return words


@lru_cache(maxsize=4096)
def _salt(name: str) -> np.uint64:
    return np.uint64(_digest(name.encode()))


def _digest(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])
