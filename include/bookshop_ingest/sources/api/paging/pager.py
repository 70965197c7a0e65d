"""What the styles of paging share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import httpx

from bookshop_ingest.errors import Outage, Refusal
from bookshop_ingest.json_text import encode_json
from bookshop_ingest.sources.api.client import Client, Transient, describe
from bookshop_ingest.sources.api.paging.pages import Page, get_page
from bookshop_ingest.sources.api.settings import ApiSettings

MOST_EMPTY_PAGES = 1_000


def fingerprint(value: Any) -> int:
    return hash(encode_json(value))


@dataclass(frozen=True)
class Pager(ABC):
    """
    :param identity: what tells one record from another, however it changes
    :param on_reread: called before the pages start again from the first
    """

    client: Client
    identity: Callable[[Any], Any]
    on_reread: Callable[[], object] = lambda: None

    @abstractmethod
    def first_page(self, url: httpx.URL) -> Page: ...

    @abstractmethod
    def may_go_on(self, url: httpx.URL, first: Page) -> bool: ...

    @abstractmethod
    def _read(self, url: httpx.URL, page: Page) -> Iterator[list[Any]]:
        """The records of this page, which is the first, and of all after it."""

    def pages(self, url: httpx.URL, first: Page | None = None) -> Iterator[list[Any]]:
        """Lazy, so that even the first request is made on the reading thread.

        :param first: the first page, if it has been read already
        """
        yield from filter(None, self._read(url, first or self.first_page(url)))

    def identities(self, page: Page) -> list[int]:
        if self.identity not in page.identities:
            page.identities[self.identity] = [fingerprint(self.identity(record)) for record in page.records]
        return page.identities[self.identity]

    @property
    def _settings(self) -> ApiSettings:
        return self.client.api.settings

    @property
    def _parameter(self) -> str:
        return self._settings.page_param or self._settings.paging

    def _at(self, url: httpx.URL, position: Any) -> httpx.URL:
        return url.copy_set_param(self._parameter, str(position))

    def _repeats(self, url: httpx.URL) -> Refusal:
        return Refusal(
            f"{describe(url)} repeats a page or a cursor, so paging would never end; "
            f"check paging={self._settings.paging!r} and page_param={self._parameter!r}"
        )

    def _ends_early(self, url: httpx.URL, sign: str) -> Refusal:
        return Refusal(
            f"Paging of {describe(url)} ended, but the reply shows more ({sign}); "
            f"check paging={self._settings.paging!r}, and next_path, page_param and total_path"
        )

    def _falls_short(self, url: httpx.URL, total: int, read: int) -> Refusal:
        sign = f"a total of {total:,} against {read:,} read; if that counts something else, set total_path='none'"
        return self._ends_early(url, sign)


class PositionPager(Pager):
    """Pages that are asked for by their position, so that rows can shift between them."""

    @abstractmethod
    def _second_position(self, first: Page) -> int: ...

    def may_go_on(self, url: httpx.URL, first: Page) -> bool:
        if first.has_reached_total(len(first.records)):
            return False
        if first.promises_more or (first.total or 0) > len(first.records):
            return True
        if not first.records or first.has_more is False:
            return False
        second = self._after(first, first, self._at(url, self._second_position(first)), len(first.records), 1)
        return bool(second and second.records)

    def _after(self, first: Page, page: Page, url: httpx.URL, read: int, pages_read: int) -> Page | None:
        """The next page. Past one that calls itself the last, an API may also object, or give an earlier one."""
        has_more = page.promises_more or pages_read < (page.page_count or 0)
        if has_more or not (page.points_nowhere or read == page.total or pages_read == page.page_count):
            return get_page(self.client, url)
        following = self._page_if_any(url)
        is_earlier = following and self.identities(following) in map(self.identities, (page, first))
        return None if is_earlier else following

    def _page_if_any(self, url: httpx.URL) -> Page | None:
        """A page that likely does not exist. An outage is no proof of that."""
        try:
            return get_page(self.client, url, attempts=3)
        except Refusal:
            return None
        except Transient as error:
            return None if error.status == 500 else get_page(self.client, url)  # 500: an unchecked index.

    def _keeps_shifting(self, url: httpx.URL) -> Outage:
        return Outage(
            f"The records of {describe(url)} kept moving between pages; "
            "sort them by id in the endpoint's query, or set until_param"
        )
