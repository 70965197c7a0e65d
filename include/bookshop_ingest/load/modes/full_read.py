"""Merging all that an API or a database lists."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import ClassVar

from bookshop_ingest.common.errors import Doubt
from bookshop_ingest.common.questions import Question
from bookshop_ingest.ledger.loads import ModeName
from bookshop_ingest.load.modes.base import Changes, can_tell_what_is_missing
from bookshop_ingest.load.modes.merge import Merge
from bookshop_ingest.load.modes.others import OtherFeeds
from bookshop_ingest.load.modes.snapshot import check_deletions
from bookshop_ingest.load.staged import StagedRows
from bookshop_ingest.postgres import comparing
from bookshop_ingest.postgres.merging import remove_missing
from bookshop_ingest.postgres.stage import all_of
from bookshop_ingest.postgres.writing import WriteResult


@dataclass(frozen=True, kw_only=True)
class FullRead(Merge):
    """Merges all that the source lists, and notes what the routine reads cannot see.

    :param seen_before: the routine reads should have brought every record below this version
    :param asks_about_unlisted: the feed does not say what is to become of the rows that the source has lost
    """

    needs_rejected_keys: ClassVar[bool] = True
    seen_before: datetime | int | None = None
    asks_about_unlisted: bool = False

    def apply(self, staged: StagedRows) -> Changes:
        removal = self.deal_with_unlisted(staged)
        staged.drop_placeholders()
        changes = self.merge(staged)
        if changes.merge and staged.stage.version and self.seen_before is not None:
            missed = changes.merge.count_changes_before(self.seen_before)
            if missed:
                staged.note(f"The routine reads had missed {missed:,} rows")
        return changes.with_removal(removal)

    def deal_with_unlisted(self, staged: StagedRows) -> WriteResult | None:
        """Note how many stored rows the source no longer lists, or ask about them."""
        if self.columns_of_others:
            return None
        missing = staged.find_missing(all_of(self._not_from_newer_reads(staged)))
        if self.asks_about_unlisted and missing.within and not staged.checker.has_unreadable_key:
            staged.checker.refuse_bad_source()  # That is the likelier cause.
            problem = f"{staged.name} lacks {missing.within:,} of the {missing.total:,} rows in {staged.table.name}"
            staged.ask(Doubt(Question.MISSING_ROWS, problem, extent=missing.within))
        if missing.rows:
            staged.note(f"The source no longer lists {missing.rows:,} of the table's rows")
        return None

    def _not_from_newer_reads(self, staged: StagedRows) -> list[str]:
        """A read that began later may have brought rows that did not exist when this one did."""
        return [comparing.is_surely_not_written_by(staged.stage, self.order.ranks)] if self.order.ranks else []


@dataclass(frozen=True, kw_only=True)
class FullReadAsSnapshot(FullRead):
    """Merges all that the source lists, and deletes the rows that it no longer does.

    :param others: None unless another feed has loaded rows too
    :param started: a row with a later version came from another read
    :param hides_old_records: only the rows within the versions that it returned are known to be gone
    """

    name: ClassVar[ModeName] = ModeName.SNAPSHOT
    others: OtherFeeds | None = None
    started: datetime | None = None
    hides_old_records: bool = True

    def deal_with_unlisted(self, staged: StagedRows) -> WriteResult | None:
        """Delete the stored rows that the source no longer lists."""
        if not can_tell_what_is_missing(staged):
            return None
        conditions = self._not_from_newer_reads(staged)
        if self.hides_old_records:
            conditions.append(comparing.among_versions(staged.stage, self.started))
        may_go = all_of(conditions)
        missing = staged.find_missing(may_go)
        if missing.rows:
            note = f"The source no longer lists {missing.rows:,} of the table's rows"
            if spared := missing.rows - missing.within:
                note += f", of which {spared:,} lie outside the versions that it returned, and stay"
            staged.note(note)
        if missing.within and self.others:
            may_go = self.others.deletable(staged, self.order, may_go)
            missing = staged.find_missing(may_go)
        if not missing.within:
            return None
        check_deletions(staged, missing.within, missing.total)
        return remove_missing(staged.with_all_keys(), list(staged.children.values()), staged.keep, may_go)
