"""Removing cell values from the ledger once they are old."""

from __future__ import annotations

from bookshop_ingest.postgres.connection import Connection

KEPT_DAYS = 90
UNDO_DAYS = 14


def prune(connection: Connection) -> None:
    """Delete the rejects, the kept rows and the details of errors that are past their time."""
    connection.queue(
        f"""
        with expired as (
            update bookshop_meta.loads set has_rejects = false
            where load_id in (
                select load_id from bookshop_meta.loads
                where has_rejects and finished_at < now() - interval '{KEPT_DAYS} days' for update skip locked
            )
            returning load_id
        ),
        kept as (
            delete from bookshop_meta.kept_rows where id in (
                select id from bookshop_meta.kept_rows
                where kept_at < now() - interval '{UNDO_DAYS} days'
                for update skip locked
            )
        )
        delete from bookshop_meta.rejects where load_id = any(array(select load_id from expired))
        """
    )
    cut_details_of_errors(connection)


def cut_details_of_errors(connection: Connection, table_id: int | None = None) -> None:
    """Cut errors down to their first line: all those of one table, or else the expired ones of every table.

    Only errors from before version 4 of the ledger have further lines, which may hold cell values.
    """
    for table, time in (("loads", "finished_at"), ("feed_runs", "started_at")):
        if table_id is None:
            chosen = f"{time} < now() - interval '{KEPT_DAYS} days' for update skip locked"
        elif table == "loads":
            chosen = f"table_id = {table_id}"
        else:
            chosen = f"feed_id in (select feed_id from bookshop_meta.feeds where table_id = {table_id})"
        connection.queue(f"""
            update bookshop_meta.{table} set error = split_part(error, E'\\n', 1)
            where ctid = any(array(select ctid from bookshop_meta.{table} where strpos(error, E'\\n') > 0 and {chosen}))
        """)
