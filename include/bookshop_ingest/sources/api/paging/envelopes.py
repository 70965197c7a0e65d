"""Telling an empty page from a failure that the API reports with a status of 200.

A page's envelope is the fields around its records, such as `"status": "ok"`. An empty page is suspect if its envelope
is unlike those of the pages that have records.
"""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from bookshop_ingest.sources.api.failures import Transient, describe
from bookshop_ingest.sources.api.paging.pages import Page
from bookshop_ingest.sources.api.paging.signs import is_about_paging

_DEEPEST_NESTING = 4
_MOST_VALUES_PER_FIELD = 10
_MOST_UNCHECKED_PAGES = 100


class EnvelopeChecker:
    """Compares the envelopes of one read's pages, which may come from several threads and in any order.

    :param paging_names: the fields that the settings name for paging
    """

    def __init__(self, paging_names: Collection[str]) -> None:
        self._paging_names = paging_names
        self._lock = threading.Lock()
        # This holds a few values of each field in the envelopes of pages with records, once such a page has come.
        self._usual_values: dict[str, set[Any]] | None = None
        self._unchecked_empty_pages: list[Page] = []

    def check(self, page: Page) -> None:
        """Raise if an empty page is unlike those with records. One that comes before any of those is checked later."""
        with self._lock:
            if not page.items:
                if len(self._unchecked_empty_pages) < _MOST_UNCHECKED_PAGES:
                    self._unchecked_empty_pages.append(page)
            else:
                self._usual_values = defaultdict(set) if self._usual_values is None else self._usual_values
                for path, value in self._fields(page.reply.document, page):
                    if len(self._usual_values[path]) < _MOST_VALUES_PER_FIELD:
                        self._usual_values[path].add(value)
            if self._usual_values is None:
                return
            for empty in self._unchecked_empty_pages:
                if odd := self._unusual_field(empty, self._usual_values):
                    # A retry asks again only for the current page, so an earlier suspect must go on failing the read.
                    if empty is page:
                        self._unchecked_empty_pages = []
                    raise Transient(
                        f"An empty page from {describe(empty.reply.url)} differs from the others in {odd}, so it may "
                        "report a failure; set error_path to where failures are, or to '' if that is none"
                    )
            self._unchecked_empty_pages = []

    def _unusual_field(self, page: Page, usual: Mapping[str, set[Any]]) -> str | None:
        """The path of a field that no page with records has, or of a status flag that differs from theirs."""
        for path, value in self._fields(page.reply.document, page):
            if path not in usual:
                if value is not False and value != 0:
                    return path
            elif value not in usual[path] and len(usual[path]) == 1 and _is_flag(value, *usual[path]):
                return path
        return None

    def _fields(self, holder: Any, page: Page, above: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
        """Yield the path and value of each field in the envelope, except those that are empty or about paging."""
        for name, value in holder.items() if isinstance(holder, Mapping) and len(above) < _DEEPEST_NESTING else ():
            if (
                value is page.items
                or value in (None, "", [], {})
                or name in self._paging_names
                or is_about_paging(name)
            ):
                continue
            if isinstance(value, Mapping):
                is_a_record = page.records and value is page.records[0]
                yield from () if is_a_record else self._fields(value, page, (*above, name))
            else:
                yield ".".join((*above, name)), "[…]" if isinstance(value, list) else value


def _is_flag(value: Any, usual: Any) -> bool:
    """Whether a value looks like a status: a boolean, one word such as "ok", or an HTTP error where 200 is usual."""
    if isinstance(value, str) and isinstance(usual, str):
        return value.replace("_", "").isalpha() and usual.replace("_", "").isalpha()
    return isinstance(value, bool) or (usual == 200 and isinstance(value, int) and value >= 400)
