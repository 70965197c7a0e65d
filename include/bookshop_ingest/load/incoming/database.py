"""One read of another database's table or query, for a feed or for a mirror."""

from __future__ import annotations

from dataclasses import dataclass, replace

from bookshop_ingest.common.mirror import MIRROR
from bookshop_ingest.common.ranked_hashes import RankedHashes
from bookshop_ingest.contract.mapping import ColumnPlan
from bookshop_ingest.ledger import loads
from bookshop_ingest.ledger.loads import ModeName, Origin
from bookshop_ingest.load import order, unchanged
from bookshop_ingest.load.incoming.read import IncomingRead
from bookshop_ingest.load.modes.base import AlreadyThere, Mode
from bookshop_ingest.load.modes.full_read import FullRead
from bookshop_ingest.load.modes.whole_table import KeylessSnapshot, Mirrored
from bookshop_ingest.load.order import Order, Trace


@dataclass(kw_only=True)
class IncomingRows(IncomingRead):
    """A database feed's rows. A full read is the truth, whatever versions its own feed has stored."""

    @property
    def is_long(self) -> bool:
        return self.read.is_full

    def mode_for(self, plan: ColumnPlan) -> Mode:
        if not self.locked.table.key and self.read.deletes:
            self._skip_if_overtaken()
            return KeylessSnapshot(others=self._others())
        mode = super().mode_for(plan)
        if isinstance(mode, FullRead) and self.run.options.snapshot is None:
            return replace(mode, asks_about_unlisted=True)
        return mode

    def after_skipping(self, skip: AlreadyThere) -> Origin:
        return Origin()

    def _skip_if_overtaken(self) -> None:
        """Leave the table as a read that began later has made it."""
        for each in loads.finished_since(self.locked.connection, self.locked.table_id, self.read.started):
            if each.started_at > self.read.started and each.mode == ModeName.SNAPSHOT and not each.delivery_id:
                raise AlreadyThere(f"Load {each.load_id} has brought a later state of the source")

    def _order(self, plan: ColumnPlan) -> Order:
        own = super()._order(plan)
        if not (self.read.is_full and plan.version) or own.keeps_versions:
            return own
        connection, table, table_id = self.locked.connection, self.locked.table, self.locked.table_id
        rivals = loads.finished_since(connection, table_id, self.read.started)
        if self.locked.columns_of_others:
            past = loads.past(connection, table_id)
            rivals += [each for each in past if each.feed_id != self.run.feed_id and not each.voided]
        if not rivals:
            return replace(own, keeps_versions=Trace("", RankedHashes([])))
        return replace(
            own, keeps_versions=order.keys_of(connection, table, table_id, [each.load_id for each in rivals])
        )


@dataclass(kw_only=True)
class IncomingMirrored(IncomingRows):
    """All the rows of a mirrored table."""

    rows: int

    @property
    def is_long(self) -> bool:
        return self.rows >= unchanged.FEWEST_ROWS

    def mode_for(self, plan: ColumnPlan) -> Mode:
        self._skip_if_overtaken()
        return Mirrored() if plan.key else KeylessSnapshot()

    def origin(self) -> Origin:
        return Origin(etag=MIRROR)
