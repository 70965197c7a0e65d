"""The shop's API. It offers every style of paging, and a request's parameters choose which."""

from __future__ import annotations

import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from urllib.parse import urlencode

from bookshop_local.standin import shop
from bookshop_local.standin.collection import Collection, Entry
from bookshop_local.standin.examples import Examples
from bookshop_local.standin.exports import Exports
from bookshop_local.standin.web import Request, Response, json_response

TOKEN = "stand-in-token"
_SHOP = {"orders": ("order_id", shop.orders), "returns": ("return_id", shop.returns)}
_REFRESH_SECONDS = 60


@dataclass
class Faults:
    """How the API misbehaves, for tests.

    :param share: how many requests fail: with a 429, a 503, a cut body or a stall
    :param stall: how long a stalled request hangs
    """

    share: float = 0
    stall: float = 1
    latency: float = 0
    is_down: bool = False
    chance: random.Random = field(default_factory=lambda: random.Random(0))


class ShopApi:
    """Answers requests for orders, returns and exports.

    :param now: the time at which the shop's clock stands still. Without it, the clock runs.
    """

    def __init__(self, now: datetime | None = None, examples: Examples | None = None) -> None:
        self._examples = examples or Examples()
        self.collections: dict[str, Collection] = {}
        self.exports = Exports(self._export_content)
        self.faults = Faults()
        self.requests = 0
        self.before_page: Callable[[Request], object] = lambda request: None
        self._now = now
        self._built_at: dict[str, float] = {}

    def collection(self, name: str) -> Collection | None:
        is_stale = not self._now and time.time() - self._built_at.get(name, 0) > _REFRESH_SECONDS
        if self._examples.with_sample and name in _SHOP and (is_stale or name not in self.collections):
            key, records = _SHOP[name]
            self.collections[name] = Collection(key, records(self._now or datetime.now(UTC)))
            self._built_at[name] = time.time()
        return self.collections.get(name)

    def serves(self, endpoint: str) -> bool:
        name = endpoint.strip("/").partition("/")[0]
        return self._examples.reply_for(endpoint) is not None or (self._examples.with_sample and name in _SHOP)

    def respond(self, request: Request) -> Response:
        self.requests += 1
        faults = self.faults
        time.sleep(faults.latency)
        fault = faults.chance.choice(("429", "503", "cut", "stall")) if faults.chance.random() < faults.share else None
        if fault == "429":
            return json_response({"error": "slow down"}, 429, {"Retry-After": "0"})
        if fault == "503" or faults.is_down:
            return json_response({"error": "try later"}, 503)
        time.sleep(faults.stall if fault == "stall" else 0)
        return replace(self._answer(request), cut_short=fault == "cut")

    def _answer(self, request: Request) -> Response:
        endpoint = request.path.removeprefix("/api/")
        # An example needs no token, since its feed may have another way of signing in.
        if (example := self._examples.reply_for(endpoint)) is not None:
            return Response(example)
        if request.headers.get("Authorization") != f"Bearer {TOKEN}":
            return json_response({"error": "unknown token"}, 401)
        try:
            return self.exports.respond(request) if endpoint.startswith("exports") else self._page(request, endpoint)
        except LookupError:
            return json_response({"error": "no such endpoint"}, 404)
        except ValueError as error:
            return json_response({"error": str(error)}, 400)

    def select(self, endpoint: str, query: dict[str, str], **paging: object) -> tuple[list[Entry], int, bool]:
        name, _, region = endpoint.partition("/")
        collection = self.collection(name)
        if collection is None or region not in ("", *shop.REGIONS):
            raise LookupError(endpoint)
        since, until = (
            datetime.fromisoformat(query[bound]) if bound in query else None for bound in ("since", "until")
        )
        return collection.page(since, until, region or None, **paging)  # type: ignore[arg-type]

    def _page(self, request: Request, endpoint: str) -> Response:
        self.before_page(request)
        query = request.query
        limit = int(query.get("limit", 1_000))
        updated, _, key = query.get("cursor", "").partition("_")
        offset = (max(int(query["page"]), 1) - 1) * limit if "page" in query else int(query.get("offset", 0))
        entries, total, has_more = self.select(
            endpoint, query, after=(float(updated), key) if key else None, offset=offset, limit=limit
        )

        cursor = f"{entries[-1].updated}_{entries[-1].key}" if has_more else None
        headers, envelope = {}, json_response({"total": total}).body
        if query.get("paging") == "link" and cursor:
            headers["Link"] = f'<{request.origin}{request.path}?{urlencode(query | {"cursor": cursor})}>; rel="next"'
        elif not {"page", "offset", "paging"} & query.keys():
            envelope = json_response({"next_cursor": cursor}).body
        return Response(b'{"data":[' + b",".join(entry.json for entry in entries) + b"]," + envelope[1:], 200, headers)

    def _export_content(self, order: dict[str, str]) -> bytes:
        entries, _, _ = self.select(order["endpoint"], order)
        return b"".join(entry.json + b"\n" for entry in entries)
