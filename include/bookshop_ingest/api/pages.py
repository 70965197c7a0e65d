"""One page of a reply: its records, and what it says about the rest."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import httpx
import jmespath

from bookshop_ingest.api.client import Client, Reply, describe
from bookshop_ingest.errors import Refusal
from bookshop_ingest.names import normalise

_ENVELOPES = ("meta", "metadata", "pagination", "paging", "links", "pageinfo", "cursor", "cursors", "responsemetadata")
_MORE_FIELDS = ("hasmore", "hasnext", "hasnextpage", "more")
_TOTAL_FIELDS = ("total", "totalcount", "totalentries", "totalresults", "totalitems", "totalrecords")
_TOTAL_HEADERS = ("X-Total-Count", "X-WP-Total")


@dataclass(frozen=True)
class Page:
    """
    :param has_more: the reply's own word, if it gives one
    :param total: the total that the reply states
    :param pointer: the name of a field or header that points to a next page
    """

    reply: Reply
    records: list[Any]
    has_more: bool | None
    total: int | None
    pointer: str | None

    @property
    def promises_more(self) -> bool:
        return bool(self.pointer) if self.has_more is None else self.has_more


def get_page(client: Client, url: httpx.URL, *, attempts: int | None = None) -> Page:
    settings = client.api.settings
    reply = client.request("GET", url, attempts=attempts)
    records = [] if reply.status == 204 else search(settings.data_path, reply.document, "data_path")
    if not isinstance(records, list):
        raise Refusal(
            f"The reply from {describe(url)} has no list at data_path={settings.data_path!r}; "
            "set data_path to where its records are",
            client.excerpt(reply.start),
        )
    has_more = total = None
    pointer = "Link header" if reply.next_link else None
    for name, value in _envelope(reply.document, {*_ENVELOPES, *map(normalise, settings.data_path.split("."))}):
        plain = normalise(name).lstrip("_")
        if plain in _MORE_FIELDS and isinstance(value, bool):
            has_more = value
        elif plain in _TOTAL_FIELDS and type(value) is int:
            total = value
        elif (plain.startswith("next") or plain.endswith("nextlink")) and value and value is not records:
            pointer = f"field {name}"

    stated = next(filter(None, map(reply.headers.get, _TOTAL_HEADERS)), total)
    if settings.total_path:
        stated = search(settings.total_path, reply.document, "total_path")
        if records and not str(stated).isdecimal():
            raise Refusal(
                f"The reply from {describe(url)} has no count at total_path={settings.total_path!r}; correct it"
            )
    return Page(reply, records, has_more, int(str(stated)) if str(stated).isdecimal() else None, pointer)


def search(path: str, document: Any, setting: str) -> Any:
    try:
        return jmespath.search(path, document) if path else document
    except jmespath.exceptions.JMESPathError as error:
        raise Refusal(f"{setting}={path!r} is not a JMESPath that fits the reply; correct it", str(error)) from None


def _envelope(document: Any, holders: set[str], depth: int = 0) -> Iterator[tuple[str, Any]]:
    """The fields around the records, where APIs keep their paging."""
    for name, value in document.items() if isinstance(document, Mapping) and depth < 5 else ():
        yield name, value
        if {normalise(name), normalise(name).lstrip("_")} & holders:
            yield from _envelope(value, holders, depth + 1)
