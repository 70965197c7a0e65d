"""Paging by offset."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import Any

from bookshop_ingest.sources.api.paging.pager import (
    MOST_EMPTY_PAGES,
    MOST_PAGES_ALIKE,
    PositionPager,
    Tally,
    fingerprint,
)
from bookshop_ingest.sources.api.paging.pages import Page
from bookshop_ingest.sources.api.queries import Query

_MOST_STEPS_BACK = 100
_PAGES_REMEMBERED = 20


class OffsetPager(PositionPager):
    def first_page(self, query: Query) -> Page:
        return self._get(query, 0)

    def _second_position(self, first: Page) -> int:
        return len(first.items)

    def _read(self, query: Query, page: Page, restless: frozenset[str] = frozenset()) -> Iterator[list[Any]]:
        """Each request starts at a record already read. If another is there, rows have moved up.

        :param restless: the fields that are new in each reply, such as a signed URL
        """
        recent: deque[set[int]] = deque(maxlen=_PAGES_REMEMBERED)
        offset = size = read = pages_read = furthest = steps_back = stalls = 0
        first, overlaps, tally = page, False, Tally()
        # The record that a page should start with, if nothing has moved.
        anchor: int | None = None
        while True:
            marks = [fingerprint(_without(record, restless)) for record in page.items]
            known = {mark for earlier in recent for mark in earlier.intersection(marks)}
            size = max(size, len(marks))
            if overlaps and offset and not (marks and marks[0] in known) and (marks or not page.promises_more):
                if found := self._restless_fields(query.at(self._parameter, offset), page, restless):
                    self.on_reread()
                    yield from self._read(query, self.first_page(query), restless | found)
                    return
                if (steps_back := steps_back + 1) > _MOST_STEPS_BACK:
                    raise self._keeps_shifting(query)
                offset, anchor = max(0, offset - max(size - 1, 1)), None
                page = self._get(query, offset)
                continue

            unseen = [item for item, mark in zip(page.items, marks, strict=True) if mark not in known]
            # Where nothing has moved, a record that looks like an earlier one is another record.
            fresh = page.items[overlaps:] if not overlaps or marks[:1] == [anchor] else unseen
            yield page.records_of(fresh, self.settings)
            tally.add(fresh, page.total)
            anchor = marks[-1] if marks else None
            recent.append(set(marks))
            reached, read, pages_read = offset + len(marks), read + len(fresh), pages_read + 1
            is_last = len(marks) <= overlaps or (page.has_reached_total(min(reached, read)) and bool(unseen))
            if page.has_more is False or (is_last and not page.promises_more):
                break
            steps_back, furthest = (0, reached) if reached > furthest else (steps_back, furthest)
            stalls = 0 if unseen else stalls + 1
            if stalls > (MOST_PAGES_ALIKE if marks else MOST_EMPTY_PAGES):
                raise self._repeats(query)
            overlaps = len(marks) > 1
            offset = reached - overlaps if marks else offset + max(size, 1)
            if (following := self._after(first, page, query, offset, min(reached, read), pages_read)) is None:
                break
            page = following
        if tally.has_lost_records:
            raise self._keeps_shifting(query)
        if page.total is not None and reached < page.total and not (page.has_more is False and self.settings.more_path):
            raise self._falls_short(query, page.total, reached)

    def _restless_fields(self, query: Query, page: Page, known: frozenset[str]) -> frozenset[str]:
        """Those that change twice running, since once may be an edit."""
        fields = frozenset(name for record in page.items if isinstance(record, dict) for name in record) - known
        for _ in range(2):
            if not fields:
                break
            earlier, page = page, self._get(query)
            pairs = zip(earlier.items, page.items, strict=False)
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
