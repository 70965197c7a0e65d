"""Refusing a delivery that seems cut short, by what its feed usually sends."""

from __future__ import annotations

import math
import statistics

from bookshop_ingest.common.errors import Doubt
from bookshop_ingest.common.questions import Question
from bookshop_ingest.ledger import loads
from bookshop_ingest.ledger.loads import Habits
from bookshop_ingest.load.guards import Guards
from bookshop_ingest.load.reading import Reader
from bookshop_ingest.load.table_lock import LockedTable

_LOADS_THAT_MAKE_A_HABIT = 3


def check_total(locked: LockedTable, reader: Reader, guards: Guards) -> None:
    """Refuse a file that lacks the total which its feed declares, or has always had."""
    if reader.context.ends_with_total is not False or reader.options.reload or reader.context.takes_doubted_rows:
        return
    endings, remedy = locked.facts.habits.ended_with_total, "so it may be cut short; ask for the file again"
    if reader.options.totals:
        if not loads.has_lacked_a_total(locked.connection, locked.feed.feed_id):
            problem = f"{reader.name} lacks the total of its rows that totals=True declares, {remedy}"
            detail = "Accepting the file loads all its rows as data, and lets later files lack a total too."
            guards.raise_unless_lifted(Doubt(Question.MAYBE_CUT, problem, detail))
    elif len(endings) > 1 and all(endings):
        problem = f"{reader.name} lacks the total in which this feed's files have always ended, {remedy}"
        guards.raise_unless_lifted(Doubt(Question.MAYBE_CUT, problem))


def check_size(habits: Habits, reader: Reader, guards: Guards) -> None:
    """Refuse a delivery that has under `min_rows`."""
    rows, least, usual = reader.rows_read, reader.options.min_rows, statistics.median(habits.sizes or [0])
    size = f"{reader.name} has {rows:,} rows"
    if habits.sizes:
        size += f", where {usual:,.0f} is usual"
    if (shortfall := math.ceil((least * usual if least < 1 else least) - rows)) > 0:
        problem = f"{size}, which is under min_rows={least:g}; check that it is whole"
        guards.raise_unless_lifted(Doubt(Question.TOO_SHORT, problem, extent=shortfall))
    if not least and len(habits.sizes) >= _LOADS_THAT_MAKE_A_HABIT and 2 * rows < usual:
        reader.context.note(size)
