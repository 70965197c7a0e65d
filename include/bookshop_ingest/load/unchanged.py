"""Sparing PostgreSQL the rows of a long list that its table is known to hold already.

Every row is still read and checked. Only then is it looked up among the hashes that the last list left, which hold
while the table's checksum does. So the table, the receipt and the rejects are the same with the cache as without it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack

import numpy as np
import pyarrow as pa

from bookshop_ingest.cells.batches import Mask
from bookshop_ingest.common.hash_set import Hashes, HashSet
from bookshop_ingest.common.limits import MIB
from bookshop_ingest.common.pipeline import Spool
from bookshop_ingest.contract.hashes import key_label, row_hashes
from bookshop_ingest.contract.mapping import ColumnPlan
from bookshop_ingest.contract.rows import CheckedRows
from bookshop_ingest.contract.table import Table
from bookshop_ingest.contract.values.conventions import Reread
from bookshop_ingest.ledger import row_cache
from bookshop_ingest.load.table_lock import LockedTable
from bookshop_ingest.load.tracing import in_chunks
from bookshop_ingest.postgres import comparing, scans, wire
from bookshop_ingest.postgres.catalogue import estimated_rows, has_changeable_checks
from bookshop_ingest.postgres.copying import copy_rows
from bookshop_ingest.postgres.identifiers import quote
from bookshop_ingest.postgres.scans import Checksum
from bookshop_ingest.postgres.stage import Stage, create_stage

# A smaller file loads sooner than a cache could be consulted.
SMALLEST_FILE = MIB // 4
# Their hashes take 32 MB. A longer list leaves no cache.
MOST_ROWS = 4_000_000


class CacheMisled(Reread):
    """Rows were left out that the stage needs after all."""


def suits(table: Table, plan: ColumnPlan) -> bool:
    """Whether a row that is written is sure to be stored just as it was checked."""
    is_plain = all(wire.is_native(column.type.name) for column in plan.columns) and not (plan.flags or plan.period)
    return is_plain and bool(plan.key and key_label(table)) and not (table.has_triggers or table.has_row_security)


class RowCache(ExitStack):
    """One load's use of its table's cache, and what it leaves there for the next."""

    def __init__(
        self, locked: LockedTable, plan: ColumnPlan, stop_if_cancelled: Callable[[], None], *, may_consult: bool
    ) -> None:
        super().__init__()
        table = locked.table
        self._may_consult, self._stop_if_cancelled = may_consult, stop_if_cancelled
        self._connection, self._table, self._table_id = locked.connection, table, locked.table_id
        self._values = [column for column in plan.columns if column.name not in plan.key]
        # Renaming an enum's label changes what rows say, and neither the rows nor their table.
        labels = (repr(column.type.labels) for column in plan.columns if column.type.labels)
        self._subject = " ".join([table.fingerprint, *(quote(column.name) for column in plan.columns), *labels])
        self._identity = [table.columns[name] for name in dict.fromkeys([*plan.key, plan.version]) if name]
        self._entry: row_cache.Entry | None = None
        self._known: HashSet | None = None
        # The table's checksum from before the load compared any row with it.
        self._before: Checksum | None = None
        self._hashes, self._count = self.enter_context(Spool[Hashes]()), 0
        self._left_out = self.enter_context(Spool[tuple[list[pa.Array], Mask]]())
        self._stage_of_left_out: str | None = None
        self.spared = 0

    def start_from_empty(self) -> None:
        self._before = Checksum(0, 0)

    def consult(self) -> None:
        self._entry = row_cache.entry(self._connection, self._table_id, self._subject) if self._may_consult else None
        if self._entry:
            self._before = scans.checksum(self._connection, self._table)
            if self._before == self._entry.checksum:
                self._known = HashSet(row_cache.hashes(self._connection, self._table_id))

    def without_known(self, accepted: CheckedRows, key_hashes: Hashes) -> CheckedRows:
        """Note a batch's rows, and return those that may differ from the table's."""
        is_row = accepted.rows > 0
        self._count += int(is_row.sum())
        if self._count > MOST_ROWS and not self._known:
            return accepted
        hashes = key_hashes + row_hashes(self._values, accepted.values) if self._values else key_hashes
        self._hashes.append(hashes[is_row])
        if not self._known or not (is_known := self._known.has(hashes) & is_row).any():
            return accepted
        self.spared += int(is_known.sum())
        self._left_out.append(([accepted.values[column.name] for column in self._identity], is_known))
        others = np.flatnonzero(~is_known)
        return CheckedRows(
            accepted.rows[others], {name: values.take(others) for name, values in accepted.values.items()}
        )

    def confirm(self, columns: Sequence[str], *, may_repeat_a_key: bool) -> None:
        """See that no row was wrongly left out. Call this once all is staged, before any is compared with the table.

        :param columns: those that the list turned out to have
        """
        if self.spared and self._entry and (may_repeat_a_key or list(columns) != list(self._entry.columns)):
            raise CacheMisled
        if may_repeat_a_key:
            self._before = None
        elif not self._before and self._is_most_of(estimated_rows(self._connection, self._table)):
            self._before = scans.checksum(self._connection, self._table)

    def has_every_stored_key(self, stage: Stage) -> bool:
        """Whether counting proves that the list lacks no row of the table's."""
        if not (self.spared and self._before):
            return False
        return self.spared + comparing.count_stored_keys(stage) == self._before.rows

    def with_all_keys(self, stage: Stage) -> Stage:
        """The stage as it would be without the cache, though with only the keys and the versions."""
        if not self.spared:
            return stage
        names = [column.name for column in self._identity]
        if not self._stage_of_left_out:
            self._stage_of_left_out = create_stage(self._connection, "left out", self._identity, [])
            copy_rows(self._connection, self._stage_of_left_out, names, self._encoded_keys(), self._stop_if_cancelled)
        return stage.with_keys_of(self._stage_of_left_out, self._identity)

    def save(self, columns: Sequence[str], overwritten: Checksum | None, own_rows: int) -> None:
        """The table's new checksum is reckoned and not read, so that an edit during the load makes the cache void.

        :param overwritten: the checksum of the rows that the load has updated or deleted, as they were.
            It is None if some of the list's rows are not in the table.
        """
        row_cache.drop(self._connection, self._table_id)
        if not (self._before and overwritten and self._is_most_of(self._before.rows)):
            return
        if not has_changeable_checks(self._connection, self._table):
            place = self._connection, self._table_id, self._subject, columns
            row_cache.add(*place, in_chunks(self._hashes), untouched=self._before - overwritten, own_rows=own_rows)

    def _is_most_of(self, stored_rows: int) -> bool:
        """A few changes to a large table are not worth a scan of it."""
        return stored_rows <= 2 * self._count <= 2 * MOST_ROWS

    def _encoded_keys(self) -> Iterator[pa.Buffer]:
        kinds = [column.type.name for column in self._identity]
        for columns, is_left_out in self._left_out:
            yield wire.encode([(kind, each.filter(is_left_out)) for kind, each in zip(kinds, columns, strict=True)])
