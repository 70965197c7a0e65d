"""Keeping `<table>_history` in step with a table. Once a table has one, every load and undo writes to it."""

from __future__ import annotations

from dataclasses import replace
from datetime import UTC, datetime

from bookshop_ingest.cells.column_types import TIME_TYPES
from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.common.options import Options
from bookshop_ingest.contract.mapping import version_column
from bookshop_ingest.contract.table import LOAD_ID, Column, ColumnType, Table
from bookshop_ingest.ledger import loads, row_history
from bookshop_ingest.ledger.deliveries import Deliveries
from bookshop_ingest.ledger.row_history import HistoryRecord
from bookshop_ingest.planning.order import valid_from
from bookshop_ingest.postgres import scans, states, views
from bookshop_ingest.postgres.catalogue import find_table, read_table
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.identifiers import history_name
from bookshop_ingest.postgres.stage import Stage
from bookshop_ingest.postgres.states import VALID_FROM, VALID_TO, States, Timing

# A row that no known load wrote has been there for as long as anyone can tell.
_ALWAYS = datetime(1970, 1, 1, tzinfo=UTC)


def _version_or(moment: str, table: Table, options: Options) -> str:
    """SQL for when the row `t` became valid: at its version, if that is a time, or else at this moment."""
    version = version_column(table, options)
    if not version or version.type.name not in TIME_TYPES:
        return moment
    return states.version_or(moment, version, options.timezone)


class RowHistory:
    """One table's history of states. Its methods need the table's lock."""

    def __init__(self, table_id: int, record: HistoryRecord) -> None:
        self._table_id, self.record = table_id, record
        # Someone may have changed the table since the history last agreed with it.
        self._is_in_doubt = True
        # The columns in which the history has a wider type than the table, since that was narrowed.
        self._wider_types: dict[str, ColumnType] = {}

    @classmethod
    def of(cls, connection: Connection, table_id: int) -> RowHistory | None:
        record = row_history.read(connection, table_id)
        return cls(table_id, record) if record else None

    @classmethod
    def planned(cls, connection: Connection, table: Table, table_id: int) -> RowHistory:
        """A history for a table that has none yet. `prepare` creates it."""
        if not table.key:
            raise Refusal(f"history=True needs a primary key in {table.name}, by which to follow each row; add one")
        last = max(Deliveries(connection, table_id).delivery_log("").deliveries, default=0)
        return cls(table_id, HistoryRecord(name=history_name(table.name), after_delivery=last, columns={}))

    @property
    def exists(self) -> bool:
        """Whether its table has been made, which a dry run does not do."""
        return bool(self.record.relation)

    def prepare(self, connection: Connection, table: Table, options: Options) -> None:
        """Make the history's table, or have it follow the table's name and columns."""
        if not table.key:
            raise Refusal(
                f"{table.name} has a history, and has lost its primary key; add one, or drop {self.record.name}"
            )
        self._follow_name(connection, table)
        own = self.states(connection, table)
        if find_table(connection, own.name):
            self._follow_columns(own)
        else:
            own.create()
        if own.is_empty():
            own.start(self._when_loaded(connection, table, options))
            self._is_in_doubt = False
        else:
            self._is_in_doubt = str(scans.checksum(connection, table)) != self.record.checksum
        self._save(connection, relation=table.oid, columns=states.column_numbers(connection, table), checksum="")

    def follow_load(
        self,
        connection: Connection,
        table: Table,
        timing: Timing,
        changed: str | None,
        earlier_versions: Stage | None,
        *,
        has_deleted: bool,
    ) -> None:
        """Add the states that a load has written, and close those of the rows that it has deleted.

        :param changed: a query for the staged rows that changed the table, or None if they were copied straight in
        :param earlier_versions: the staged rows that a higher version in the same source has superseded
        """
        own = self.states(connection, table)
        if changed is None and own.is_empty():
            own.start(timing.of_row())
            return
        if changed and earlier_versions and timing.version:
            own.add_earlier_versions(earlier_versions, changed, timing)
        own.follow_table(own.written_keys(changed, timing.of_row()), timing)
        if has_deleted:
            own.follow_table(own.deleted_keys(states.moment_sql(timing.delivered)), replace(timing, version=None))

    def finish_run(self, connection: Connection, table: Table) -> None:
        """Add any edits by hand to the history, as valid from now, and remember the table's checksum."""
        if self._is_in_doubt:
            own = self.states(connection, table)
            own.follow_table(own.differing_keys("now()"))
        self._save(connection, checksum=str(scans.checksum(connection, table)))

    def matched_states(self, connection: Connection, table: Table) -> States:
        """The statements on the history, once its columns match the table's."""
        self._follow_columns(self.states(connection, table))
        return self.states(connection, table)

    def _when_loaded(self, connection: Connection, table: Table, options: Options) -> str:
        """SQL for when the row `t` became valid, from before there was a history."""
        deliveries, moment = (
            Deliveries(connection, self._table_id).delivery_log("").deliveries,
            states.moment_sql(_ALWAYS),
        )
        moments = {
            each.load_id: valid_from(deliveries[each.delivery_id], options) if each.delivery_id else each.started_at
            for each in loads.past(connection, self._table_id)
            if each.has_written and not each.voided
        }
        if LOAD_ID in table.columns:
            moment = states.stamped_moment_or(moment, moments)
        elif moments:
            moment = states.moment_sql(max(moments.values()))
        return moment if options.snapshot and deliveries else _version_or(moment, table, options)

    def _follow_name(self, connection: Connection, table: Table) -> None:
        old, new = self.record.name, history_name(table.name)
        if old != new and not find_table(connection, new):
            states.move(connection, old, new)
            self.record = replace(self.record, name=new)

    def _follow_columns(self, own: States) -> None:
        """Add, rename and retype the history's columns to match the table's. One that the table has lost stays."""
        connection, table = own.connection, own.table
        stored = dict(read_table(connection, own.name).columns)
        if not stored.keys() >= {VALID_FROM, VALID_TO}:
            raise Refusal(f"{own.name} is there already, and is no history of Bookshop's; rename it")
        old_names = {number: name for name, number in self.record.columns.items() if table.oid == self.record.relation}
        for name, number in states.column_numbers(connection, table).items():
            if name not in stored and (old := old_names.get(number)) in stored:
                own.rename_column(old, name)
                stored[name] = stored.pop(old)
        if new := [column for name, column in table.columns.items() if name not in stored]:
            own.add_columns(new)
        retyped = {}
        for name, column in table.columns.items():
            kept = self._type_to_keep(own, stored.get(name, column), column)
            if kept.sql != stored.get(name, column).type.sql:
                retyped[name] = kept.sql
            if kept.sql != column.type.sql:
                self._wider_types[name] = kept
        try:
            with views.dropped_meanwhile(connection, own.name, retyped):
                for name, kind in retyped.items():
                    own.retype_column(name, kind)
        except views.ForeignView as view:
            raise Refusal(f"{own.name} must change a type that {view} depends on; drop that view for now") from None

    def _type_to_keep(self, own: States, stored: Column, wanted: Column) -> ColumnType:
        """The type for a column of the history: the table's, or a wider one if that would cut an old state short."""
        old, new = stored.type, wanted.type
        if old.sql == new.sql or own.survives_as(stored, new.sql):
            return new
        return (
            replace(new, sql=new.bare_sql) if old.bare_sql == new.bare_sql else ColumnType("text", -1, "text", "text")
        )

    def states(self, connection: Connection, table: Table) -> States:
        columns = {
            name: replace(each, type=self._wider_types.get(name, each.type)) for name, each in table.columns.items()
        }
        return States(connection, replace(table, columns=columns), self.record.name)

    def _save(self, connection: Connection, **changes: object) -> None:
        self.record = replace(self.record, **changes)  # type: ignore[arg-type]
        row_history.save(connection, self._table_id, self.record)
