"""Paging by page number."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from itertools import count
from typing import Any

import httpx
import numpy as np

from bookshop_ingest.api.client import Transient
from bookshop_ingest.api.paging.pager import MOST_EMPTY_PAGES, PositionPager, fingerprint
from bookshop_ingest.api.paging.pages import Page, get_page
from bookshop_ingest.errors import Refusal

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
            total = min(totals, default=0)
            if not page.is_total_sure or len(identities) < total:
                before = self._page_zero(url, page)
                yield before
                if len(identities) + len(before) < total:
                    if self.first_page(url).total != page.total:
                        continue
                    raise self._falls_short(url, total, len(identities))
            return
        raise self._keeps_shifting(url)

    def _has_moved_up(self, url: httpx.URL, page: Page) -> bool:
        """Ask for a page again, after the next. If a record has gone meanwhile, one from the next is on it now."""
        # Nothing joins a range that has ended, so there a total shows it. Elsewhere a new record can mask it.
        if not page.records or (page.is_total_sure and self._settings.until_param in url.params):
            return False
        again = self.identities(get_page(self.client, url))
        return set(again[: len(page.records)]) != set(self.identities(page))

    def _numbered_pages(self, url: httpx.URL, page: Page) -> Iterator[Page]:
        read = empty_pages = 0
        for number in count(2):
            yield page
            read += len(page.records)
            empty_pages = 0 if page.records else empty_pages + 1
            is_complete = (page.is_total_sure and page.has_reached_total(read)) or (
                not page.records and number > (page.page_count or 0)
            )
            if page.has_more is False or (is_complete and not page.promises_more):
                return
            if (following := self._after(page, self._at(url, number), read)) is None:
                return
            is_same = following.total == page.total and self.identities(following) == self.identities(page)
            if (page.records and is_same) or empty_pages > MOST_EMPTY_PAGES:
                raise self._repeats(url)
            page = following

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
        on_first = set(self.identities(first))
        return [record for record in records if fingerprint(self.identity(record)) not in on_first]
