"""Feeds from an API: its pages, an export, or records already in hand.

The source is read to local disk, and checked, before the load's transaction begins, so a slow API holds no lock
and no connection.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from bookshop_ingest.cells.batches import LIVE_RECORDS, Batch, FormatRules, Source
from bookshop_ingest.cells.json_text import as_json_record, too_deep
from bookshop_ingest.cells.records import chunks, dig, to_batches
from bookshop_ingest.common.errors import Refusal, TableReset
from bookshop_ingest.common.limits import MIB
from bookshop_ingest.common.pipeline import Replay
from bookshop_ingest.contract.mapping import is_versioned_by_time, keyless
from bookshop_ingest.feeds.watermark import FilterBroken, FilterDoubted, Marks
from bookshop_ingest.load.attempt import Load
from bookshop_ingest.load.reads import Read, load_read
from bookshop_ingest.load.retrying import retry_rejects
from bookshop_ingest.load.run import FeedRun
from bookshop_ingest.load.silence import note_changes
from bookshop_ingest.sources.api.client import Client
from bookshop_ingest.sources.api.fetch import RecordsClient
from bookshop_ingest.sources.api.paging import pager_for
from bookshop_ingest.sources.api.paging.pager import Learnt
from bookshop_ingest.sources.api.queries import OVERLAP, Endpoint
from bookshop_ingest.sources.api.settings import ApiSettings, source_names
from bookshop_ingest.sources.api.span import Range, Span
from bookshop_ingest.sources.api.windows import RangeReader, Window

log = logging.getLogger(__name__)

_FAR_FUTURE = datetime(9999, 1, 1, tzinfo=UTC)
_BATCH_BYTES = 4 * MIB
_JITTER = timedelta(hours=6)

# A user's own reader, which is given a client and the two ends of a range.
Records: TypeAlias = Callable[[RecordsClient, Any, datetime], Iterable[Any]]


@dataclass
class ApiFeed:
    """What one task reads from one endpoint."""

    run: FeedRun
    client: Client
    path: str
    asked: Range

    def __post_init__(self) -> None:
        run, self.settings = self.run, self.client.api.settings
        self.endpoint = Endpoint(self.client.api, self.path)
        sources, are_integers = source_names(run.feed.conn_id, self.path), self.settings.time_format == "integer"
        self.marks = Marks(run, sources, self.endpoint.owner, are_integers, self.asked.lookback)
        self._learnt = Learnt()
        run.is_whole = not (self.asked.since or self.asked.until)

    def plan(self) -> Span:
        """The range that the next read is to ask for."""
        run, asked, started = self.run, self.asked, datetime.now(UTC)
        self._refuse_misfit()
        if asked.since or asked.until:
            return Span(asked.since or asked.beginning(started), asked.until, started)
        everything, stored = Span(asked.beginning(started), None, started, is_routine=True), self.marks.to_resume()
        self._learnt = Learnt()
        if stored is None:
            return everything
        last = stored.bookmark
        if last.is_doubted:
            run.notes.append(
                "None of the last read's newest records came back, so the API's filter is not trusted: "
                "everything is read, and nothing is deleted"
            )
            return replace(everything, expected_hashes=last.recent_hashes, is_doubted=True)
        every = asked.full_read_every
        # A run may start a little earlier in the day than the last full read did.
        if every is not None and (
            not last.full_read_at or started - last.full_read_at >= every - min(every / 10, _JITTER)
        ):
            return everything
        self._learnt = Learnt(last.first_page, last.page_size)
        since = self.marks.behind(stored.version)
        return Span(since, None, started, stored.version, is_routine=True, expected_hashes=last.recent_hashes)

    def load(self, records: Records | None = None) -> None:
        self._read_and_load(records)
        finish(self.run)

    def _read_and_load(self, records: Records | None) -> None:
        with suppress(TableReset, FilterDoubted):
            return self._load_span(self.plan(), records)
        # The table lost rows during that read, or the filter failed, so this one takes everything.
        with self.run.locked():
            span = self.plan()
        return self._load_span(span, records)

    @contextmanager
    def reading(self, span: Span) -> Iterator[Read]:
        """How a span is to load. A doubt about the filter is kept, since the load is rolled back."""
        marks, learnt = self.marks, self._learnt
        if not span.is_routine:
            yield Read(started=span.started, is_bounded=True)
            return
        with self.run.warehouse.connect() as connection:
            stored = marks.stored(connection) if span.is_full_read else None
        try:
            yield Read(
                started=span.started,
                is_full=span.is_full_read,
                deletes=bool(self.run.options.snapshot) and span.is_full_read and not span.is_doubted,
                seen_before=marks.behind(stored.version) if stored else None,
                names=marks.sources,
                advance=lambda connection, seen: marks.advance(connection, span, learnt, seen),
            )
        except (FilterDoubted, FilterBroken) as error:
            self.marks.set_doubt(is_doubted=isinstance(error, FilterDoubted))
            raise

    def _refuse_misfit(self) -> None:
        run, asked = self.run, self.asked
        if not run.table.key:
            raise keyless(run.table, run.source)
        if self.marks.are_integers and (asked.since or asked.until or asked.start or self.settings.max_days):
            raise Refusal('time_format="integer" takes no times; leave out since=, until=, start= and max_days')
        if run.options.snapshot and asked.start and not self.marks.can_be_kept:
            raise Refusal(
                f"snapshot=True would delete the rows from before start=, as {run.table.name} has no version by which "
                "to tell them; give it a version column, or leave out one of the two"
            )

    def _load_span(self, span: Span, records: Records | None) -> None:
        run, load = self.run, Load(self.run, self.run.source, started_at=span.started)
        with load.failure_recorded(), self.reading(span) as read:
            if span.until and not (records or self.marks.can_be_kept or self.endpoint.takes_until):
                raise Refusal(
                    f"until= cannot be applied to {run.source}; set until_param, or give the table a version column"
                )
            log.info("Reading %s from %s to %s", run.source, span.since or "the start", span.until or "now")
            with closing(self._pages(load, span, records)) as pages:
                _load_pages(load, pages, record_rules(self.settings), read, span)

    def _pages(self, load: Load, span: Span, records: Records | None) -> Generator[list[Any], None, None]:
        pager = replace(pager_for(self.client, self.settings, _key_reader(load)), learnt=self._learnt)
        for window in self._windows(span):
            if records:
                own = records(RecordsClient(self.client), window.start, window.end or span.started)
                yield from _in_pages(own, self.run.source)
            else:
                yield from RangeReader(pager, self.endpoint).read(window)

    def _windows(self, span: Span) -> Iterator[Window]:
        start, end = span.since, min(span.until or span.started, span.started)
        is_endless = span.is_routine and not self.marks.can_be_kept and not self.endpoint.needs_bounds
        if isinstance(start, int) or self.marks.are_integers or is_endless:
            yield Window(start, None)
        else:
            if start and not span.is_routine and not self.endpoint.takes_until:
                start -= OVERLAP  # The API may leave out the bound itself. Windows and the lookback allow for that.
            yield Window(start, max(end, start or end))
        if self.run.options.snapshot and span.is_full_read and is_versioned_by_time(self.run.table, self.run.options):
            # A record that was edited during the read may have left every window, and would be taken for deleted.
            yield Window(self.marks.behind(span.started), datetime.now(UTC))


def load_records(run: FeedRun, records: Iterable[Any]) -> None:
    """Records already in hand."""
    read = Read(started=datetime.now(UTC), is_full=True, deletes=bool(run.options.snapshot))
    load = Load(run, run.source, started_at=read.started)
    with load.failure_recorded():
        _load_pages(load, _in_pages(records, run.source), LIVE_RECORDS, read)
    finish(run)


def finish(run: FeedRun) -> None:
    """What follows a load of pages, of an export or of records in hand."""
    endpoint = run.source.partition("?")[0]
    retry_rejects(run, lambda rejecter: run.is_whole and rejecter.source.partition("?")[0] == endpoint)
    note_changes(run)


def _in_pages(records: Iterable[Any], source: str) -> Iterator[list[Any]]:
    try:
        yield from chunks(map(as_json_record, records), 100)
    except RecursionError:
        raise too_deep(source) from None


def _unwanted_versions(span: Span) -> list[tuple[datetime, datetime]]:
    """The API may send these, as it is asked for a little more than the span, or cannot be given its end."""
    unwanted = [(span.until, _FAR_FUTURE)] if span.until else []
    if isinstance(span.since, datetime) and not span.is_routine:
        unwanted.append((span.since - OVERLAP, span.since))
    return unwanted


def record_rules(settings: ApiSettings) -> FormatRules:
    return replace(LIVE_RECORDS, time_unit={"unix": "s", "unix_ms": "ms"}.get(settings.time_format))


def within(source: Source, span: Span) -> Source:
    """The source, with what its span says of the records that it should and should not hold."""
    return replace(
        source,
        unwanted=_unwanted_versions(span),
        expected_hashes=span.expected_hashes,
        moves_a_watermark=span.is_routine,
    )


def _load_pages(
    load: Load, pages: Iterable[list[Any]], rules: FormatRules, read: Read, span: Span | None = None
) -> None:
    def arriving() -> Iterator[Batch]:
        count = 0
        for records in _regrouped(pages, load.run.options.batch_rows):
            load.run.warehouse.stop_if_cancelled()
            rows = np.arange(count + 1, count + len(records) + 1)
            yield from to_batches(records, rows, source=load.source_name, names=load.context.names, rules=rules)
            count += len(records)

    with Replay(arriving()) as batches:
        source = Source(load.source_name, lambda context: batches.from_the_start())
        source = within(source, span) if span else source
        with load.run.disconnected():
            load.check_ahead(source, keeps_rejected_keys=read.deletes or (read.is_full and bool(span)))
        load_read(load, source, read)


def _regrouped(pages: Iterable[list[Any]], size: int) -> Iterator[list[Any]]:
    """Batches of about `size` records, or fewer where records are large."""
    records: list[Any] = []
    estimated_bytes = 0
    for page in pages:
        records += page
        estimated_bytes += len(repr(page[len(page) // 2])) * len(page)
        if len(records) >= size or estimated_bytes >= _BATCH_BYTES:
            yield records
            records, estimated_bytes = [], 0
    if records:
        yield records


def _key_reader(load: Load) -> Callable[[Any], Any]:
    """Gives the fields of a record that go to the table's key."""
    key, mapper = load.run.table.key, load.mapper
    lifted = [path for path, column in mapper.renames.items() if column in key and "." in path]

    @lru_cache
    def key_fields(names: tuple[str, ...]) -> list[str]:
        return sorted(name for name in names if mapper.column_for(name) in key)

    def read(record: Any) -> Any:
        if not isinstance(record, dict):
            return record
        return [dig(record, path) for path in lifted] + [record[name] for name in key_fields(tuple(record))] or record

    return read
