"""The last step of a load: the checks that need the whole of it, and its row in the ledger."""

from __future__ import annotations

from dataclasses import asdict, replace

from bookshop_ingest.cells.contents import digest_of
from bookshop_ingest.common.errors import LoadError, Outage, Refusal
from bookshop_ingest.common.questions import Question
from bookshop_ingest.common.receipt import Receipt
from bookshop_ingest.contract.levels import Levels
from bookshop_ingest.ledger import decisions, loads, rejects
from bookshop_ingest.ledger.decisions import Decision
from bookshop_ingest.ledger.loads import ModeName, Origin, Outcome
from bookshop_ingest.ledger.rejects import LoadWithRejects
from bookshop_ingest.load.history import follow_in_history
from bookshop_ingest.load.incoming.base import Incoming
from bookshop_ingest.load.modes.base import AlreadyThere, Applied, Changes
from bookshop_ingest.load.reading import Reader
from bookshop_ingest.load.run import FeedRun
from bookshop_ingest.load.run_entry import as_far_as_possible
from bookshop_ingest.load.signs import leave_signs
from bookshop_ingest.load.sizes import check_size, check_total
from bookshop_ingest.load.value_watch import ValueWatch
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.writing import total


def record(incoming: Incoming, applied: Applied | None, watch: ValueWatch | None) -> Receipt:
    """Make the last checks, which may still refuse the load, and add it to the ledger."""
    locked, reader = incoming.locked, incoming.reader
    origin = incoming.origin()
    if origin.is_sized:
        check_total(locked, reader, incoming.guards)
        check_size(locked.facts.habits, reader, incoming.guards)
    if applied:
        _check_names(incoming, applied)
    levels = _checked_levels(incoming, applied, origin, watch) if applied and watch else None
    receipt = _balanced_receipt(incoming, applied)

    outcome = _store_for_later_loads(incoming, applied, origin) if applied else Outcome(outcome="success")
    outcome = replace(outcome, levels=levels)
    loads.record(locked.connection, receipt, incoming.run.load_context(reader.started_at), origin, outcome)
    if not incoming.only_fills_children:
        loads.record_control_totals(locked.connection, incoming.load_id, reader.context.control_totals)
    incoming.after_loading(applied)
    if origin.is_sized:
        locked.note_size(reader.rows_read, reader.context.ends_with_total)
    if levels:
        locked.facts.habits = locked.facts.habits.with_levels(levels)
    return replace(receipt, watermark=origin.watermark_as_text)


def record_skip(incoming: Incoming, skip: AlreadyThere) -> Receipt:
    """Add a load that wrote nothing to the ledger."""
    run, reader = incoming.run, incoming.reader
    origin = incoming.after_skipping(skip)
    reader.context.note(skip.note)
    receipt = _receipt(run, reader, incoming.load_id)
    loads.record(
        incoming.locked.connection, receipt, run.load_context(reader.started_at), origin, Outcome(outcome="skipped")
    )
    return receipt


def record_failure(
    connection: Connection, run: FeedRun, reader: Reader, load_id: int, error: LoadError, origin: Origin
) -> None:
    """Add a refused or failed load to the ledger. Its rejects are stored once, however often it is refused."""
    if not run.destination.is_dry_run:  # A dry run's id is rolled back, so no one could answer by it.
        error.name_load(load_id)
    receipt = replace(_receipt(run, reader, load_id), read=reader.rows_read)
    context, outcome = run.load_context(reader.started_at), Outcome.of(error)
    # After an outage, the retry will find the rejects again.
    if isinstance(error, Refusal):
        subject = [reader.name, origin.etag or "", "" if run.is_routine else str(run.report.bounds)]
        run.report.note_refusal(digest_of(subject), error.headline)
        receipt = replace(receipt, rejected=reader.rejects.count)
        outcome = replace(outcome, reject_causes=reader.rejects.summary())
    if reader.checker and receipt.rejected:
        holder = loads.holder_of_same_rejects(connection, reader.name, context, origin, outcome)
        outcome = replace(outcome, rejects_load_id=holder, has_rejects=not holder)
        if not holder:
            rejects.store(connection, load_id, reader.rejects, reader.checker.source.parts)
    loads.record(connection, receipt, context, origin, outcome)
    loads.record_control_totals(connection, load_id, reader.context.control_totals)


def record_failure_afterwards(run: FeedRun, reader: Reader, error: LoadError) -> None:
    """Record a failure in a new transaction, as the load's own has been rolled back."""
    with as_far_as_possible(), run.warehouse.connect() as connection, connection.transaction():
        record_failure(connection, run, reader, loads.reserve_ids(connection)[0], error, Origin())


def _check_names(incoming: Incoming, applied: Applied) -> None:
    """Refuse a field that seems to have been renamed, and note the names that the source or the table lacks."""
    checker, feed = applied.staged.checker, incoming.locked.feed
    if checker.steady is not None and not checker.rules.has_fixed_fields:
        checker.mapper.refuse_renamed(incoming.reader.name, feed.steady_columns or (), feed.other_names)
    checker.mapper.add_notes(checker.context)
    for child in applied.staged.child_rows:
        child.add_notes()


def _checked_levels(incoming: Incoming, applied: Applied, origin: Origin, watch: ValueWatch) -> Levels | None:
    """Ask about values that have jumped. Returns the levels that the feed's next deliveries are to be compared with."""
    if origin.retry_of or incoming.only_fills_children:  # These rows are part of a delivery that has been judged.
        return None
    if watch.jumps and applied.changes.are_none:  # The odd values have all given way, so they do not matter.
        return None
    # An acceptance of a read holds for one read, whether or not that is a full one.
    accepted = [each.load_id for each in incoming.guards.acceptances if each.guard == Question.VALUES_JUMP]
    decisions.decide(incoming.locked.connection, accepted, Decision.USED_UP)
    if watch.jumps and not _is_read_anew(incoming, origin):
        incoming.guards.raise_unless_lifted(watch.doubt(incoming.reader.name))
    return watch.levels or None


def _is_read_anew(incoming: Incoming, origin: Origin) -> bool:
    """Whether a reload has a loaded file again. Its values then move only if `decimal=` or the like was corrected."""
    if not (incoming.reader.options.reload and origin.delivery_id):
        return False
    return loads.has_ever_loaded(incoming.locked.connection, origin.delivery_id)


def _receipt(run: FeedRun, reader: Reader, load_id: int) -> Receipt:
    """A receipt that has no counts yet."""
    return Receipt(
        table=run.tables.name,
        source=reader.name,
        load_ids=(load_id,),
        encoding=reader.context.encoding,
        notes=tuple(reader.context.notes),
        seconds=reader.seconds,
    )


def _balanced_receipt(incoming: Incoming, applied: Applied | None) -> Receipt:
    """The load's receipt. Raises unless PostgreSQL's counts add up to the reader's."""
    reader, changes = incoming.reader, applied.changes if applied else Changes()
    unchanged = changes.unchanged
    if incoming.only_fills_children:  # The source has loaded before, so the ledger has its rejects already.
        unchanged += reader.rejects.count + reader.rejects.erased
        reader.rejects.clear()
    if reader.rejects.erased:
        reader.context.note(f"Rows of what has been erased, left out: {reader.rejects.erased:,}")
    receipt = replace(
        _receipt(incoming.run, reader, incoming.load_id),
        read=reader.rows_read,
        inserted=changes.inserted,
        updated=changes.updated,
        unchanged=unchanged,
        superseded=changes.superseded + reader.rejects.erased,
        rejected=reader.rejects.count,
        deleted=changes.deleted,
        children=_count_children(incoming, applied),
    )
    if not receipt.balances:
        raise Outage(
            f"{reader.name}: the rows that {receipt.table} took do not add up to those read; "
            "look for a trigger that drops rows, or another writer",
            str(receipt),
        )
    return receipt


def _count_children(incoming: Incoming, applied: Applied | None) -> dict[str, dict[str, int]]:
    """For each child table, the rows inserted and deleted and, if any were, those updated."""
    counts = {child.name: {"inserted": 0, "deleted": 0} for child in incoming.locked.tables.children}
    for name, children in applied.staged.children.items() if applied else ():
        counts[name] = {"inserted": total(children.inserted), "deleted": total(children.deleted)}
        if updated := total(children.updated):
            counts[name]["updated"] = updated
    return counts


def _store_for_later_loads(incoming: Incoming, applied: Applied, origin: Origin) -> Outcome:
    """Store the load's signs, trace, rejects and states, and return the outcome for its row in the ledger."""
    locked, staged, changes = incoming.locked, applied.staged, applied.changes
    checker = staged.checker
    leave_signs(locked, applied)
    staged.tracer.save(locked.connection, locked.table_id, incoming.load_id)
    if staged.cache:
        has_all_rows = changes.are_whole and not (changes.superseded or staged.tracer.has_forgotten_rows)
        marked = changes.deleted if locked.table.marks_deletions else 0
        own_rows = changes.inserted + changes.updated + marked
        staged.cache.save(changes.overwritten() if has_all_rows else None, own_rows)
    is_dated_by_version = follow_in_history(incoming, applied, origin)
    if checker.read:
        feed = locked.feed.having_seen(checker.mapper.filled, checker.steady, checker.mapper.unknown)
        for rows in staged.child_rows:
            feed = feed.having_filled(rows.child.name, rows.checker.mapper.supplied if rows.checker else ())
        locked.remember_feed(feed)
    if changes.inserted:
        locked.note_inserted_rows()

    is_by_periods = applied.mode.name is ModeName.REPLACE_BY and not incoming.only_fills_children
    outcome = Outcome(
        outcome="success",
        mode=applied.mode.name,
        replace_by=checker.plan.period if is_by_periods else None,
        columns=staged.column_names,
        is_partial=checker.rules.absent_is_unchanged,
        gave_way=changes.gave_way or applied.mode.order.has_rivals_for(staged.own_names, staged.raised_flags),
        is_dated_by_version=is_dated_by_version,
        ends_with_line_end=checker.context.ends_with_line_end,
        ends_with_total=checker.context.ends_with_total,
    )
    if not checker.rejects.count:
        return outcome
    _store_rejects(incoming, applied, origin)
    reading = {"rules": asdict(checker.converters.rules), "conventions": checker.converters.settled}
    return replace(outcome, reading=reading, reject_causes=checker.rejects.summary(), has_rejects=True)


def _store_rejects(incoming: Incoming, applied: Applied, origin: Origin) -> None:
    locked, load_id, staged = incoming.locked, incoming.load_id, applied.staged
    rejects.store(locked.connection, load_id, staged.checker.rejects, staged.checker.source.parts)
    if staged.stage.key:
        if not staged.checker.rules.later_wins:  # A reject whose key has loaded from another row is a repeated key.
            rejects.close_by_key(staged.with_all_keys(), [load_id])
        rejects.close_repeated(locked.connection, applied.mode.older_loads_with_rejects(staged), load_id)
        rejects.note_stored_rows(staged.stage)
    locked.note_rejects(
        LoadWithRejects(
            load_id=load_id,
            first_id=origin.retry_of or load_id,
            source=staged.name,
            feed_id=incoming.run.feed_id,
            delivery_id=origin.delivery_id,
            columns=staged.column_names,
        )
    )
