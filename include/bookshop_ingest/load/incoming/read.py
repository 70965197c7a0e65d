"""One read of records: an API's pages, an export, a database's rows, or records in hand."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime

from bookshop_ingest.cells.batches import Source
from bookshop_ingest.contract.mapping import ColumnPlan, is_versioned_by_time, keyless
from bookshop_ingest.ledger import decisions, loads
from bookshop_ingest.ledger.decisions import Decision
from bookshop_ingest.ledger.loads import Origin
from bookshop_ingest.load import order
from bookshop_ingest.load.guards import Guards
from bookshop_ingest.load.incoming.base import Incoming
from bookshop_ingest.load.modes.base import Applied, Mode
from bookshop_ingest.load.modes.full_read import FullRead, FullReadAsSnapshot
from bookshop_ingest.load.modes.merge import Merge
from bookshop_ingest.load.modes.others import OtherFeeds, other_feeds
from bookshop_ingest.load.order import Order
from bookshop_ingest.load.watermarks import RoutineRead


@dataclass(frozen=True, kw_only=True)
class Read:
    """What one read of an API or a database covers.

    :param started: reads are in the order in which they began
    :param is_full: it has all the records there are
    :param deletes: the table's other rows are to go
    :param hides_old_records: even so, those older than all that it has may still exist
    :param is_bounded: it was asked for a range, so a reload does not apply to it
    :param seen_before: the routine reads should have brought every record below this version
    :param adds_only_after: it is full only to fill a child table, and a routine read would have begun at this version
    :param routine: None unless it is the feed's regular read, which moves the watermark
    """

    started: datetime
    is_full: bool = False
    deletes: bool = False
    hides_old_records: bool = True
    is_bounded: bool = False
    seen_before: datetime | int | None = None
    adds_only_after: datetime | int | None = None
    routine: RoutineRead | None = None


@dataclass(kw_only=True)
class IncomingRead(Incoming):
    """Records that merge on their key."""

    source: Source
    read: Read

    @property
    def guards(self) -> Guards:
        return Guards(self.locked.facts.acceptances.get(self.reader.name, ()))

    def fetch(self) -> Source:
        return self.source

    def mode_for(self, plan: ColumnPlan) -> Mode:
        locked, read = self.locked, self.read
        if not plan.key:
            raise keyless(locked.table, self.run.source)
        merge = Merge(
            order=self._order(plan),
            loads_with_rejects=locked.facts.loads_with_rejects,
            columns_of_others=locked.columns_of_others,
        )
        if read.deletes:
            return FullReadAsSnapshot(
                **vars(merge),
                seen_before=read.seen_before,
                others=self._others(),
                hides_old_records=read.hides_old_records,
                started=read.started if is_versioned_by_time(locked.table, self.run.options) else None,
            )
        # An old record that the table lacks was purged, unless it may be an open reject.
        if not locked.facts.loads_with_rejects:
            merge = replace(merge, adds_only_after=read.adds_only_after)
        return FullRead(**vars(merge), seen_before=read.seen_before) if read.is_full and read.routine else merge

    def origin(self) -> Origin:
        seen = self.reader.checker.versions if self.reader.checker else None
        origin = self.read.routine.advance(self.locked.connection, seen) if self.read.routine else Origin()
        return replace(origin, is_sized=self.read.is_full)

    def after_loading(self, applied: Applied | None) -> None:
        if not self.read.is_full:
            return
        if applied:
            outdated = [
                each.load_id
                for each in self.locked.facts.loads_with_rejects
                if self.read.deletes or each.source in self._own_names
                if each.load_id != self.load_id and not applied.mode.order.is_newer(each.load_id)
            ]
            self.locked.close_rejects(outdated, by=self.load_id)
        decisions.decide(self.locked.connection, [each.load_id for each in self.guards.acceptances], Decision.USED_UP)

    @property
    def _own_names(self) -> Collection[str]:
        """The sources of which a full read has all there is. Records in hand say nothing of any earlier ones."""
        return [self.read.routine.watermarks.source] if self.read.routine else []

    def _others(self) -> OtherFeeds | None:
        """What other feeds have loaded. The same source counts as this feed's, though the feed may have been edited."""
        return other_feeds(self.run, self.locked, lambda past: past.source in self._own_names)

    def _order(self, plan: ColumnPlan) -> Order:
        """Only a read that has overtaken this one is newer, as files and records go by the order of their loads."""
        connection, table, table_id = self.locked.connection, self.locked.table, self.locked.table_id
        since = loads.finished_since(connection, table_id, self.read.started)
        newer = [
            each.load_id
            for each in since
            if each.started_at > self.read.started and not (each.delivery_id or each.retry_of)
        ]
        own = order.older_than(connection, table, table_id, newer)
        if self.run.options.reload and plan.version and not self.read.is_bounded:
            return replace(
                own, keeps_versions=order.keys_of(connection, table, table_id, [each.load_id for each in since])
            )
        return own
