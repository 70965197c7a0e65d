"""What the styles of paging share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bookshop_ingest.cells.json_text import encode_json
from bookshop_ingest.cells.paths import names_in
from bookshop_ingest.common.errors import Outage, Refusal
from bookshop_ingest.sources.api.client import Client
from bookshop_ingest.sources.api.failures import DENIED, HttpRefusal, Transient, describe
from bookshop_ingest.sources.api.paging.envelopes import Envelopes
from bookshop_ingest.sources.api.paging.pages import Page, get_page
from bookshop_ingest.sources.api.queries import Query
from bookshop_ingest.sources.api.settings import ApiSettings

MOST_EMPTY_PAGES = 1_000
# Records may be identical, but this many pages with nothing new mean that the API ignores the position.
MOST_PAGES_ALIKE = 20


class TooManyResults(Refusal):
    """A read has reached `max_results`, past which the API gives no more."""


def fingerprint(value: Any) -> int:
    return hash(encode_json(value))


class Tally:
    """Counts the records that came again on a later page, each of which may have taken another's place."""

    def __init__(self) -> None:
        self._read, self._marks = 0, array("q")
        self._lowest_total: int | None = None

    def add(self, items: list[Any], total: int | None) -> None:
        if total is not None and items:
            self._lowest_total = min(total, self._lowest_total or total)
        if self._lowest_total is not None:
            self._read += len(items)
            self._marks.extend(set(map(fingerprint, items)))

    @property
    def has_lost_records(self) -> bool:
        repeats = len(self._marks) - len(np.unique(self._marks))
        return bool(repeats) and self._read - repeats < (self._lowest_total or 0)


@dataclass
class Learnt:
    """
    :param first_page: 0 or 1, once a read has shown which
    :param page_size: how many items the last page that had a successor held
    """

    first_page: int | None = None
    page_size: int | None = None


@dataclass
class Pager(ABC):
    """
    :param identity: what tells one record from another, however it changes
    :param on_reread: called before the pages start again from the first
    """

    client: Client
    settings: ApiSettings
    identity: Callable[[Any], Any]
    on_reread: Callable[[], object] = lambda: None
    learnt: Learnt = field(default_factory=Learnt)

    def __post_init__(self) -> None:
        paths = {name: getattr(self.settings, name) for name in ("next_path", "more_path", "total_path")}
        named = {field for name, path in paths.items() if path for field in names_in(path, name)}
        self._envelopes = Envelopes(named)

    @abstractmethod
    def first_page(self, query: Query) -> Page: ...

    @abstractmethod
    def may_go_on(self, query: Query, first: Page) -> bool: ...

    @abstractmethod
    def _read(self, query: Query, page: Page) -> Iterator[list[Any]]:
        """The records of this page, which is the first, and of all after it."""

    def pages(self, query: Query, first: Page | None = None) -> Iterator[list[Any]]:
        """Lazy, so that even the first request is made on the reading thread.

        :param first: the first page, if it has been read already
        """
        first = first or self.first_page(query)
        self._refuse_too_many(query, first.total or 0)
        try:
            yield from filter(None, self._read(query, first))
        except HttpRefusal as error:
            if error.status in DENIED:
                raise
            problem = error.headline.partition(";")[0]
            remedy = "try again, or set max_results if the API serves only so many, or cursor_alone if it wants that"
            raise Outage(
                f"{problem} for a later page, perhaps as its cursor has expired; {remedy}", *error.details
            ) from None

    def identities(self, page: Page) -> list[int]:
        if self.identity not in page.identities:
            page.identities[self.identity] = [fingerprint(self.identity(item)) for item in page.items]
        return page.identities[self.identity]

    @property
    def _parameter(self) -> str:
        return self.settings.page_param or self.settings.paging or "cursor"

    def _get(self, query: Query, position: Any = None, *, is_past_the_end: bool = False) -> Page:
        """:param is_past_the_end: the page likely does not exist, so the API may well object to it"""
        query = query if position is None else query.at(self._parameter, position)
        if is_past_the_end or self.settings.error_path != ApiSettings.error_path:
            return get_page(
                self.client, self.settings, query, lambda page: None, attempts=3 if is_past_the_end else None
            )
        return get_page(self.client, self.settings, query, self._envelopes.check)

    def _keeps_shifting(self, query: Query) -> Outage:
        return Outage(
            f"The records of {describe(query.url)} kept moving between pages; "
            "sort them by id in the endpoint's query, or set until_param"
        )

    def _refuse_too_many(self, query: Query, count: int) -> None:
        if 0 < self.settings.max_results <= count:
            raise TooManyResults(
                f"{describe(query.url)} has max_results={self.settings.max_results:,} records or more in a range that "
                "cannot be cut smaller; set until_param or put {until} in the request, or narrow the request"
            )

    def _repeats(self, query: Query) -> Refusal:
        return Refusal(
            f"{describe(query.url)} repeats a page or a cursor, so paging would never end; check paging and "
            f"page_param={self._parameter!r}, or set more_path if a field says when the read is over"
        )

    def _ends_early(self, query: Query, sign: str) -> Refusal:
        return Refusal(
            f"Paging of {describe(query.url)} ended, but the reply shows more ({sign}); "
            f"check paging={self.settings.paging or 'cursor'!r}, and next_path, page_param, more_path and total_path"
        )

    def _falls_short(self, query: Query, total: int, read: int) -> Refusal:
        sign = f"a total of {total:,} against {read:,} read; if that counts something else, set total_path='none'"
        return self._ends_early(query, sign)


class PositionPager(Pager):
    """Pages that are asked for by their position, so that rows can shift between them."""

    @abstractmethod
    def _second_position(self, first: Page) -> int: ...

    def may_go_on(self, query: Query, first: Page) -> bool:
        if first.has_reached_total(len(first.items)) or first.has_more is False:
            return False
        if first.promises_more or (first.total or 0) > len(first.items):
            return True
        second = first.items and self._after(first, first, query, self._second_position(first), len(first.items), 1)
        return bool(second and second.items)

    def _after(self, first: Page, page: Page, query: Query, position: int, read: int, pages_read: int) -> Page | None:
        """The next page. Past one that calls itself the last, an API may also object, or give an earlier one."""
        self._refuse_too_many(query, read)
        has_more = page.promises_more or page.signs.next_field or pages_read < (page.page_count or 0)
        calls_itself_last = page.signs.has_empty_next_field or read == page.total or pages_read == page.page_count
        if has_more or not calls_itself_last:
            return self._get(query, position)
        following = self._page_if_any(query, position)
        is_earlier = following and following.items and self.identities(following) in map(self.identities, (page, first))
        return None if is_earlier else following

    def _page_if_any(self, query: Query, position: int) -> Page | None:
        """A page that likely does not exist. An outage is no proof of that."""
        try:
            return self._get(query, position, is_past_the_end=True)
        except Refusal as refusal:
            if isinstance(refusal, HttpRefusal) and refusal.status in DENIED:
                raise
            return None
        except Transient as error:
            # A 500 is how some APIs meet an index that they did not check.
            return None if error.status == 500 else self._get(query, position)
