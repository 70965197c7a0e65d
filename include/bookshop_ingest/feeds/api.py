"""Loads from an API: its pages, an export, or records already in hand.

The source is read to local disk before the load's transaction begins, so a slow API holds no lock
and no connection.
"""

from __future__ import annotations

import logging
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial
from typing import Any

import httpx
import numpy as np

from bookshop_ingest.batches import ApiOrigin, Batch, ReadContext, Source
from bookshop_ingest.contract.mapping import keyless, version_column
from bookshop_ingest.contract.rows import TIME_TYPES
from bookshop_ingest.contract.table import Table
from bookshop_ingest.errors import Refusal
from bookshop_ingest.json_text import as_json_record, too_deep
from bookshop_ingest.limits import MIB
from bookshop_ingest.load.destination import Destination
from bookshop_ingest.load.loader import Load
from bookshop_ingest.options import Options
from bookshop_ingest.pipeline import Spool
from bookshop_ingest.postgres.catalogue import is_empty
from bookshop_ingest.postgres.database import translated_errors
from bookshop_ingest.postgres.ledger import loads as ledger
from bookshop_ingest.receipt import Receipt
from bookshop_ingest.records import chunks, dig, to_batches, to_records
from bookshop_ingest.sources.api import exports
from bookshop_ingest.sources.api.client import Client
from bookshop_ingest.sources.api.paging import PAGERS
from bookshop_ingest.sources.api.settings import Api, ApiSettings
from bookshop_ingest.sources.api.span import Span
from bookshop_ingest.sources.api.windows import OVERLAP, Window, read_range
from bookshop_ingest.sources.files.formats import read_file

log = logging.getLogger(__name__)

_FAR_FUTURE = datetime(9999, 1, 1, tzinfo=UTC)
_KEY_NAME = re.compile(r"(?i:(?:^|_)(?:id|uuid|key|sku|isbn|code|number))$|[a-z]I[dD]$")
_BATCH_BYTES = 4 * MIB


def plan_span(
    destination: Destination, api: Api, source: str, since: datetime | None, until: datetime | None, lookback: timedelta
) -> Span:
    started = datetime.now(UTC)
    if since and until and since >= until:
        raise Refusal("since= must come before until=, which is exclusive")
    with destination.warehouse.connect() as connection, translated_errors(source):
        table = destination.prepare()
        if not table.key:
            raise keyless(table, source)
        if since or until:
            return Span(since, until, started)
        takes_all = not _is_versioned_by_time(table, destination.options) or destination.options.reload
        takes_all = takes_all or is_empty(connection, table)
        mark = None if takes_all else ledger.watermark(connection, table.name, source, api.server)
    since = (mark - lookback).replace(microsecond=0) if mark else None
    return Span(since, None, started, mark, is_routine=True)


def load_pages(destination: Destination, client: Client, source: str, endpoint: str, span: Span) -> Receipt:
    settings = client.api.settings
    load = destination.begin(source)
    with load.failures_recorded():
        url = httpx.URL(client.api.url(endpoint))
        is_versioned = _is_versioned_by_time(load.table, load.options)
        if not is_versioned and span.until and not settings.until_param:
            raise Refusal(f"until= cannot be applied to {source}; set until_param, or give the table a version column")
        log.info("Reading %s from %s to %s", source, span.since or "the start", span.until or "now")
        window = Window(None, None) if span.is_routine and not is_versioned else _window(span, settings)
        with closing(read_range(PAGERS[settings.paging](client, _key_reader(load)), url, window)) as pages:
            return _load_pages(load, pages, _origin(span, client))


def _window(span: Span, settings: ApiSettings) -> Window:
    start, end = span.since, min(span.until or span.started, span.started)
    if start and not span.is_routine and not settings.until_param:
        start -= OVERLAP  # The API may leave out the bound itself. Windows and the lookback allow for that already.
    return Window(start, max(end, start or end))


def load_records(destination: Destination, records: Iterable[Any], source: str) -> Receipt:
    load = destination.begin(source)
    with load.failures_recorded():
        try:
            return _load_pages(load, chunks(map(as_json_record, records), 100), ApiOrigin())
        except RecursionError:
            raise too_deep(source) from None


def load_export(destination: Destination, client: Client, source: str, job_id: str, span: Span) -> Receipt:
    load = destination.begin(source)
    with load.failures_recorded(), tempfile.TemporaryFile() as file:
        exports.download(client, job_id, file)
        read = partial(read_file, file, source=source, options=load.options, may_be_empty=True)
        load.context.note(f"Export {job_id}")
        return load.run(Source(source, read, _origin(span, client)))


def fetch(client: Client, endpoint: str, since: datetime | None) -> list[Any]:
    """Every record, in memory."""
    settings = replace(client.api.settings, until_param="")
    url = Window(since, None).url(httpx.URL(client.api.url(endpoint)), settings)
    records: list[Any] = []
    pager = PAGERS[settings.paging](client, _likely_key, on_reread=records.clear)
    first = pager.first_page(url)
    if len(set(pager.identities(first))) < len(first.records):  # So that is no key.
        pager = replace(pager, identity=lambda record: record)
    for page in pager.pages(url, first):
        records += page
    return records


def _is_versioned_by_time(table: Table, options: Options) -> bool:
    version = version_column(table, options)
    return version is not None and version.type.name in TIME_TYPES


def _origin(span: Span, client: Client) -> ApiOrigin:
    outside = [(span.until, _FAR_FUTURE)] if span.until else []
    if span.since and not span.is_routine:
        outside.append((span.since - OVERLAP, span.since))
    return ApiOrigin(
        started=span.started if span.is_routine else None,
        resumed_at=span.resumed_at,
        server=client.api.server if span.is_routine else None,
        outside=outside,
        unix_times=client.api.settings.time_format == "unix",
    )


def _load_pages(load: Load, pages: Iterable[list[Any]], origin: ApiOrigin) -> Receipt:
    with Spool[Batch]() as batches:
        source = Source(load.source_name, lambda context: iter(batches), origin)
        read = 0
        for records in _regrouped(pages, load.options.batch_rows):
            load.warehouse.stop_if_cancelled()
            rows = np.arange(read + 1, read + len(records) + 1)
            for batch in to_batches(records, rows, source=source.name, names=load.context.names):
                if not batches:
                    load.mapper.plan(batch, source)  # A wrong table should not cost the whole read.
                batches.append(batch)
            read += len(records)
        return load.run(source)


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
    key, mapper = load.table.key, load.mapper
    lifted = [path for path, column in mapper.renames.items() if column in key and "." in path]

    @lru_cache
    def key_fields(names: tuple[str, ...]) -> list[str]:
        return sorted(name for name in names if mapper.column_for(name) in key)

    def read(record: Any) -> Any:
        if not isinstance(record, dict):
            return record
        return [dig(record, path) for path in lifted] + [record[name] for name in key_fields(tuple(record))] or record

    return read


def _likely_key(record: Any) -> Any:
    """With no table to name the key: the id, or else the fields that are named like one, or else all."""
    if not isinstance(record, dict):
        return record
    return record["id"] if "id" in record else [record[name] for name in record if _KEY_NAME.search(name)] or record


def fetch_export(client: Client, job_id: str) -> list[dict[str, Any]]:
    """Every record of an export, in memory."""
    records = []
    with tempfile.TemporaryFile() as file:
        exports.download(client, job_id, file)
        for batch in read_file(file, ReadContext(), source=f"Export {job_id}", options=Options(), may_be_empty=True):
            if batch.broken:
                raise Refusal(f"Export {job_id}, row {batch.broken[0].row} {batch.broken[0].reason}")
            records += to_records(batch)
    return records
