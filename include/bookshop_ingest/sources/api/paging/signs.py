"""Recognising paging in a reply by the names that APIs commonly give its fields and headers.

These guesses are used to refuse a read that looks incomplete, and to suggest settings. A guess alone never ends a read.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from bookshop_ingest.cells.names import normalise
from bookshop_ingest.sources.api.client import Reply

_PAGING_OBJECT = re.compile(r"meta|pag(e|in)|link|cursor|^(result_?)?info$")
_MORE = re.compile(r"has(more|next|nextpage)|more(results|records)?")
_TOTAL = re.compile(r"total(count|size|entries|results|items|records|elements|rows)?")
_PAGE_COUNT = re.compile(r"totalpages|pagecount|lastpage|pages|numpages")
_NEXT = re.compile(r"next(?!.*sync).*|.*nextlink")
_CURSOR = re.compile(r"(end)?cursor|after|offset|continuation(token)?|scrollid")
_POSITION = re.compile(
    r"(is|has)?(first|last|prev|previous|empty)(page|cursor|link|url)*|links?|paging|pagination|page.*"
)
_TOTAL_HEADERS = ("X-Total-Count", "X-WP-Total", "X-Total")
_PAGE_COUNT_HEADERS = ("X-Total-Pages", "X-WP-TotalPages")
_PAGING_HEADER = re.compile(r"page|paging|pagination|total|cursor|next|continuation|content-range")


@dataclass(frozen=True)
class Signs:
    """What a reply seems to say about the pages after it. The `*_field` properties give a field's path.

    :param data_path_names: the names along `data_path`. Those objects may hold paging fields beside the records.
    :param item_count: how many items the page has
    """

    reply: Reply
    data_path_names: frozenset[str]
    item_count: int

    @cached_property
    def total(self) -> int | None:
        """The number in a field that is named like a total. It is a guess, as the field may count something else."""
        counts = [count for _, value in self._fields_named(_TOTAL) if (count := as_count(value)) is not None]
        plain = [as_count(value) or 0 for _, value in self._fields_named(re.compile("count"))]
        return max(counts or [count for count in plain if count > self.item_count], default=None)

    @property
    def total_in_header(self) -> int | None:
        return as_count(next(filter(None, map(self.reply.headers.get, _TOTAL_HEADERS)), None))

    @cached_property
    def page_count(self) -> int | None:
        stated = [
            *map(self.reply.headers.get, _PAGE_COUNT_HEADERS),
            *(value for _, value in self._fields_named(_PAGE_COUNT)),
        ]
        return next((count for count in map(as_count, stated) if count is not None), None)

    @property
    def next_field(self) -> str | None:
        return next((path for path, value in self._fields_named(_NEXT) if value), None)

    @property
    def has_empty_next_field(self) -> bool:
        return any(not value for _, value in self._fields_named(_NEXT))

    @property
    def cursor_field(self) -> str | None:
        return next((path for path, value in self._fields_named(_CURSOR) if value and isinstance(value, str)), None)

    @property
    def more_field(self) -> str | None:
        return next((path for path, value in self._fields_named(_MORE) if str(value).lower() in ("true", "1")), None)

    @property
    def paging_header(self) -> str | None:
        if self.reply.next_link:
            return "Link"
        return next((name for name in self.reply.headers if _PAGING_HEADER.search(name.lower())), None)

    def suggestion(self) -> dict[str, str]:
        """The settings that would most likely page this reply."""
        if self.reply.next_link:
            return {"paging": "link"}
        named = [path for pattern in (_NEXT, _CURSOR) for path, _ in self._fields_named(pattern)]
        numbered = self.page_count is not None or any(self._fields_named(re.compile("(current)?page")))
        more = next(({"more_path": path} for path, _ in self._fields_named(_MORE)), {})
        pointer = self.next_field or self.cursor_field
        if not pointer and named and not numbered and self.total is None:
            pointer = named[0]  # On a reply that is the only page, the pointer's field is there but empty.
        if pointer:
            is_url = "/" in str(dict(self._fields)[pointer]) and "next" in pointer.lower()
            last = pointer.rpartition(".")[2].strip('"')
            parameter = {"endCursor": "after"}.get(last) or re.sub(r"^next_?(.)", lambda m: m[1].lower(), last)
            return {"next_path": pointer, **({} if is_url else {"page_param": parameter}), **more}
        if numbered or self.paging_header:
            return {"paging": "page"}
        return {"paging": "offset"} if self.total is not None or more else {}

    def _fields_named(self, pattern: re.Pattern[str]) -> Iterator[tuple[str, Any]]:
        for path, value in self._fields:
            if not isinstance(value, list) and pattern.fullmatch(normalise(path.rpartition(".")[2]).lstrip("_")):
                yield path, value

    @cached_property
    def _fields(self) -> list[tuple[str, Any]]:
        return list(self._envelope(self.reply.document, "", depth=0))

    def _envelope(self, document: Any, above: str, depth: int) -> Iterator[tuple[str, Any]]:
        """Yield the path and value of each field around the records, which is where APIs describe their paging."""
        for name, value in document.items() if isinstance(document, Mapping) and depth < 5 else ():
            path = above + (name if name.isidentifier() else f'"{name}"')
            if not isinstance(value, Mapping):
                yield path, value
            elif normalise(name) in self.data_path_names or _PAGING_OBJECT.search(name.lower()) or name == "next":
                yield from self._envelope(value, f"{path}.", depth + 1)


def is_about_paging(name: str) -> bool:
    plain = normalise(name).lstrip("_")
    return (
        any(each.fullmatch(plain) for each in (_MORE, _NEXT, _CURSOR, _POSITION))
        or "cursor" in plain
        or "sync" in plain
    )


def as_count(value: Any) -> int | None:
    return int(value) if type(value) in (int, str) and re.fullmatch(r"[0-9]{1,18}", str(value)) else None
