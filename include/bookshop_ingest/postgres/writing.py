"""Inserting and deleting a table's rows, and what every write reports and keeps for an undo."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from bookshop_ingest.contract.table import DELETED_AT, LOAD_ID, Table
from bookshop_ingest.postgres.connection import Connection, Queued
from bookshop_ingest.postgres.scans import Checksum, checksum_of, identifying_columns, row_hash
from bookshop_ingest.postgres.stage import Stage, as_json, assignments, id_array


class KeepForUndo(Protocol):
    """Builds the statement that keeps rows in the ledger for an undo."""

    def __call__(self, rows: str, *, are_deleted: bool, child: str | None = None) -> str:
        """The statement that keeps rows for an undo.

        :param rows: a query for each row as it was, and the transaction that had written it
        """


@dataclass(frozen=True)
class WriteResult:
    """The result of a statement that selects `summary_of` its rows.

    :param column: where that summary starts among the statement's results
    """

    statement: Queued
    column: int = 0

    @property
    def rows(self) -> int:
        return int(self.statement.rows[0][self.column])

    @property
    def places(self) -> Sequence[str]:
        """Where the first and the last of the rows lie in the table, if they are still there."""
        return self.statement.rows[0][self.column + 1] or ()

    @property
    def hashes(self) -> Sequence[int]:
        """Those of the first and the last of the rows, if they were deleted."""
        return self.statement.rows[0][self.column + 2] or ()

    @property
    def removed(self) -> Checksum:
        """The checksum of the rows as they were. Only a statement that deletes rows, or marks them, has one."""
        return Checksum.of(*self.statement.rows[0][self.column + 3 :])


def total(writes: Iterable[WriteResult]) -> int:
    return sum(each.rows for each in writes)


def summary_of(written: str) -> str:
    """A query that sums up a step of a statement, which returns a `place` for each row."""
    return f"select count(*), array_remove(array[min(place)::text, max(place)::text], null), null from {written}"


def write(stage: Stage, statement: str) -> WriteResult:
    return WriteResult(stage.run(f"with written as ({statement} returning t.ctid as place) {summary_of('written')}"))


def append(stage: Stage) -> WriteResult:
    """Insert all the staged rows."""
    return write(stage, stage.inserting(f"{stage.name} s"))


def delete_rows_of(stage: Stage, load_ids: Sequence[int], keep: KeepForUndo | None) -> WriteResult:
    return delete(stage, stage.table, f"t.{LOAD_ID} = any({id_array(load_ids)})", keep)


def delete(stage: Stage, table: Table, condition: str, keep: KeepForUndo | None, using: str = "") -> WriteResult:
    """Delete the rows `t` of a table for which the condition holds."""
    kept = f", {as_json(table, 't')} as before, t.xmin::text as writer" if keep else ""
    keeping = f", kept as ({keep('select before, writer from deleted', are_deleted=True)})" if keep else ""
    joined = f"using {using}" if using else ""
    return WriteResult(
        stage.run(f"""
            with deleted as (
                delete from {table.name} t {joined} where {condition}
                returning {row_hash(identifying_columns(table))} as hash, t.xmin as old_xmin{kept}
            ){keeping}
            select count(*), null, array_remove(array[min(hash), max(hash)], null),
                   {checksum_of("old_xmin")} from deleted
        """)
    )


def mark_deleted(stage: Stage, condition: str, keep: KeepForUndo | None, using: str = "", **more: str) -> WriteResult:
    """Set `_deleted_at` on the rows `t` for which the condition holds, and any more values."""
    table, marks = stage.table, {DELETED_AT: "now()", **stage.stamp, **more}
    kept = f", {as_json(table, 'was')} as before, was.xmin::text as writer" if keep else ""
    keeping = f", kept as ({keep('select before, writer from marked', are_deleted=False)})" if keep else ""
    joined = f", {using}" if using else ""
    return WriteResult(
        stage.run(f"""
            with marked as (
                update {table.name} t set {assignments(marks)} from {table.name} was {joined}
                where (was.tableoid, was.ctid) = (t.tableoid, t.ctid) and {condition} and {stage.is_live}
                returning t.ctid as place, was.xmin as old_xmin{kept}
            ){keeping}
            select * from ({summary_of("marked")}) as summary,
                          (select {checksum_of("old_xmin")} from marked) as figures
        """)
    )


@contextmanager
def constraints_checked_at_the_end(connection: Connection, table: Table) -> Iterator[None]:
    """Have deferred constraints object at the end of one load, and not of a transaction that it shares with others."""
    if table.may_defer_checks:
        connection.queue("set constraints all deferred")
    yield
    if table.may_defer_checks:
        connection.execute("set constraints all immediate")
