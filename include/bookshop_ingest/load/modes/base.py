"""What all modes share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

from bookshop_ingest.common.errors import Doubt
from bookshop_ingest.common.options import Options
from bookshop_ingest.common.questions import Question
from bookshop_ingest.contract.table import Table
from bookshop_ingest.ledger.loads import ModeName
from bookshop_ingest.ledger.rejects import LoadWithRejects
from bookshop_ingest.load.order import Order
from bookshop_ingest.load.staged import StagedRows
from bookshop_ingest.load.tracing import PartSummaries
from bookshop_ingest.postgres.merging import MergeStatements
from bookshop_ingest.postgres.scans import Checksum
from bookshop_ingest.postgres.writing import WriteResult

_FEW_ROWS = 2


@dataclass(frozen=True)
class Changes:
    """What a mode did to the table.

    :param rewritten: how many rows were deleted only to be inserted again just as they were
    :param gave_way: some rows lost to the stored ones, wholly or in some columns
    :param new_rows: the statement that inserted rows, or None if they were copied straight in
    :param removals: the statements that deleted rows, or marked them
    :param merge: the statements of the merge, if there was one
    :param are_whole: no row was written in some of its columns only
    """

    inserted: int = 0
    updated: int = 0
    unchanged: int = 0
    superseded: int = 0
    deleted: int = 0
    rewritten: int = 0
    gave_way: bool = False
    new_rows: WriteResult | None = None
    changed_rows: WriteResult | None = None
    removals: Sequence[WriteResult] = ()
    merge: MergeStatements | None = None
    are_whole: bool = True

    @property
    def are_none(self) -> bool:
        return not (self.inserted or self.updated or self.deleted)

    @property
    def make_a_difference(self) -> bool:
        return bool(self.updated) or self.inserted != self.rewritten or self.deleted != self.rewritten

    @property
    def written_rows(self) -> str | None:
        """After a merge, a query for the staged rows that changed the table."""
        return self.merge.written_rows if self.merge else None

    def overwritten(self) -> Checksum:
        """The checksum of the rows that were updated or removed, as they were."""
        updated = self.merge.overwritten() if self.merge else Checksum(0, 0)
        return sum((removal.removed for removal in self.removals), updated)

    def with_removal(self, removal: WriteResult | None) -> Changes:
        if removal is None:
            return self
        return replace(self, deleted=self.deleted + removal.rows, removals=[*self.removals, removal])


class AlreadyThere(Exception):
    """The table has a delivery's rows already, so its load is recorded as skipped."""

    def __init__(self, note: str) -> None:
        self.note = note


class NotYet(Exception):
    """A delivery may be incomplete, and is left for a later run."""

    def __init__(self, note: str) -> None:
        self.note = note


@dataclass(frozen=True, kw_only=True)
class Mode(ABC):
    """A way in which a delivery's rows meet the table.

    :param left_out: the parts of the source that are not to load
    :param summaries: are to be shown every row, so that a resend can be told by its rows
    :param loads_with_rejects: the loads whose open rejects its rows may close, unless they are newer
    """

    name: ClassVar[ModeName]
    # A mode that deletes what its source lacks must know the keys or periods of the rejected rows too.
    needs_rejected_keys: ClassVar[bool] = False
    goes_by_versions: ClassVar[bool] = True

    order: Order = field(default_factory=Order)
    left_out: Collection[int] = ()
    summaries: PartSummaries | None = None
    loads_with_rejects: Sequence[LoadWithRejects] = ()

    @property
    def passes_over_equal_rows(self) -> bool:
        """Whether a row that equals the stored one changes nothing, and any that differs is judged by itself."""
        return False

    @abstractmethod
    def can_meet_nothing(self, table: Table, *, is_empty: bool) -> bool:
        """Whether no row can meet one in the table, or anything that the ledger knows."""

    @abstractmethod
    def apply(self, staged: StagedRows) -> Changes:
        """Write the staged rows to the table."""

    def older_loads_with_rejects(self, staged: StagedRows) -> list[int]:
        """The older loads whose open rejects this load's rows may close.

        A load that had other columns is left out, as these rows would not bring all of its values.
        """
        own = set(staged.column_names)
        return [
            each.load_id
            for each in self.loads_with_rejects
            if own.issuperset(each.columns or ()) and not self.order.is_newer(each.load_id)
        ]


@dataclass(frozen=True)
class Applied:
    """A pass that has written its rows."""

    staged: StagedRows
    mode: Mode
    changes: Changes


def is_too_great_a_loss(staged: StagedRows, lost: int, stored: int) -> bool:
    """Whether losing so many of some stored rows is past `max_deleted`. By default, one or two never are."""
    is_lenient = staged.options.max_deleted == Options.max_deleted and staged.checker.read > 0
    return lost > max(staged.options.deletions_allowed(stored), _FEW_ROWS if is_lenient else 0)


def check_loss(staged: StagedRows, problem: str, lost: int, stored: int) -> None:
    if is_too_great_a_loss(staged, lost, stored):
        staged.ask(too_many_deletions(problem, staged, lost))


def too_many_deletions(problem: str, staged: StagedRows, count: int) -> Doubt:
    remedy = "check that it is whole"
    return Doubt(
        Question.DELETIONS, f"{problem}, past max_deleted={staged.options.max_deleted:g}; {remedy}", extent=count
    )


def can_tell_what_is_missing(staged: StagedRows) -> bool:
    """Whether every row's key could be read. If not, nothing may be deleted, and this notes that."""
    if staged.checker.has_unreadable_key:
        staged.note("Nothing was deleted, as a rejected row has no readable key")
    return not staged.checker.has_unreadable_key
