"""Getting a source's checked rows into PostgreSQL, where a mode takes over."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from bookshop_ingest.cells.batches import Batch, RawRow
from bookshop_ingest.common.pipeline import read_ahead
from bookshop_ingest.contract.children import ChildRows
from bookshop_ingest.contract.rejects import Reject
from bookshop_ingest.contract.rows import Accepted, RowChecker
from bookshop_ingest.contract.table import LOAD_ID, Column
from bookshop_ingest.postgres import wire
from bookshop_ingest.postgres.child_stage import ChildStage
from bookshop_ingest.postgres.copying import check_constraints, copy_rows
from bookshop_ingest.postgres.database import Connection
from bookshop_ingest.postgres.rare_types import cast_rare_types
from bookshop_ingest.postgres.repeats import KeyHashes, can_hash
from bookshop_ingest.postgres.stage import ROW, STAGE, Fault, Stage, create_stage


@dataclass
class Writer:
    """One attempt at writing.

    :param foreign_columns: those that only the table's other feeds have ever filled
    :param close_rejects: closes the feed's open rejects that these rows outdate, if it has any
    :param checked: the rows, if the checker has been through the source already
    """

    connection: Connection
    checker: RowChecker
    load_id: int
    foreign_columns: Collection[str]
    stop_if_cancelled: Callable[[], None]
    reads_to_the_end: bool = False
    child_rows: Sequence[ChildRows] = ()
    close_rejects: Callable[[Stage], None] | None = None
    checked: Iterable[Accepted] | None = None

    def __post_init__(self) -> None:
        self.plan, self.table, self.source = self.checker.plan, self.checker.mapper.table, self.checker.source
        self.staged = 0
        self.children: dict[str, ChildStage] = {}
        self._may_repeat = False

    @property
    def can_copy_directly(self) -> bool:
        """Whether rows need nothing from SQL on their way into the table."""
        needs_sql = self.plan.flags or self.table.has_row_security or (self.plan.version and self.table.has_triggers)
        may_close_rejects = self.close_rejects and self.plan.key
        return not (needs_sql or may_close_rejects) and all(
            wire.is_native(column.type.name) for column in self.plan.columns
        )

    @property
    def columns(self) -> list[Column]:
        """Those that the source has a say in, which is known once it has all been read."""
        mapper = self.checker.mapper
        lacking = set(mapper.lacking()) - set(self.plan.key)
        if mapper.extra and not mapper.unknown:
            lacking.add(mapper.extra.name)
        if self.checker.rules.is_whole_state:
            lacking &= {*self.plan.marks, *self.foreign_columns}
        return [column for column in self.plan.columns if column.name not in lacking]

    def witnessed(self, *, has_new_rows: bool) -> list[Column]:
        """The columns by which the load's rows are found again.

        A new key shows the load whatever becomes of the row's values. An update may only have put old ones back.
        """
        return [self.table.columns[name] for name in self.plan.key] if self.plan.key and has_new_rows else self.columns

    def encode_with(self, batches: Iterable[Batch], number: int | None, kind: str = "int8") -> Iterator[pa.Buffer]:
        """The good rows, ready for COPY, with a number of this type as one more column of each."""
        for accepted in self._accepted(batches):
            columns = self._typed(accepted)
            if number is not None:
                columns.append((kind, pa.array(np.full(len(accepted.rows), number))))
            if (accepted.rows < 0).any():
                columns = [(name, values.filter(accepted.rows > 0)) for name, values in columns]
            if len(columns[0][1]):
                yield wire.encode(columns)

    def copy_directly(self, batches: Iterable[Batch]) -> int:
        """The quick way, when no row can meet one in the table. A broken constraint raises."""
        stamp = self.table.columns.get(LOAD_ID)
        encoded = self.encode_with(batches, self.load_id, stamp.type.name) if stamp else self.encode_with(batches, None)
        inserted = self._copy(self.table.name, [LOAD_ID] if stamp else [], encoded)
        self.checker.refuse_bad_source()
        check_constraints(self.connection)
        return inserted

    def stage(self, batches: Iterable[Batch], name: str = STAGE) -> Stage:
        plan, marks = self.plan, self.plan.flags
        create_stage(self.connection, plan.columns, marks, name)
        is_hashable = can_hash(self.table.columns[column] for column in plan.key)
        # The stage has no index, so PostgreSQL outruns one thread that both reads and checks.
        with KeyHashes() as hashes, closing(read_ahead([batches])) as read:

            def encoded() -> Iterator[pa.Buffer]:
                for accepted in self._accepted(read):
                    if plan.key and is_hashable:
                        hashes.add([accepted.values[column] for column in plan.key])
                    marked = [("bool", accepted.values[mark]) for mark in marks]
                    yield wire.encode([*self._typed(accepted), *marked, ("int8", pa.array(accepted.rows))])

            self.staged = self._copy(name, [*marks, ROW], encoded())
            self._may_repeat = bool(plan.key) and (not is_hashable or hashes.may_repeat())
        cast_rare_types(self.connection, self.table, plan.columns, name)
        self.children = {rows.path: self._stage_children(rows) for rows in self.child_rows}
        return self.as_staged(self.load_id)

    def as_staged(self, load_id: int) -> Stage:
        """The SQL for the source's rows, once they have all been read."""
        plan, mapper = self.plan, self.checker.mapper
        extra_fields = list(mapper.unknown) if mapper.extra and not self.checker.rules.is_whole_state else None
        return Stage(
            self.connection,
            self.table,
            self.columns,
            plan.marks,
            plan.key,
            plan.version,
            load_id,
            extra_fields,
            has_deletions=plan.has_deletions,
            children=list(self.children.values()),
        )

    def _stage_children(self, rows: ChildRows) -> ChildStage:
        table, link, flag = rows.child.table, rows.child.link, self.plan.list_flags[rows.path]
        name = f"{STAGE}{flag}"
        columns = rows.checker.plan.columns if rows.checker else [table.columns[column] for column in link]
        marks = rows.checker.plan.marks if rows.checker else {}
        create_stage(self.connection, columns, marks.values(), name)
        names = [*(column.name for column in columns), *marks.values()]
        types = [*(column.type.name for column in columns), *["bool"] * len(marks)]
        encoded = (
            wire.encode([*zip(types, map(each.values.get, names), strict=True), ("int8", pa.array(each.rows))])
            for each in rows
            if len(each.rows)
        )
        copy_rows(self.connection, name, [*names, ROW], encoded, self.stop_if_cancelled)
        cast_rare_types(self.connection, table, columns, name)
        # A column that fills itself, and that no child has, is no difference between two children.
        supplied = rows.checker.mapper.supplied if rows.checker else set()
        compared = [column for column in columns if column.name in supplied or column.name not in marks]
        return ChildStage(
            self.connection,
            table,
            compared,
            marks,
            [],
            None,
            self.load_id,
            name=name,
            link=link,
            flag=flag,
            keeps_rows=LOAD_ID in self.table.columns,
        )

    def remove_faults(self, stage: Stage) -> int:
        """Take out the rows that break a CHECK or repeat a key. Returns how many of them are merely superseded."""
        superseded = 0
        for path, child in self.children.items():
            self._reject_parents(stage, path, child.faults())
        if stage.checks or self._may_repeat:
            stage.create_fault_list()
            if self._may_repeat and self.checker.rules.absent_is_unchanged:
                stage.fill_from_earlier_rows()
            faults = stage.remove_failed_checks()
            if self._may_repeat:
                repeats, clashes = stage.remove_repeats(later_wins=self.checker.rules.later_wins)
                superseded, faults = repeats - clashes, faults + clashes
            self.staged -= faults + superseded
            self._reject_faults(stage, faults)
        self.checker.refuse_bad_source()
        return superseded

    def _accepted(self, batches: Iterable[Batch]) -> Iterator[Accepted]:
        if self.checked is not None:
            return iter(self.checked)
        return self.checker.accepted(batches, to_the_end=self.reads_to_the_end)

    def _typed(self, accepted: Accepted) -> list[tuple[str, pa.Array]]:
        return [(column.type.name, accepted.values[column.name]) for column in self.plan.columns]

    def _copy(self, table: str, more_columns: list[str], encoded: Iterable[pa.Buffer]) -> int:
        names = [*(column.name for column in self.plan.columns), *more_columns]
        return copy_rows(self.connection, table, names, encoded, self.stop_if_cancelled)

    def _reject_parents(self, stage: Stage, path: str, reasons: dict[int, str]) -> None:
        removed = stage.remove_rows(reasons) if reasons else {}
        rows = np.array(sorted(removed), np.int64)
        self.staged -= len(rows)
        for batch in self.source.read(self.checker.context) if len(rows) else ():
            if len(indices := np.flatnonzero(np.isin(batch.rows, rows))):
                found = zip(batch.rows[indices].tolist(), batch.raw(indices), strict=True)
                self.checker.rejects.add(
                    [Reject(row, path, raw.get(path), reasons[row], raw, "", removed[row]) for row, raw in found]
                )

    def _reject_faults(self, stage: Stage, faults: int) -> None:
        """The stage holds converted values, so the raw ones take a second look at the source."""
        for batch in self.source.read(self.checker.context) if faults else ():
            found = stage.faults_between(int(batch.rows[0]), int(batch.rows[-1])) if len(batch.rows) else []
            if found:
                raws = batch.raw(batch.rows.searchsorted([fault.row for fault in found]))
                self.checker.rejects.add(list(map(self._reject, found, raws)))
                faults -= len(found)
            if not faults:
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
