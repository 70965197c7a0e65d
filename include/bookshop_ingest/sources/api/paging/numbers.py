"""Paging by page number."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from itertools import count
from typing import Any

import httpx
import numpy as np

from bookshop_ingest.sources.api.paging.pager import MOST_EMPTY_PAGES, PositionPager, fingerprint
from bookshop_ingest.sources.api.paging.pages import Page, get_page

_MOST_PASSES = 6


def _repeats_any(fingerprints: array[int]) -> bool:
    return len(np.unique(fingerprints)) < len(fingerprints)


class NumberPager(PositionPager):
    def first_page(self, url: httpx.URL) -> Page:
        return get_page(self.client, self._at(url, 1))

    def _second_position(self, first: Page) -> int:
        return 2

    def _read(self, url: httpx.URL, page: Page) -> Iterator[list[Any]]:
        """Rows that shift between pages are skipped, so a pass counts only if none did."""
        last_pass = None
        for attempt in range(_MOST_PASSES):
            if attempt:
                self.on_reread()
                page = self.first_page(url)
            identities, contents, totals = array("q"), array("q"), set()
            previous, has_moved_up = None, False
            for number_before, each in enumerate(self._numbered_pages(url, page)):
                yield each.records
                if previous and (has_moved_up := self._has_moved_up(self._at(url, number_before), previous)):
                    break
                previous = each
                identities.extend(self.identities(each))
                contents.extend(map(fingerprint, each.records))
                totals |= {each.total} if each.total is not None and (each.records or each is page) else set()
            # Records that share a key in two equal passes have not moved: the API has both.
            has_moved_down = _repeats_any(identities) and (contents != last_pass or _repeats_any(contents))
            last_pass = contents
            if has_moved_up or has_moved_down or (page.is_total_sure and len(totals) > 1):
                continue
            read, total = len(identities), min(totals, default=0)
            if read < total and self.first_page(url).total != page.total:
                continue
            if (read < total or not page.is_total_sure) and (before := self._page_zero(url, page)):
                yield before
                read += len(before)
                if self._has_changed(self._at(url, 1), page):
                    continue
            if read < total:
                raise self._falls_short(url, total, read)
            return
        raise self._keeps_shifting(url)

    def _has_moved_up(self, url: httpx.URL, page: Page) -> bool:
        """Ask for a page again, after the next. If a record has gone meanwhile, one from the next is on it now."""
        # Nothing joins a range that has ended, so there a total shows it. Elsewhere a new record can mask it.
        return not (page.is_total_sure and self._settings.until_param in url.params) and self._has_changed(url, page)

    def _has_changed(self, url: httpx.URL, page: Page) -> bool:
        again = self.identities(get_page(self.client, url)) if page.records else []
        return set(again[: len(page.records)]) != set(self.identities(page))

    def _numbered_pages(self, url: httpx.URL, page: Page) -> Iterator[Page]:
        first, read, empty_pages = page, 0, 0
        for number in count(2):
            yield page
            read += len(page.records)
            empty_pages = 0 if page.records else empty_pages + 1
            is_complete = page.has_reached_total(read) or (not page.records and number > (page.page_count or 0))
            if page.has_more is False or (is_complete and not page.promises_more):
                return
            if (following := self._after(first, page, self._at(url, number), read, number - 1)) is None:
                return
            is_same = page.records and self.identities(following) == self.identities(page)
            # Rows that shift by a whole page look the same, but then the page before has changed.
            if (is_same and not self._has_changed(self._at(url, number - 1), page)) or empty_pages > MOST_EMPTY_PAGES:
                raise self._repeats(url)
            page = following

    def _page_zero(self, url: httpx.URL, first: Page) -> list[Any]:
        """The records before page 1, of an API that counts from 0. Others repeat page 1, or object."""
        if (zero := self._page_if_any(self._at(url, 0))) is None:
            return []
        on_zero = set(self.identities(zero))
        return [] if 2 * len(on_zero.intersection(self.identities(first))) > len(on_zero) else zero.records
