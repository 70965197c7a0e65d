"""Feeds from an API: its pages, an export, or records already in hand.

The source is read to local disk before the load's transaction begins, so a slow API holds no lock
and no connection.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import httpx
import numpy as np

from bookshop_ingest.batches import LIVE_RECORDS, Batch, FormatRules, Source
from bookshop_ingest.contract.mapping import is_versioned_by_time, keyless
from bookshop_ingest.errors import Refusal, TableReset
from bookshop_ingest.json_text import as_json_record, too_deep
from bookshop_ingest.limits import MIB
from bookshop_ingest.load.attempt import Load
from bookshop_ingest.load.progress import Progress
from bookshop_ingest.load.run import FeedRun
from bookshop_ingest.load.watermark import Unmarked, Watermark, resume_at
from bookshop_ingest.pipeline import Spool
from bookshop_ingest.records import chunks, dig, to_batches
from bookshop_ingest.sources.api.client import Client
from bookshop_ingest.sources.api.paging import PAGERS
from bookshop_ingest.sources.api.settings import Api, ApiSettings
from bookshop_ingest.sources.api.span import Range, Span
from bookshop_ingest.sources.api.windows import OVERLAP, Window, read_range

log = logging.getLogger(__name__)

_FAR_FUTURE = datetime(9999, 1, 1, tzinfo=UTC)
_BATCH_BYTES = 4 * MIB


def plan_span(run: FeedRun, api: Api, asked: Range) -> Span:
    started = datetime.now(UTC)
    if not run.table.key:
        raise keyless(run.table, run.source)
    if asked.since or asked.until:
        return Span(asked.since, asked.until, started)
    watermark = resume_at(run, api.server)
    since = (watermark - asked.lookback).replace(microsecond=0) if watermark else None
    return Span(since, None, started, watermark, is_routine=True)


def load_pages(run: FeedRun, client: Client, endpoint: str, asked: Range) -> None:
    with suppress(TableReset):
        return _load_span(run, client, endpoint, plan_span(run, client.api, asked))
    # The table lost rows during that read, so this one takes everything.
    with run.locked():
        span = plan_span(run, client.api, asked)
    return _load_span(run, client, endpoint, span)


def load_records(run: FeedRun, records: Iterable[Any]) -> None:
    load = Load(run, run.source)
    with load.failures_recorded():
        try:
            pages = chunks(map(as_json_record, records), 100)
            _load_pages(load, pages, LIVE_RECORDS, Unmarked(run, run.falling_versions))
        except RecursionError:
            raise too_deep(run.source) from None


def progress_of(run: FeedRun, api: Api, span: Span) -> Progress:
    if not span.is_routine:
        return Unmarked(run)
    return Watermark(run, run.falling_versions, server=api.server, started=span.started, resumed_at=span.resumed_at)


def unwanted_versions(span: Span) -> list[tuple[datetime, datetime]]:
    """The API may send these, as it is asked for a little more than the span, or cannot be given its end."""
    unwanted = [(span.until, _FAR_FUTURE)] if span.until else []
    if span.since and not span.is_routine:
        unwanted.append((span.since - OVERLAP, span.since))
    return unwanted


def record_rules(settings: ApiSettings) -> FormatRules:
    return replace(LIVE_RECORDS, time_unit="s" if settings.time_format == "unix" else None)


def _load_span(run: FeedRun, client: Client, endpoint: str, span: Span) -> None:
    settings = client.api.settings
    load = Load(run, run.source)
    with load.failures_recorded():
        url = httpx.URL(client.api.url(endpoint))
        is_versioned = is_versioned_by_time(run.table, run.options)
        if not is_versioned and span.until and not settings.until_param:
            raise Refusal(
                f"until= cannot be applied to {run.source}; set until_param, or give the table a version column"
            )
        log.info("Reading %s from %s to %s", run.source, span.since or "the start", span.until or "now")
        window = Window(None, None) if span.is_routine and not is_versioned else _window(span, settings)
        with closing(read_range(PAGERS[settings.paging](client, _key_reader(load)), url, window)) as pages:
            progress = progress_of(run, client.api, span)
            _load_pages(load, pages, record_rules(settings), progress, unwanted_versions(span))


def _window(span: Span, settings: ApiSettings) -> Window:
    start, end = span.since, min(span.until or span.started, span.started)
    if start and not span.is_routine and not settings.until_param:
        start -= OVERLAP  # The API may leave out the bound itself. Windows and the lookback allow for that already.
    return Window(start, max(end, start or end))


def _load_pages(
    load: Load,
    pages: Iterable[list[Any]],
    rules: FormatRules,
    progress: Progress,
    unwanted: Sequence[tuple[datetime, datetime]] = (),
) -> None:
    with Spool[Batch]() as batches:
        source = Source(load.source_name, lambda context: iter(batches), unwanted=unwanted)
        read = 0
        with load.run.disconnected():
            for records in _regrouped(pages, load.run.options.batch_rows):
                load.run.warehouse.stop_if_cancelled()
                rows = np.arange(read + 1, read + len(records) + 1)
                for batch in to_batches(records, rows, source=source.name, names=load.context.names, rules=rules):
                    # A wrong table should not cost the whole read.
                    if not batches and not load.mapper.plan(batch, source).key:
                        raise keyless(load.run.table, source.name)
                    batches.append(batch)
                read += len(records)
        load.load(source, progress)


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
