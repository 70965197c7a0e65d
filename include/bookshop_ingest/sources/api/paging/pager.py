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
from bookshop_ingest.common.span import KnownPaging
from bookshop_ingest.sources.api.client import Client
from bookshop_ingest.sources.api.failures import DENIED, HttpRefusal, Transient, describe
from bookshop_ingest.sources.api.paging.envelopes import EnvelopeChecker
from bookshop_ingest.sources.api.paging.pages import Page, get_page
from bookshop_ingest.sources.api.queries import Query
from bookshop_ingest.sources.api.settings import ApiSettings

MOST_EMPTY_PAGES = 1_000
# Records may be identical, but this many pages with nothing new mean that the API ignores the position.
MOST_REPEATED_PAGES = 20


class TooManyResults(Refusal):
    """A read has reached `max_results`, past which the API gives no more."""


def fingerprint(value: Any) -> int:
    return hash(encode_json(value))


class RepeatCounter:
    """Counts the records that came again on a later page, each of which may have taken another's place."""

    def __init__(self) -> None:
        self._read = 0
        self._hashes = array("q")
        self._lowest_total: int | None = None

    def add(self, items: list[Any], total: int | None) -> None:
        if total is not None and items:
            self._lowest_total = min(total, self._lowest_total or total)
        if self._lowest_total is not None:
            self._read += len(items)
            self._hashes.extend(set(map(fingerprint, items)))

    @property
    def has_lost_records(self) -> bool:
        """Whether records came twice, and without those repeats the read falls short of the API's total."""
        repeats = len(self._hashes) - len(np.unique(self._hashes))
        return bool(repeats) and self._read - repeats < (self._lowest_total or 0)


@dataclass
class Pager(ABC):
    """Reads all the pages of a query. There is a subclass for each style of paging.

    :param identity: returns a record's key, which stays the same when the record is edited
    :param on_reread: called before the pages start again from the first
    """

    client: Client
    settings: ApiSettings
    identity: Callable[[Any], Any]
    on_reread: Callable[[], object] = lambda: None
    known_paging: KnownPaging = field(default_factory=KnownPaging)

    def __post_init__(self) -> None:
        paths = {name: getattr(self.settings, name) for name in ("next_path", "more_path", "total_path")}
        named = {field for name, path in paths.items() if path for field in names_in(path, name)}
        self._envelopes = EnvelopeChecker(named)

    @abstractmethod
    def first_page(self, query: Query) -> Page: ...

    @abstractmethod
    def may_have_next_page(self, query: Query, first: Page) -> bool: ...

    @abstractmethod
    def _read(self, query: Query, page: Page) -> Iterator[list[Any]]:
        """Yield the records of each page, starting with `page`, which is the first."""

    def pages(self, query: Query, first: Page | None = None) -> Iterator[list[Any]]:
        """Yield the records of each page that has any. Even the first request is made by the thread that iterates.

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
        """A hash of the key of each item on a page."""
        if self.identity not in page.identities:
            page.identities[self.identity] = [fingerprint(self.identity(item)) for item in page.items]
        return page.identities[self.identity]

    @property
    def _parameter(self) -> str:
        return self.settings.page_param or self.settings.paging or "cursor"

    def _get(self, query: Query, position: Any = None, *, is_past_the_end: bool = False) -> Page:
        """Fetch one page.

        :param position: a page number or an offset to add to the query
        :param is_past_the_end: the page likely does not exist, so it gets few retries and its envelope is not checked
        """
        query = query if position is None else query.at(self._parameter, position)
        if is_past_the_end or self.settings.error_path != ApiSettings.error_path:
            return get_page(
                self.client, self.settings, query, lambda page: None, attempts=3 if is_past_the_end else None
            )
        return get_page(self.client, self.settings, query, self._envelopes.check)

    def _shifting_error(self, query: Query) -> Outage:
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

    def _endless_paging_error(self, query: Query) -> Refusal:
        return Refusal(
            f"{describe(query.url)} repeats a page or a cursor, so paging would never end; check paging and "
            f"page_param={self._parameter!r}, or set more_path if a field says when the read is over"
        )

    def _early_end_error(self, query: Query, sign: str) -> Refusal:
        return Refusal(
            f"Paging of {describe(query.url)} ended, but the reply shows more ({sign}); "
            f"check paging={self.settings.paging or 'cursor'!r}, and next_path, page_param, more_path and total_path"
        )

    def _short_of_total_error(self, query: Query, total: int, read: int) -> Refusal:
        sign = f"a total of {total:,} against {read:,} read; if that counts something else, set total_path='none'"
        return self._early_end_error(query, sign)


class PositionPager(Pager):
    """A pager that asks for pages by number or by offset. Records can move between such pages during a read."""

    @abstractmethod
    def _second_position(self, first: Page) -> int: ...

    def may_have_next_page(self, query: Query, first: Page) -> bool:
        if first.has_reached_total(len(first.items)) or first.has_more is False:
            return False
        if first.promises_more or (first.total or 0) > len(first.items):
            return True
        second = first.items and self._next_page(first, first, query, self._second_position(first), len(first.items), 1)
        return bool(second and second.items)

    def _next_page(
        self, first: Page, page: Page, query: Query, position: int, read: int, pages_read: int
    ) -> Page | None:
        """Fetch the page after `page`, or return None if there is none.

        A page that seems to be the last is not taken at its word. When asked for the one after it, an API may answer
        with an error or with an earlier page, and either confirms the end.
        """
        self._refuse_too_many(query, read)
        has_more = page.promises_more or page.signs.next_field or pages_read < (page.page_count or 0)
        calls_itself_last = page.signs.has_empty_next_field or read == page.total or pages_read == page.page_count
        if has_more or not calls_itself_last:
            return self._get(query, position)
        following = self._page_if_any(query, position)
        is_earlier = following and following.items and self.identities(following) in map(self.identities, (page, first))
        return None if is_earlier else following

    def _page_if_any(self, query: Query, position: int) -> Page | None:
        """Fetch a page that likely does not exist, or return None if the API rejects it. An outage is still raised."""
        try:
            return self._get(query, position, is_past_the_end=True)
        except Refusal as refusal:
            if isinstance(refusal, HttpRefusal) and refusal.status in DENIED:
                raise
            return None
        except Transient as error:
            # Some APIs answer 500 to a position that is out of range.
            return None if error.status == 500 else self._get(query, position)
