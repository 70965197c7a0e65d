"""Making a table equal to one of another database."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from bookshop_ingest.contract.table import Table
from bookshop_ingest.ledger.loads import ModeName
from bookshop_ingest.load.modes.base import Changes, Mode
from bookshop_ingest.load.modes.snapshot import Snapshot, check_deletions
from bookshop_ingest.load.staged import StagedRows
from bookshop_ingest.postgres.mirroring import UnmatchedRows


@dataclass(frozen=True, kw_only=True)
class Mirrored(Snapshot):
    """A snapshot that has no rejects. A stored row goes if its source's row is left out for having been erased."""

    needs_rejected_keys: ClassVar[bool] = False


@dataclass(frozen=True, kw_only=True)
class KeylessSnapshot(Mode):
    """Inserts the rows that the table lacks, and deletes those that the source does. A changed row is one of each.

    :param other_feed: the source of rows that another feed has loaded since this one last replaced the table
    """

    name: ClassVar[ModeName] = ModeName.SNAPSHOT
    goes_by_versions: ClassVar[bool] = False
    other_feed: str | None = None

    def can_meet_nothing(self, table: Table, *, is_empty: bool) -> bool:
        return is_empty

    def apply(self, staged: StagedRows) -> Changes:
        staged.remove_faults()
        unmatched = UnmatchedRows(staged.stage)
        unchanged = staged.count - unmatched.staged
        # A row that has only changed is no loss, unless it may be another feed's.
        lost = unmatched.stored if self.other_feed else unmatched.stored - unmatched.staged
        if lost > 0:
            check_deletions(staged, lost, unchanged + unmatched.stored, self.other_feed)
        removal, new_rows = unmatched.delete_stored(), unmatched.insert_staged()
        return Changes(inserted=new_rows.rows, unchanged=unchanged, new_rows=new_rows).with_removal(removal)
