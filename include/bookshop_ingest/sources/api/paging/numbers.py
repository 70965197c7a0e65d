"""Paging by page number."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np

from bookshop_ingest.sources.api.paging.pager import (
    MOST_EMPTY_PAGES,
    MOST_REPEATED_PAGES,
    PositionPager,
    RepeatCounter,
    fingerprint,
)
from bookshop_ingest.sources.api.paging.pages import Page
from bookshop_ingest.sources.api.queries import Query

_MOST_PASSES = 6


class NumberPager(PositionPager):
    def first_page(self, query: Query) -> Page:
        """Fetch the first page. If it is not known whether the API counts from 0 or 1, both pages are compared."""
        if self._is_first_number_known:
            return self._get(query, self._first_number)
        for _ in range(_MOST_PASSES):
            one, zero = self._get(query, 1), self._page_if_any(query, 0)
            keys_on_zero = set(self.identities(zero)) if zero else set()
            if not (one.items or keys_on_zero):
                return one  # An endpoint with no records does not show where it counts from.
            # An API that counts from 1 objects to page 0, or gives nothing, or gives page 1 again.
            if not keys_on_zero or keys_on_zero == set(self.identities(one)):
                # Page 1's records would also be on page 0 if a whole page before them had just been deleted.
                if self._has_changed(query, 1, one):
                    continue
                self.known_paging.first_page = 1
                return one
            # Otherwise page 0 is a page of its own, unless records shifted between the two requests.
            if zero and not self._has_changed(query, 1, one) and (one.items or not self._get(query, 1).items):
                self.known_paging.first_page = 0
                return zero
        raise self._shifting_error(query)

    @property
    def _is_first_number_known(self) -> bool:
        return self.settings.first_page is not None or self.known_paging.first_page is not None

    @property
    def _first_number(self) -> int:
        return next(each for each in (self.settings.first_page, self.known_paging.first_page, 1) if each is not None)

    def _second_position(self, first: Page) -> int:
        return self._first_number + 1

    def _read(self, query: Query, page: Page) -> Iterator[list[Any]]:
        """Yield every page, and start again from the first if records have moved between pages meanwhile.

        A deletion moves a record back onto a page that has been read, so that it is skipped. An insertion moves one
        forward, so that it is read twice.
        """
        previous_pass_contents = None
        for attempt in range(_MOST_PASSES):
            if attempt:
                self.on_reread()
                page = self.first_page(query)
            identities, contents, totals = array("q"), array("q"), set()
            previous, may_have_skipped, repeats = None, False, RepeatCounter()
            for number, each in enumerate(self._numbered_pages(query, page), self._first_number):
                yield each.records
                if previous and each.items:
                    self.known_paging.page_size = len(previous.items)
                if previous and not self._was_the_last(previous, each, len(identities)):
                    may_have_skipped = self._has_changed(query, number - 1, previous)
                if may_have_skipped:
                    break
                previous = each
                identities.extend(self.identities(each))
                repeats.add(each.items, each.total)
                contents.extend(map(fingerprint, each.items))
                totals |= {each.total} if each.total is not None and (each.items or each is page) else set()
            # A key that comes twice means that records have moved, unless the previous pass gave exactly the same
            # records. In that case the API really has two with that key.
            has_read_twice = len(np.unique(identities)) < len(identities) and contents != previous_pass_contents
            previous_pass_contents = contents
            if (
                may_have_skipped
                or has_read_twice
                or repeats.has_lost_records
                or (page.is_total_sure and len(totals) > 1)
            ):
                continue
            read, total = len(identities), min(totals, default=0)
            if read >= total or (previous and previous.has_more is False and self.settings.more_path):
                return
            if self.first_page(query).total == page.total:
                raise self._short_of_total_error(query, total, read)
        raise self._shifting_error(query)

    def _was_the_last(self, page: Page, following: Page, read: int) -> bool:
        """Whether a page is surely the last, so that no record can have moved onto it from a later page."""
        has_room = len(page.items) < (self.known_paging.page_size or 0)
        return has_room and not following.items and page.total == read and not page.promises_more

    def _has_changed(self, query: Query, number: int, page: Page) -> bool:
        """Fetch a page again, and say whether it now holds other records, as it does after a deletion."""
        again = self.identities(self._get(query, number)) if page.items else []
        return set(again[: len(page.items)]) != set(self.identities(page))

    def _numbered_pages(self, query: Query, page: Page) -> Iterator[Page]:
        first, read, empty_pages, repeated_pages = page, 0, 0, 0
        for pages_read in count(1):
            yield page
            read += len(page.items)
            empty_pages = 0 if page.items else empty_pages + 1
            is_complete = page.has_reached_total(read) or (not page.items and pages_read >= (page.page_count or 0))
            if page.has_more is False or (is_complete and not page.promises_more and not repeated_pages):
                return
            following = self._next_page(first, page, query, self._first_number + pages_read, read, pages_read)
            if following is None and not repeated_pages:
                return
            is_repeat = following is None or (page.items and self.identities(following) == self.identities(page))
            repeated_pages = repeated_pages + 1 if is_repeat else 0
            if following is None or repeated_pages > MOST_REPEATED_PAGES or empty_pages > MOST_EMPTY_PAGES:
                raise self._endless_paging_error(query)
            page = following
