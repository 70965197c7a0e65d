"""One load, from top to bottom: read, check, stage, apply, record. Files, reads and rejects all go this way."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import psycopg

from bookshop_ingest.cells.batches import Source
from bookshop_ingest.common.errors import LoadError, room_on_disk
from bookshop_ingest.common.questions import Question
from bookshop_ingest.common.receipt import Receipt
from bookshop_ingest.contract.mapping import ColumnPlan
from bookshop_ingest.contract.values.conventions import Reread
from bookshop_ingest.load import recording, unchanged
from bookshop_ingest.load.incoming.base import Incoming
from bookshop_ingest.load.modes.base import AlreadyThere, Applied, Changes, Mode
from bookshop_ingest.load.reading import Reader
from bookshop_ingest.load.run import FeedRun
from bookshop_ingest.load.staging import Sender, needs_a_stage
from bookshop_ingest.load.unchanged import CacheMisled, RowCache
from bookshop_ingest.load.value_watch import ValueWatch
from bookshop_ingest.postgres.database import translated_errors
from bookshop_ingest.postgres.writing import constraints_checked_at_the_end


@dataclass(frozen=True)
class _Shortcuts:
    """The quicker ways that a load may still try. Each is given up once it has led nowhere."""

    direct_copy: bool = True
    row_cache: bool = True


class _DirectCopyFailed(Exception):
    """A constraint has objected to a COPY into the table. Only the stage can tell which rows are at fault."""


def load(incoming: Incoming) -> Receipt:
    """Load a file, a read or some rejects within one savepoint, and add the load to the ledger.

    If this raises, nothing was written. `NotYet` is no failure, but says that the delivery waits for a later run.
    """
    savepoint = incoming.locked.connection.savepoint(f"load_{incoming.load_id}")
    with _errors_translated(incoming.run, incoming.reader), savepoint as roll_back:
        incoming.reader.context.takes_doubted_rows = incoming.guards.is_lifted(Question.TOTALS)
        source, shortcuts = incoming.fetch(), _Shortcuts()
        while True:
            is_watched = incoming.reader.options.watch_values and not source.is_the_truth
            watch = ValueWatch(incoming.locked.facts.habits.levels) if is_watched else None
            try:
                applied = _write(incoming, source, shortcuts, watch)
                incoming.review(applied)
            except CacheMisled:
                shortcuts = replace(shortcuts, row_cache=False)
            except _DirectCopyFailed:
                shortcuts = replace(shortcuts, direct_copy=False)
            except Reread:
                pass  # The pass has learnt something, such as how a column writes its dates, which the next one keeps.
            except AlreadyThere as skip:
                roll_back()
                return recording.record_skip(incoming, skip)
            else:
                return recording.record(incoming, applied, watch)
            roll_back()


def _write(incoming: Incoming, source: Source, shortcuts: _Shortcuts, watch: ValueWatch | None) -> Applied | None:
    """Make one pass over the source, and write its rows. Returns None if the source has not even a header."""
    locked, reader = incoming.locked, incoming.reader

    # Read. The first batch shows the source's columns, and those decide how its rows can meet the table.
    if (batches := reader.read(source, locked.tables)) is None:
        return None
    mode = incoming.mode_for(batches.plan)

    # Check. This is lazy: each batch is checked just before it is sent.
    checked = reader.check(
        batches, locked.facts.erased, keeps_rejected_keys=mode.needs_rejected_keys, left_out=mode.left_out
    )
    sender = Sender(
        locked,
        checked,
        incoming.load_id,
        resources=reader,
        stop_if_cancelled=incoming.run.warehouse.stop_if_cancelled,
        guards=incoming.guards,
        summaries=mode.summaries,
        cache=_row_cache(incoming, mode, batches.plan, shortcuts),
        watch=watch,
    )

    # Rows that can meet nothing need neither a stage nor a mode.
    can_meet_nothing = mode.can_meet_nothing(locked.table, is_empty=locked.state.is_empty)
    if shortcuts.direct_copy and can_meet_nothing and not needs_a_stage(locked.table, batches.plan):
        try:
            with constraints_checked_at_the_end(locked.connection, locked.table):
                copied = sender.copy_directly()
        except psycopg.IntegrityError:
            raise _DirectCopyFailed from None
        if watch:
            watch.compare(copied, has_a_stage=False)
        return Applied(copied, mode, Changes(inserted=copied.count))

    # Stage, and apply.
    with constraints_checked_at_the_end(locked.connection, locked.table):
        staged = sender.stage(mode.order)
        if watch:
            watch.compare(staged, has_a_stage=True)
        changes = mode.apply(staged)
        if reader.rejects.count:  # Recording them takes all the keys, and by then it is too late to start again.
            staged.with_all_keys()
        return Applied(staged, mode, changes)


def _row_cache(incoming: Incoming, mode: Mode, plan: ColumnPlan, shortcuts: _Shortcuts) -> RowCache | None:
    locked = incoming.locked
    if not (incoming.is_long and mode.passes_over_equal_rows and unchanged.suits(locked.table, plan)):
        return None
    cache = RowCache(locked, plan, incoming.reader.options, may_consult=shortcuts.row_cache)
    return incoming.reader.enter_context(cache)


@contextmanager
def failure_recorded(run: FeedRun, reader: Reader) -> Iterator[None]:
    """Close the reader afterwards, and record any error as a failed load, in a transaction of its own."""
    with reader:
        try:
            with _errors_translated(run, reader):
                yield
        except LoadError as error:
            recording.record_failure_afterwards(run, reader, error)
            raise


@contextmanager
def _errors_translated(run: FeedRun, reader: Reader) -> Iterator[None]:
    with translated_errors(run.table.name), room_on_disk(reader.name):
        yield
