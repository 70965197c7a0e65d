"""Every record of an endpoint, in memory, for a caller who has no table."""

from __future__ import annotations

import re
from dataclasses import replace
from datetime import datetime
from typing import Any

import httpx

from bookshop_ingest.sources.api.client import Client
from bookshop_ingest.sources.api.paging import PAGERS
from bookshop_ingest.sources.api.windows import Window

_KEY_NAME = re.compile(r"(?i:(?:^|_)(?:id|uuid|key|sku|isbn|code|number))$|[a-z]I[dD]$")


def fetch(client: Client, endpoint: str, since: datetime | None) -> list[Any]:
    settings = replace(client.api.settings, until_param="")
    url = Window(since, None).url(httpx.URL(client.api.url(endpoint)), settings)
    records: list[Any] = []
    pager = PAGERS[settings.paging](client, _likely_key, on_reread=records.clear)
    first = pager.first_page(url)
    if len(set(pager.identities(first))) < len(first.records):  # Two records share it, so that is no key.
        pager = replace(pager, identity=lambda record: record)
    for page in pager.pages(url, first):
        records += page
    return records


def _likely_key(record: Any) -> Any:
    """With no table to name the key: the id, or else the fields that are named like one, or else all."""
    if not isinstance(record, dict):
        return record
    return record["id"] if "id" in record else [record[name] for name in record if _KEY_NAME.search(name)] or record
