"""Hashing a load's rows as they pass: its keys and periods for its trace, and whole rows to tell a resend."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property

import numpy as np

from bookshop_ingest.cells.batches import Rows
from bookshop_ingest.cells.contents import Part
from bookshop_ingest.common.hash_index import Hashes
from bookshop_ingest.common.limits import ROWS_PER_PART
from bookshop_ingest.common.pipeline import Spool
from bookshop_ingest.contract.hashes import key_label, period_label, row_hashes
from bookshop_ingest.contract.mapping import ColumnPlan
from bookshop_ingest.contract.rows import CheckedRows
from bookshop_ingest.contract.table import Table
from bookshop_ingest.ledger import traces
from bookshop_ingest.planning.resends import LoadedParts, RowSummary
from bookshop_ingest.postgres.connection import Connection

_HASHES_TOGETHER = 250_000
_HASHES_COMPARED = 4_000_000


def in_chunks(batches: Iterable[Hashes]) -> Iterator[Hashes]:
    """Join small arrays of hashes into large ones."""
    waiting = list[Hashes]()
    for hashes in batches:
        waiting.append(hashes)
        if sum(map(len, waiting)) >= _HASHES_TOGETHER:
            yield np.concatenate(waiting)
            waiting = []
    if waiting:
        yield np.concatenate(waiting)


class PartSummaries:
    """A summary of the rows of each part of a file, by which it can be compared with the parts that were appended.

    :param left_out: the positions of the parts that are not read
    """

    def __init__(self, parts: Sequence[Part], left_out: Collection[int], appended: LoadedParts) -> None:
        self._parts, self._appended = parts, appended
        self.by_position = {position: RowSummary() for position in range(len(parts)) if position not in left_out}

    def add(self, plan: ColumnPlan, accepted: CheckedRows) -> None:
        # A file that was first loaded before an erasure must still be known when it comes again.
        sent = accepted.before_erasures or accepted
        if len(sent.rows):
            position = int(sent.rows[0]) // ROWS_PER_PART
            hashes = row_hashes(plan.columns, sent.values, self._parts[position].label)
            self.by_position[position].add(hashes, self._appended)

    def forget_digests(self) -> None:
        """Keep only the samples. A file with rejects has rows whose values are not known, so no digest covers it."""
        for summary in self.by_position.values():
            summary.forget_digest()


class Tracer(ExitStack):
    """Hashes the keys and the periods of a load's rows as they pass, and saves them as its trace."""

    def __init__(self, table: Table, plan: ColumnPlan) -> None:
        super().__init__()
        self._plan = plan
        self._key, self._period = ([table.columns[name] for name in names] for names in (plan.key, plan.period))
        self._key_label = key_label(table) if plan.key else None
        self._period_label = period_label(table, plan.period)
        self._keys = self.enter_context(Spool[tuple[Rows, Hashes]]())
        self._periods = self.enter_context(Spool[Hashes]())
        self._rejected_later: list[int] = []
        self._count = 0

    def observe(self, accepted: CheckedRows) -> dict[str, Hashes]:
        """Hash a batch's keys and periods, and return the hashes by their labels."""
        hashes = {}
        if self._key_label:
            hashes[self._key_label] = keys = row_hashes(self._key, accepted.values)
            self.add_keys(accepted.rows, keys)
        if self._period_label:
            hashes[self._period_label] = periods = row_hashes(self._period, accepted.values)
            self._periods.append(np.unique(periods))
        return hashes

    def add_keys(self, rows: Rows, hashes: Hashes) -> None:
        self._keys.append((rows, hashes))
        self._count += len(hashes)

    def forget(self, rows: Iterable[int]) -> None:
        """Leave these rows out of the trace, as PostgreSQL has rejected them."""
        self._rejected_later += rows

    @property
    def has_forgotten_rows(self) -> bool:
        return bool(self._rejected_later)

    @cached_property
    def may_repeat_a_key(self) -> bool:
        """Whether two rows may have the same key. Ask only once the whole source has been read.

        If no two hashes are alike, PostgreSQL is spared a pass over the stage.
        """
        if not self._key_label:
            return bool(self._plan.key)
        # They are compared a share at a time, which keeps memory flat.
        shares = self._count // _HASHES_COMPARED + 1
        for share in range(shares):
            some = (each[each % shares == share] if shares > 1 else each for each in self.key_hashes())
            hashes = np.sort(np.concatenate([np.empty(0, np.int64), *some]))
            if (hashes[1:] == hashes[:-1]).any():
                return True
        return False

    def key_hashes(self) -> Iterator[Hashes]:
        """The hashes of the keys of the good rows, in large arrays."""
        rejected = np.array(self._rejected_later, np.int64)
        return in_chunks(
            hashes[(rows > 0) & ~np.isin(rows, rejected)] if len(rejected) else hashes[rows > 0]
            for rows, hashes in self._keys
        )

    def period_hashes(self) -> Hashes:
        """The hash of each distinct period."""
        return np.unique(np.concatenate([np.empty(0, np.int64), *self._periods]))

    def save(self, connection: Connection, table_id: int, load_id: int) -> None:
        if self._key_label and self._count <= traces.MOST_HASHES:
            traces.save(connection, table_id, load_id, self._key_label, self.key_hashes())
        if self._period_label and len(self._periods):
            traces.save(connection, table_id, load_id, self._period_label, [self.period_hashes()])
