"""Reading an API without a table to load: the hook's `fetch`, and the client that a `records=` function is given."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import httpx

from bookshop_ingest.common.span import KnownPaging
from bookshop_ingest.sources.api.client import Client
from bookshop_ingest.sources.api.paging import pager_for
from bookshop_ingest.sources.api.queries import Endpoint
from bookshop_ingest.sources.api.windows import RangeReader, Window

_KEY_NAME = re.compile(r"(?i:(?:^|_)(?:id|uuid|key|sku|isbn|code|number))$|[a-z]I[dD]$")


@dataclass(frozen=True)
class RecordsClient:
    """The client that a `records=` function is given.

    Each request has the connection's token, headers and retries. Numbers with a fraction are read as `Decimal`.
    """

    client: Client

    def fetch(
        self, endpoint: str, since: datetime | int | None = None, until: datetime | None = None, **api: Any
    ) -> Iterator[Any]:
        """Yield the records of every page. A record that moves to another page during the read may come twice.

        :param api: settings that differ for this endpoint, such as `data_path`
        """
        target = Endpoint(replace(self.client.api, settings=self.client.api.settings.overridden(api)), endpoint)
        pager = pager_for(self.client, target.api.settings, _likely_key)
        for page in RangeReader(pager, target).read(Window(since, until or _end_if_needed(target))):
            yield from page

    def get(self, endpoint: str, params: Mapping[str, Any] | None = None) -> Any:
        """Send one GET, with no paging, and return the reply's JSON."""
        url = httpx.URL(self.client.api.url(endpoint)).copy_merge_params(params or {})
        return self.client.request("GET", url, error_path=self.client.api.settings.error_path).document

    def post(self, endpoint: str, json: Any) -> Any:
        url, error_path = self.client.api.url(endpoint), self.client.api.settings.error_path
        return self.client.request("POST", url, json=json, error_path=error_path).document


def fetch(client: Client, endpoint: str, since: datetime | None) -> list[Any]:
    """Read every record of an endpoint into a list."""
    if client.api.settings.max_days or client.api.settings.max_results:
        return list(RecordsClient(client).fetch(endpoint, since))
    settings = replace(client.api.settings, until_param="")
    query = Endpoint(replace(client.api, settings=settings), endpoint).query(since, None)
    records: list[Any] = []
    pager = replace(pager_for(client, settings, _likely_key), on_reread=records.clear)
    first = pager.first_page(query)
    if len(set(pager.identities(first))) < len(first.items):
        # Two records share the guessed key, so records are told apart by their whole content.
        pager = replace(pager, identity=lambda record: record, known_paging=KnownPaging())
        first = pager.first_page(query) if settings.paging == "page" else first
    for page in pager.pages(query, first):
        records += page
    return records


def _end_if_needed(endpoint: Endpoint) -> datetime | None:
    return datetime.now(UTC) if endpoint.needs_bounds else None


def _likely_key(record: Any) -> Any:
    """Guess a record's key: its `id`, or else the fields that are named like a key, or else the whole record."""
    if not isinstance(record, dict):
        return record
    return record["id"] if "id" in record else [record[name] for name in record if _KEY_NAME.search(name)] or record
