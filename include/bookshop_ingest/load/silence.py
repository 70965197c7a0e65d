"""A feed that sends too little, or nothing."""

from __future__ import annotations

import math
import statistics
from datetime import UTC, datetime

from bookshop_ingest.cells.batches import ReadContext
from bookshop_ingest.common.errors import Doubt, Guard, Refusal
from bookshop_ingest.ledger import feeds, loads
from bookshop_ingest.load.guards import Guards
from bookshop_ingest.load.run import FeedRun
from bookshop_ingest.postgres.connection import Connection

_LOADS_THAT_MAKE_A_HABIT = 3


def note_changes(run: FeedRun) -> None:
    """Count any change to the table as an arrival, since an API or a database has no files to go by."""
    receipt = run.receipt
    note_arrival(run, datetime.now(UTC) if receipt.inserted or receipt.updated or receipt.deleted else None)


def note_arrival(run: FeedRun, arrived_at: datetime | None) -> None:
    """Keep when the feed last had something, and refuse if that is longer ago than `expect_every`."""
    every = run.options.expect_every
    with run.warehouse.connect() as connection:
        last, first_run = feeds.note_arrival(connection, run.known.feed_id, arrived_at, every, sets_limit=run.is_whole)
    if every and datetime.now(UTC) - (last or first_run) > every:
        since = f"{(last or first_run).astimezone(UTC):%Y-%m-%d %H:%M} UTC"
        raise Refusal(
            f"Nothing has come from {run.source} since {since if last else f'its first run, at {since}'}, which is "
            f"past expect_every ({every}); ask the sender, and check the feed's prefix, pattern or endpoint"
        )


def check_size(
    connection: Connection, run: FeedRun, source: str, rows: int, context: ReadContext, guards: Guards
) -> None:
    """Refuse a delivery that seems cut short: it has under `min_rows`, or lacks the total that the feed always has."""
    habits, least = run.habits or loads.habits(connection, run.known.feed_id), run.options.min_rows
    run.habits, usual, loads_seen = habits, statistics.median(habits.sizes or [0]), len(habits.sizes)
    has_always_had_a_total = len(habits.ended_with_total) > 1 and all(habits.ended_with_total)
    if has_always_had_a_total and context.ends_with_total is False and not run.options.reload:
        problem = f"{source} lacks the total in which this feed's files have always ended, so it may be cut short"
        guards.raise_unless_lifted(Doubt(Guard.MAYBE_CUT, f"{problem}; ask for the file again"))
    size = f"{source} has {rows:,} rows" + (f", where {usual:,.0f} is usual" if loads_seen else "")
    if (shortfall := math.ceil((least * usual if least < 1 else least) - rows)) > 0:
        problem = f"{size}, which is under min_rows={least:g}; check that it is whole"
        guards.raise_unless_lifted(Doubt(Guard.TOO_SHORT, problem, extent=shortfall))
    if not least and loads_seen >= _LOADS_THAT_MAKE_A_HABIT and 2 * rows < usual:
        context.note(size)
    run.habits = habits.with_next(rows, context.ends_with_total)
