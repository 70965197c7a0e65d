"""What the styles of paging share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import httpx

from bookshop_ingest.api.client import Client, HttpRefusal, describe
from bookshop_ingest.api.paging.pages import Page, get_page
from bookshop_ingest.api.settings import ApiSettings
from bookshop_ingest.errors import Outage, Refusal
from bookshop_ingest.json_text import encode_json

MOST_EMPTY_PAGES = 1_000
_PAST_THE_END = (400, 404, 416, 422)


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
        return [fingerprint(self.identity(record)) for record in page.records]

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
        if first.has_reached_total(len(first.records)) and first.is_total_sure:
            return False
        if first.promises_more or (first.total or 0) > len(first.records):
            return True
        if not first.records or first.has_more is False:
            return False
        second = self._after(first, self._at(url, self._second_position(first)), len(first.records))
        return bool(second and second.records)

    def _after(self, page: Page, url: httpx.URL, read: int) -> Page | None:
        """The next page. Past what seems the last, an API may also object, or give the last again."""
        is_first_of_several = read == len(page.records) and (page.page_count or 0) > 1
        seems_last = (page.points_nowhere or page.has_reached_total(read)) and not (
            page.promises_more or is_first_of_several
        )
        try:
            following = get_page(self.client, url)
        except HttpRefusal as error:
            if seems_last and error.status in _PAST_THE_END:
                return None
            raise
        return None if seems_last and self.identities(following) == self.identities(page) else following

    def _keeps_shifting(self, url: httpx.URL) -> Outage:
        return Outage(
            f"The records of {describe(url)} kept moving between pages; "
            "sort them by id in the endpoint's query, or set until_param"
        )
