"""One page of a reply: its records, and what it says about the rest."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import httpx
import jmespath

from bookshop_ingest.errors import Refusal
from bookshop_ingest.names import normalise
from bookshop_ingest.sources.api.client import Client, Reply, describe
from bookshop_ingest.sources.api.settings import ApiSettings

_HOLDER = re.compile(r"meta|pag(e|in)|link|cursor|^(result_?)?info$")
_MORE_FIELDS = ("hasmore", "hasnext", "hasnextpage", "more", "moreresults", "morerecords")
_TOTAL_FIELD = re.compile(r"total(count|size|entries|results|items|records|elements|rows)?")
_PAGE_COUNT_FIELDS = ("totalpages", "pagecount", "lastpage", "pages", "numpages")
# Without "next" in its name, such a field may only repeat the request.
_CURSOR_FIELDS = ("cursor", "endcursor", "after", "continuation", "continuationtoken", "scrollid")
_TOTAL_HEADERS = ("X-Total-Count", "X-WP-Total", "X-Total")
_PAGE_COUNT_HEADERS = ("X-Total-Pages", "X-WP-TotalPages")
_NO_TOTAL = "none"


@dataclass
class Page:
    """
    :param has_more: the reply's own word, if it gives one
    :param total: the total that the reply seems to state. A read that falls short of it is refused.
    :param is_total_sure: a header or `total_path` gave it. A field named `total` may count something else.
    :param pointer: the name of a field or header that points to a next page
    :param points_nowhere: the reply has a field for that, and it is empty
    :param identities: those that have been worked out, by the function that gave them
    """

    reply: Reply
    records: list[Any]
    has_more: bool | None = None
    total: int | None = None
    is_total_sure: bool = False
    page_count: int | None = None
    pointer: str | None = None
    points_nowhere: bool = False
    identities: dict[object, list[int]] = field(default_factory=dict)

    @property
    def promises_more(self) -> bool:
        return bool(self.pointer) if self.has_more is None else self.has_more

    def has_reached_total(self, read: int) -> bool:
        """Only a sure total can end a read."""
        return self.is_total_sure and self.total is not None and read >= self.total


def get_page(client: Client, url: httpx.URL, *, attempts: int | None = None) -> Page:
    settings = client.api.settings
    reply = client.request("GET", url, attempts=attempts)
    records = [] if reply.status == 204 else search(settings.data_path, reply.document, "data_path")
    if not isinstance(records, list):
        raise Refusal(
            f"The reply from {describe(url)} has no list at data_path={settings.data_path!r}; "
            "set data_path to where its records are",
            client.excerpt(reply.start, url),
        )
    page = Page(reply, records)
    _read_fields(page, settings, url)
    _read_headers(page)
    if settings.total_path == _NO_TOTAL:
        page.total, page.is_total_sure, page.page_count = None, False, None
    elif settings.total_path:
        page.total, page.is_total_sure = _count(search(settings.total_path, reply.document, "total_path")), True
        if records and page.total is None:
            raise Refusal(
                f"The reply from {describe(url)} has no count at total_path={settings.total_path!r}; correct it"
            )
    return page


def _read_fields(page: Page, settings: ApiSettings, url: httpx.URL) -> None:
    cursor, plain_count = None, 0
    for name, value in _envelope(page.reply.document, set(map(normalise, settings.data_path.split(".")))):
        plain = normalise(name).lstrip("_")
        if value is page.records:
            continue
        if plain in _MORE_FIELDS and str(value).lower() in ("true", "false", "1", "0"):
            page.has_more = str(value).lower() in ("true", "1")
        elif _TOTAL_FIELD.fullmatch(plain) and (count := _count(value)) is not None:
            page.total = max(count, page.total or 0)
        elif plain == "count":
            plain_count = _count(value) or 0
        elif plain in _PAGE_COUNT_FIELDS and (count := _count(value)) is not None:
            page.page_count = count
        elif (plain.startswith("next") or plain.endswith("nextlink")) and "sync" not in plain:
            page.pointer = f"field {name}" if value else page.pointer
            page.points_nowhere |= not value
        elif plain in _CURSOR_FIELDS and value and isinstance(value, str) and value not in url.params.values():
            cursor = f"field {name}"
    if page.total is None and plain_count > len(page.records):  # Otherwise it likely counts this page.
        page.total = plain_count
    is_unconfigured = (settings.paging, settings.next_path) == (ApiSettings.paging, ApiSettings.next_path)
    if is_unconfigured and page.records and not page.points_nowhere and "cursor" not in url.params:
        page.pointer = page.pointer or cursor


def _read_headers(page: Page) -> None:
    headers = page.reply.headers
    if page.reply.next_link or headers.get("X-Next-Page"):
        page.pointer = "Link header" if page.reply.next_link else "X-Next-Page header"
    if (total := _count(next(filter(None, map(headers.get, _TOTAL_HEADERS)), None))) is not None:
        page.total, page.is_total_sure = total, True
    page.page_count = _count(next(filter(None, map(headers.get, _PAGE_COUNT_HEADERS)), page.page_count))


def _count(value: Any) -> int | None:
    return int(value) if type(value) in (int, str) and re.fullmatch(r"[0-9]{1,18}", str(value)) else None


def search(path: str, document: Any, setting: str) -> Any:
    try:
        return jmespath.search(path, document) if path else document
    except jmespath.exceptions.JMESPathError as error:
        raise Refusal(f"{setting}={path!r} is not a JMESPath that fits the reply; correct it", str(error)) from None


def _envelope(document: Any, holders: set[str], depth: int = 0) -> Iterator[tuple[str, Any]]:
    """The fields around the records, where APIs keep their paging."""
    for name, value in document.items() if isinstance(document, Mapping) and depth < 5 else ():
        yield name, value
        if normalise(name) in holders or _HOLDER.search(name.lower()):
            yield from _envelope(value, holders, depth + 1)
