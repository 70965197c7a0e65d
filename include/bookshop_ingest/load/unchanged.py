"""Sparing a long list the checks, and PostgreSQL the rows, of the lines that its table is known to hold already.

The last list left the hashes of its lines, which hold while the table's checksum does. So the table, the receipt and
the rejects are the same with the cache as without it.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np

from bookshop_ingest import contract
from bookshop_ingest.cells.contents import digest_of
from bookshop_ingest.common.hash_index import Hashes, HashIndex
from bookshop_ingest.common.limits import MIB
from bookshop_ingest.common.options import Options
from bookshop_ingest.common.pipeline import Spool
from bookshop_ingest.contract.hashes import key_label
from bookshop_ingest.contract.known_lines import KnownLines, KnownRows
from bookshop_ingest.contract.mapping import ColumnPlan
from bookshop_ingest.contract.rows import CheckedRows
from bookshop_ingest.contract.table import Table
from bookshop_ingest.contract.values.columns import Lessons
from bookshop_ingest.contract.values.conventions import Reread
from bookshop_ingest.contract.verbatim import VERBATIM
from bookshop_ingest.ledger import row_cache
from bookshop_ingest.load.table_lock import LockedTable
from bookshop_ingest.load.tracing import in_chunks
from bookshop_ingest.postgres import comparing, scans, wire
from bookshop_ingest.postgres.catalogue import estimated_rows, has_changeable_checks
from bookshop_ingest.postgres.scans import Checksum
from bookshop_ingest.postgres.stage import Stage
from bookshop_ingest.postgres.stored_keys import keys_other_than

# A smaller file, or a mirrored table of fewer rows, loads sooner than a cache could be consulted.
SMALLEST_FILE = MIB // 4
FEWEST_ROWS = 5_000
# Their hashes take 64 MB. A longer list leaves no cache.
MOST_ROWS = 4_000_000


class CacheMisled(Reread):
    """Rows were left out that the stage needs after all."""


def suits(table: Table, plan: ColumnPlan) -> bool:
    """Whether a line that is written is sure to be stored in the same way each time."""
    kinds = [column.type.name for column in plan.columns]
    is_plain = all(wire.is_native(kind) or kind == VERBATIM for kind in kinds) and not (plan.flags or plan.period)
    return is_plain and bool(plan.key and key_label(table)) and not (table.has_triggers or table.has_row_security)


class RowCache(ExitStack):
    """One load's use of its table's cache, and what it leaves there for the next."""

    def __init__(self, locked: LockedTable, plan: ColumnPlan, options: Options, *, may_consult: bool) -> None:
        super().__init__()
        self._connection, self._table, self._table_id = locked.connection, locked.table, locked.table_id
        self._subject, self._may_consult = _subject(locked, plan, options), may_consult
        # What was kept of the last list, if that still holds, and what is to be kept of this one.
        self._last: row_cache.Entry | None = None
        self._next: row_cache.Entry | None = None
        # The table's checksum from before the load compared any row with it.
        self._before: Checksum | None = None
        self._lines, self._keys, self._spared_keys = (self.enter_context(Spool[Hashes](MIB)) for _ in range(3))
        self._table_of_other_keys: str | None = None
        self._count = 0
        self.spared = 0

    def start_from_empty(self) -> KnownLines:
        self._before = Checksum(0, 0)
        return KnownLines.none()

    def consult(self) -> KnownLines:
        """The lines of the last list, or none if the table has been touched since."""
        if not (found := self._may_consult and row_cache.find(self._connection, self._table_id, self._subject)):
            return KnownLines.none()
        entry, checksum = found
        lines, keys = row_cache.hashes(self._connection, self._table_id)
        scan = scans.start_checksum(self._connection, self._table)
        known = KnownLines(HashIndex(lines), keys, entry.lessons)
        self._before = Checksum.of(*scan.rows[0])
        if self._before != checksum or len(lines) != len(keys):  # The cache may be emptied at any time.
            return KnownLines.none()
        self._last = entry
        return known

    def note_known(self, known: KnownRows) -> None:
        """Note rows that are left out of the stage."""
        self.spared += len(known.indices)
        self._spared_keys.append(known.key_hashes)
        self._note(known.line_hashes, known.key_hashes)

    def note_checked(self, accepted: CheckedRows, key_hashes: Hashes, blanked_rows: Collection[int]) -> None:
        """Note rows that are sent. Not even a hash is kept of a line that is about an erased person."""
        assert accepted.line_hashes is not None
        is_kept = accepted.rows > 0
        if blanked_rows:
            is_kept &= ~np.isin(accepted.rows, list(blanked_rows))
        self._note(accepted.line_hashes[is_kept], key_hashes[is_kept])

    def _note(self, line_hashes: Hashes, key_hashes: Hashes) -> None:
        self._count += len(line_hashes)
        if self._count <= MOST_ROWS:
            self._lines.append(line_hashes)
            self._keys.append(key_hashes)

    def confirm(self, columns: Sequence[str], lessons: Lessons, *, may_repeat_a_key: bool) -> None:
        """See that no row was wrongly left out. Call this once all is sent, before any is compared with the table.

        :param columns: those that the list turned out to have
        """
        self._next = row_cache.Entry(self._subject, list(columns), lessons)
        if self.spared and self._last:
            is_read_alike = self._next.columns == self._last.columns and lessons.ways == self._last.lessons.ways
            if may_repeat_a_key or not is_read_alike:
                raise CacheMisled
        if may_repeat_a_key:
            self._before = None
        elif not self._before and self._is_most_of(estimated_rows(self._connection, self._table)):
            self._before = scans.checksum(self._connection, self._table)

    @property
    def live_rows(self) -> int | None:
        """How many rows the table had before the load, if it was scanned and has no rows marked as deleted."""
        return self._before.rows if self._before and not self._table.marks_deletions else None

    def has_every_stored_key(self, stage: Stage) -> bool:
        """Whether counting proves that the list lacks no row of the table's."""
        if not (self.spared and self._before):
            return False
        return self.spared + comparing.count_stored_keys(stage) == self._before.rows

    def with_all_keys(self, stage: Stage) -> Stage:
        """The stage, with what it takes to tell the stored rows that were left out of it. This scans the table once."""
        if self.spared and not self._table_of_other_keys:
            spared = HashIndex(np.concatenate(list(self._spared_keys)))
            self._table_of_other_keys, found = keys_other_than(self._connection, self._table, spared)
            if found != self.spared:
                raise CacheMisled
        return replace(stage, unspared_keys=self._table_of_other_keys)

    def save(self, overwritten: Checksum | None, own_rows: int) -> None:
        """The table's new checksum is reckoned and not read, so that an edit during the load makes the cache void.

        :param overwritten: the checksum of the rows that the load has updated or deleted, as they were.
            It is None if some of the list's rows are not in the table.
        """
        row_cache.drop(self._connection, self._table_id)
        if not (self._next and self._before and overwritten and self._is_most_of(self._before.rows)):
            return
        if not has_changeable_checks(self._connection, self._table):
            chunks = zip(in_chunks(self._lines), in_chunks(self._keys), strict=True)
            untouched = self._before - overwritten
            row_cache.add(self._connection, self._table_id, self._next, chunks, untouched=untouched, own_rows=own_rows)

    def _is_most_of(self, stored_rows: int) -> bool:
        """A few changes to a large table are not worth a scan of it."""
        return stored_rows <= 2 * self._count <= 2 * MOST_ROWS


def _subject(locked: LockedTable, plan: ColumnPlan, options: Options) -> str:
    """A digest of all that decides what a line's values are, other than the line and the lessons of its list."""
    # Renaming an enum's label changes what rows say, and neither the rows nor their table.
    columns = [(column.name, column.type.name, column.type.labels) for column in plan.columns]
    erasures = locked.facts.erased.fingerprint if locked.facts.erased else ""
    rules = [options.for_values, _rules_of_zone(options.timezone), _rules_of_this_release()]
    return digest_of([locked.table.fingerprint, repr(columns), erasures, *rules])


@cache
def _rules_of_zone(name: str) -> str:
    """A digest of a time zone's offsets in these decades, which its government may yet change."""
    zone, first_day = ZoneInfo(name), datetime(2020, 1, 1)
    days = range(0 if name == "UTC" else 30 * 365)
    return digest_of([repr([zone.utcoffset(first_day + timedelta(days=day)) for day in days])])


@cache
def _rules_of_this_release() -> str:
    """A digest of the code that checks cells, so that an upgrade which mends a check has every line checked again."""
    scripts = sorted(Path(contract.__file__).parent.rglob("*.py"))
    return digest_of([script.read_text("utf-8") for script in scripts])
