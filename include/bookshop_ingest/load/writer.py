"""Getting a source's checked rows into PostgreSQL, where a mode takes over."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from bookshop_ingest.cells.batches import Batch, RawRow
from bookshop_ingest.common.hash_set import Hashes
from bookshop_ingest.common.pipeline import read_ahead
from bookshop_ingest.contract.children import ChildRows
from bookshop_ingest.contract.rejects import Reject
from bookshop_ingest.contract.rows import CheckedRows, RowChecker
from bookshop_ingest.contract.table import LOAD_ID, Column
from bookshop_ingest.ledger import kept_rows
from bookshop_ingest.load.guards import Guards
from bookshop_ingest.load.order import EXTRA_FIELD, Order
from bookshop_ingest.load.tracing import Tracer
from bookshop_ingest.load.unchanged import RowCache
from bookshop_ingest.postgres import wire
from bookshop_ingest.postgres.children import Children
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.copying import copy_rows
from bookshop_ingest.postgres.faults import Fault, Faults, checks_of, fill_from_earlier_rows
from bookshop_ingest.postgres.markets import complete_prices
from bookshop_ingest.postgres.rare_types import cast_rare_types
from bookshop_ingest.postgres.stage import ROW, Stage, create_stage, id_array
from bookshop_ingest.postgres.writing import KeepForUndo, can_be_undone


@dataclass(kw_only=True)
class Writer:
    """Sends one pass over a source to PostgreSQL, either straight into the table or into a stage.

    :param rows: gives the source's checked rows from its batches
    :param foreign_columns: those that only the table's other feeds have ever filled
    :param cache: for a long list, which may leave most of its rows out of the stage
    :param purpose: sets its stage apart from another that is in use
    """

    connection: Connection
    checker: RowChecker
    rows: Callable[[Iterable[Batch]], Iterable[CheckedRows]]
    tracer: Tracer
    load_id: int
    guards: Guards
    foreign_columns: Collection[str]
    stop_if_cancelled: Callable[[], None]
    child_rows: Sequence[ChildRows] = ()
    cache: RowCache | None = None
    purpose: str = "stage"

    def __post_init__(self) -> None:
        self.plan, self.table, self.source = self.checker.plan, self.checker.mapper.table, self.checker.source
        self.options, self.context = self.checker.options, self.checker.context
        self.keep: KeepForUndo | None = partial(kept_rows.keeping, self.load_id) if can_be_undone(self.table) else None
        self.staged = 0
        self._copied: int | None = None
        self.children: dict[str, Children] = {}
        # It is the table itself after a direct COPY, as that then holds just what a stage would.
        self._stage_name = self.table.name

    @property
    def can_copy_directly(self) -> bool:
        """Whether rows need nothing from SQL on their way into the table."""
        needs_sql = self.plan.flags or self.table.has_row_security or (self.plan.version and self.table.has_triggers)
        return not needs_sql and all(wire.is_native(column.type.name) for column in self.plan.columns)

    @property
    def columns(self) -> list[Column]:
        """The columns that the load writes, which are known only once the whole source has been read."""
        mapper = self.checker.mapper
        lacking = set(mapper.lacking()) - set(self.plan.key)
        if mapper.extra and not mapper.unknown:
            lacking.add(mapper.extra.name)
        if self.checker.rules.is_whole_state:
            lacking &= {*self.plan.lacking_flags, *self.foreign_columns}
        return [column for column in self.plan.columns if column.name not in lacking]

    @property
    def column_names(self) -> list[str]:
        """The names of the columns that the load writes, and of its fields in `_extra`, for the ledger."""
        fields = (EXTRA_FIELD + name for name in self.as_staged().extra_fields or () if "\0" not in name)
        return [*(column.name for column in self.columns), *fields]

    def as_staged(self) -> Stage:
        """A description of the staged rows, for building statements on them."""
        plan, mapper = self.plan, self.checker.mapper
        return Stage(
            connection=self.connection,
            table=self.table,
            name=self._stage_name,
            columns=self.columns,
            load_id=self.load_id,
            lacking_flags=plan.lacking_flags,
            key=plan.key,
            version=plan.version,
            period=plan.period,
            extra_fields=list(mapper.unknown) if mapper.extra and not self.checker.rules.is_whole_state else None,
            has_deletions=plan.has_deletions,
            most_rows=self._copied,
            is_small_part=bool(self.cache and self.cache.spared > 4 * (self._copied or 0)),
        )

    def copy_directly(self, batches: Iterable[Batch]) -> int:
        """Copy the rows straight into the table, and return their count. A broken constraint raises."""
        stamp = self.table.columns.get(LOAD_ID)
        if self.cache:
            self.cache.start_from_empty()

        def encoded() -> Iterator[pa.Buffer]:
            for accepted in self.rows(batches):
                self._observed(accepted)
                columns = self._typed(accepted)
                if stamp:
                    columns.append((stamp.type.name, pa.array(np.full(len(accepted.rows), self.load_id))))
                if (accepted.rows <= 0).any():
                    columns = [(name, values.filter(accepted.rows > 0)) for name, values in columns]
                if len(columns[0][1]):
                    yield wire.encode(columns)

        inserted = self._copy(self.table.name, [LOAD_ID] if stamp else [], encoded())
        self.checker.refuse_bad_source()
        return inserted

    def stage(self, batches: Iterable[Batch], order: Order) -> Stage:
        """Copy the rows into a temporary table, with a flag on each that a newer delivery has had too."""
        plan, order_flags = self.plan, order.flags
        self._stage_name = create_stage(self.connection, self.purpose, plan.columns, [*plan.flags, *order_flags])
        # The stage has no index, so PostgreSQL outruns one thread that both reads and checks.
        with closing(read_ahead([batches])) as read:
            if self.cache:
                self.cache.consult()

            def encoded() -> Iterator[pa.Buffer]:
                for accepted in self.rows(read):
                    accepted, hashes = self._observed(accepted)
                    if not len(accepted.rows):
                        continue
                    flags = [accepted.values[flag] for flag in plan.flags]
                    for trace in order_flags.values():
                        own = hashes.get(trace.subject)
                        flags.append(
                            pa.array(
                                np.zeros(len(accepted.rows), bool) if own is None else trace.has_above(order.rank, own)
                            )
                        )
                    yield wire.encode(
                        [*self._typed(accepted), *(("bool", each) for each in flags), ("int8", pa.array(accepted.rows))]
                    )

            self.staged = self._copied = self._copy(self._stage_name, [*plan.flags, *order_flags, ROW], encoded())
        if self.cache:
            self.cache.confirm(self.column_names, may_repeat_a_key=self.tracer.may_repeat_a_key)
            self.staged += self.cache.spared
        cast_rare_types(self.connection, self.table, plan.columns, self._stage_name)
        self.children = {rows.child.name: self._stage_children(rows) for rows in self.child_rows}
        if self.checker.rules.updates_markets:
            self._complete_prices(self.as_staged())
        return self.as_staged()

    def _observed(self, accepted: CheckedRows) -> tuple[CheckedRows, dict[str, Hashes]]:
        """The rows that PostgreSQL must see and, if the load has no cache, their hashes by their subjects."""
        hashes = self.tracer.observe(accepted)
        return (self.cache.without_known(accepted, *hashes.values()), {}) if self.cache else (accepted, hashes)

    def with_all_keys(self, stage: Stage) -> Stage:
        """The stage together with the keys and versions of the rows that the cache has left out of it."""
        return self.cache.with_all_keys(stage, self.stop_if_cancelled) if self.cache else stage

    def _complete_prices(self, stage: Stage) -> None:
        columns = {column.name: column for column in stage.columns}
        prices, availability = (columns.get(self.context.column_for(name) or "") for name in ("prices", "availability"))
        if prices and prices.is_json:
            complete_prices(stage, prices, availability)

    def _stage_children(self, rows: ChildRows) -> Children:
        table, link, flag = rows.child.table, rows.child.link, self.plan.list_flags[rows.path]
        columns = rows.checker.plan.columns if rows.checker else [table.columns[column] for column in link]
        lacking_flags = rows.checker.plan.lacking_flags if rows.checker else {}
        name = create_stage(self.connection, flag, columns, lacking_flags.values())
        names = [*(column.name for column in columns), *lacking_flags.values()]
        types = [*(column.type.name for column in columns), *["bool"] * len(lacking_flags)]
        encoded = (
            wire.encode([*zip(types, map(each.values.get, names), strict=True), ("int8", pa.array(each.rows))])
            for each in rows
            if len(each.rows)
        )
        copy_rows(self.connection, name, [*names, ROW], encoded, self.stop_if_cancelled)
        cast_rare_types(self.connection, table, columns, name)
        # A column that fills itself, and that no child has, is no difference between two children.
        supplied = rows.checker.mapper.supplied if rows.checker else set()
        compared = [column for column in columns if column.name in supplied or column.name not in lacking_flags]
        stage = Stage(
            connection=self.connection,
            table=table,
            name=name,
            columns=compared,
            load_id=self.load_id,
            lacking_flags=lacking_flags,
        )
        return Children(stage, link, flag)

    def drop_placeholders(self, stage: Stage) -> None:
        """Remove the staged rows that hold only the key or the period of a rejected row."""
        if self.checker.rejects.count or self.checker.rejects.erased or not self.checker.read:
            self.staged -= stage.remove(f"{ROW} <= 0").count

    def remove_faults(self, stage: Stage) -> int:
        """Take out the rows that break a CHECK or repeat a key. Returns how many of them are merely superseded."""
        superseded, may_repeat = 0, self.tracer.may_repeat_a_key
        for rows, children in zip(self.child_rows, self.children.values(), strict=True):
            self._reject_parents(stage, rows.path, children.faults())
        if checks_of(stage) or may_repeat:
            faults = Faults(stage)
            if may_repeat and self.checker.rules.absent_is_unchanged:
                fill_from_earlier_rows(stage)
            count = faults.remove_failed_checks()
            if may_repeat:
                repeats, clashes = faults.remove_repeats(
                    self.source.page_starts, later_wins=self.checker.rules.later_wins
                )
                superseded, count = repeats - clashes, count + clashes
            self.staged -= count + superseded
            self._reject_faults(faults, count)
        self.checker.refuse_bad_source()
        return superseded

    def _typed(self, accepted: CheckedRows) -> list[tuple[str, pa.Array]]:
        return [(column.type.name, accepted.values[column.name]) for column in self.plan.columns]

    def _copy(self, table: str, more_columns: list[str], encoded: Iterable[pa.Buffer]) -> int:
        names = [*(column.name for column in self.plan.columns), *more_columns]
        return copy_rows(self.connection, table, names, encoded, self.stop_if_cancelled)

    def _reject_parents(self, stage: Stage, path: str, reasons: dict[int, str]) -> None:
        """Take the parents of bad children out of the stage, and reject them."""
        if not reasons:
            return
        removing = (
            f"delete from {stage.name} s where {ROW} = any({id_array(reasons)}) returning {ROW}, {stage.identity}"
        )
        identities: dict[int, list[str | None]] = dict(stage.run(removing).rows)
        self.staged -= len(identities)
        self.tracer.forget(identities)
        for batch in self.source.read(self.context) if identities else ():
            if len(indices := np.flatnonzero(np.isin(batch.rows, list(identities)))):
                found = zip(batch.rows[indices].tolist(), batch.raw(indices), strict=True)
                self.checker.rejects.add(
                    [Reject(row, path, raw.get(path), reasons[row], raw, "", identities[row]) for row, raw in found]
                )

    def _reject_faults(self, faults: Faults, count: int) -> None:
        """Reject the rows that PostgreSQL found faulty. The source is read again, as the stage lacks the raw cells."""
        for batch in self.source.read(self.context) if count else ():
            if found := faults.between(int(batch.rows[0]), int(batch.rows[-1])) if len(batch.rows) else []:
                rows = [fault.row for fault in found]
                self.checker.rejects.add(list(map(self._reject, found, batch.raw(batch.rows.searchsorted(rows)))))
                self.tracer.forget(rows)
                count -= len(found)
            if not count:
                break

    def _reject(self, fault: Fault, raw: RawRow) -> Reject:
        columns = fault.checks[0].columns if fault.checks else self.plan.key
        by_column = {self.checker.mapper.column_for(name): value for name, value in raw.items()}
        value = ", ".join(by_column.get(column) or "" for column in columns)
        if fault.checks:
            reason, *others = (f"fails the check {check.condition}" for check in fault.checks)
            detail = "".join(f"; it also {other}" for other in others)
            return Reject(fault.row, ", ".join(columns) or None, value, reason, raw, detail, fault.identity)
        reason = "repeats the key of an earlier row, with other values"
        earlier = self.source.row_name(fault.earlier_row or 0)
        return Reject(fault.row, ", ".join(columns), value, reason, raw, f" ({earlier})", may_come_back=False)
