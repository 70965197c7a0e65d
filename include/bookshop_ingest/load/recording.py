"""What a load that has written its rows leaves in the ledger for later ones: evidence, its trace and its rejects."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime

from bookshop_ingest.contract.mapping import keyless
from bookshop_ingest.contract.table import LOAD_ID, Column
from bookshop_ingest.ledger import feeds, rejects
from bookshop_ingest.ledger.loads import ModeName, Origin, Outcome
from bookshop_ingest.ledger.rejects import LoadWithRejects
from bookshop_ingest.ledger.restore_check import RestoreCheck
from bookshop_ingest.load.modes import Changes, Mode
from bookshop_ingest.load.replacing import ReplacePeriods, Snapshot
from bookshop_ingest.load.run import FeedRun
from bookshop_ingest.load.writer import Writer
from bookshop_ingest.postgres.writing import WriteResult, total


def count_children(run: FeedRun, writer: Writer | None) -> dict[str, dict[str, int]]:
    """For each child table, the rows inserted and deleted and, if any were, those updated."""
    counts = {child.name: {"inserted": 0, "deleted": 0} for child in run.children}
    for name, children in writer.children.items() if writer else ():
        counts[name] = {"inserted": total(children.inserted), "deleted": total(children.deleted)}
        if updated := total(children.updated):
            counts[name]["updated"] = updated
    return counts


def leave_evidence(run: FeedRun, writer: Writer, mode: Mode, changes: Changes, origin: Origin) -> Outcome:
    """Store what later runs need to know of this load, and return the outcome for its row in the ledger."""
    connection, checker, plan = writer.connection, writer.checker, writer.plan
    _note_rows(run, writer, mode, changes)
    is_whole_file = mode.name is ModeName.SNAPSHOT and origin.delivery_id
    if not is_whole_file:  # An older file never loads beneath such a snapshot, so no load would ask for its trace.
        writer.tracer.save(connection, run.table_id, writer.load_id)
    if writer.cache:
        has_lost_rows = changes.superseded > checker.rejects.erased or writer.tracer.has_forgotten_rows
        has_all_rows = changes.are_whole and not has_lost_rows
        own_rows = changes.inserted + changes.updated + changes.deleted * writer.table.marks_deletions
        writer.cache.save(writer.column_names, changes.overwritten if has_all_rows else None, own_rows)
    if checker.rejects.count:
        _store_rejects(run, writer, mode, origin)
    known = run.known.having_seen(checker.mapper.filled, checker.steady, checker.mapper.unknown)
    if checker.read and known != run.known:
        feeds.remember(connection, known)
        run.known = known
    run.is_empty &= not changes.inserted
    return Outcome(
        outcome="success",
        mode=mode.name,
        replace_by=plan.period if isinstance(mode, ReplacePeriods) and not mode.is_mending else None,
        columns=writer.column_names,
        is_partial=checker.rules.absent_is_unchanged,
        ends_with_line_end=writer.context.ends_with_line_end,
        ends_with_total=writer.context.ends_with_total,
    )


def keep_states(run: FeedRun, writer: Writer, mode: Mode, changes: Changes, moment: datetime) -> None:
    """Write the load's changes to the table's history, if it has one.

    :param moment: when the load's changes count from, unless their versions say
    """
    if not (run.history and run.keeps_history) or changes.are_none:
        return
    if not writer.plan.key:
        raise keyless(run.table, writer.source.name, need="its rows have no place in the table's history")
    by_version = bool(writer.plan.version) and not isinstance(mode, Snapshot)
    run.history.follow_load(
        writer.connection,
        run.table,
        run.options,
        moment,
        changes.written_rows,
        by_version=by_version,
        has_deleted=bool(changes.deleted),
    )


def _note_rows(run: FeedRun, writer: Writer, mode: Mode, changes: Changes) -> None:
    """Remember a few of the rows that the load wrote, by which the next run checks that the table is as it was left."""
    plan, own = writer.plan, run.evidence(writer.connection)
    # A key that is new to a table which never loses one cannot have been in any dump of it.
    has_new_keys = bool(changes.inserted) and mode.name is ModeName.MERGE and not plan.has_deletions
    hashed = [writer.table.columns[name] for name in plan.key] if has_new_keys else writer.columns
    # Rows that replace others may be just the same as those.
    is_conclusive = has_new_keys or not (plan.key or changes.deleted)
    if changes.inserted and not changes.new_rows:
        own.take_written(None, _unless_stamped(own, hashed), is_conclusive=is_conclusive)
    else:
        writes = [changes.new_rows, changes.changed_rows, *changes.removals]
        _note_writes(own, writes, hashed, is_conclusive=is_conclusive)
    for evidence, children in zip(run.child_evidence(writer.connection), writer.children.values(), strict=False):
        of_new_parents = children.inserted[-1:]
        writes = [*of_new_parents, *children.inserted, *children.updated, *children.deleted]
        _note_writes(
            evidence, writes, children.stage.columns, is_conclusive=has_new_keys and bool(total(of_new_parents))
        )


def _note_writes(
    evidence: RestoreCheck, writes: Sequence[WriteResult | None], hashed: Sequence[Column], *, is_conclusive: bool
) -> None:
    """Remember the rows of the first of these statements that wrote any or, if none did, those that were deleted.

    :param writes: the best evidence first
    """
    if places := next((each.places for each in writes if each and each.places), None):
        evidence.take_written(places, _unless_stamped(evidence, hashed), is_conclusive=is_conclusive)
    elif hashes := [one for each in writes if each for one in each.hashes]:
        evidence.take_deleted(hashes)


def _unless_stamped(evidence: RestoreCheck, hashed: Sequence[Column]) -> Sequence[Column]:
    """The columns to hash, which are none if the table has `_load_id` to find its rows by."""
    return [] if LOAD_ID in evidence.table.columns else hashed


def _store_rejects(run: FeedRun, writer: Writer, mode: Mode, origin: Origin) -> None:
    connection, load_id, stage = writer.connection, writer.load_id, writer.as_staged()
    rejects.store(connection, load_id, writer.checker.rejects, writer.source.parts)
    if stage.key:
        if not writer.checker.rules.later_wins:  # A reject whose key has loaded from another row is a repeated key.
            rejects.close_by_key(writer.with_all_keys(stage), [load_id])
        rejects.close_repeated(connection, mode.older_loads_with_rejects(writer), load_id)
        rejects.note_stored_rows(stage)
    run.loads_with_rejects.append(
        LoadWithRejects(
            load_id=load_id,
            first_id=origin.retry_of or load_id,
            source=writer.source.name,
            feed_id=run.known.feed_id,
            delivery_id=origin.delivery_id,
            columns=writer.column_names,
        )
    )
