"""Making a table equal to one of another database."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.contract.table import Table
from bookshop_ingest.ledger.loads import ModeName
from bookshop_ingest.load.modes.base import Changes, Mode
from bookshop_ingest.load.modes.others import OtherFeeds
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

    :param others: None unless another feed has loaded rows too
    """

    name: ClassVar[ModeName] = ModeName.SNAPSHOT
    goes_by_versions: ClassVar[bool] = False
    others: OtherFeeds | None = None

    def can_meet_nothing(self, table: Table, *, is_empty: bool) -> bool:
        return is_empty

    def apply(self, staged: StagedRows) -> Changes:
        staged.remove_faults()
        unmatched = UnmatchedRows(staged.stage)
        unchanged = staged.count - unmatched.staged
        if unmatched.stored and self.others and not staged.options.delete_others:
            # With no key, nothing tells which of the stored rows are the other feed's.
            raise Refusal(
                f"{staged.name} would delete {unmatched.stored:,} rows of {staged.table.name}, which has no key and "
                f"also holds rows from {self.others.loads[-1].source}; give each feed a table of its own, or pass "
                "delete_others=True if this source has all the rows there are"
            )
        # A row that has only changed is no loss.
        if (lost := unmatched.stored - unmatched.staged) > 0:
            check_deletions(staged, lost, unchanged + unmatched.stored)
        removal, new_rows = unmatched.delete_stored(), unmatched.insert_staged()
        return Changes(inserted=new_rows.rows, unchanged=unchanged, new_rows=new_rows).with_removal(removal)
