"""Reading a range of time as windows, several at once.

Nothing is assumed about the order of records. A window that has more than one page is cut up until
there are enough such windows to keep every request slot busy.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import islice
from typing import Any

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.common.pipeline import read_ahead
from bookshop_ingest.sources.api.failures import HttpRefusal
from bookshop_ingest.sources.api.paging.pager import Pager, PositionPager, TooManyResults, fingerprint
from bookshop_ingest.sources.api.paging.pages import Page
from bookshop_ingest.sources.api.queries import EPOCH, OVERLAP, Endpoint, Query

_SHORT_RANGE = timedelta(days=2)
_NARROWEST = timedelta(minutes=10)
_PARTS = 4
# The caller takes several pages at a time and then works on them, which must not leave the API idle.
_PAGES_AHEAD = 8
_WINDOWS_PER_SLOT = 3
# An endpoint of this many pages is read for at most twice as many requests, as rate limits matter more than a second.
_SHORT_PAGES = 12
# Records bunch in recent months, so the first cuts double in width going back.
_FIRST_CUTS = [timedelta(days=2**power) for power in range(13)]


@dataclass(frozen=True)
class Window:
    """:param start: a time, or a version if those are integers"""

    start: datetime | int | None
    end: datetime | None

    @property
    def width(self) -> timedelta:
        return self.end - (self.start or EPOCH) if self.end and not isinstance(self.start, int) else timedelta()

    def cut(self, ages: list[timedelta]) -> list[Window]:
        """Newest first, cut at these distances from the end."""
        assert self.end is not None
        cuts = [(self.end - age).replace(microsecond=0) for age in ages if age < self.width]
        return [Window(start, end) for end, start in zip([self.end, *cuts], [*cuts, self.start], strict=True)]

    def in_parts(self, count: int) -> list[Window]:
        return self.cut([self.width * number / count for number in range(1, count)])


@dataclass
class _Findings:
    """What one round of probes has found of the windows that have several pages.

    :param spare_pages: how many more pages, beyond their first, all windows together may read on trial
    :param openings: a fingerprint of each one's first page
    :param read: the pages of those that have been read to their end
    """

    spare_pages: int
    openings: dict[Window, int] = field(default_factory=dict)
    read: dict[Window, list[list[Any]]] = field(default_factory=dict)

    def try_to_read(self, pages: Generator[list[Any], None, None]) -> list[list[Any]] | None:
        """All the pages, unless the spare ones run out first."""
        with closing(pages):
            read = list(islice(pages, 1))
            for page in pages:
                self.spare_pages -= 1
                if self.spare_pages < 0:
                    return None
                read.append(page)
        return read


@dataclass(frozen=True)
class RangeReader:
    pager: Pager
    endpoint: Endpoint

    def read(self, whole: Window) -> Generator[list[Any], None, None]:
        """Pages of records. The next are fetched while the caller works, but only a few ahead."""
        settings = self.endpoint.api.settings
        if settings.max_days:
            yield from self._at_once(self._within_max_days(whole))
        elif self._can_cut and settings.max_concurrency > 1 and whole.width > _SHORT_RANGE and not settings.max_results:
            yield from self._in_busy_windows(whole)
        else:
            yield from self._at_once([whole])

    @property
    def _can_cut(self) -> bool:
        return self.endpoint.takes_since and self.endpoint.takes_until

    def _query(self, window: Window) -> Query:
        return self.endpoint.query(window.start, window.end)

    def _at_once(self, windows: Sequence[Window]) -> Iterator[list[Any]]:
        slots = self.endpoint.api.settings.max_concurrency
        return read_ahead(list(map(self._pages, windows)), threads=slots, depth=_PAGES_AHEAD, wait=False)

    def _within_max_days(self, whole: Window) -> list[Window]:
        if not self._can_cut:
            raise Refusal("max_days needs both ends of a window; set until_param, or put {until} in the request")
        if whole.start is None:
            raise Refusal("max_days needs a place to begin; pass start=, as a date or as a timedelta before now")
        # Each window is widened by a second at either end, and its cuts are rounded to seconds.
        widest = timedelta(days=self.endpoint.api.settings.max_days) - 4 * OVERLAP
        return whole.in_parts(max(math.ceil(whole.width / widest), 1))

    def _pages(self, window: Window, first: Page | None = None) -> Generator[list[Any], None, None]:
        """A window that reaches `max_results` is read again in parts, and what came twice is superseded."""
        most = self.endpoint.api.settings.max_results
        try:
            yield from self.pager.pages(self._query(window), first)
        except (TooManyResults, HttpRefusal) as error:
            # Some APIs answer a window that holds too many with a 400, and say nothing more that could be read.
            if isinstance(error, HttpRefusal) and not (most and error.status == 400):
                raise
            if not self._can_cut or window.width < 2 * OVERLAP:
                raise
            for part in window.in_parts(_PARTS if window.width > _NARROWEST else 2):
                yield from self._pages(part)

    def _in_busy_windows(self, whole: Window) -> Iterator[list[Any]]:
        slots, windows, spare_pages = self.endpoint.api.settings.max_concurrency, [whole], _SHORT_PAGES
        while windows:
            findings = _Findings(spare_pages)
            probes = [self._probe(window, findings, is_whole=window is whole) for window in windows]
            with closing(read_ahead(probes, threads=slots, wait=False)) as pages:
                yield from pages
            # Only neighbours overlap, so this endpoint ignores a bound, and each window would read it all.
            if max(Counter(findings.openings.values()).values(), default=0) > 2:
                yield from self._at_once([whole])
                return
            for short in findings.read.values():
                yield from short
            spare_pages = findings.spare_pages
            long = sorted(findings.openings.keys() - findings.read.keys(), key=lambda each: each.width, reverse=True)
            if long == [whole]:
                windows = whole.cut(_FIRST_CUTS)
                continue
            windows = [part for window in long for part in window.in_parts(_PARTS)]
            if len(windows) >= slots * _WINDOWS_PER_SLOT:
                yield from self._at_once(windows)
                return

    def _probe(self, window: Window, findings: _Findings, *, is_whole: bool) -> Iterator[list[Any]]:
        """Read a window of one page. Of any other, note how it opens, and its pages if they turn out to be few."""
        query = self._query(window)
        first = self.pager.first_page(query)
        is_tried = findings.spare_pages > 0 and self._may_be_short(first, is_whole=is_whole)
        if window.width <= _NARROWEST or not (is_tried or self.pager.may_go_on(query, first)):
            yield from self._pages(window, first)
            return
        pages = findings.try_to_read(self._pages(window, first)) if is_tried else None
        if pages is not None and len(pages) <= 1:
            yield from pages
            return
        findings.openings[window] = fingerprint(self.pager.identities(first))
        if pages is not None:
            findings.read[window] = pages

    def _may_be_short(self, first: Page, *, is_whole: bool) -> bool:
        if first.total:
            return first.total <= _SHORT_PAGES * len(first.items)
        # A window costs a cursor only one more request, so a range of unknown length is cut at once.
        return not is_whole or isinstance(self.pager, PositionPager)
