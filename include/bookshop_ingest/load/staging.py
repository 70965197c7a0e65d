"""The third step of a load: sending its checked rows to PostgreSQL, into a stage or straight into the table."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from bookshop_ingest.common.hash_index import Hashes
from bookshop_ingest.contract.children import ChildRows
from bookshop_ingest.contract.mapping import ColumnPlan
from bookshop_ingest.contract.rows import CheckedRows
from bookshop_ingest.contract.table import LOAD_ID, Column, Table
from bookshop_ingest.load.guards import Guards
from bookshop_ingest.load.order import Order
from bookshop_ingest.load.reading import CheckedSource
from bookshop_ingest.load.staged import StagedRows
from bookshop_ingest.load.table_lock import LockedTable
from bookshop_ingest.load.tracing import PartSummaries, Tracer
from bookshop_ingest.load.unchanged import RowCache
from bookshop_ingest.load.value_watch import ValueWatch
from bookshop_ingest.postgres import wire
from bookshop_ingest.postgres.children import Children
from bookshop_ingest.postgres.copying import copy_rows
from bookshop_ingest.postgres.list_updates import complete_lists
from bookshop_ingest.postgres.rare_types import cast_rare_types
from bookshop_ingest.postgres.stage import ROW, Stage, create_stage


def needs_a_stage(table: Table, plan: ColumnPlan) -> bool:
    """Whether rows need something from SQL on their way into the table, and so cannot be copied straight in."""
    needs_sql = plan.flags or table.has_row_security or (plan.version and table.has_triggers)
    return bool(needs_sql) or not all(wire.is_native(column.type.name) for column in plan.columns)


@dataclass
class Sender:
    """Sends one pass over a source to PostgreSQL. Another thread checks and encodes the next rows meanwhile.

    :param resources: closes the temporary files of the pass when its load ends
    :param summaries: are to be shown every row, if the load must tell a resend by its rows
    :param cache: for a long list, which may leave most of its rows out of the stage
    :param watch: is to be shown every row, if the source's values are watched
    """

    locked: LockedTable
    checked: CheckedSource
    load_id: int
    resources: ExitStack
    stop_if_cancelled: Callable[[], None]
    guards: Guards = field(default_factory=Guards)
    summaries: PartSummaries | None = None
    cache: RowCache | None = None
    watch: ValueWatch | None = None

    def __post_init__(self) -> None:
        self._connection, self._table, self._plan = self.locked.connection, self.locked.table, self.checked.checker.plan
        self._tracer = self.resources.enter_context(Tracer(self._table, self._plan))
        self._raised_flags: set[str] = set()

    def copy_directly(self) -> StagedRows:
        """Copy the rows straight into the table, which then holds what a stage would. A broken constraint raises."""
        stamp = self._table.columns.get(LOAD_ID)
        with self.checked.rows(self.cache.start_from_empty() if self.cache else None) as rows:
            count = self._copy(self._table.name, [LOAD_ID] if stamp else [], self._for_the_table(rows, stamp))
        self.checked.checker.refuse_bad_source()
        staged = self._staged(self._table.name, count, {})
        if self.cache:  # The table's own key has shown that no row repeats one.
            self.cache.confirm(staged.column_names, staged.checker.converters.lessons, may_repeat_a_key=False)
        return staged

    def stage(self, order: Order, purpose: str = "stage") -> StagedRows:
        """Copy the rows into a temporary table, with a flag on each that a newer delivery has had too.

        :param purpose: sets this stage apart from another that is in use
        """
        flags = [*self._plan.flags, *order.flags]
        name = create_stage(self._connection, purpose, self._plan.columns, flags)
        known = self.cache.consult() if self.cache else None
        # The stage has no index, so PostgreSQL outruns one thread that both reads and checks.
        with self.checked.rows(known, on_two_threads=True) as rows:
            count = self._copy(name, [*flags, ROW], self._for_the_stage(rows, order))
        cast_rare_types(self._connection, self._table, self._plan.columns, name)
        children = {each.child.name: self._stage_children(each) for each in self.checked.child_rows}
        staged = self._staged(name, count, children)
        if self.cache:
            lessons = staged.checker.converters.lessons
            self.cache.confirm(staged.column_names, lessons, may_repeat_a_key=self._tracer.may_repeat_a_key)
        if updates := self.checked.checker.rules.list_updates:
            complete_lists(staged.stage, updates, self.checked.checker.context.column_for)
        return staged

    def _for_the_table(self, rows: Iterable[CheckedRows], stamp: Column | None) -> Iterator[pa.Buffer]:
        for accepted in rows:
            self._observe(accepted)
            columns = self._typed(accepted)
            if stamp:
                columns.append((stamp.type.name, pa.array(np.full(len(accepted.rows), self.load_id))))
            if (accepted.rows <= 0).any():
                columns = [(kind, values.filter(accepted.rows > 0)) for kind, values in columns]
            if len(columns[0][1]):
                yield wire.encode(columns)

    def _for_the_stage(self, rows: Iterable[CheckedRows], order: Order) -> Iterator[pa.Buffer]:
        for accepted in rows:
            hashes = self._observe(accepted)
            if not len(accepted.rows):
                continue
            order_flags = order.flags_for(hashes, len(accepted.rows))
            self._raised_flags.update(name for name, values in order_flags.items() if values.any())
            flags = [*(accepted.values[name] for name in self._plan.flags), *map(pa.array, order_flags.values())]
            yield wire.encode(
                [*self._typed(accepted), *(("bool", each) for each in flags), ("int8", pa.array(accepted.rows))]
            )

    def _observe(self, accepted: CheckedRows) -> dict[str, Hashes]:
        """Show a batch to all that follow the pass, and return the hashes of its checked rows by their labels."""
        if self.watch:
            self.watch.observe(accepted, self._plan)
        if self.summaries:
            self.summaries.add(self._plan, accepted)
        if self.cache and (known := accepted.known):
            self._tracer.add_keys(known.rows, known.key_hashes)
            self.cache.note_known(known)
        if not len(accepted.rows):
            return {}
        hashes = self._tracer.observe(accepted)
        if self.cache:
            [key_hashes] = hashes.values()
            self.cache.note_checked(accepted, key_hashes, self.checked.checker.rejects.blanked_rows)
        return hashes

    def _typed(self, accepted: CheckedRows) -> list[tuple[str, pa.Array]]:
        return [(column.type.name, accepted.values[column.name]) for column in self._plan.columns]

    def _copy(self, table: str, more_columns: Sequence[str], encoded: Iterable[pa.Buffer]) -> int:
        names = [*(column.name for column in self._plan.columns), *more_columns]
        return copy_rows(self._connection, table, names, encoded, self.stop_if_cancelled)

    def _stage_children(self, rows: ChildRows) -> Children:
        table, link, flag = rows.child.table, rows.child.link, self._plan.list_flags[rows.path]
        columns = rows.checker.plan.columns if rows.checker else [table.columns[column] for column in link]
        lacking_flags = rows.checker.plan.lacking_flags if rows.checker else {}
        name = create_stage(self._connection, flag, columns, lacking_flags.values())
        names = [*(column.name for column in columns), *lacking_flags.values()]
        types = [*(column.type.name for column in columns), *("bool" for _ in lacking_flags)]

        def encoded() -> Iterator[pa.Buffer]:
            for each in rows:
                if not len(each.rows):
                    continue
                if self.watch and rows.checker:
                    self.watch.observe(each, rows.checker.plan, rows.path)
                values = zip(types, map(each.values.get, names), strict=True)
                yield wire.encode([*values, ("int8", pa.array(each.rows))])

        copy_rows(self._connection, name, [*names, ROW], encoded(), self.stop_if_cancelled)
        cast_rare_types(self._connection, table, columns, name)
        # A column that no child has is no difference between two children, unless the feed used to fill it.
        mapper = rows.checker.mapper if rows.checker else None
        lacking = set(mapper.lacking()) - set(link) if mapper else set()
        gone = {name for name in lacking - set(lacking_flags) if self.locked.feed.has_filled(rows.child.name, name)}
        compared = [column for column in columns if column.name not in lacking - gone]
        stage = Stage(
            connection=self._connection,
            table=table,
            name=name,
            columns=compared,
            load_id=self.load_id,
            lacking_flags=lacking_flags,
        )
        return Children(stage, link, flag)

    def _staged(self, name: str, copied: int, children: Mapping[str, Children]) -> StagedRows:
        checker, plan = self.checked.checker, self._plan
        spared = self.cache.spared if self.cache else 0
        has_own_fields = checker.mapper.extra and not checker.rules.is_whole_state
        stage = Stage(
            connection=self._connection,
            table=self._table,
            name=name,
            columns=self._written_columns(),
            load_id=self.load_id,
            lacking_flags=plan.lacking_flags,
            key=plan.key,
            version=plan.version,
            period=plan.period,
            extra_fields=list(checker.mapper.unknown) if has_own_fields else None,
            has_deletions=plan.has_deletions,
            most_rows=copied,
            is_small_part=spared > 4 * copied,
        )
        return StagedRows(
            stage=stage,
            count=copied + spared,
            checker=checker,
            child_rows=self.checked.child_rows,
            children=children,
            tracer=self._tracer,
            cache=self.cache,
            guards=self.guards,
            raised_flags=self._raised_flags,
        )

    def _written_columns(self) -> list[Column]:
        """The columns that the load writes, which are known only once the whole source has been read."""
        mapper, plan = self.checked.checker.mapper, self._plan
        lacking = set(mapper.lacking()) - set(plan.key)
        if mapper.extra and not mapper.unknown:
            lacking.add(mapper.extra.name)
        if self.checked.checker.rules.is_whole_state:
            # A field that no record has is gone, unless its column fills itself or is another feed's.
            lacking &= {*plan.lacking_flags, *self.locked.foreign_columns}
        return [column for column in plan.columns if column.name not in lacking]
