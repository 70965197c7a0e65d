"""Paging by offset."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import Any

from bookshop_ingest.sources.api.paging.pager import (
    MOST_EMPTY_PAGES,
    MOST_REPEATED_PAGES,
    PositionPager,
    RepeatCounter,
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

    def _read(self, query: Query, page: Page, volatile: frozenset[str] = frozenset()) -> Iterator[list[Any]]:
        """Yield every page, stepping back whenever records have moved to lower offsets during the read.

        Each request overlaps the previous page by one record. If the reply starts with a record that has not been
        read, earlier records have been deleted, and others may have been skipped.

        :param volatile: the fields that change in every reply, such as a signed URL. Comparisons ignore them.
        """
        recent_hashes: deque[set[int]] = deque(maxlen=_PAGES_REMEMBERED)
        offset = page_size = read = pages_read = furthest = steps_back = stalled_pages = 0
        first, overlaps, repeats = page, False, RepeatCounter()
        # This is the hash of the record that the next page starts with, if nothing has moved.
        expected_first: int | None = None
        while True:
            hashes = [fingerprint(_without(record, volatile)) for record in page.items]
            known = {each for earlier in recent_hashes for each in earlier.intersection(hashes)}
            page_size = max(page_size, len(hashes))
            starts_with_known_record = bool(hashes) and hashes[0] in known
            if overlaps and offset and not starts_with_known_record and (hashes or not page.promises_more):
                if found := self._find_volatile_fields(query.at(self._parameter, offset), page, volatile):
                    self.on_reread()
                    yield from self._read(query, self.first_page(query), volatile | found)
                    return
                if (steps_back := steps_back + 1) > _MOST_STEPS_BACK:
                    raise self._shifting_error(query)
                offset, expected_first = max(0, offset - max(page_size - 1, 1)), None
                page = self._get(query, offset)
                continue

            unseen = [item for item, item_hash in zip(page.items, hashes, strict=True) if item_hash not in known]
            # If nothing has moved, a record that equals an earlier one is a real duplicate in the source, and is kept.
            fresh = page.items[overlaps:] if not overlaps or hashes[:1] == [expected_first] else unseen
            yield page.records_of(fresh, self.settings)
            repeats.add(fresh, page.total)
            expected_first = hashes[-1] if hashes else None
            recent_hashes.append(set(hashes))
            reached, read, pages_read = offset + len(hashes), read + len(fresh), pages_read + 1
            is_last = len(hashes) <= overlaps or (page.has_reached_total(min(reached, read)) and bool(unseen))
            if page.has_more is False or (is_last and not page.promises_more):
                break
            steps_back, furthest = (0, reached) if reached > furthest else (steps_back, furthest)
            stalled_pages = 0 if unseen else stalled_pages + 1
            if stalled_pages > (MOST_REPEATED_PAGES if hashes else MOST_EMPTY_PAGES):
                raise self._endless_paging_error(query)
            overlaps = len(hashes) > 1
            offset = reached - overlaps if hashes else offset + max(page_size, 1)
            if (following := self._next_page(first, page, query, offset, min(reached, read), pages_read)) is None:
                break
            page = following
        if repeats.has_lost_records:
            raise self._shifting_error(query)
        if page.total is not None and reached < page.total and not (page.has_more is False and self.settings.more_path):
            raise self._short_of_total_error(query, page.total, reached)

    def _find_volatile_fields(self, query: Query, page: Page, known: frozenset[str]) -> frozenset[str]:
        """Fetch a page twice more, and return the fields that changed both times. A single change may be an edit."""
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
