"""A set of millions of 64-bit hashes, in which a whole array is looked up at once."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.int64]

_FEWEST_FOR_SLOTS = 20_000


class HashSet:
    """A hash lies in the slot that some of its bits name. Those that find theirs taken go to the next level.

    That takes about two reads for each lookup, where a search of a sorted array takes twenty.
    """

    def __init__(self, hashes: Hashes) -> None:
        self._levels: list[Hashes] = []
        while len(hashes) > _FEWEST_FOR_SLOTS and len(self._levels) < 5:
            # An unused slot holds a hash that is in the set, so that it matches nothing that is not.
            slots = np.full(1 << len(hashes).bit_length(), hashes[0])
            places = _places(hashes, len(self._levels), slots)
            slots[places] = hashes
            self._levels.append(slots)
            hashes = hashes[slots.take(places) != hashes]
        self._rest = np.sort(hashes)

    def has(self, hashes: Hashes) -> NDArray[np.bool_]:
        found, unsettled = np.ones(len(hashes), bool), np.arange(len(hashes))
        for level, slots in enumerate(self._levels):
            differs = np.flatnonzero(slots.take(_places(hashes, level, slots)) != hashes)
            hashes, unsettled = hashes[differs], unsettled[differs]
        found[unsettled] = self._rest.searchsorted(hashes) < self._rest.searchsorted(hashes, "right")
        return found


def _places(hashes: Hashes, level: int, slots: Hashes) -> Hashes:
    return (hashes >> 10 * level) & (len(slots) - 1)
