"""What feeds from an API and from a database share: reading what has changed since a watermark, or everything."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from bookshop_ingest.cells.batches import Source
from bookshop_ingest.common.errors import Refusal, TableReset
from bookshop_ingest.common.span import KnownPaging, Span
from bookshop_ingest.contract.mapping import keyless
from bookshop_ingest.contract.table import Table
from bookshop_ingest.feeds.retrying import retry_rejects
from bookshop_ingest.feeds.silence import note_changes
from bookshop_ingest.ledger import loads
from bookshop_ingest.ledger.watermarks import StoredWatermark
from bookshop_ingest.load.incoming.read import IncomingRead, Read
from bookshop_ingest.load.loader import load
from bookshop_ingest.load.reading import Reader
from bookshop_ingest.load.run import FeedRun
from bookshop_ingest.load.watermarks import FilterBroken, FilterDoubted, RoutineRead, Watermarks
from bookshop_ingest.sources.api.queries import OVERLAP

_FAR_FUTURE = datetime(9999, 1, 1, tzinfo=UTC)
_JITTER = timedelta(hours=6)


class VersionedFeed(ABC):
    """A feed that is read by ranges of versions."""

    def __init__(self, run: FeedRun, watermarks: Watermarks) -> None:
        self.run, self.asked, self.watermarks = run, run.asked, watermarks
        self.known_paging = KnownPaging()

    @abstractmethod
    def load_span(self, span: Span) -> None:
        """Read the source within one span, and load what it returns."""

    def load(self) -> None:
        self._read_and_load()
        finish(self.run)

    def _read_and_load(self) -> None:
        with suppress(TableReset, FilterDoubted):
            return self.load_span(self.plan())
        # The table lost rows during that read, or the filter failed, so this one takes everything.
        with self.run.lock.held():
            span = self.plan()
        return self.load_span(span)

    def plan(self) -> Span:
        """The range that the next read is to ask for."""
        run, asked, started = self.run, self.asked, datetime.now(UTC)
        self.refuse_misfit()
        if asked.is_bounded:
            return Span(asked.since or asked.beginning(started), asked.until, started)
        everything, stored = Span(asked.beginning(started), None, started, is_routine=True), self.watermarks.to_resume()
        self.known_paging = KnownPaging()
        if stored is None or self.needs_everything(stored):
            return everything
        last = stored.bookmark
        if last.needs_full_read:
            run.report.note(
                "None of the last read's newest records came back, so the source's filter is not trusted: "
                "everything is read, and nothing is deleted"
            )
            return replace(everything, expected_hashes=last.recent_hashes, distrusts_filter=True)
        every = asked.full_read_every
        # A run may start a little earlier in the day than the last full read did.
        if every is not None and (
            not last.full_read_at or started - last.full_read_at >= every - min(every / 10, _JITTER)
        ):
            return everything
        self.known_paging = KnownPaging(last.first_page, last.page_size)
        since = self.watermarks.with_lookback(stored.version)
        return Span(since, None, started, stored.version, is_routine=True, expected_hashes=last.recent_hashes)

    def needs_everything(self, stored: StoredWatermark) -> bool:
        """Whether this kind of feed has a reason of its own not to resume from its watermark."""
        return False

    @contextmanager
    def reading(self, span: Span) -> Iterator[Read]:
        """Describe the read of a span. A doubt about the source's filter is stored apart, as its load rolls back."""
        watermarks = self.watermarks
        if not span.is_routine:
            yield Read(started=span.started, is_bounded=True)
            return
        self.run.report.note_bounds((span.since if isinstance(span.since, datetime) else None, None))
        with self.run.warehouse.connect() as connection:
            stored = watermarks.stored(connection) if span.is_full_read else None
            is_for_children = span.is_full_read and not stored and not self.run.options.reload
            own = watermarks.last(connection) if is_for_children else None
        try:
            yield Read(
                started=span.started,
                is_full=span.is_full_read,
                deletes=bool(self.run.options.snapshot) and span.is_full_read and not span.distrusts_filter,
                seen_before=watermarks.with_lookback(stored.version) if stored else None,
                adds_only_after=watermarks.with_lookback(own.version) if own else None,
                routine=RoutineRead(watermarks, span, self.known_paging),
            )
        except (FilterDoubted, FilterBroken) as error:
            self.watermarks.set_needs_full_read(needs_full_read=isinstance(error, FilterDoubted))
            raise

    def refuse_misfit(self) -> None:
        """Refuse options or a table that this kind of feed cannot work with."""
        if not self.run.table.key:
            raise keyless(self.run.table, self.run.source)


def load_read(
    run: FeedRun,
    reader: Reader,
    source: Source,
    read: Read,
    incoming: Callable[..., IncomingRead] = IncomingRead,
    as_seen: Callable[[Table], Table] = lambda table: table,
) -> None:
    """Load the records in a transaction of their own, and add the receipt to the run's.

    :param as_seen: gives the table as this one load is to see it
    """
    if run.options.period:
        raise Refusal("replace_by= is for files, each of which has all of a period; records merge on their key")
    with run.lock.held() as locked:
        [load_id] = loads.reserve_ids(locked.connection)
        tables = locked.tables
        locked.tables = replace(tables, table=as_seen(tables.table))
        try:
            receipt = load(incoming(run=run, locked=locked, reader=reader, load_id=load_id, source=source, read=read))
        finally:
            locked.tables = tables
    run.report.add(receipt)


def finish(run: FeedRun) -> None:
    """After a load of records, retry the open rejects and check that the feed has not fallen silent."""
    endpoint = run.source.partition("?")[0]
    retry_rejects(run, lambda rejecting: run.is_routine and rejecting.source.partition("?")[0] == endpoint)
    note_changes(run)


def _unwanted_versions(span: Span) -> list[tuple[datetime, datetime]]:
    """The ranges that the API may send though they are outside the span.

    It is asked for a little more than the span, and may have no way to be told the span's end.
    """
    unwanted = [(span.until, _FAR_FUTURE)] if span.until else []
    if isinstance(span.since, datetime) and not span.is_routine:
        unwanted.append((span.since - OVERLAP, span.since))
    return unwanted


def within(source: Source, span: Span) -> Source:
    """The source, with what its span says of the records that it should and should not hold."""
    return replace(
        source,
        unwanted=_unwanted_versions(span),
        expected_hashes=span.expected_hashes,
        moves_a_watermark=span.is_routine,
    )
