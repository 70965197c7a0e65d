"""Remembering a few of the rows that a load wrote, by which the next run checks that the table is as it was left."""

from __future__ import annotations

from collections.abc import Sequence

from bookshop_ingest.contract.table import LOAD_ID, Column
from bookshop_ingest.ledger.loads import ModeName
from bookshop_ingest.ledger.restore_check import RestoreCheck
from bookshop_ingest.load.modes.base import Applied
from bookshop_ingest.load.table_lock import LockedTable
from bookshop_ingest.postgres.writing import WriteResult, total


def leave_signs(locked: LockedTable, applied: Applied) -> None:
    stage, changes, own = applied.staged.stage, applied.changes, locked.restore_check
    # A key that is new to a table which never loses one cannot have been in any dump of it.
    has_new_keys = bool(changes.inserted) and applied.mode.name is ModeName.MERGE and not stage.has_deletions
    hashed = [stage.table.columns[name] for name in stage.key] if has_new_keys else stage.columns
    # Rows that replace others may be just the same as those.
    is_conclusive = has_new_keys or not (stage.key or changes.deleted)
    was_copied_directly = changes.inserted and not changes.new_rows
    if was_copied_directly:
        own.take_written(None, _unless_stamped(own, hashed), is_conclusive=is_conclusive)
    else:
        _note_writes(own, [changes.new_rows, changes.changed_rows, *changes.removals], hashed, is_conclusive)
    for check, children in zip(locked.child_restore_checks, applied.staged.children.values(), strict=False):
        of_new_parents = children.inserted[-1:]
        writes = [*of_new_parents, *children.inserted, *children.updated, *children.deleted]
        _note_writes(check, writes, children.stage.columns, has_new_keys and bool(total(of_new_parents)))


def _note_writes(
    check: RestoreCheck, writes: Sequence[WriteResult | None], hashed: Sequence[Column], is_conclusive: bool
) -> None:
    """Remember the rows of the first of these statements that wrote any or, if none did, those that were deleted."""
    if places := next((each.places for each in writes if each and each.places), None):
        check.take_written(places, _unless_stamped(check, hashed), is_conclusive=is_conclusive)
    elif hashes := [one for each in writes if each for one in each.hashes]:
        check.take_deleted(hashes)


def _unless_stamped(check: RestoreCheck, hashed: Sequence[Column]) -> Sequence[Column]:
    """The columns to hash, which are none if the table has `_load_id` to find its rows by."""
    return [] if LOAD_ID in check.table.columns else hashed
