"""Paging by a cursor, a next URL or the `Link` header."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import httpx

from bookshop_ingest.errors import Refusal
from bookshop_ingest.sources.api.client import describe
from bookshop_ingest.sources.api.paging.pager import MOST_EMPTY_PAGES, Pager, fingerprint
from bookshop_ingest.sources.api.paging.pages import Page, get_page, search

_URL = re.compile(r"https?://|[\w./~-]*\?\S*=")


class PointerPager(Pager):
    def first_page(self, url: httpx.URL) -> Page:
        return get_page(self.client, url)

    def may_go_on(self, url: httpx.URL, first: Page) -> bool:
        return self._next_url(url, first) is not None

    def _read(self, url: httpx.URL, page: Page) -> Iterator[list[Any]]:
        seen: set[int] = set()
        read = empty_pages = 0
        first, lowest_total = page, page.total
        while True:
            yield page.records
            read += len(page.records)
            empty_pages = 0 if page.records else empty_pages + 1
            if page.total is not None:
                # Records that come or go during the read move the total.
                lowest_total = min(page.total, lowest_total or page.total)
            if (next_url := self._next_url(url, page)) is None:
                break
            marks = {hash(str(next_url))} | (
                {fingerprint(page.records[:3] + page.records[-3:])} if page.records else set()
            )
            if marks & seen or empty_pages > MOST_EMPTY_PAGES:
                raise self._repeats(url)
            seen |= marks
            was_promised, page = page.has_more, get_page(self.client, next_url)
            if was_promised and page.reply.status == 204:
                raise self._ends_early(url, "has_more")
        if page.promises_more:
            raise self._ends_early(url, "has_more" if page.has_more else f"the {page.pointer}")
        if lowest_total is not None and read < lowest_total:
            raise self._falls_short(url, lowest_total, read)
        if page is first and (page.page_count or 0) > 1:
            raise self._ends_early(url, f"{page.page_count:,} pages")

    def _next_url(self, url: httpx.URL, page: Page) -> httpx.URL | None:
        if page.has_more is False:
            return None
        pointer: Any = page.reply.next_link
        if self._settings.paging == "cursor":
            pointer = search(self._settings.next_path, page.reply.document, "next_path")
        if pointer is None or pointer is False or pointer == "":
            return None
        is_url = self._settings.paging == "link" or _URL.match(str(pointer)) or str(pointer).startswith(url.path + "/")
        try:
            return page.reply.url.join(str(pointer)) if is_url else self._at(url, pointer)
        except httpx.InvalidURL:
            raise Refusal(f"{describe(url)} gave a next page that is no URL; check next_path") from None
