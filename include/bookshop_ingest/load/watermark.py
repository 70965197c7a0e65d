"""The progress of a feed that is read by versions: how far it has come."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from bookshop_ingest.batches import Batch
from bookshop_ingest.contract.mapping import Mapper, Plan, is_versioned_by_time, keyless
from bookshop_ingest.contract.rows import RowChecker
from bookshop_ingest.errors import TableReset
from bookshop_ingest.load.modes import Changes, Merge, Mode, NotNew
from bookshop_ingest.load.progress import Progress
from bookshop_ingest.load.run import FeedRun
from bookshop_ingest.postgres import witnesses
from bookshop_ingest.postgres.database import Connection
from bookshop_ingest.postgres.ledger import loads
from bookshop_ingest.postgres.stage import FallingVersions, Precedence


def resume_at(run: FeedRun, server: str) -> datetime | None:
    """The watermark, or None if everything must be read."""
    if run.options.reload or not is_versioned_by_time(run.table, run.options):
        return None
    with run.warehouse.connect() as connection:
        stored = loads.watermark(connection, run.table_id, run.source, server)
        newest_key = stored.newest_keys[0] if stored and stored.newest_keys else None
        if newest_key and not (
            len(newest_key) == len(run.table.key) and witnesses.has_row(connection, run.table, newest_key)
        ):
            run.notes.append("The newest record of the last read is gone from the table, so everything is read")
            return None
    return stored.moment if stored else None


@dataclass
class Unmarked(Progress):
    """Records that are merged whenever they come, and move no watermark.

    :param falling: lets the records lower versions
    """

    run: FeedRun
    falling: FallingVersions | None = None

    def is_done(self, connection: Connection) -> bool:
        return False

    def mode(self, connection: Connection, plan: Plan, mapper: Mapper, first: Batch) -> Mode:
        if not plan.key:
            raise keyless(self.run.table, self.run.source)
        return Merge(
            precedence=Precedence(falling=self.falling),
            columns_of_others=[other.columns for other in self.run.other_feeds],
        )

    def advance(
        self, connection: Connection, load_id: int, result: Changes | NotNew, checker: RowChecker | None
    ) -> dict[str, Any]:
        return {}


@dataclass(kw_only=True)
class Watermark(Unmarked):
    """A read that takes up where the last one ended.

    :param server: whose watermark it is
    :param started: when the read began. A record may be edited after that, so the watermark goes no further.
    :param resumed_at: the watermark from which it took up
    """

    server: str
    started: datetime
    resumed_at: datetime | None

    def advance(
        self, connection: Connection, load_id: int, result: Changes | NotNew, checker: RowChecker | None
    ) -> dict[str, Any]:
        stored = loads.watermark(connection, self.run.table_id, self.run.source, self.server)
        if self.resumed_at and (stored is None or stored.moment < self.resumed_at):
            raise TableReset(f"{self.run.table.name} lost rows while {self.run.source} was read; try again")
        highest, newest_key = (checker.versions.highest, checker.versions.newest_key) if checker else (None, None)
        moments = [stored.moment if stored else None, min(highest, self.started) if highest else None]
        newest_keys = stored.newest_keys if stored and self.resumed_at else None
        # A check may have rejected the newest record after it was seen, and then it can stand for nothing.
        if newest_key and witnesses.has_row(connection, self.run.table, newest_key):
            newest_keys = [newest_key]
        return {"watermark": max(filter(None, moments), default=None), "etag": self.server, "newest_keys": newest_keys}
