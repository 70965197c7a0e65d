"""Paging by a cursor, a next URL or the `Link` header, and replies that are not paged."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import httpx

from bookshop_ingest.cells.paths import search
from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.sources.api.failures import describe
from bookshop_ingest.sources.api.paging.pager import MOST_EMPTY_PAGES, Pager, RepeatCounter, fingerprint
from bookshop_ingest.sources.api.paging.pages import Page
from bookshop_ingest.sources.api.queries import Query

_DEFAULT_NEXT_PATH = "next_cursor"
_URL = re.compile(r"https?://|[\w./~-]*\?\S*=")


class PointerPager(Pager):
    """A pager that follows each reply's pointer to the next page, which is a cursor or a URL."""

    def first_page(self, query: Query) -> Page:
        page = self._get(query)
        self._refuse_undeclared_paging(query, page)
        return page

    def may_have_next_page(self, query: Query, first: Page) -> bool:
        return self._next_query(query, first) is not None

    def _read(self, query: Query, page: Page) -> Iterator[list[Any]]:
        seen: set[int] = set()
        read = empty_pages = 0
        first, asked, lowest_total, repeats = page, query, page.total, RepeatCounter()
        while True:
            yield page.records
            read += len(page.items)
            repeats.add(page.items, page.total)
            empty_pages = 0 if page.items else empty_pages + 1
            if page.total is not None:
                # The total changes if records are added or deleted during the read, so only the lowest is relied on.
                lowest_total = min(page.total, lowest_total or page.total)
            self._refuse_too_many(query, read)
            following = self._next_query(query, page)
            # Some APIs end with an empty page that points to itself.
            if following is None or (following == asked and not page.items):
                break
            hashes = {following.fingerprint, *([fingerprint(page.items[:3] + page.items[-3:])] if page.items else [])}
            if hashes & seen or empty_pages > MOST_EMPTY_PAGES:
                raise self._endless_paging_error(query)
            seen |= hashes
            was_promised, asked, page = page.has_more, following, self._get(following)
            if was_promised and page.reply.is_empty:
                raise self._early_end_error(query, "more_path")
        if repeats.has_lost_records:
            raise self._shifting_error(query)
        if page.has_more is False and self.settings.more_path:
            return
        if sign := self._sign_of_more(page, has_followed=page is not first):
            raise self._early_end_error(query, sign)
        if lowest_total is not None and read < lowest_total and page.has_more is not False:
            raise self._short_of_total_error(query, lowest_total, read)

    def _sign_of_more(self, last: Page, *, has_followed: bool) -> str | None:
        """Name whatever on the last page suggests that there are more, or return None if nothing does.

        :param has_followed: whether the read has followed a pointer, which shows that the settings can find one
        """
        if last.has_more is not None:
            return "more_path" if last.has_more else None
        if last.promises_more:
            return "the Link header" if last.reply.next_link else f"the field {last.signs.more_field}"
        if has_followed:
            return None
        if (last.page_count or 0) > 1:
            return f"{last.page_count:,} pages"
        # No pointer has been found at next_path, so the reply may have one under another name.
        uses_default_path = self.settings.paging == "cursor" and not self.settings.next_path and last.items
        field = last.signs.next_field or (last.signs.cursor_field if uses_default_path else None)
        return (
            f"the field {field}" if field and self.settings.paging != "none" and not self.settings.more_path else None
        )

    def _refuse_undeclared_paging(self, query: Query, first: Page) -> None:
        """If the settings declare no paging, refuse a reply that holds more than its records: it may be one of many."""
        settings, document = self.settings, first.reply.document
        if (
            settings.paging
            or settings.next_path
            or settings.more_path
            or first.reply.is_empty
            or first.has_more is False
        ):
            return
        if isinstance(document, Mapping) and _DEFAULT_NEXT_PATH in document:
            return
        if not _holds_only(document, first.items) or first.signs.paging_header:
            likely = first.signs.suggestion()
            raise Refusal(
                f"The reply from {describe(query.url)} may be only its first page, as no paging is declared; "
                'set paging or next_path, or paging="none" if it is the whole',
                self.client.excerpt(first.reply.start, query.url),
                *([f"It looks like api={likely}"] if likely else []),
            )

    def _next_query(self, query: Query, page: Page) -> Query | None:
        if page.has_more is False or self.settings.paging == "none":
            return None
        pointer: Any = page.reply.next_link
        if self.settings.paging != "link":
            pointer = search(self.settings.next_path or _DEFAULT_NEXT_PATH, page.reply.document, "next_path")
        if pointer is None or pointer is False or pointer == "":
            return None
        if not (self.settings.paging == "link" or _is_address(str(pointer), query.url)):
            return (query.without_parameters if self.settings.cursor_alone else query).at(self._parameter, pointer)
        try:
            return replace(query, url=page.reply.url.join(str(pointer)))
        except httpx.InvalidURL:
            raise Refusal(f"{describe(query.url)} gave a next page that is no URL; check next_path") from None


def _is_address(pointer: str, url: httpx.URL) -> bool:
    """Whether a pointer is a URL or a path, and not a cursor.

    A path counts only if it is in the endpoint's folder, since a cursor in base64 may start with a slash too.
    """
    folder = posixpath.dirname(url.path.rstrip("/"))
    return bool(_URL.match(pointer)) or pointer.startswith(f"{folder if folder != '/' else url.path.rstrip('/')}/")


def _holds_only(document: Any, items: list[Any]) -> bool:
    """Whether the document is only the items, wrapped in objects of one field each."""
    while isinstance(document, Mapping) and len(document) == 1:
        [document] = document.values()
        if document is items or [document] == items or (not document and not items):
            return True
    return False
