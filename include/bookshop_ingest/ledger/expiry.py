"""Removing cell values from the ledger once they are old."""

from __future__ import annotations

from bookshop_ingest.postgres.connection import Connection

KEPT_DAYS = 90
UNDO_DAYS = 14


def prune(connection: Connection) -> None:
    """Delete the rejects, the kept rows and the details of errors that are past their time."""
    connection.execute(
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
                where kept_at < now() - interval '{UNDO_DAYS} days' and not exists (
                    -- What an undo has changed says which rows the later files have yet to mend.
                    select from bookshop_meta.loads join bookshop_meta.deliveries using (table_id)
                    where load_id = kept_rows.load_id and mode = 'undo' and due = 'undo'
                )
                for update skip locked
            )
        )
        delete from bookshop_meta.rejects where load_id = any(array(select load_id from expired))
        """
    )
    # An error that was stored before version 4 of the ledger may have values after its first line.
    for table, time in (("loads", "finished_at"), ("feed_runs", "started_at")):
        connection.execute(
            f"""
            update bookshop_meta.{table} set error = split_part(error, E'\\n', 1) where ctid = any(array(
                select ctid from bookshop_meta.{table}
                where strpos(error, E'\\n') > 0 and {time} < now() - interval '{KEPT_DAYS} days' for update skip locked
            ))
        """.encode()
        )
