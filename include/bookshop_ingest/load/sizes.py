"""Refusing a delivery that seems cut short, by what its feed usually sends."""

from __future__ import annotations

import math
import statistics

from bookshop_ingest.common.errors import Doubt
from bookshop_ingest.common.questions import Question
from bookshop_ingest.ledger.loads import Habits
from bookshop_ingest.load.guards import Guards
from bookshop_ingest.load.reading import Reader

_LOADS_THAT_MAKE_A_HABIT = 3


def check_size(habits: Habits, reader: Reader, guards: Guards) -> None:
    """Refuse a delivery that has under `min_rows`, or lacks the total that the feed has always had."""
    has_always_had_a_total = len(habits.ended_with_total) > 1 and all(habits.ended_with_total)
    if has_always_had_a_total and reader.context.ends_with_total is False and not reader.options.reload:
        problem = f"{reader.name} lacks the total in which this feed's files have always ended, so it may be cut short"
        guards.raise_unless_lifted(Doubt(Question.MAYBE_CUT, f"{problem}; ask for the file again"))

    rows, least, usual = reader.rows_read, reader.options.min_rows, statistics.median(habits.sizes or [0])
    size = f"{reader.name} has {rows:,} rows"
    if habits.sizes:
        size += f", where {usual:,.0f} is usual"
    if (shortfall := math.ceil((least * usual if least < 1 else least) - rows)) > 0:
        problem = f"{size}, which is under min_rows={least:g}; check that it is whole"
        guards.raise_unless_lifted(Doubt(Question.TOO_SHORT, problem, extent=shortfall))
    if not least and len(habits.sizes) >= _LOADS_THAT_MAKE_A_HABIT and 2 * rows < usual:
        reader.context.note(size)
