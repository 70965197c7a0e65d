"""Paging by page number."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np

from bookshop_ingest.sources.api.paging.pager import (
    MOST_EMPTY_PAGES,
    MOST_PAGES_ALIKE,
    PositionPager,
    Tally,
    fingerprint,
)
from bookshop_ingest.sources.api.paging.pages import Page
from bookshop_ingest.sources.api.queries import Query

_MOST_PASSES = 6


class NumberPager(PositionPager):
    def first_page(self, query: Query) -> Page:
        if self._is_first_known:
            return self._get(query, self._first)
        for _ in range(_MOST_PASSES):
            one, zero = self._get(query, 1), self._page_if_any(query, 0)
            on_zero = set(self.identities(zero)) if zero else set()
            if not (one.items or on_zero):
                return one  # With no records, nothing can be learnt.
            # An API that counts from 1 objects to page 0, or gives nothing, or gives page 1 again.
            if not on_zero or on_zero == set(self.identities(one)):
                # Page 1's records would also be on page 0 if a whole page before them had just been deleted.
                if self._has_changed(query, 1, one):
                    continue
                self.learnt.first_page = 1
                return one
            # Otherwise page 0 is a page of its own, unless records shifted between the two requests.
            if zero and not self._has_changed(query, 1, one) and (one.items or not self._get(query, 1).items):
                self.learnt.first_page = 0
                return zero
        raise self._keeps_shifting(query)

    @property
    def _is_first_known(self) -> bool:
        return self.settings.first_page is not None or self.learnt.first_page is not None

    @property
    def _first(self) -> int:
        return next(each for each in (self.settings.first_page, self.learnt.first_page, 1) if each is not None)

    def _second_position(self, first: Page) -> int:
        return self._first + 1

    def _read(self, query: Query, page: Page) -> Iterator[list[Any]]:
        """Rows that shift between pages are skipped, so a pass counts only if none did."""
        last_pass = None
        for attempt in range(_MOST_PASSES):
            if attempt:
                self.on_reread()
                page = self.first_page(query)
            identities, contents, totals = array("q"), array("q"), set()
            previous, has_moved_up, tally = None, False, Tally()
            for number, each in enumerate(self._numbered_pages(query, page), self._first):
                yield each.records
                if previous and each.items:
                    self.learnt.page_size = len(previous.items)
                if previous and not self._was_the_last(previous, each, len(identities)):
                    has_moved_up = self._has_changed(query, number - 1, previous)
                if has_moved_up:
                    break
                previous = each
                identities.extend(self.identities(each))
                tally.add(each.items, each.total)
                contents.extend(map(fingerprint, each.items))
                totals |= {each.total} if each.total is not None and (each.items or each is page) else set()
            # Records that share a key in two equal passes have not moved: the API has both.
            has_moved_down = len(np.unique(identities)) < len(identities) and contents != last_pass
            last_pass = contents
            if has_moved_up or has_moved_down or tally.has_lost_records or (page.is_total_sure and len(totals) > 1):
                continue
            read, total = len(identities), min(totals, default=0)
            if read >= total or (previous and previous.has_more is False and self.settings.more_path):
                return
            if self.first_page(query).total == page.total:
                raise self._falls_short(query, total, read)
        raise self._keeps_shifting(query)

    def _was_the_last(self, page: Page, following: Page, read: int) -> bool:
        """Whether a page had room to spare and all its signs agree, so that no record can have moved up onto it."""
        has_room = len(page.items) < (self.learnt.page_size or 0)
        return has_room and not following.items and page.total == read and not page.promises_more

    def _has_changed(self, query: Query, number: int, page: Page) -> bool:
        """Ask for a page again, after the next. If a record has gone meanwhile, one from the next is on it now."""
        again = self.identities(self._get(query, number)) if page.items else []
        return set(again[: len(page.items)]) != set(self.identities(page))

    def _numbered_pages(self, query: Query, page: Page) -> Iterator[Page]:
        first, read, empty_pages, pages_alike = page, 0, 0, 0
        for pages_read in count(1):
            yield page
            read += len(page.items)
            empty_pages = 0 if page.items else empty_pages + 1
            is_complete = page.has_reached_total(read) or (not page.items and pages_read >= (page.page_count or 0))
            if page.has_more is False or (is_complete and not page.promises_more and not pages_alike):
                return
            following = self._after(first, page, query, self._first + pages_read, read, pages_read)
            if following is None and not pages_alike:
                return
            is_alike = following is None or (page.items and self.identities(following) == self.identities(page))
            pages_alike = pages_alike + 1 if is_alike else 0
            if following is None or pages_alike > MOST_PAGES_ALIKE or empty_pages > MOST_EMPTY_PAGES:
                raise self._repeats(query)
            page = following
