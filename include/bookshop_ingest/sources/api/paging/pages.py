"""Fetching one page, and finding its records and what it says about the pages after it."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from bookshop_ingest.cells.names import normalise
from bookshop_ingest.cells.paths import as_boolean, before_projection, search
from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.sources.api.client import Client, Reply
from bookshop_ingest.sources.api.failures import describe
from bookshop_ingest.sources.api.paging.signs import Signs, as_count
from bookshop_ingest.sources.api.queries import Query
from bookshop_ingest.sources.api.settings import ApiSettings

_NO_TOTAL = "none"
_DEFAULT_MORE_PATH = "has_more"


@dataclass
class Page:
    """One reply to a paged request.

    :param items: the list that the API pages through
    :param records: what `data_path` gives. These are the items, unless the path filters or flattens them.
    :param has_more: what `more_path` says, if it gives an answer
    :param total: the total that the reply seems to state. A read that falls short of it is refused.
    :param is_total_sure: whether the total came from a header or from `total_path`, and so is not a guess
    :param identities: a cache of the hashes of the items' keys, for each key function that has been used
    """

    reply: Reply
    items: list[Any]
    records: list[Any]
    signs: Signs
    has_more: bool | None = None
    total: int | None = None
    is_total_sure: bool = False
    page_count: int | None = None
    identities: dict[object, list[int]] = field(default_factory=dict)

    @property
    def promises_more(self) -> bool:
        return bool(self.reply.next_link or self.signs.more_field) if self.has_more is None else self.has_more

    def has_reached_total(self, read: int) -> bool:
        """Whether `read` items are all that there are. A total that was only guessed never ends a read."""
        return self.is_total_sure and self.total is not None and read >= self.total

    def records_of(self, items: list[Any], settings: ApiSettings) -> list[Any]:
        """The records that `data_path` gives for only some of the page's items."""
        if self.items is self.records:
            return items
        if len(items) == len(self.items):
            return self.records
        # The list of items is part of the reply's document, so changing it in place changes what the path finds.
        all_items, self.items[:] = list(self.items), items
        records = search(settings.data_path, self.reply.document, "data_path")
        self.items[:] = all_items
        return list(records or ())


def ask(
    client: Client,
    settings: ApiSettings,
    query: Query,
    *,
    attempts: int | None = None,
    check: Callable[[Reply], object] | None = None,
) -> Reply:
    """Send a query, as a POST if it has a body and otherwise as a GET."""
    method = "GET" if query.body is None else "POST"
    return client.request(
        method,
        query.url,
        json=query.body,
        headers=query.headers,
        attempts=attempts,
        error_path=settings.error_path,
        check=check,
    )


def signs_in(reply: Reply, data_path: str, items: int) -> Signs:
    return Signs(reply, frozenset(map(normalise, re.findall(r"\w+", data_path))), items)


def get_page(
    client: Client, settings: ApiSettings, query: Query, check: Callable[[Page], object], *, attempts: int | None = None
) -> Page:
    """Send a query, and read the reply as a page.

    :param check: is given the page, and raises `Transient` if it should be asked for again
    """
    pages = []

    def read(reply: Reply) -> None:
        pages.append(_to_page(client, settings, reply))
        check(pages[-1])

    ask(client, settings, query, attempts=attempts, check=read)
    return pages[-1]


def _to_page(client: Client, settings: ApiSettings, reply: Reply) -> Page:
    records = _records(client, settings, reply)
    items = before_projection(settings.data_path, reply.document)
    items = items if isinstance(items, list) else records
    page = Page(reply, items, records, signs_in(reply, settings.data_path, len(items)), _has_more(settings, reply))
    if settings.total_path == _NO_TOTAL:
        return page
    page.page_count = page.signs.page_count
    if settings.total_path:
        page.total, page.is_total_sure = as_count(search(settings.total_path, reply.document, "total_path")), True
        if items and page.total is None:
            raise Refusal(
                f"The reply from {describe(reply.url)} has no count at total_path={settings.total_path!r}; correct it"
            )
    else:
        page.is_total_sure = page.signs.total_in_header is not None
        page.total = page.signs.total_in_header if page.is_total_sure else page.signs.total
    return page


def _records(client: Client, settings: ApiSettings, reply: Reply) -> list[Any]:
    """The records at `data_path`. If the path finds no list or record, the refusal suggests a path that would."""
    found = search(settings.data_path, reply.document, "data_path")
    if isinstance(found, list):
        return found
    if reply.is_empty or (found is None and _is_null_or_empty_at(settings.data_path, reply.document)) or found == {}:
        return []
    if found is None and settings.total_path and search(settings.total_path, reply.document, "total_path") == 0:
        return []
    # An object of nothing but objects and lists is an envelope, not a record.
    is_record = isinstance(found, Mapping) and not all(isinstance(each, Mapping | list) for each in found.values())
    if is_record and not (settings.data_path == ApiSettings.data_path and likely_data_path(found)):
        return [found]
    is_by_id = isinstance(found, Mapping) and all(isinstance(each, Mapping) for each in found.values())
    likely = (
        f"{settings.data_path}.*".lstrip(".")
        if is_by_id and not _is_envelope(found)
        else likely_data_path(reply.document)
    )
    raise Refusal(
        f"The reply from {describe(reply.url)} has no list at data_path={settings.data_path!r}; "
        "set data_path to where its records are",
        client.excerpt(reply.start, reply.url),
        *([f"They seem to be at data_path={likely!r}"] if likely is not None else []),
    )


def _is_envelope(objects: Mapping[str, Any]) -> bool:
    """Whether an object of objects is a wrapper, and not a set of records keyed by their ids.

    It is taken for records if every key has a digit, or if there are several objects and all have the same fields.
    """
    have_same_fields = len(objects) > 1 and len({frozenset(each) for each in objects.values()}) == 1
    return not (have_same_fields or all(re.search(r"\d", name) for name in objects))


def _is_null_or_empty_at(path: str, document: Any) -> bool:
    """Whether a path leads to a null or an empty object. A path that names a field which the reply lacks does not."""
    for name in re.split(r"[\[|]", path)[0].strip().split("."):
        if document == {} or (name == "*" and document == []):  # PHP writes an empty object as a list.
            return True
        if not isinstance(document, Mapping) or name.strip('"') not in document:
            return False
        document = document[name.strip('"')]
    return document is None


def likely_data_path(document: Any) -> str | None:
    """The path of the longest list of objects, as a suggestion."""
    if isinstance(document, list):
        return ""
    found: dict[str, int] = {}
    waiting = [("", document)]
    while waiting:
        above, holder = waiting.pop(0)
        for name, value in holder.items() if isinstance(holder, Mapping) else ():
            path = above + (name if name.isidentifier() else f'"{name}"')
            waiting.append((f"{path}.", value))
            if isinstance(value, list) and value and isinstance(value[0], Mapping):
                found[f"{path}[].node" if "node" in value[0] else path] = len(value)
    return max(found, key=found.__getitem__, default=None)


def _has_more(settings: ApiSettings, reply: Reply) -> bool | None:
    answer = search(settings.more_path or _DEFAULT_MORE_PATH, reply.document, "more_path")
    try:
        return None if reply.is_empty else as_boolean(answer)
    except ValueError:
        raise Refusal(
            f"more_path={settings.more_path or _DEFAULT_MORE_PATH!r} gives neither true nor false in the reply "
            f"from {describe(reply.url)}; correct it, as in \"status == 'more'\""
        ) from None
