"""A set of 64-bit hashes in which each has a rank."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bookshop_ingest.common.hash_index import Hashes

NO_RANK = -1


class RankedHashes:
    """Hashes in one sorted array. A hash that is added twice keeps its higher rank."""

    def __init__(self, ranked: Sequence[tuple[int, Hashes]] = ()) -> None:
        self.highest_rank = NO_RANK
        self._hashes, self._ranks = np.empty(0, np.int64), np.empty(0, np.int32)
        self.add(ranked)

    def add(self, ranked: Sequence[tuple[int, Hashes]]) -> None:
        """Add arrays of hashes, each with the rank that all of its hashes have."""
        if not ranked:
            return
        hashes = np.concatenate([some for _, some in ranked])
        ranks = np.concatenate([np.full(len(some), rank, np.int32) for rank, some in ranked])
        # Of equal hashes the one with the highest rank comes last, which is where a search finds it.
        order = np.lexsort((ranks, hashes))
        places = self._hashes.searchsorted(hashes[order], "right")
        self._hashes = np.insert(self._hashes, places, hashes[order])
        self._ranks = np.insert(self._ranks, places, ranks[order])
        self.highest_rank = max(self.highest_rank, *(rank for rank, _ in ranked))

    def ranks_of(self, hashes: Hashes) -> NDArray[np.int32]:
        """The rank of each of these hashes, which is `NO_RANK` for those that are not in the set."""
        if not len(self._hashes):
            return np.full(len(hashes), NO_RANK, np.int32)
        places = self._hashes.searchsorted(hashes, "right") - 1
        return np.where(self._hashes[places] == hashes, self._ranks[places], NO_RANK)
