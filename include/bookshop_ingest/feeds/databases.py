"""Feeds from another database. Rows load while they arrive, and wait on local disk if the warehouse is the slower."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cached_property, partial
from zoneinfo import ZoneInfo

from bookshop_ingest.cells.batches import Batch, Cells, Source
from bookshop_ingest.cells.json_text import decode_json
from bookshop_ingest.cells.records import dig, to_cells
from bookshop_ingest.common.errors import Doubt, Refusal
from bookshop_ingest.common.pipeline import Replay, read_ahead
from bookshop_ingest.common.questions import Question
from bookshop_ingest.common.span import Span
from bookshop_ingest.contract.mapping import keyless, version_column
from bookshop_ingest.contract.verbatim import UnusualValues, watching, with_verbatim_columns
from bookshop_ingest.feeds.versioned import VersionedFeed, load_read, within
from bookshop_ingest.ledger import loads
from bookshop_ingest.ledger.watermarks import StoredWatermark
from bookshop_ingest.load.guards import Guards
from bookshop_ingest.load.incoming.database import IncomingRows
from bookshop_ingest.load.incoming.read import IncomingRead, Read
from bookshop_ingest.load.loader import failure_recorded
from bookshop_ingest.load.reading import Reader
from bookshop_ingest.load.run import FeedRun
from bookshop_ingest.load.watermarks import Watermarks
from bookshop_ingest.sources.databases.batch_file import BatchFile
from bookshop_ingest.sources.databases.reading import Bounds, Database
from bookshop_ingest.sources.databases.selection import Selection

log = logging.getLogger(__name__)

LARGE_SOURCE_ROWS = 20_000_000
_LONG_AGO = datetime(1000, 1, 1, tzinfo=UTC)


class DatabaseFeed(VersionedFeed):
    """What one task reads from one table or query.

    Only a version column that holds times can have a watermark. One that holds numbers may count each row's own
    edits, and then says nothing of which rows changed last.
    """

    def __init__(self, run: FeedRun, database: Database, selection: Selection) -> None:
        owner = hashlib.sha256(database.address.encode()).hexdigest()[:16]
        super().__init__(run, Watermarks(run, run.source, owner, are_integers=False, falls_with_a_full_read=True))
        self._database, self._selection = database, selection

    def refuse_misfit(self) -> None:
        run = self.run
        if not (run.table.key or can_do_without_a_key(run)):
            raise keyless(run.table, run.source, "only a snapshot=True that reads it whole each time can load it")
        if not (run.is_routine or self.watermarks.can_be_kept):
            raise Refusal(f"since= and until= need a time in {run.table.name}; name it with version_column=")

    def needs_everything(self, stored: StoredWatermark) -> bool:
        """Whether the last read's newest rows have gone, or the table, the mapping or the query has been edited."""
        run = self.run
        with run.warehouse.connect() as connection:
            last, *later = loads.past(connection, run.tables.table_id, after=stored.load_id - 1)
        # A query that was edited and then put back finds its old watermark. A template has one for each of its values.
        had_other_query = run.source == run.feed.location and any(
            each.feed_id == run.feed_id and each.source != run.source for each in later
        )
        return stored.bookmark.needs_full_read or last.settings != run.settings or had_other_query

    def load_span(self, span: Span) -> None:
        run, reader = self.run, Reader(self.run, self.run.source, started_at=span.started)
        with failure_recorded(run, reader), self.reading(span) as read, BatchFile() as on_disk:
            self._ask_if_large(span)
            log.info("Reading %s from %s to %s", run.source, span.since or "the start", span.until or "now")
            # Any number of batches may lie ready, as a standby cancels a read that takes long.
            places = read_ahead([self._read_onto(on_disk, reader, span)], depth=0, wait=False)
            with closing(places), Replay(places) as replay:
                source = Source(run.source, lambda context: map(on_disk.at, replay.from_the_start()), is_the_truth=True)
                source = within(source, span)
                if isinstance(span.since, datetime) and not span.is_routine:
                    # The query's bounds are a little wider than the span, so rows from before it may come too.
                    source = replace(source, unwanted=[*source.unwanted, (_LONG_AGO, span.since)])
                read = replace(read, hides_old_records=False)
                if self.asked.full_read_every == timedelta():  # There are no other reads that could have missed a row.
                    read = replace(read, seen_before=None)
                load_rows(run, reader, source, read, IncomingRows, may_be_verbatim=partial(self._keeps_type, reader))

    def _read_onto(self, on_disk: BatchFile, reader: Reader, span: Span) -> Iterator[int]:
        paths = [name for name, column in (self.run.options.columns or {}).items() if column and "." in name]
        with closing(self._database.read(self._selection, self._bounds(reader, span), reader.mapper.type_for)) as read:
            for batch in read:
                yield on_disk.add(_with_lifted_fields(batch, paths, self.run.source))

    def _bounds(self, reader: Reader, span: Span) -> Bounds:
        version = version_column(self.run.table, self.run.options)
        if not (version and self.watermarks.can_be_kept):
            return Bounds()
        assert not isinstance(span.since, int)
        return Bounds(
            span.since,
            span.until,
            lambda name: reader.mapper.column_for(name) == version.name,
            ZoneInfo(self.run.options.timezone),
            takes_unversioned=span.is_routine,
        )

    def _ask_if_large(self, span: Span) -> None:
        """Ask before reading a large source whole a second time, unless the entry says how often to."""
        facts = self.run.lock.last_seen.facts
        if not (span.is_full_read and self.asked.asks_if_large and facts.habits.sizes) or self.run.options.reload:
            return
        rows = self._database.estimated_rows(self._selection) or facts.habits.sizes[0]
        if rows > LARGE_SOURCE_ROWS:
            doubt = Doubt(Question.LARGE_SOURCE, f"{self.run.source} has about {rows:,} rows, and would be read whole")
            Guards(facts.acceptances.get(self.run.source, ())).raise_unless_lifted(doubt)

    def _keeps_type(self, reader: Reader, name: str) -> bool:
        """Whether a source's column goes into one of its own type, and is no key, version or erased value there."""
        table, erased = self.run.table, self.run.lock.last_seen.facts.erased
        column = table.columns[str(reader.mapper.column_for(name))]
        version = version_column(table, self.run.options)
        identifying = [*table.key, version.name if version else None, *(erased.columns if erased else ())]
        return column.name not in identifying and self._source_types.get(name) == column.type.sql

    @cached_property
    def _source_types(self) -> dict[str, str]:
        """The types of the source's columns, if it is PostgreSQL, which alone prints what the warehouse can parse."""
        is_postgresql = self._database.address.startswith("postgres://")
        columns = self._database.catalogue(self._selection) if is_postgresql else None
        return {each.name: each.sql for each in columns or ()}


def can_do_without_a_key(run: FeedRun) -> bool:
    """Whether each read has all the rows there are, and is to take the place of the stored ones."""
    is_always_whole = run.is_routine and run.asked.full_read_every == timedelta()
    return is_always_whole and run.options.snapshot is True and not run.table.marks_deletions


def load_rows(
    run: FeedRun,
    reader: Reader,
    source: Source,
    read: Read,
    incoming: Callable[..., IncomingRead],
    *,
    verbatim: Collection[str] = (),
    may_be_verbatim: Callable[[str], bool],
) -> None:
    """Load a database's rows, for a feed or a mirror. `contract.verbatim` explains the last two arguments."""
    while True:
        try:
            watched = watching(source, run.table, verbatim, may_be_verbatim)
            return load_read(run, reader, watched, read, incoming, partial(with_verbatim_columns, names=verbatim))
        except UnusualValues as found:
            verbatim = {*verbatim, *found.columns}


def _with_lifted_fields(batch: Batch, paths: Collection[str], source: str) -> Batch:
    """Add a column for each dotted name in `columns=` that leads into a column of JSON."""
    lifted: dict[str, Cells] = {}
    for path in paths:
        name, _, rest = path.partition(".")
        if name in batch.columns and path not in batch.columns:
            try:
                values = [
                    dig(decode_json(each), rest) if each else None for each in batch.columns[name].text.to_pylist()
                ]
            except ValueError:
                raise Refusal(f"{source}: columns= names {path}, but {name} is not JSON; correct it") from None
            lifted[path] = replace(to_cells(values, batch.rows, source=source), json_strings=True)
    return replace(batch, columns={**batch.columns, **lifted}) if lifted else batch
