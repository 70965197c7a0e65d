"""Paging by offset."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import Any

import httpx

from bookshop_ingest.sources.api.paging.pager import MOST_EMPTY_PAGES, PositionPager, fingerprint
from bookshop_ingest.sources.api.paging.pages import Page, get_page

_MOST_STEPS_BACK = 100
_PAGES_REMEMBERED = 20


class OffsetPager(PositionPager):
    def first_page(self, url: httpx.URL) -> Page:
        return get_page(self.client, self._at(url, 0))

    def _second_position(self, first: Page) -> int:
        return len(first.records)

    def _read(self, url: httpx.URL, page: Page, restless: frozenset[str] = frozenset()) -> Iterator[list[Any]]:
        """Each request starts at a record already read. If another is there, rows have moved up.

        :param restless: the fields that are new in each reply, such as a signed URL
        """
        recent: deque[set[int]] = deque(maxlen=_PAGES_REMEMBERED)
        offset = size = read = pages_read = furthest = steps_back = stalls = 0
        first, overlaps = page, False
        while True:
            marks = [fingerprint(_without(record, restless)) for record in page.records]
            known = {mark for earlier in recent for mark in earlier.intersection(marks)}
            size = max(size, len(marks))
            if overlaps and offset and not (marks and marks[0] in known) and (marks or not page.promises_more):
                if found := self._restless_fields(self._at(url, offset), page, restless):
                    self.on_reread()
                    yield from self._read(url, self.first_page(url), restless | found)
                    return
                if (steps_back := steps_back + 1) > _MOST_STEPS_BACK:
                    raise self._keeps_shifting(url)
                offset = max(0, offset - max(size - 1, 1))
                page = get_page(self.client, self._at(url, offset))
                continue

            fresh = [record for record, mark in zip(page.records, marks, strict=True) if mark not in known]
            yield fresh
            recent.append(set(marks))
            reached, read, pages_read = offset + len(marks), read + len(fresh), pages_read + 1
            is_last = len(marks) <= overlaps or page.has_reached_total(min(reached, read))
            if page.has_more is False or (is_last and not page.promises_more):
                break
            steps_back, furthest = (0, reached) if reached > furthest else (steps_back, furthest)
            stalls = 0 if fresh else stalls + 1
            if stalls > (_PAGES_REMEMBERED if marks else MOST_EMPTY_PAGES):
                raise self._repeats(url)
            overlaps = len(marks) > 1
            offset = reached - overlaps if marks else offset + max(size, 1)
            if (following := self._after(first, page, self._at(url, offset), min(reached, read), pages_read)) is None:
                break
            page = following
        if page.total is not None and reached < page.total:
            raise self._falls_short(url, page.total, reached)

    def _restless_fields(self, url: httpx.URL, page: Page, known: frozenset[str]) -> frozenset[str]:
        """Those that change twice running, since once may be an edit."""
        fields = frozenset(name for record in page.records if isinstance(record, dict) for name in record) - known
        for _ in range(2):
            if not fields:
                break
            earlier, page = page, get_page(self.client, url)
            pairs = zip(earlier.records, page.records, strict=False)
            fields &= {
                name
                for one, other in pairs
                if isinstance(one, dict) and isinstance(other, dict) and self.identity(one) == self.identity(other)
                for name in one
                if one[name] != other.get(name)
            }
        return fields


def _without(record: Any, fields: frozenset[str]) -> Any:
    if not fields or not isinstance(record, dict):
        return record
    return {name: value for name, value in record.items() if name not in fields}
