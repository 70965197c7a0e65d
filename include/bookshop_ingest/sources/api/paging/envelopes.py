"""Telling an empty page from a failure inside a 200, by what surrounds the records on the other pages."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from bookshop_ingest.sources.api.failures import Transient, describe
from bookshop_ingest.sources.api.paging.pages import Page
from bookshop_ingest.sources.api.paging.signs import is_about_paging

_DEEPEST = 4
_MOST_VALUES = 10
_MOST_PENDING = 100


class Envelopes:
    """Those of one read's pages, which may come from several threads and in any order.

    :param paging_names: the fields that the settings name for paging
    """

    def __init__(self, paging_names: Collection[str]) -> None:
        self._paging_names = paging_names
        self._lock = threading.Lock()
        # For each field that a page with records has filled, a few of its values.
        self._filled: dict[str, set[Any]] | None = None
        self._pending: list[Page] = []

    def check(self, page: Page) -> None:
        """Raise if an empty page is unlike those with records. If none has come yet, it waits for the first."""
        with self._lock:
            if not page.items:
                self._pending += [page] if len(self._pending) < _MOST_PENDING else []
            else:
                self._filled = defaultdict(set) if self._filled is None else self._filled
                for path, value in self._fields(page.reply.document, page):
                    if len(self._filled[path]) < _MOST_VALUES:
                        self._filled[path].add(value)
            if self._filled is None:
                return
            for empty in self._pending:
                if odd := self._odd_field(empty, self._filled):
                    # Asking again can mend only the page in hand.
                    self._pending = [] if empty is page else self._pending
                    raise Transient(
                        f"An empty page from {describe(empty.reply.url)} differs from the others in {odd}, so it may "
                        "report a failure; set error_path to where failures are, or to '' if that is none"
                    )
            self._pending = []

    def _odd_field(self, page: Page, filled: Mapping[str, set[Any]]) -> str | None:
        for path, value in self._fields(page.reply.document, page):
            if path not in filled:
                if value is not False and value != 0:
                    return path
            elif value not in filled[path] and len(filled[path]) == 1 and _is_flag(value, *filled[path]):
                return path
        return None

    def _fields(self, holder: Any, page: Page, above: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
        """The filled fields around the records, each with a value that can be compared."""
        for name, value in holder.items() if isinstance(holder, Mapping) and len(above) < _DEEPEST else ():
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
    """A boolean, a single word such as "ok", or a status as HTTP numbers them."""
    if isinstance(value, str) and isinstance(usual, str):
        return value.replace("_", "").isalpha() and usual.replace("_", "").isalpha()
    return isinstance(value, bool) or (usual == 200 and isinstance(value, int) and value >= 400)
