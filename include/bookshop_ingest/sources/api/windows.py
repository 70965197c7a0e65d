"""Reading a range of time as windows, several at once.

Nothing is assumed about the order of records. A window that has more than one page is cut up until
there are enough such windows to keep every request slot busy.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import Any

import httpx

from bookshop_ingest.pipeline import read_ahead
from bookshop_ingest.sources.api.paging.pager import Pager, fingerprint
from bookshop_ingest.sources.api.settings import ApiSettings

OVERLAP = timedelta(seconds=1)

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SHORT_RANGE = timedelta(days=2)
_NARROWEST = timedelta(minutes=10)
_PARTS = 4
_WINDOWS_PER_SLOT = 3


@dataclass(frozen=True)
class Window:
    start: datetime | None
    end: datetime | None

    def url(self, url: httpx.URL, settings: ApiSettings) -> httpx.URL:
        if self.start and settings.since_param:
            # APIs differ on which bound they include, so a window asks for a little more.
            start = self.start - OVERLAP if settings.until_param else self.start
            url = url.copy_set_param(settings.since_param, settings.spell_time(start))
        if self.end and settings.until_param:
            end = self.end + timedelta(microseconds=-self.end.microsecond % 1_000_000)
            url = url.copy_set_param(settings.until_param, settings.spell_time(end))
        return url

    @property
    def width(self) -> timedelta:
        return self.end - (self.start or _EPOCH) if self.end else timedelta()

    def cut(self, ages: list[timedelta]) -> list[Window]:
        """Newest first, cut at these distances from the end."""
        assert self.end is not None
        cuts = [(self.end - age).replace(microsecond=0) for age in ages if age < self.width]
        return [Window(start, end) for end, start in pairwise([self.end, *cuts, self.start])]


def read_range(pager: Pager, url: httpx.URL, whole: Window) -> Generator[list[Any], None, None]:
    """Pages of records. The next are fetched while the caller works, but only a few ahead."""
    settings = pager.client.api.settings
    slots = settings.max_concurrency

    def in_one_piece() -> Iterator[list[Any]]:
        return read_ahead([pager.pages(whole.url(url, settings))], wait=False)

    if not (settings.until_param and settings.since_param) or slots == 1 or whole.width <= _SHORT_RANGE:
        yield from in_one_piece()
        return

    def probe(window: Window, openings: dict[Window, int]) -> Iterator[list[Any]]:
        """Read a short window. Of a long one, only note how it opens."""
        window_url = window.url(url, settings)
        first = pager.first_page(window_url)
        if window.width > _NARROWEST and pager.may_go_on(window_url, first):
            openings[window] = fingerprint(pager.identities(first))
        else:
            yield from pager.pages(window_url, first)

    windows = [whole]
    while windows:
        openings: dict[Window, int] = {}
        with closing(read_ahead([probe(window, openings) for window in windows], threads=slots, wait=False)) as pages:
            yield from pages
        # Only neighbours overlap, so this endpoint ignores a bound, and each window would read it all.
        if max(Counter(openings.values()).values(), default=0) > 2:
            yield from in_one_piece()
            return
        long = sorted(openings, key=lambda window: window.width, reverse=True)
        if long == [whole]:
            # Records bunch in recent months, so the first cuts double in width going back.
            windows = whole.cut([timedelta(days=2**power) for power in range(15)])
            continue
        windows = [part for w in long for part in w.cut([w.width * n / _PARTS for n in range(1, _PARTS)])]
        if len(windows) >= slots * _WINDOWS_PER_SLOT:
            yield from read_ahead([pager.pages(w.url(url, settings)) for w in windows], threads=slots, wait=False)
            return
