"""Putting a table back as it was before a load."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import UTC, datetime

import psycopg

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.contract.table import LOAD_ID, Table
from bookshop_ingest.postgres import witnesses
from bookshop_ingest.postgres.catalogue import foreign_key, hold_definition, read_table
from bookshop_ingest.postgres.database import Connection, Warehouse, locked_transaction, translated_errors
from bookshop_ingest.postgres.ledger import kept_rows, loads, schema, undoing
from bookshop_ingest.postgres.ledger.deliveries import State
from bookshop_ingest.postgres.ledger.entries import Task
from bookshop_ingest.postgres.ledger.expiry import UNDO_DAYS
from bookshop_ingest.postgres.ledger.undoing import DoneLoad

# Given a connection's id, whether a name in its store still has this ETag.
IsStored = Callable[[str, str, str], bool]


def undo(warehouse: Warehouse, load_id: int, is_stored: IsStored, *, is_dry_run: bool, task: Task | None = None) -> str:
    """Take back a load and all after it, in one transaction. Returns what was done or, in a dry run, would be."""
    with warehouse.connect() as connection, translated_errors(f"Undoing load {load_id}"):
        schema.upgrade(connection)
        if not (found := undoing.table_of(connection, load_id)):
            raise Refusal(f"There is no load {load_id}; `status` and the Bookshop page show the ids")
        table_id, name = found
        with connection.transaction(force_rollback=is_dry_run), locked_transaction(connection, name):
            table = read_table(connection, name)
            hold_definition(connection, table)
            done = undoing.loads_from(connection, table_id, load_id)
            _refuse_impossible(table, load_id, done, is_stored)
            _put_back(connection, table, done)
            report = _report(table, done)
            _record(connection, table, table_id, done, report, task or Task())
    return "\n".join(report)


def _refuse_impossible(table: Table, load_id: int, done: Sequence[DoneLoad], is_stored: IsStored) -> None:
    if not done or done[-1].load_id != load_id:
        raise Refusal(f"Load {load_id} has no rows in {table.name}: it was refused, skipped, undone or truncated away")
    if LOAD_ID not in table.columns:
        raise Refusal(
            f"{table.name} has no {LOAD_ID} by which to find a load's rows; add `{LOAD_ID} bigint` for next time"
        )
    if not all(load.is_kept for load in done):
        raise Refusal(
            f"The rows from before load {load_id} are not kept, as it is over {UNDO_DAYS} days old or from Bookshop "
            "1.1, or they were erased; send a corrected file"
        )
    for later in done[:-1]:
        if later.is_retry or not later.read or later.state in (State.REPLACED, State.PASSED):
            continue  # Its rejects are tried again, or a still later load has taken its place.
        is_there = later.state is None or any(
            is_stored(later.conn_id or "", *each) for each in (later.files or {}).items()
        )
        if not (later.comes_again and is_there):
            cause = "its file is gone or has changed" if later.comes_again else "no scheduled run would load it again"
            raise Refusal(
                f"Undoing load {load_id} would also take back load {later.load_id}, of {later.source}, and {cause}; "
                f"undo {later.load_id} first if it may go, or send a corrected file"
            )


def _put_back(connection: Connection, table: Table, done: Sequence[DoneLoad]) -> None:
    try:
        if kept_rows.has_edits(connection, table, [load.load_id for load in done]):
            raise kept_rows.Edited
        for load in done:
            children = [read_table(connection, name) for name in load.children or ()]
            linked = [(child, foreign_key(connection, child, table)) for child in children]
            kept_rows.put_back(connection, table, load.load_id, load.inserted, linked)
    except (kept_rows.Edited, psycopg.errors.UniqueViolation):
        raise Refusal(
            f"Rows of {table.name} have been edited by hand since load {done[-1].load_id}, or the table was rewritten "
            "or restored, and an undo would lose that; send a corrected file, or mend the rows by hand"
        ) from None


def _report(table: Table, done: Sequence[DoneLoad]) -> list[str]:
    def line(load: DoneLoad) -> str:
        counts = f"{load.inserted:,} inserted, {load.updated:,} updated, {load.deleted:,} deleted"
        return f"load {load.load_id} of {load.source} ({counts})"

    *later, first = done
    fate = "The file stays out until it changes" if first.state else "Any watermark goes back too"
    if first.is_retry:
        fate = "Its rejects are open again"
    elif first.earlier_id:
        fate = f"It was a reload, and the rows of load {first.earlier_id} stay; undo that one to be rid of the file"
    return [
        f"{table.name} goes back to before {line(first)}. {fate}.",
        *(f"Also taken back, until the next run: {line(load)}" for load in reversed(later)),
    ]


def _record(
    connection: Connection, table: Table, table_id: int, done: Sequence[DoneLoad], report: list[str], task: Task
) -> None:
    undo_id = loads.next_load_id(connection)
    undoing.take_back(connection, table_id, [load.load_id for load in done], undo_id)
    witnesses.renew_sign(connection, table, table_id, newest=True)
    entry = {"load_id": undo_id, "table_name": table.name, "table_id": table_id, "started_at": datetime.now(UTC)}
    # It is voided from the start, as it is no load that could count as done.
    entry |= {"source": f"undo of load {done[-1].load_id}", "outcome": "success", "voided": True, "notes": report[:50]}
    loads.record(connection, task, entry)
    undoing.note_writer(connection, undo_id)
