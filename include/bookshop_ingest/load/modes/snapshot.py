"""Making the table equal to a file that has all the rows there are."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import ClassVar

from bookshop_ingest.common.errors import Doubt
from bookshop_ingest.common.questions import Question
from bookshop_ingest.contract.table import Table
from bookshop_ingest.ledger.loads import ModeName
from bookshop_ingest.load.modes.base import AlreadyThere, Changes, NotYet, can_tell_what_is_missing, check_loss
from bookshop_ingest.load.modes.merge import Merge
from bookshop_ingest.load.modes.others import OtherFeeds
from bookshop_ingest.load.staged import StagedRows
from bookshop_ingest.postgres import comparing
from bookshop_ingest.postgres.comparing import Missing
from bookshop_ingest.postgres.merging import remove_missing


@dataclass(frozen=True)
class StagedKeys:
    """The keys of another file, in a stage of their own."""

    source_name: str
    stage_name: str


@dataclass(frozen=True, kw_only=True)
class Snapshot(Merge):
    """Merges a whole list, and deletes the rows that it lacks.

    :param others: None unless another feed has loaded rows too
    :param is_only_compared: it is an old list that is reloaded only to be compared with the history
    :param predecessor: the new file before this one, of which it may be only another part
    :param must_end_with_line_end: the last snapshot did
    :param settles_at: until then, more parts may be on their way
    :param lost_parts: how many parts have gone from its folder since that was loaded, if none has come
    """

    name: ClassVar[ModeName] = ModeName.SNAPSHOT
    needs_rejected_keys: ClassVar[bool] = True
    goes_by_versions: ClassVar[bool] = False
    others: OtherFeeds | None = None
    is_only_compared: bool = False
    predecessor: StagedKeys | None = None
    must_end_with_line_end: bool = False
    settles_at: datetime | None = None
    lost_parts: int = 0

    def can_meet_nothing(self, table: Table, *, is_empty: bool) -> bool:
        return is_empty and not (self.predecessor or self.order.has_newer or self.is_only_compared)

    def apply(self, staged: StagedRows) -> Changes:
        self.refuse_if_before_history(staged)
        if self.is_only_compared:
            raise AlreadyThere(f"{staged.name} is an older snapshot, and was only compared with the history")
        missing, within, removal = self._find_missing(staged), "true", None
        if missing and self.settles_at:
            raise NotYet(f"{staged.name} waits until {self.settles_at:%H:%M:%S} UTC, as more of its parts may come")
        if missing and self.others:
            within = self.others.deletable(staged, self.order)
            missing = staged.find_missing(within)
        if missing and missing.within:
            self._check_deletions(staged, missing.within, missing.total)
            removal = remove_missing(staged.with_all_keys(), list(staged.children.values()), staged.keep, within)
        staged.drop_placeholders()
        return self.merge(staged).with_removal(removal)

    def _find_missing(self, staged: StagedRows) -> Missing | None:
        """The stored rows that the list lacks, or None if there are none or that cannot be told."""
        if not can_tell_what_is_missing(staged):
            return None
        if self.predecessor:
            _refuse_if_a_part(staged, self.predecessor)
        missing = staged.find_missing()
        return missing if missing.rows else None

    def _check_deletions(self, staged: StagedRows, count: int, total: int) -> None:
        check_deletions(staged, count, total)
        if self.must_end_with_line_end and staged.checker.context.ends_with_line_end is False:
            problem = f"{staged.name} would delete {count:,} rows, and ends within a line, as the last snapshot"
            remedy = "ask for the file again, or end its last line"
            staged.ask(Doubt(Question.MAYBE_CUT, f"{problem} did not, so it may be cut short; {remedy}", extent=count))
        # What is left of a loaded folder may be on its way to being deleted or archived.
        if self.lost_parts:
            problem = f"{staged.name} has lost {self.lost_parts:,} of the parts that it was loaded with, which would"
            remedy = "put them back, or remove the rest"
            staged.ask(Doubt(Question.MAYBE_CUT, f"{problem} delete {count:,} rows; {remedy}", extent=count))


def check_deletions(staged: StagedRows, count: int, total: int) -> None:
    """Refuse a whole list that would delete too many rows."""
    staged.checker.refuse_bad_source()  # That is the likelier cause.
    loss = f"{staged.name} would delete {count:,} of the {total:,} rows in {staged.table.name}"
    check_loss(staged, loss, count, total)


def _refuse_if_a_part(staged: StagedRows, predecessor: StagedKeys) -> None:
    """Refuse a snapshot that lacks many keys of the new file before it, as the two may be parts of one."""
    missing = comparing.find_missing(staged.with_all_keys(), other_stage=predecessor.stage_name)
    if missing.rows > staged.options.deletions_allowed(missing.total):
        staged.checker.refuse_bad_source()  # That is the likelier cause.
        raise Doubt(
            Question.MAYBE_A_PART,
            f"{predecessor.source_name} is new too, and has {missing.rows:,} keys that {staged.name} lacks, so they "
            "may be parts of one snapshot",
        )
