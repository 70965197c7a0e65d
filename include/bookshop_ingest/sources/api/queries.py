"""Building the request for a page from an endpoint, its settings and a range of time."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import quote

import httpx

from bookshop_ingest.cells.json_text import encode_json
from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.sources.api.settings import Api

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# A window's request starts this much before the window does, since APIs differ on which bound they include.
OVERLAP = timedelta(seconds=1)
_SINCE, _UNTIL = "{since}", "{until}"


@dataclass(frozen=True)
class Query:
    """A request for a page. With a body, it is a POST."""

    url: httpx.URL
    body: Any = None
    headers: Mapping[str, str] = field(default_factory=dict)

    def at(self, parameter: str, position: Any) -> Query:
        """This query with a cursor, a page number or an offset, which goes in the body if there is one."""
        if self.body is None:
            return replace(self, url=self.url.copy_set_param(parameter, str(position)))
        return replace(self, body=_with_value(self.body, parameter.split("."), position))

    @property
    def without_parameters(self) -> Query:
        return replace(self, url=self.url.copy_with(query=None), body=None if self.body is None else {})

    @property
    def fingerprint(self) -> int:
        return hash((str(self.url), encode_json(self.body)))


def _with_value(holder: Any, path: list[str], value: Any) -> Any:
    """A copy of nested objects in which the field at `path` is set to `value`."""
    if not isinstance(holder, Mapping | None):
        raise Refusal("page_param must be a dotted path through the objects of body; correct one of them")
    name, *rest = path
    return {**(holder or {}), name: _with_value((holder or {}).get(name), rest, value) if rest else value}


@dataclass(frozen=True)
class Endpoint:
    """An endpoint of an API, with `{since}` and `{until}` yet to be filled."""

    api: Api
    path: str

    @property
    def takes_since(self) -> bool:
        return self._has_placeholder(_SINCE) or bool(self.api.settings.since_param)

    @property
    def takes_until(self) -> bool:
        return self._has_placeholder(_UNTIL) or bool(self.api.settings.until_param)

    @property
    def needs_bounds(self) -> bool:
        return (
            self._has_placeholder(_SINCE)
            or self._has_placeholder(_UNTIL)
            or bool(self.api.settings.max_days or self.api.settings.max_results)
        )

    @property
    def owner(self) -> str:
        """Identifies the server, body and headers of the request. A watermark holds only while these stay the same."""
        request = self.api.settings.body, self.api.settings.headers
        return self.api.server + (hashlib.sha256(encode_json(request)).hexdigest()[:16] if any(request) else "")

    def query(self, since: datetime | int | None, until: datetime | None) -> Query:
        """The request for the records in a range, before a pager adds a position to it."""
        api, settings = self.api, self.api.settings
        if isinstance(since, datetime) and self.takes_until:
            since -= OVERLAP
        if until:
            until += timedelta(microseconds=-until.microsecond % 1_000_000)  # This rounds up to a whole second.
        beginning = 0 if settings.time_format == "integer" else EPOCH
        bounds = {
            _SINCE: api.spell(beginning if since is None else since),
            _UNTIL: api.spell(until or datetime.now(UTC)),
        }
        url = httpx.URL(
            api.url(_with_bounds(self.path, {name: quote(str(value), safe="") for name, value in bounds.items()}))
        )
        if since is not None and settings.since_param and not self._has_placeholder(_SINCE):
            url = url.copy_set_param(settings.since_param, bounds[_SINCE])
        if until and settings.until_param:
            url = url.copy_set_param(settings.until_param, bounds[_UNTIL])
        headers = {name: str(_with_bounds(value, bounds)) for name, value in settings.headers.items()}
        return Query(url, _with_bounds(settings.body, bounds), headers)

    def _has_placeholder(self, placeholder: str) -> bool:
        return placeholder in self.path or placeholder.encode() in encode_json(
            [self.api.settings.body, self.api.settings.headers]
        )


def _with_bounds(value: Any, bounds: Mapping[str, str | int]) -> Any:
    """Fill `{since}` and `{until}` throughout a value. Other braces are left alone, as GraphQL is full of them."""
    if isinstance(value, Mapping):
        return {name: _with_bounds(each, bounds) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_with_bounds(each, bounds) for each in value]
    if not isinstance(value, str):
        return value
    if value in bounds:
        return bounds[value]
    return value.replace(_SINCE, str(bounds[_SINCE])).replace(_UNTIL, str(bounds[_UNTIL]))
