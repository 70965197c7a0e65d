"""Reading every page of a URL, in each style of paging. Page one is never taken for the whole."""

from __future__ import annotations

import re
from array import array
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

import httpx
import numpy as np

from bookshop_ingest.api.client import Client, Transient, describe
from bookshop_ingest.api.pages import Page, get_page, search
from bookshop_ingest.errors import Outage, Refusal
from bookshop_ingest.json_text import encode_json

_URL = re.compile(r"https?://|[\w./~-]*\?\S*=")
_MOST_EMPTY_PAGES = 1_000
_MOST_PASSES = 6
_MOST_STEPS_BACK = 100
_PAGES_REMEMBERED = 20


def fingerprint(value: Any) -> int:
    return hash(encode_json(value))


def _repeats_any(fingerprints: array[int]) -> bool:
    return len(np.unique(fingerprints)) < len(fingerprints)


@dataclass(frozen=True)
class Pager:
    """:param identity: what tells one record from another, however it changes"""

    client: Client
    identity: Callable[[Any], Any]

    def pages(self, url: httpx.URL, first: Page | None = None) -> Iterator[list[Any]]:
        """:param first: the first page, if it has been read already"""
        style = {"page": self._by_number, "offset": self._by_offset}.get(self._style, self._by_pointer)
        return filter(None, style(url, first or self.first_page(url)))

    def first_page(self, url: httpx.URL) -> Page:
        start = {"page": 1, "offset": 0}.get(self._style)
        return get_page(self.client, url if start is None else self._at(url, start))

    def may_go_on(self, url: httpx.URL, first: Page) -> bool:
        if self._style in ("cursor", "link"):
            return self._next_url(url, first) is not None
        if first.total is not None:
            return len(first.records) < first.total
        return first.promises_more or (bool(first.records) and first.has_more is None and self._has_second(url, first))

    def _has_second(self, url: httpx.URL, first: Page) -> bool:
        return bool(get_page(self.client, self._at(url, 2 if self._style == "page" else len(first.records))).records)

    @property
    def _style(self) -> str:
        return self.client.api.settings.paging

    @property
    def _parameter(self) -> str:
        return self.client.api.settings.page_param or self._style

    def _at(self, url: httpx.URL, position: Any) -> httpx.URL:
        return url.copy_set_param(self._parameter, str(position))

    def _next_url(self, url: httpx.URL, page: Page) -> httpx.URL | None:
        if page.has_more is False:
            return None
        pointer: Any = page.reply.next_link
        if self._style == "cursor":
            pointer = search(self.client.api.settings.next_path, page.reply.document, "next_path")
        if pointer is None or pointer is False or pointer == "":
            return None
        is_url = self._style == "link" or _URL.match(str(pointer)) or str(pointer).startswith(url.path + "/")
        try:
            return page.reply.url.join(str(pointer)) if is_url else self._at(url, pointer)
        except httpx.InvalidURL:
            raise Refusal(f"{describe(url)} gave a next page that is no URL; check next_path") from None

    def _by_pointer(self, url: httpx.URL, page: Page) -> Iterator[list[Any]]:
        seen: set[int] = set()
        read = empty_pages = 0
        lowest_total = page.total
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
            if marks & seen or empty_pages > _MOST_EMPTY_PAGES:
                raise self._repeats(url)
            seen |= marks
            was_promised, page = page.has_more, get_page(self.client, next_url)
            if was_promised and page.reply.status == 204:
                raise self._ends_early(url, "has_more")
        if page.promises_more:
            raise self._ends_early(url, "has_more" if page.has_more else f"the {page.pointer}")
        if lowest_total is not None and read < lowest_total:
            raise self._ends_early(url, f"a total of {lowest_total:,} against {read:,} read")

    def _by_number(self, url: httpx.URL, page: Page) -> Iterator[list[Any]]:
        """Rows that shift between pages are skipped, so a pass counts only if none did."""
        last_pass = None
        for attempt in range(_MOST_PASSES):
            page = self.first_page(url) if attempt else page
            identities, contents, totals = array("q"), array("q"), set()
            previous, has_closed_up = None, False
            for number, each in enumerate(self._numbered_pages(url, page)):
                yield each.records
                if previous and previous.total is None and self._ends_elsewhere(self._at(url, number), previous):
                    has_closed_up = True
                    break
                previous = each
                identities.extend(fingerprint(self.identity(record)) for record in each.records)
                contents.extend(map(fingerprint, each.records))
                totals |= {each.total} if each.records or each is page else set()
            # Records that share a key in two equal passes have not moved: the API has both.
            has_moved = _repeats_any(identities) and (contents != last_pass or _repeats_any(contents))
            last_pass = contents
            if has_moved or has_closed_up or len(totals) > 1:
                continue
            [total] = totals
            if total is None or len(identities) < total:
                before = self._page_zero(url, page)
                yield before
                if total is not None and len(identities) + len(before) < total:
                    if self.first_page(url).total != total:
                        continue
                    raise self._ends_early(url, f"a total of {total:,} against {len(identities):,} read")
            return
        raise self._keeps_shifting(url)

    def _ends_elsewhere(self, url: httpx.URL, page: Page) -> bool:
        """With no total, a record that has gone leaves one sign: a page, asked for again, has another last record."""
        if not page.records:
            return False
        again = get_page(self.client, url).records[len(page.records) - 1 : len(page.records)]
        return list(map(self.identity, again)) != [self.identity(page.records[-1])]

    def _numbered_pages(self, url: httpx.URL, page: Page) -> Iterator[Page]:
        read = empty_pages = 0
        for number in count(2):
            yield page
            read += len(page.records)
            empty_pages = 0 if page.records else empty_pages + 1
            is_complete = not page.records or (page.total is not None and read >= page.total)
            if page.has_more is False or (is_complete and not page.promises_more):
                return
            previous, page = page, get_page(self.client, self._at(url, number))
            if (
                page.records and page.records == previous.records and page.total == previous.total
            ) or empty_pages > _MOST_EMPTY_PAGES:
                raise self._repeats(url)

    def _page_zero(self, url: httpx.URL, first: Page) -> list[Any]:
        """The records before page 1, of an API that counts from 0. Others repeat page 1, or object."""
        try:
            records = get_page(self.client, self._at(url, 0), attempts=3).records
        except Refusal:
            return []
        except Transient as error:
            if error.status == 500:  # What a negative SQL offset gives.
                return []
            records = get_page(self.client, self._at(url, 0)).records
        on_first = {fingerprint(self.identity(record)) for record in first.records}
        return [record for record in records if fingerprint(self.identity(record)) not in on_first]

    def _by_offset(self, url: httpx.URL, page: Page) -> Iterator[list[Any]]:
        """Each request starts at a record already read. If another is there, rows have moved up."""
        recent: deque[set[int]] = deque(maxlen=_PAGES_REMEMBERED)
        offset = size = read = steps_back = stalls = 0
        overlaps = False
        while True:
            marks = list(map(fingerprint, page.records))
            known = {mark for earlier in recent for mark in earlier.intersection(marks)}
            size = max(size, len(marks))
            if overlaps and offset and not (marks and marks[0] in known) and (marks or not page.promises_more):
                if (steps_back := steps_back + 1) > _MOST_STEPS_BACK:
                    raise self._keeps_shifting(url)
                offset = max(0, offset - max(size - 1, 1))
            else:
                fresh = [record for record, mark in zip(page.records, marks, strict=True) if mark not in known]
                yield fresh
                recent.append(set(marks))
                reached, read = offset + len(marks), read + len(fresh)
                is_last = len(marks) <= overlaps or (page.total is not None and min(reached, read) >= page.total)
                if page.has_more is False or (is_last and not page.promises_more):
                    if page.total is not None and reached < page.total:
                        raise self._ends_early(url, f"a total of {page.total:,} against {reached:,} read")
                    return
                stalls, steps_back = (0, 0) if fresh else (stalls + 1, steps_back)
                if stalls > (_PAGES_REMEMBERED if marks else _MOST_EMPTY_PAGES):
                    raise self._repeats(url)
                overlaps = len(marks) > 1
                offset = reached - overlaps if marks else offset + max(size, 1)
            page = get_page(self.client, self._at(url, offset))

    def _repeats(self, url: httpx.URL) -> Refusal:
        return Refusal(
            f"{describe(url)} repeats a page or a cursor, so paging would never end; "
            f"check paging={self._style!r} and page_param={self._parameter!r}"
        )

    def _ends_early(self, url: httpx.URL, sign: str) -> Refusal:
        return Refusal(
            f"Paging of {describe(url)} ended, but the reply shows more ({sign}); "
            f"check paging={self._style!r}, and next_path, page_param and total_path"
        )

    def _keeps_shifting(self, url: httpx.URL) -> Outage:
        return Outage(
            f"The records of {describe(url)} kept moving between pages; "
            "sort them by id in the endpoint's query, or set until_param"
        )
