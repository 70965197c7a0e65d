"""A feed that sends nothing for too long."""

from __future__ import annotations

from datetime import UTC, datetime

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.ledger import feeds
from bookshop_ingest.load.run import FeedRun


def note_changes(run: FeedRun) -> None:
    """Count any change to the table as an arrival, since an API or a database has no files to go by."""
    receipt = run.report.receipt
    note_arrival(run, datetime.now(UTC) if receipt.inserted or receipt.updated or receipt.deleted else None)


def note_arrival(run: FeedRun, arrived_at: datetime | None) -> None:
    """Keep when the feed last had something, and refuse if that is longer ago than `expect_every`."""
    every = run.options.expect_every
    with run.warehouse.connect() as connection:
        last, first_run = feeds.note_arrival(connection, run.feed_id, arrived_at, every, sets_limit=run.is_routine)
    if every and datetime.now(UTC) - (last or first_run) > every:
        since = f"{(last or first_run).astimezone(UTC):%Y-%m-%d %H:%M} UTC"
        raise Refusal(
            f"Nothing has come from {run.source} since {since if last else f'its first run, at {since}'}, which is "
            f"past expect_every ({every}); ask the sender, and check the feed's prefix, pattern or endpoint"
        )
