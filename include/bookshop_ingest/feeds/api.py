"""Feeds from an API: its pages, an export, or records already in hand.

The source is read to local disk, and checked, before the load's transaction begins, so a slow API holds no lock
and no connection.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from bookshop_ingest.cells.batches import LIVE_RECORDS, Batch, FormatRules, Source
from bookshop_ingest.cells.json_text import as_json_record, too_deep
from bookshop_ingest.cells.records import chunks, dig, to_batches
from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.common.limits import MIB
from bookshop_ingest.common.pipeline import Replay
from bookshop_ingest.common.span import Span
from bookshop_ingest.contract.mapping import Mapper, is_versioned_by_time
from bookshop_ingest.feeds.versioned import VersionedFeed, finish, load_read, within
from bookshop_ingest.load.incoming.read import Read
from bookshop_ingest.load.loader import failure_recorded
from bookshop_ingest.load.reading import Reader
from bookshop_ingest.load.run import FeedRun
from bookshop_ingest.load.watermarks import Watermarks
from bookshop_ingest.sources.api.client import Client
from bookshop_ingest.sources.api.fetch import RecordsClient
from bookshop_ingest.sources.api.paging import pager_for
from bookshop_ingest.sources.api.queries import OVERLAP, Endpoint
from bookshop_ingest.sources.api.settings import ApiSettings, source_name
from bookshop_ingest.sources.api.windows import RangeReader, Window

log = logging.getLogger(__name__)

_BATCH_BYTES = 4 * MIB

# A user's own reader, which is given a client and the two ends of a range.
Records: TypeAlias = Callable[[RecordsClient, Any, datetime], Iterable[Any]]


class ApiFeed(VersionedFeed):
    """What one task reads from one endpoint.

    :param records: gives the records in place of the endpoint's pages
    """

    def __init__(self, run: FeedRun, client: Client, path: str, records: Records | None = None) -> None:
        self.client, self.path, self._records = client, path, records
        self.settings, self.endpoint = client.api.settings, Endpoint(client.api, path)
        source, are_integers = source_name(run.feed.conn_id, path), self.settings.time_format == "integer"
        super().__init__(run, Watermarks(run, source, self.endpoint.owner, are_integers))

    def refuse_misfit(self) -> None:
        super().refuse_misfit()
        run, asked = self.run, self.asked
        if self.watermarks.are_integers and (asked.since or asked.until or asked.start or self.settings.max_days):
            raise Refusal('time_format="integer" takes no times; leave out since=, until=, start= and max_days')
        if run.options.snapshot and asked.start and not self.watermarks.can_be_kept:
            raise Refusal(
                f"snapshot=True would delete the rows from before start=, as {run.table.name} has no version by which "
                "to tell them; give it a version column, or leave out one of the two"
            )

    def load_span(self, span: Span) -> None:
        run, records, reader = self.run, self._records, Reader(self.run, self.run.source, started_at=span.started)
        with failure_recorded(run, reader), self.reading(span) as read:
            if span.until and not (records or self.watermarks.can_be_kept or self.endpoint.takes_until):
                raise Refusal(
                    f"until= cannot be applied to {run.source}; set until_param, or give the table a version column"
                )
            log.info("Reading %s from %s to %s", run.source, span.since or "the start", span.until or "now")
            with closing(self._pages(reader, span, records)) as pages:
                _load_pages(run, reader, pages, record_rules(self.settings), read, span, are_replies=not records)

    def _pages(self, reader: Reader, span: Span, records: Records | None) -> Generator[list[Any], None, None]:
        pager = replace(
            pager_for(self.client, self.settings, _key_reader(reader.mapper)), known_paging=self.known_paging
        )
        for window in self._windows(span):
            if records:
                own = records(RecordsClient(self.client), window.start, window.end or span.started)
                yield from _in_pages(own, self.run.source)
            else:
                yield from RangeReader(pager, self.endpoint).read(window)

    def _windows(self, span: Span) -> Iterator[Window]:
        start, end = span.since, min(span.until or span.started, span.started)
        is_endless = span.is_routine and not self.watermarks.can_be_kept and not self.endpoint.needs_bounds
        if isinstance(start, int) or self.watermarks.are_integers or is_endless:
            yield Window(start, None)
        else:
            if start and not span.is_routine and not self.endpoint.takes_until:
                start -= OVERLAP  # The API may leave out the bound itself. Windows and the lookback allow for that.
            yield Window(start, max(end, start or end))
        if self.run.options.snapshot and span.is_full_read and is_versioned_by_time(self.run.table, self.run.options):
            # A record that was edited during the read may have left every window, and would be taken for deleted.
            yield Window(self.watermarks.with_lookback(span.started), datetime.now(UTC))


def load_records(run: FeedRun, records: Iterable[Any]) -> None:
    """Load records that the caller already has."""
    read = Read(started=datetime.now(UTC), is_full=True, deletes=bool(run.options.snapshot))
    reader = Reader(run, run.source, started_at=read.started)
    with failure_recorded(run, reader):
        _load_pages(run, reader, _in_pages(records, run.source), LIVE_RECORDS, read)
    finish(run)


def _in_pages(records: Iterable[Any], source: str) -> Iterator[list[Any]]:
    try:
        yield from chunks(map(as_json_record, records), 100)
    except RecursionError:
        raise too_deep(source) from None


def record_rules(settings: ApiSettings) -> FormatRules:
    return replace(LIVE_RECORDS, time_unit={"unix": "s", "unix_ms": "ms"}.get(settings.time_format))


def _load_pages(
    run: FeedRun,
    reader: Reader,
    pages: Iterable[list[Any]],
    rules: FormatRules,
    read: Read,
    span: Span | None = None,
    *,
    are_replies: bool = False,
) -> None:
    """Read and check all the pages while holding no connection, and then load them.

    :param are_replies: each page is one reply of the API
    """
    page_starts = [1]

    def numbered() -> Iterator[list[Any]]:
        for page in pages:
            page_starts.append(page_starts[-1] + len(page))
            yield page

    def arriving() -> Iterator[Batch]:
        count = 0
        for records in _regrouped(numbered(), run.options.batch_rows):
            run.warehouse.stop_if_cancelled()
            rows = np.arange(count + 1, count + len(records) + 1)
            yield from to_batches(records, rows, source=reader.name, names=reader.context.names, rules=rules)
            count += len(records)

    with Replay(arriving()) as batches:
        source = Source(
            reader.name, lambda context: batches.from_the_start(), page_starts=page_starts if are_replies else ()
        )
        source = within(source, span) if span else source
        with run.disconnected():
            reader.check_ahead(
                source,
                run.lock.last_seen.facts.erased,
                keeps_rejected_keys=read.deletes or (read.is_full and bool(span)),
            )
        load_read(run, reader, source, read)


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


def _key_reader(mapper: Mapper) -> Callable[[Any], Any]:
    """A function that gives the fields of a record that go to the table's key."""
    key = mapper.table.key
    lifted = [path for path, column in mapper.renames.items() if column in key and "." in path]

    @lru_cache
    def key_fields(names: tuple[str, ...]) -> list[str]:
        return sorted(name for name in names if mapper.column_for(name) in key)

    def read(record: Any) -> Any:
        if not isinstance(record, dict):
            return record
        return [dig(record, path) for path in lifted] + [record[name] for name in key_fields(tuple(record))] or record

    return read
