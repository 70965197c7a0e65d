"""Writing one source's rows into a table, inside the load's transaction."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from bookshop_ingest.batches import Batch, FileOrigin
from bookshop_ingest.contract.rejects import Reject
from bookshop_ingest.contract.rows import Accepted, RowChecker
from bookshop_ingest.contract.table import LOAD_ID
from bookshop_ingest.errors import Refusal
from bookshop_ingest.load.file_rules import Ruling
from bookshop_ingest.pipeline import read_ahead
from bookshop_ingest.postgres import merge, wire
from bookshop_ingest.postgres.database import Connection, Warehouse, drain
from bookshop_ingest.postgres.identifiers import quote
from bookshop_ingest.postgres.merge import Fault, Merge
from bookshop_ingest.postgres.rare_types import cast_rare_types
from bookshop_ingest.postgres.repeats import EXACT_TYPES, KeyHashes

_BATCHES_PER_COPY = 32


@dataclass
class Writer:
    """One attempt at writing. `counts` holds what PostgreSQL reported."""

    warehouse: Warehouse
    connection: Connection
    checking: RowChecker
    ruling: Ruling
    load_id: int
    dry_run: bool
    counts: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self.plan, self.table = self.checking.plan, self.checking.mapper.table
        self.source, self.options = self.checking.checks.source, self.checking.checks.options

    @property
    def can_copy_directly(self) -> bool:
        """Whether rows need nothing from SQL on their way into the table."""
        needs_sql = self.plan.self_filling or self.ruling.replaces or self.table.has_row_security
        return not needs_sql and all(wire.is_native(column.type.name) for column in self.plan.columns)

    def copy_directly(self, batches: Iterable[Batch]) -> None:
        """The quick way, when no row can meet one in the table. A broken constraint raises."""
        stamped = LOAD_ID in self.table.columns
        stamp_type = self.table.columns[LOAD_ID].type.name if stamped else ""

        def encoded() -> Iterator[pa.Buffer]:
            for accepted in self._accepted(batches):
                columns = self._typed(accepted)
                if stamped:
                    columns.append((stamp_type, pa.array(np.full(len(accepted.rows), self.load_id))))
                if (accepted.rows < 0).any():
                    columns = [(kind, values.filter(accepted.rows > 0)) for kind, values in columns]
                if len(columns[0][1]):
                    yield wire.encode(columns)

        self.counts["inserted"] = self._copy(self.table.name, [LOAD_ID] if stamped else [], encoded())
        self._refuse_bad_source()
        self.connection.execute("set constraints all immediate")

    def copy_and_merge(self, batches: Iterable[Batch]) -> None:
        marks = list(self.plan.self_filling.values())
        merge.create_stage(self.connection, self.plan.columns, marks)
        hashable = all(self.table.columns[name].type.name in EXACT_TYPES for name in self.plan.key)
        # The stage has no index, so PostgreSQL outruns one thread that both reads and checks.
        with KeyHashes() as hashes, closing(read_ahead([batches])) as read:

            def encoded() -> Iterator[pa.Buffer]:
                for accepted in self._accepted(read):
                    if self.plan.key and hashable:
                        hashes.add([accepted.values[name] for name in self.plan.key])
                    marked = [("bool", accepted.values[mark]) for mark in marks]
                    yield wire.encode([*self._typed(accepted), *marked, ("int8", pa.array(accepted.rows))])

            staged = self._copy(merge.STAGE, [*marks, merge.ROW], encoded())
            may_repeat = bool(self.plan.key) and (not hashable or hashes.may_repeat())
        cast_rare_types(self.connection, self.table, self.plan.columns)

        sql = self._statements()
        if self.options.snapshot:
            self._delete_missing(sql)
            staged -= sql.drop_placeholders() if self.checking.rejects.count else 0
        if self.table.checks or may_repeat:
            staged -= self._remove_faults(sql, may_repeat)
        self._refuse_bad_source()
        if self.plan.key:
            self._merge(sql, staged)
        else:
            self.counts["deleted"] = sql.delete_loads(self.ruling.replaces) if self.ruling.replaces else 0
            self.counts["inserted"] = sql.insert_new()

    def _accepted(self, batches: Iterable[Batch]) -> Iterator[Accepted]:
        return self.checking.accepted(batches, to_the_end=self.dry_run)

    def _typed(self, accepted: Accepted) -> list[tuple[str, pa.Array]]:
        return [(column.type.name, accepted.values[column.name]) for column in self.plan.columns]

    def _copy(self, table: str, more_columns: list[str], encoded: Iterable[pa.Buffer]) -> int:
        names = ", ".join(map(quote, [*(column.name for column in self.plan.columns), *more_columns]))
        statement = f"copy {table} ({names}) from stdin (format binary)".encode()
        cursor, copied = self.connection.cursor(), 0
        with closing(read_ahead([encoded])) as buffers:
            # Several statements, because a COPY tells of a broken constraint only when it ends.
            for first in buffers:
                with cursor.copy(statement) as copy:
                    copy.write(wire.HEADER)
                    for buffer in chain([first], islice(buffers, _BATCHES_PER_COPY - 1)):
                        self.warehouse.stop_if_cancelled()
                        copy.write(memoryview(buffer))
                        drain(self.connection)
                    copy.write(wire.TRAILER)
                copied += cursor.rowcount
        return copied

    def _refuse_bad_source(self) -> None:
        if isinstance(self.source.origin, FileOrigin):
            self.checking.mapper.refuse_lookalikes(self.source.name)
        self.checking.rejects.refuse_excess(self.source.name, self.checking.read, self.options)

    def _statements(self) -> Merge:
        # What a whole file lacks stays as it is. What an API's records lack is gone from them.
        is_file = isinstance(self.source.origin, FileOrigin)
        lacking = set(self.checking.mapper.lacking()) - set(self.plan.key)
        plan = self.plan
        untouched = lacking if is_file else lacking & plan.self_filling.keys()
        columns = [column for column in plan.columns if column.name not in untouched]
        return Merge(self.connection, self.table, columns, plan.self_filling, plan.key, plan.version, self.load_id)

    def _delete_missing(self, sql: Merge) -> None:
        if self.checking.has_unreadable_key:
            self.checking.checks.context.note("Nothing was deleted, as a rejected row has no readable key")
            return
        missing, total = sql.count_missing()
        limit = self.options.max_deleted
        if missing > (round(limit * total, 6) if limit <= 1 else limit):
            self._refuse_bad_source()  # The likelier cause.
            raise Refusal(
                f"{self.source.name} would delete {missing:,} of the {total:,} rows in {self.table.name}, past "
                f"max_deleted={limit:g}; check that the file is whole, or raise max_deleted="
            )
        self.counts["deleted"] = sql.delete_missing() if missing else 0

    def _remove_faults(self, sql: Merge, may_repeat: bool) -> int:
        """Take out the rows that break a CHECK or repeat a key, and return how many went."""
        sql.create_fault_list()
        removed = faults = sql.remove_failed_checks()
        if may_repeat:
            repeats, clashes = sql.remove_repeats(later_wins=not isinstance(self.source.origin, FileOrigin))
            self.counts["superseded"] += repeats - clashes
            removed, faults = removed + repeats, faults + clashes
        # The stage holds converted values, so the raw ones take a second look at the source.
        for batch in self.source.read(self.checking.checks.context) if faults else ():
            if len(batch.rows) and (found := sql.faults_between(int(batch.rows[0]), int(batch.rows[-1]))):
                raws = batch.raw(batch.rows.searchsorted([fault.row for fault in found]))
                self.checking.rejects.add(list(map(self._reject, found, raws)))
                if not (faults := faults - len(found)):
                    break
        return removed

    def _reject(self, fault: Fault, raw: dict[str, str]) -> Reject:
        columns = fault.check.columns if fault.check else self.plan.key
        by_column = {self.checking.mapper.column_for(name): value for name, value in raw.items()}
        value = ", ".join(by_column.get(column) or "" for column in columns)
        if fault.check:
            return Reject(fault.row, ", ".join(columns) or None, value, f"fails the check {fault.check.condition}", raw)
        reason = "repeats the key of an earlier row, with other values"
        return Reject(fault.row, ", ".join(columns), value, reason, raw, f" (row {fault.earlier_row})")

    def _merge(self, sql: Merge, staged: int) -> None:
        changes = sql.find_changes(
            by_version=not self.options.snapshot,
            newer_loads=self.ruling.newer_loads,
            traceable=self.ruling.newer_are_traceable,
        )
        if changes["in doubt"]:
            raise Refusal(
                f"{self.source.name} is older than a file already merged into {self.table.name}, and would "
                f"overwrite {changes['in doubt']:,} rows that may be newer; list it in skip=, "
                "or send it again if it should win"
            )
        self.counts["unchanged"] = staged - sum(changes.values())
        self.counts["superseded"] += changes["stale"]
        self.counts["updated"] = sql.update_changed() if changes["changed"] else 0
        self.counts["inserted"] = sql.insert_new() if changes["new"] else 0
