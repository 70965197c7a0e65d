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

# A range of at most this width is read as one window.
_SHORT_RANGE = timedelta(days=2)
_NARROWEST_WINDOW = timedelta(minutes=10)
_PARTS_PER_CUT = 4
# The caller takes several pages at a time and then works on them, which must not leave the API idle.
_PAGES_AHEAD = 8
_WINDOWS_PER_SLOT = 3
# An endpoint with up to this many pages takes at most twice as many requests to read. Cutting it up further would
# save only a second or so, and use more of the API's rate limit.
_FEW_PAGES = 12
# Most records are recent, so the first windows are narrow at the end of the range and double in width going back.
_FIRST_CUTS = [timedelta(days=2**power) for power in range(13)]


@dataclass(frozen=True)
class Window:
    """A range to read records from.

    :param start: a time, or a version number if the API's versions are integers. None means from the beginning.
    """

    start: datetime | int | None
    end: datetime | None

    @property
    def width(self) -> timedelta:
        return self.end - (self.start or EPOCH) if self.end and not isinstance(self.start, int) else timedelta()

    def cut(self, ages: list[timedelta]) -> list[Window]:
        """Cut the window at each of these distances back from its end, and return the parts, newest first."""
        assert self.end is not None
        cuts = [(self.end - age).replace(microsecond=0) for age in ages if age < self.width]
        return [Window(start, end) for end, start in zip([self.end, *cuts], [*cuts, self.start], strict=True)]

    def in_parts(self, count: int) -> list[Window]:
        return self.cut([self.width * number / count for number in range(1, count)])


@dataclass
class _ProbeRound:
    """What one round of probes has found out about the windows that have more than one page.

    :param spare_pages: how many pages, besides first pages, all probes together may still read in trying to finish
        their windows
    :param first_page_hashes: a fingerprint of each such window's first page
    :param finished: all the pages of each window that a probe has read to its end
    """

    spare_pages: int
    first_page_hashes: dict[Window, int] = field(default_factory=dict)
    finished: dict[Window, list[list[Any]]] = field(default_factory=dict)

    def try_to_read(self, pages: Generator[list[Any], None, None]) -> list[list[Any]] | None:
        """Read a window's pages into a list, or return None if `spare_pages` runs out first."""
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
        """Yield the pages of records in a range. A few pages are fetched ahead while the caller works."""
        settings = self.endpoint.api.settings
        if settings.max_days:
            yield from self._read_in_parallel(self._within_max_days(whole))
        elif self._can_cut and settings.max_concurrency > 1 and whole.width > _SHORT_RANGE and not settings.max_results:
            yield from self._read_in_adaptive_windows(whole)
        else:
            yield from self._read_in_parallel([whole])

    @property
    def _can_cut(self) -> bool:
        return self.endpoint.takes_since and self.endpoint.takes_until

    def _query(self, window: Window) -> Query:
        return self.endpoint.query(window.start, window.end)

    def _read_in_parallel(self, windows: Sequence[Window]) -> Iterator[list[Any]]:
        slots = self.endpoint.api.settings.max_concurrency
        return read_ahead(list(map(self._pages, windows)), threads=slots, depth=_PAGES_AHEAD, wait=False)

    def _within_max_days(self, whole: Window) -> list[Window]:
        """Cut a range into windows of equal width, none of them wider than `max_days`."""
        if not self._can_cut:
            raise Refusal("max_days needs both ends of a window; set until_param, or put {until} in the request")
        if whole.start is None:
            raise Refusal("max_days needs a place to begin; pass start=, as a date or as a timedelta before now")
        # A margin is needed because each request is widened by a second at either end, and cuts are rounded to seconds.
        widest = timedelta(days=self.endpoint.api.settings.max_days) - 4 * OVERLAP
        return whole.in_parts(max(math.ceil(whole.width / widest), 1))

    def _pages(self, window: Window, first: Page | None = None) -> Generator[list[Any], None, None]:
        """Yield a window's pages. One that reaches `max_results` is read again in parts, so records may repeat."""
        max_results = self.endpoint.api.settings.max_results
        try:
            yield from self.pager.pages(self._query(window), first)
        except (TooManyResults, HttpRefusal) as error:
            # Some APIs answer a window that holds too many records with a plain 400, which gives no cause.
            if isinstance(error, HttpRefusal) and not (max_results and error.status == 400):
                raise
            if not self._can_cut or window.width < 2 * OVERLAP:
                raise
            for part in window.in_parts(_PARTS_PER_CUT if window.width > _NARROWEST_WINDOW else 2):
                yield from self._pages(part)

    def _read_in_adaptive_windows(self, whole: Window) -> Iterator[list[Any]]:
        """Probe the windows in rounds, cutting up those with many pages, until there are enough to fill every slot."""
        slots, windows, spare_pages = self.endpoint.api.settings.max_concurrency, [whole], _FEW_PAGES
        while windows:
            probe_round = _ProbeRound(spare_pages)
            probes = [self._probe(window, probe_round, is_whole=window is whole) for window in windows]
            with closing(read_ahead(probes, threads=slots, wait=False)) as pages:
                yield from pages
            # Only neighbouring windows overlap, so three with the same first page mean that the endpoint ignores a
            # bound. Each window would then read every record, so the range is read as one.
            if max(Counter(probe_round.first_page_hashes.values()).values(), default=0) > 2:
                yield from self._read_in_parallel([whole])
                return
            for window_pages in probe_round.finished.values():
                yield from window_pages
            spare_pages = probe_round.spare_pages
            unfinished = probe_round.first_page_hashes.keys() - probe_round.finished.keys()
            to_cut = sorted(unfinished, key=lambda each: each.width, reverse=True)
            if to_cut == [whole]:
                windows = whole.cut(_FIRST_CUTS)
                continue
            windows = [part for window in to_cut for part in window.in_parts(_PARTS_PER_CUT)]
            if len(windows) >= slots * _WINDOWS_PER_SLOT:
                yield from self._read_in_parallel(windows)
                return

    def _probe(self, window: Window, probe_round: _ProbeRound, *, is_whole: bool) -> Iterator[list[Any]]:
        """Yield a window's records if it has only one page, or is too narrow to cut.

        For any other window, note its first page in `probe_round`, and all its pages if they turn out to be few.
        """
        query = self._query(window)
        first = self.pager.first_page(query)
        is_worth_trying = probe_round.spare_pages > 0 and self._may_have_few_pages(first, is_whole=is_whole)
        if window.width <= _NARROWEST_WINDOW or not (is_worth_trying or self.pager.may_have_next_page(query, first)):
            yield from self._pages(window, first)
            return
        pages = probe_round.try_to_read(self._pages(window, first)) if is_worth_trying else None
        if pages is not None and len(pages) <= 1:
            yield from pages
            return
        probe_round.first_page_hashes[window] = fingerprint(self.pager.identities(first))
        if pages is not None:
            probe_round.finished[window] = pages

    def _may_have_few_pages(self, first: Page, *, is_whole: bool) -> bool:
        if first.total:
            return first.total <= _FEW_PAGES * len(first.items)
        # With cursors, each extra window costs only one more request, so a whole range of unknown size is cut at once.
        return not is_whole or isinstance(self.pager, PositionPager)
