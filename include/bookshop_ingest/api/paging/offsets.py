"""Paging by offset."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import Any

import httpx

from bookshop_ingest.api.paging.pager import MOST_EMPTY_PAGES, PositionPager, fingerprint
from bookshop_ingest.api.paging.pages import Page, get_page

_MOST_STEPS_BACK = 100
_PAGES_REMEMBERED = 20


class OffsetPager(PositionPager):
    def first_page(self, url: httpx.URL) -> Page:
        return get_page(self.client, self._at(url, 0))

    def _second_position(self, first: Page) -> int:
        return len(first.records)

    def _read(self, url: httpx.URL, page: Page) -> Iterator[list[Any]]:
        """Each request starts at a record already read. If another is there, rows have moved up."""
        recent: deque[set[int]] = deque(maxlen=_PAGES_REMEMBERED)
        offset = size = read = furthest = steps_back = stalls = 0
        overlaps = is_restless = False
        while True:
            # Whole records tell more than keys do, unless a field such as a signed URL is new in each reply.
            keys = [hash((key,)) for key in self.identities(page)]
            marks = keys if is_restless else list(map(fingerprint, page.records))
            known = {mark for earlier in recent for mark in earlier.intersection(marks)}
            size = max(size, len(marks))
            if overlaps and offset and not (marks and marks[0] in known) and (marks or not page.promises_more):
                if not is_restless and (is_restless := self._is_restless(self._at(url, offset), page)):
                    continue
                if (steps_back := steps_back + 1) > _MOST_STEPS_BACK:
                    raise self._keeps_shifting(url)
                offset = max(0, offset - max(size - 1, 1))
                page = get_page(self.client, self._at(url, offset))
                continue

            fresh = [record for record, mark in zip(page.records, marks, strict=True) if mark not in known]
            yield fresh
            recent.append({*marks, *keys})
            reached, read = offset + len(marks), read + len(fresh)
            is_last = len(marks) <= overlaps or (page.is_total_sure and page.has_reached_total(min(reached, read)))
            if page.has_more is False or (is_last and not page.promises_more):
                break
            steps_back, furthest = (0, reached) if reached > furthest else (steps_back, furthest)
            stalls = 0 if fresh else stalls + 1
            if stalls > (_PAGES_REMEMBERED if marks else MOST_EMPTY_PAGES):
                raise self._repeats(url)
            overlaps = len(marks) > 1
            offset = reached - overlaps if marks else offset + max(size, 1)
            if (following := self._after(page, self._at(url, offset), min(reached, read))) is None:
                break
            page = following
        if page.total is not None and reached < page.total:
            raise self._falls_short(url, page.total, reached)

    def _is_restless(self, url: httpx.URL, page: Page) -> bool:
        """Whether the first record of a page differs when it is asked for again."""
        pairs = zip(page.records[:1], get_page(self.client, url).records if page.records else [], strict=False)
        return any(one != other and self.identity(one) == self.identity(other) for one, other in pairs)
