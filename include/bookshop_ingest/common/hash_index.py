"""Millions of 64-bit hashes, among which a whole array is looked up at once."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.int64]
Positions = NDArray[np.int32]

NOT_FOUND = -1
_FEWEST_FOR_SLOTS = 20_000


class HashIndex:
    """A hash's position lies in the slot that some of its bits name. Those that find theirs taken go to the next level.

    That takes about three reads for each lookup, where a search of a sorted array takes twenty.
    """

    def __init__(self, hashes: Hashes) -> None:
        self._hashes = hashes
        self._levels: list[Positions] = []
        positions = np.arange(len(hashes), dtype=np.int32)
        while len(hashes) > _FEWEST_FOR_SLOTS and len(self._levels) < 5:
            # An unused slot holds the position of another hash, so that it matches nothing that is not in the index.
            slots = np.zeros(2 << len(hashes).bit_length(), np.int32)
            places = _places(hashes, len(self._levels), slots)
            slots[places] = positions
            self._levels.append(slots)
            displaced = np.flatnonzero(slots.take(places) != positions)
            hashes, positions = hashes[displaced], positions[displaced]
        order = np.argsort(hashes)
        self._rest, self._positions_of_rest = hashes[order], positions[order]

    def positions_of(self, hashes: Hashes) -> Positions:
        """Where each of these hashes stands among those of the index, or `NOT_FOUND`."""
        found, unsettled = np.empty(len(hashes), np.int32), np.arange(len(hashes))
        for level, slots in enumerate(self._levels):
            found[unsettled] = candidates = slots.take(_places(hashes, level, slots))
            differs = np.flatnonzero(self._hashes.take(candidates) != hashes)
            hashes, unsettled = hashes[differs], unsettled[differs]
        found[unsettled] = NOT_FOUND
        first = self._rest.searchsorted(hashes)
        is_in_rest = first < self._rest.searchsorted(hashes, "right")
        found[unsettled[is_in_rest]] = self._positions_of_rest[first[is_in_rest]]
        return found


def _places(hashes: Hashes, level: int, slots: Positions) -> Hashes:
    return (hashes >> 10 * level) & (len(slots) - 1)
