"""Reading a range of time as windows, several at once.

Nothing is assumed about the order of records. A window that has more than one page is cut up until
there are enough such windows to keep every request slot busy.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from bookshop_ingest.errors import Refusal
from bookshop_ingest.pipeline import read_ahead
from bookshop_ingest.sources.api.failures import HttpRefusal
from bookshop_ingest.sources.api.paging.pager import Pager, TooManyResults, fingerprint
from bookshop_ingest.sources.api.paging.pages import Page
from bookshop_ingest.sources.api.queries import EPOCH, OVERLAP, Endpoint, Query

_SHORT_RANGE = timedelta(days=2)
_NARROWEST = timedelta(minutes=10)
_PARTS = 4
_WINDOWS_PER_SLOT = 3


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
        return read_ahead(list(map(self._pages, windows)), threads=slots, wait=False)

    def _within_max_days(self, whole: Window) -> list[Window]:
        if not self._can_cut:
            raise Refusal("max_days needs both ends of a window; set until_param, or put {until} in the request")
        if whole.start is None:
            raise Refusal("max_days needs a place to begin; pass start=, as a date or as a timedelta before now")
        # Each window is widened by a second at either end, and its cuts are rounded to seconds.
        widest = timedelta(days=self.endpoint.api.settings.max_days) - 4 * OVERLAP
        return whole.in_parts(max(math.ceil(whole.width / widest), 1))

    def _pages(self, window: Window, first: Page | None = None) -> Iterator[list[Any]]:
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
        slots, windows = self.endpoint.api.settings.max_concurrency, [whole]
        while windows:
            openings: dict[Window, int] = {}
            probes = [self._probe(window, openings) for window in windows]
            with closing(read_ahead(probes, threads=slots, wait=False)) as pages:
                yield from pages
            # Only neighbours overlap, so this endpoint ignores a bound, and each window would read it all.
            if max(Counter(openings.values()).values(), default=0) > 2:
                yield from self._at_once([whole])
                return
            long = sorted(openings, key=lambda window: window.width, reverse=True)
            if long == [whole]:
                # Records bunch in recent months, so the first cuts double in width going back.
                windows = whole.cut([timedelta(days=2**power) for power in range(15)])
                continue
            windows = [part for window in long for part in window.in_parts(_PARTS)]
            if len(windows) >= slots * _WINDOWS_PER_SLOT:
                yield from self._at_once(windows)
                return

    def _probe(self, window: Window, openings: dict[Window, int]) -> Iterator[list[Any]]:
        """Read a short window. Of a long one, only note how it opens."""
        query = self._query(window)
        first = self.pager.first_page(query)
        if window.width > _NARROWEST and self.pager.may_go_on(query, first):
            openings[window] = fingerprint(self.pager.identities(first))
        else:
            yield from self._pages(window, first)
