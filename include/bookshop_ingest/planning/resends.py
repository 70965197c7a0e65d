"""Telling whether rows have been appended before, from a few dozen row hashes for each part of each delivery.

A part's sample is its smallest hashes. Those are as good as a random draw, and two parts draw the same rows.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from bookshop_ingest.cells.contents import Part
from bookshop_ingest.common.hash_index import Hashes

_SAMPLE_SIZE = 32
# Among fewer rows than this, sharing most of them may well be chance.
_FEWEST_TO_COMPARE = 3
# Files that overlap by a day share the first rows of one and the last rows of the other.
_EDGE_ROWS = 4
_FEWEST_THAT_OVERLAP = 2


def _no_hashes() -> Hashes:
    return np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class LoadedPart:
    """A file, sheet or member that was appended.

    :param digest: of its bytes, and of the values that its name supplies
    :param row_digest: of its rows in any order, or None if it had rejects, whose values are not known
    :param sample: empty if it had no rows, or was loaded before samples were kept
    :param edges: the hashes of its first and last few rows
    :param was_left_out: it was skipped as a repeat
    """

    delivery_id: int
    name: str
    digest: str
    row_digest: int | None = None
    sample: Sequence[int] = ()
    was_left_out: bool = False
    edges: Sequence[int] = ()

    @classmethod
    def of(cls, delivery_id: int, part: Part, rows: RowSummary | None, *, was_left_out: bool) -> LoadedPart:
        """A part as the ledger is to have it. Only one that was appended has a summary of its rows."""
        if rows is None:
            return cls(delivery_id, part.name, part.digest, was_left_out=was_left_out)
        return cls(delivery_id, part.name, part.digest, rows.row_digest, rows.sample.tolist(), was_left_out, rows.edges)


@dataclass
class RowSummary:
    """A sample and a digest of one part's rows, gathered batch by batch.

    :param shared: those of its hashes that are in the sample or at the edges of a loaded part
    """

    sample: Hashes = field(default_factory=_no_hashes)
    shared: Hashes = field(default_factory=_no_hashes)
    row_digest: int | None = 0
    first: Hashes = field(default_factory=_no_hashes)
    last: Hashes = field(default_factory=_no_hashes)

    @property
    def edges(self) -> list[int]:
        return [int(each) for each in np.union1d(self.first, self.last)]

    def add(self, hashes: Hashes, loaded: LoadedParts) -> None:
        self.first = np.append(self.first, hashes[:_EDGE_ROWS])[:_EDGE_ROWS]
        self.last = np.append(self.last, hashes[-_EDGE_ROWS:])[-_EDGE_ROWS:]
        is_full = len(self.sample) == _SAMPLE_SIZE
        self.sample = np.union1d(self.sample, hashes[hashes < self.sample[-1]] if is_full else hashes)[:_SAMPLE_SIZE]
        self.shared = np.union1d(self.shared, loaded.sampled_among(hashes))
        if self.row_digest is not None:
            self.row_digest = int(np.append(hashes, self.row_digest).sum())

    def forget_digest(self) -> None:
        self.row_digest = None


@dataclass(frozen=True)
class Likeness:
    """A loaded part that a new one resembles.

    :param is_proven: a digest shows that all the rows are the same
    """

    part: LoadedPart
    is_proven: bool


class LoadedParts:
    """All the parts that were appended to one table, with their samples in one sorted array."""

    def __init__(self, parts: Iterable[LoadedPart] = ()) -> None:
        self._parts: list[LoadedPart] = []
        self._by_digest: dict[str | int | None, list[LoadedPart]] = defaultdict(list)
        self._hashes, self._owners = _no_hashes(), _no_hashes()
        self.left_out: set[tuple[int, str]] = set()
        self.add(parts)

    def add(self, parts: Iterable[LoadedPart]) -> None:
        hashes, owners = [_no_hashes()], [_no_hashes()]
        for part in parts:
            if part.was_left_out:
                self.left_out.add((part.delivery_id, part.digest))
                continue
            hashes.append(np.array([*{*part.sample, *part.edges}], np.int64))
            owners.append(np.full(len(hashes[-1]), len(self._parts)))
            self._parts.append(part)
            self._by_digest[part.digest].append(part)
            self._by_digest[part.row_digest].append(part)
        new_hashes = np.concatenate(hashes)
        order = new_hashes.argsort()
        places = self._hashes.searchsorted(new_hashes[order])
        self._hashes = np.insert(self._hashes, places, new_hashes[order])
        self._owners = np.insert(self._owners, places, np.concatenate(owners)[order])

    def sampled_among(self, hashes: Hashes) -> Hashes:
        """Those of these hashes that are in the sample of any loaded part."""
        if not len(self._hashes):
            return _no_hashes()
        return hashes.compress(self._hashes.take(self._hashes.searchsorted(hashes), mode="clip") == hashes)

    def like(self, digests: Iterable[str], rows: RowSummary) -> list[Likeness]:
        """The loaded parts that a new one may repeat. Those that it is proven to repeat come first."""
        if not len(rows.sample) and rows.row_digest is not None:
            return []  # A day with no sales repeats nothing.
        keys: list[str | int] = [*digests, *([] if rows.row_digest is None else [rows.row_digest])]
        same = dict.fromkeys(part for key in keys for part in self._by_digest.get(key, ()))
        similar = [
            part
            for part, _ in self._sharing(rows)
            if _share_most_rows(part.sample, int(np.isin(part.sample, rows.shared).sum()), rows.sample)
        ]
        return [Likeness(part, part in same) for part in dict.fromkeys([*same, *similar])]

    def overlapping(self, rows: RowSummary) -> list[LoadedPart]:
        """The loaded parts with which a new one is known to share a few rows."""
        return [part for part, shared in self._sharing(rows) if shared >= _FEWEST_THAT_OVERLAP]

    def _sharing(self, rows: RowSummary) -> list[tuple[LoadedPart, int]]:
        """Each loaded part that has any of these rows among its known hashes, with their count."""
        starts, ends = self._hashes.searchsorted(rows.shared), self._hashes.searchsorted(rows.shared, "right")
        owners = np.concatenate(
            [_no_hashes(), *(self._owners[start:end] for start, end in zip(starts, ends, strict=True))]
        )
        return [
            (self._parts[owner], int(count))
            for owner, count in zip(*np.unique(owners, return_counts=True), strict=True)
        ]


def _share_most_rows(theirs: Sequence[int], shared: int, own: Hashes) -> bool:
    """Whether the new part holds most of the loaded one's rows, or that holds most of the new one's.

    :param shared: how many rows of their sample the new part has
    """
    if min(len(theirs), len(own)) < _FEWEST_TO_COMPARE:
        return np.array_equal(theirs, own)
    # A full sample says nothing about rows whose hashes lie beyond it.
    comparable = own[own <= theirs[-1]] if len(theirs) == _SAMPLE_SIZE else own
    is_held = len(comparable) >= _FEWEST_TO_COMPARE and 2 * np.isin(comparable, theirs).sum() > len(comparable)
    return 2 * shared > len(theirs) or bool(is_held)
