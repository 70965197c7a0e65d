"""Which of the rows that a whole list lacks are not its own to delete."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bookshop_ingest.common.errors import Doubt
from bookshop_ingest.common.questions import Question
from bookshop_ingest.ledger import loads
from bookshop_ingest.ledger.loads import ModeName, PastLoad
from bookshop_ingest.load.order import Order
from bookshop_ingest.load.run import FeedRun
from bookshop_ingest.load.staged import StagedRows
from bookshop_ingest.load.table_lock import LockedTable
from bookshop_ingest.postgres import comparing
from bookshop_ingest.postgres.stage import all_of
from bookshop_ingest.tables.traced_keys import Traced


@dataclass(frozen=True)
class OtherFeeds:
    """What other feeds have loaded into a table.

    :param loads: their standing loads that had rows, the oldest first
    """

    traced: Traced
    loads: Sequence[PastLoad]

    def deletable(self, staged: StagedRows, order: Order, within: str = "true") -> str:
        """SQL for which of the stored rows `t` that a list lacks may go. Asks if that is not declared.

        A row that a newer delivery has had always stays. One that an older one has filled goes by `delete_others`.
        """
        choice = staged.options.delete_others
        newer = [each for each in self.loads if order.is_newer(each.load_id)]
        older = [] if choice else [each for each in self.loads if not order.is_newer(each.load_id)]
        is_newer, is_older = (self._has_had(staged, each) for each in (newer, older))
        may_go = all_of([within, comparing.unless(is_newer)])
        if choice is False:
            return all_of([may_go, comparing.unless(is_older)])
        if older and (filled := staged.find_missing(all_of([may_go, is_older])).within):
            staged.checker.refuse_bad_source()  # That is the likelier cause.
            problem = f"{staged.name} would delete {filled:,} rows of {staged.table.name}, which also holds rows from"
            staged.ask(Doubt(Question.OTHER_FEED, f"{problem} {older[-1].source}", extent=filled))
        return may_go

    def _has_had(self, staged: StagedRows, loads: Sequence[PastLoad]) -> str:
        """SQL for whether any of these loads has had the stored row `t`. One with no trace may have had any."""
        by_load = self.traced.by_load([each.load_id for each in loads])
        if len(by_load) < len(loads):
            return "true"
        if not by_load:
            return "false"
        stage = staged.with_all_keys()
        return comparing.has_key_in(stage, self.traced.first_to_have(comparing.missing_rows(stage), by_load))


def other_feeds(run: FeedRun, locked: LockedTable, is_own: Callable[[PastLoad], bool]) -> OtherFeeds | None:
    """What feeds other than the run's have loaded, or None if they have loaded nothing.

    :param is_own: whether a load counts as the feed's own, though the feed may have been edited since
    """
    if not locked.other_feeds:
        return None
    standing = [each for each in loads.past(locked.connection, locked.table_id) if not each.voided]
    own = {each.load_id: each for each in standing if each.feed_id == run.feed_id or is_own(each)}
    others = [each for each in standing if each.load_id not in own and each.read > each.rejected]
    last_list = next((each for each in reversed(own.values()) if each.mode == ModeName.SNAPSHOT), None)
    if last_list and run.options.delete_others is None:
        # This feed has taken the place of an earlier one that sent lists of the same columns.
        others = [each for each in others if not _has_taken_over(last_list, each)]
    return OtherFeeds(Traced.keys(locked.connection, locked.table, locked.table_id), others) if others else None


def _has_taken_over(own_list: PastLoad, other: PastLoad) -> bool:
    is_a_list = other.mode in (ModeName.SNAPSHOT, None)
    return is_a_list and other.load_id < own_list.load_id and other.names <= own_list.names
