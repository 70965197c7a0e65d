"""Telling, in flat memory, that no key comes twice. That spares PostgreSQL a pass over the stage."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import ExitStack

import numpy as np
import pyarrow as pa

from bookshop_ingest.contract.table import Column
from bookshop_ingest.pipeline import Spool

_BUCKET_BITS = 4
_BOUNDS = np.arange(1, 2**_BUCKET_BITS, dtype=np.uint64) << np.uint64(64 - _BUCKET_BITS)
# For these, equal values have equal spellings.
_EXACT_TYPES = ("text", "varchar", "isbn", "enum", "int2", "int4", "int8", "date", "timestamp", "timestamptz", "uuid")


def can_hash(key: Iterable[Column]) -> bool:
    return all(column.type.name in _EXACT_TYPES and not column.loose_collation for column in key)


class KeyHashes(ExitStack):
    """The hashes of a load's keys, on disk in buckets that are compared one at a time."""

    def __init__(self) -> None:
        super().__init__()
        self._buckets = [self.enter_context(Spool[np.ndarray](in_memory=65_536)) for _ in range(2**_BUCKET_BITS)]

    def add(self, key: Sequence[pa.Array]) -> None:
        hashes = np.zeros(len(key[0]), np.uint64)
        for column in key:
            if pa.types.is_string(column.type):
                numbers = np.fromiter(map(hash, column.to_numpy(zero_copy_only=False)), np.int64, len(column))
            else:
                numbers = column.to_numpy(zero_copy_only=False).astype(np.int64)
            hashes = (hashes ^ numbers.view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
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
