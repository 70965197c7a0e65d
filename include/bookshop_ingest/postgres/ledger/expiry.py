"""Cell values do not stay in the ledger."""

from __future__ import annotations

from bookshop_ingest.postgres.database import Connection

KEPT_DAYS = 90
UNDO_DAYS = 14


def prune(connection: Connection) -> None:
    """Only the first line of an error is free of values."""
    connection.execute(
        f"""
        with expired as (
            update bookshop_meta.loads
            set has_values = false, has_rejects = false, error = split_part(error, E'\\n', 1),
                bookmark = bookmark - 'newest_key' - 'recent_keys'
            where load_id in (
                select load_id from bookshop_meta.loads
                where has_values and finished_at < now() - interval '{KEPT_DAYS} days' for update skip locked
            )
            returning load_id
        ),
        runs as (
            update bookshop_meta.feed_runs set error = split_part(error, E'\\n', 1)
            where feed_run_id in (
                select feed_run_id from bookshop_meta.feed_runs
                where strpos(error, E'\\n') > 0 and started_at < now() - interval '{KEPT_DAYS} days'
                for update skip locked
            )
        ),
        kept as (
            delete from bookshop_meta.kept_rows where id in (
                select id from bookshop_meta.kept_rows
                where kept_at < now() - interval '{UNDO_DAYS} days' for update skip locked
            )
        )
        delete from bookshop_meta.rejects where load_id = any(array(select load_id from expired))
        """
    )
