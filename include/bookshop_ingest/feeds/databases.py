"""Feeds from another database. Rows load while they arrive, and are kept on local disk in case of a second pass."""

from __future__ import annotations

import hashlib
import logging
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from bookshop_ingest.cells.batches import Source
from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.common.pipeline import Replay, read_ahead
from bookshop_ingest.common.span import Span
from bookshop_ingest.contract.mapping import version_column
from bookshop_ingest.feeds.versioned import VersionedFeed, load_read, within
from bookshop_ingest.load.loader import failure_recorded
from bookshop_ingest.load.reading import Reader
from bookshop_ingest.load.run import FeedRun
from bookshop_ingest.load.watermarks import Watermarks
from bookshop_ingest.sources.databases.reading import Bounds, Database
from bookshop_ingest.sources.databases.selection import Selection

log = logging.getLogger(__name__)

_LONG_AGO = datetime(1000, 1, 1, tzinfo=UTC)


class DatabaseFeed(VersionedFeed):
    """What one task reads from one table or query.

    Only a version column that holds times can have a watermark. One that holds numbers may count each row's own
    edits, and then says nothing of which rows changed last.
    """

    def __init__(self, run: FeedRun, database: Database, selection: Selection) -> None:
        owner = hashlib.sha256(database.address.encode()).hexdigest()[:16]
        super().__init__(run, Watermarks(run, run.source, owner, are_integers=False))
        self._database, self._selection = database, selection

    def refuse_misfit(self) -> None:
        super().refuse_misfit()
        if not (self.run.is_routine or self.watermarks.can_be_kept):
            raise Refusal(f"since= and until= need a time in {self.run.table.name}; name it with version_column=")

    def load_span(self, span: Span) -> None:
        run, reader = self.run, Reader(self.run, self.run.source, started_at=span.started)
        with failure_recorded(run, reader), self.reading(span) as read:
            log.info("Reading %s from %s to %s", run.source, span.since or "the start", span.until or "now")
            arriving = read_ahead([self._database.read(self._selection, self._bounds(reader, span))], wait=False)
            with closing(arriving), Replay(arriving) as batches:
                source = within(Source(run.source, lambda context: batches.from_the_start(), is_the_truth=True), span)
                if isinstance(span.since, datetime) and not span.is_routine:
                    # The query's bounds are a little wider than the span, so rows from before it may come too.
                    source = replace(source, unwanted=[*source.unwanted, (_LONG_AGO, span.since)])
                load_read(run, reader, source, replace(read, hides_old_records=False))

    def _bounds(self, reader: Reader, span: Span) -> Bounds:
        version = version_column(self.run.table, self.run.options)
        if not (version and self.watermarks.can_be_kept):
            return Bounds()
        assert not isinstance(span.since, int)
        zone = ZoneInfo(self.run.options.timezone)
        return Bounds(span.since, span.until, lambda name: reader.mapper.column_for(name) == version.name, zone)
