"""Telling, in flat memory, that no key comes twice. That spares PostgreSQL a pass over the stage."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bookshop_ingest.cells.batches import text_bytes
from bookshop_ingest.cells.column_types import INTEGER_TYPES, TIME_TYPES
from bookshop_ingest.common.pipeline import Spool
from bookshop_ingest.contract.table import Column

_BUCKET_BITS = 4
_HASHED_BYTES = 256
_ODD = np.uint64(0x9E3779B97F4A7C15)
_BOUNDS = np.arange(1, 2**_BUCKET_BITS, dtype=np.uint64) << np.uint64(64 - _BUCKET_BITS)
# For these, equal values have equal spellings.
_EXACT_TYPES = ("text", "varchar", "isbn", "enum", "uuid", *INTEGER_TYPES, *TIME_TYPES)


def can_hash(key: Iterable[Column]) -> bool:
    return all(column.type.name in _EXACT_TYPES and not column.loose_collation for column in key)


def _text_hashes(text: pa.Array) -> np.ndarray:
    """Equal texts get equal numbers. So may a few others, which costs only PostgreSQL's own look at the stage."""
    content = text.fill_null("") if text.null_count else text
    longest = pc.max(pc.binary_length(content)).as_py()
    if longest > _HASHED_BYTES:
        content, longest = pc.binary_slice(content.cast(pa.binary()), 0, _HASHED_BYTES).view(pa.string()), _HASHED_BYTES
    words = longest // 8 + 1
    padded = np.frombuffer(text_bytes(pc.ascii_rpad(content, 8 * words, "\0")), np.uint64).reshape(-1, words)
    # A word of padding adds nothing, so a text's number does not depend on the others in its batch.
    mixed: np.ndarray = padded * (np.arange(1, 2 * words, 2, dtype=np.uint64) * _ODD)
    mixed ^= mixed >> np.uint64(32)
    return np.asarray((mixed * _ODD).sum(axis=1, dtype=np.uint64))


class KeyHashes(ExitStack):
    """The hashes of a load's keys, on disk in buckets that are compared one at a time."""

    def __init__(self) -> None:
        super().__init__()
        self._buckets = [self.enter_context(Spool[np.ndarray](in_memory=65_536)) for _ in range(2**_BUCKET_BITS)]

    def add(self, key: Sequence[pa.Array]) -> None:
        hashes = np.zeros(len(key[0]), np.uint64)
        for column in key:
            if pa.types.is_string(column.type):
                numbers = _text_hashes(column)
            else:
                numbers = column.to_numpy(zero_copy_only=False).astype(np.int64)
            hashes = (hashes ^ numbers.view(np.uint64)) * _ODD
            hashes ^= hashes >> np.uint64(29)
        hashes.sort()
        for bucket, part in zip(self._buckets, np.split(hashes, hashes.searchsorted(_BOUNDS)), strict=True):
            if len(part):
                bucket.append(part)

    def may_repeat(self) -> bool:
        for bucket in self._buckets:
            hashes = np.sort(np.concatenate([np.empty(0, np.uint64), *bucket]))
            if (hashes[1:] == hashes[:-1]).any():
                return True
        return False
