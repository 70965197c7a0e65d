"""A load's rows once PostgreSQL has them, which is what a mode works on."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from bookshop_ingest.cells.batches import RawRow
from bookshop_ingest.common.errors import Doubt
from bookshop_ingest.common.options import Options
from bookshop_ingest.contract.children import ChildRows
from bookshop_ingest.contract.rejects import Reject
from bookshop_ingest.contract.rows import RowChecker
from bookshop_ingest.contract.table import EXTRA_FIELD, LOAD_ID, Table
from bookshop_ingest.ledger import kept_rows
from bookshop_ingest.load.guards import Guards
from bookshop_ingest.load.tracing import Tracer
from bookshop_ingest.load.unchanged import RowCache
from bookshop_ingest.postgres import comparing
from bookshop_ingest.postgres.children import Children
from bookshop_ingest.postgres.comparing import Missing
from bookshop_ingest.postgres.faults import Fault, Faults, checks_of, earlier_versions, fill_from_earlier_rows
from bookshop_ingest.postgres.stage import Stage
from bookshop_ingest.postgres.writing import KeepForUndo


@dataclass(kw_only=True)
class StagedRows:
    """A stage, and all that was learnt of its rows on their way there.

    :param count: how many rows are still in the running, with those that the cache has left out of the stage
    :param children: the stage of each child table, by that table's name
    :param raised_flags: those of the order's flags that at least one row has
    :param earlier_versions: a table of the rows that lost to a higher version in the same source, if it is kept
    """

    stage: Stage
    count: int
    checker: RowChecker
    child_rows: Sequence[ChildRows]
    children: Mapping[str, Children]
    tracer: Tracer
    cache: RowCache | None
    guards: Guards
    raised_flags: Collection[str]
    earlier_versions: str | None = None

    @property
    def name(self) -> str:
        """What messages call the rows' source."""
        return self.checker.source.name

    @property
    def table(self) -> Table:
        return self.stage.table

    @property
    def options(self) -> Options:
        return self.checker.options

    @property
    def column_names(self) -> list[str]:
        """The names of the columns that the load writes, and of its fields in `_extra`, for the ledger."""
        fields = (EXTRA_FIELD + name for name in self.stage.extra_fields or () if "\0" not in name)
        return [*(column.name for column in self.stage.columns), *fields]

    @property
    def own_names(self) -> frozenset[str]:
        """The columns, fields and child tables that the load has a say in, beside the key."""
        return frozenset([*self.column_names, *self.children]) - set(self.stage.key)

    @property
    def keep(self) -> KeepForUndo | None:
        """Keeps the rows that the load overwrites. Without `_load_id` there can be no undo, so none are kept."""
        return partial(kept_rows.keeping, self.stage.load_id or 0) if LOAD_ID in self.table.columns else None

    def with_all_keys(self) -> Stage:
        """The stage, for a statement that must also know the keys of the rows that the cache has left out of it."""
        return self.cache.with_all_keys(self.stage) if self.cache else self.stage

    def find_missing(self, within: str = "true") -> Missing:
        """Count the stored rows that the source lacks, and those of them that meet a condition."""
        if self.cache and self.cache.has_every_stored_key(self.stage):
            return Missing()
        total = self.cache.live_rows if self.cache else None
        return comparing.find_missing(self.with_all_keys(), within, total=total)

    def note(self, text: str) -> None:
        self.checker.context.note(text)

    def ask(self, doubt: Doubt) -> None:
        """Refuse the load, unless a person has already accepted it despite this doubt."""
        self.guards.raise_unless_lifted(doubt)

    def drop(self, condition: str) -> tuple[int, int]:
        """Take some rows out of the stage. Returns how many went, and how many of those were no placeholders."""
        dropped, real = self.stage.remove(condition)
        self.count -= dropped
        return dropped, real

    def drop_placeholders(self) -> None:
        """Remove the staged rows that hold only the key or the period of a rejected row."""
        if self.checker.rejects.count or self.checker.rejects.erased or not self.checker.read:
            self.drop(self.stage.is_placeholder)

    def remove_faults(self, *, keeps_versions: bool = False) -> int:
        """Take out the rows that break a CHECK or repeat a key. Returns how many of them are merely superseded.

        :param keeps_versions: keep the superseded versions of each key in `earlier_versions`, for the history
        """
        stage, rules = self.stage, self.checker.rules
        superseded, may_repeat = 0, self.tracer.may_repeat_a_key
        for rows, children in zip(self.child_rows, self.children.values(), strict=True):
            self._reject_parents(rows.path, children.faults())
        if checks_of(stage) or may_repeat:
            faults = Faults(stage)
            if may_repeat and rules.absent_is_unchanged:
                fill_from_earlier_rows(stage)
            count = faults.remove_failed_checks()
            if may_repeat and keeps_versions and stage.version:
                self.earlier_versions = earlier_versions(stage, later_wins=rules.later_wins)
            if may_repeat:
                repeats, clashes = faults.remove_repeats(self.checker.source.page_starts, later_wins=rules.later_wins)
                superseded, count = repeats - clashes, count + clashes
            self.count -= count + superseded
            self._reject_faults(faults, count)
        self.checker.refuse_bad_source()
        return superseded

    def _reject_parents(self, path: str, reasons: Mapping[int, str]) -> None:
        """Take the parents of bad children out of the stage, and reject them."""
        identities = self.stage.remove_numbered(reasons) if reasons else {}
        if not identities:
            return
        self.count -= len(identities)
        self.tracer.forget(identities)
        for batch in self.checker.source.read(self.checker.context):
            if len(indices := np.flatnonzero(np.isin(batch.rows, list(identities)))):
                found = zip(batch.rows[indices].tolist(), batch.raw(indices), strict=True)
                self.checker.rejects.add(
                    [Reject(row, path, raw.get(path), reasons[row], raw, "", identities[row]) for row, raw in found]
                )

    def _reject_faults(self, faults: Faults, count: int) -> None:
        """Reject the rows that PostgreSQL found faulty. The source is read again, as the stage lacks the raw cells."""
        if not count:
            return
        for batch in self.checker.source.read(self.checker.context):
            if len(batch.rows) and (found := faults.between(int(batch.rows[0]), int(batch.rows[-1]))):
                rows = [fault.row for fault in found]
                self.checker.rejects.add(list(map(self._as_reject, found, batch.raw(batch.rows.searchsorted(rows)))))
                self.tracer.forget(rows)
                count -= len(found)
            if not count:
                break

    def _as_reject(self, fault: Fault, raw: RawRow) -> Reject:
        columns = fault.checks[0].columns if fault.checks else self.stage.key
        by_column = {self.checker.mapper.column_for(name): value for name, value in raw.items()}
        value = ", ".join(by_column.get(column) or "" for column in columns)
        if fault.checks:
            reason, *others = (f"fails the check {check.condition}" for check in fault.checks)
            detail = "".join(f"; it also {other}" for other in others)
            return Reject(fault.row, ", ".join(columns) or None, value, reason, raw, detail, fault.identity)
        reason = "repeats the key of an earlier row, with other values"
        earlier = self.checker.source.row_name(fault.earlier_row or 0)
        return Reject(fault.row, ", ".join(columns), value, reason, raw, f" ({earlier})", may_come_back=False)
