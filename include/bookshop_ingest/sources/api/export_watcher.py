"""Polling export jobs from an event loop."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace

import httpx
import tenacity

from bookshop_ingest.common.errors import Outage, Refusal
from bookshop_ingest.sources.api import exports
from bookshop_ingest.sources.api.client import BACKOFF, LONGEST_RETRY_AFTER, Reply, Requests
from bookshop_ingest.sources.api.failures import DENIED, THROTTLED, HttpRefusal, Transient, network_errors, ssl_context
from bookshop_ingest.sources.api.settings import Api

log = logging.getLogger(__name__)

_SETTINGS_KEPT_SECONDS = 60
_SHORTEST_PAUSE = 0.2


class ExportWatcher:
    """Watches all the jobs of one API, so that they share its settings, its `max_concurrency` and its pauses."""

    def __init__(self, read_api: Callable[[], Awaitable[Api]]) -> None:
        self._read_api = read_api
        self._reading = asyncio.Lock()
        self._api: Api | None = None
        self._requests: Requests | None = None
        self._turns: dict[tuple[str, int], asyncio.Semaphore] = {}
        self._read_at = self._not_before = 0.0

    async def look_up(self, job_id: str) -> exports.Job:
        """One try: the caller polls again anyway."""
        try:
            api, reply = await self._request("GET", job_id)
        except HttpRefusal as error:
            return exports.lost(job_id, error)
        return exports.read_job(self._requests_for(api), job_id, reply)

    async def cancel(self, job_id: str) -> None:
        async for attempt in tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(Outage),
            stop=tenacity.stop_after_attempt(6),
            # Airflow gives a cancel 30 s in all.
            wait=lambda state: max(BACKOFF(state), min(self._not_before - time.monotonic(), 10)),
            reraise=True,
        ):
            with attempt, exports.unless_ended():
                await self._request("DELETE", job_id)

    async def _request(self, method: str, job_id: str) -> tuple[Api, Reply]:
        api = await self._settings(read_after=time.monotonic() - _SETTINGS_KEPT_SECONDS)
        limit = api.settings.max_concurrency
        # A queue for each method, so that a cancel does not wait behind polls.
        async with self._turns.setdefault((method, limit), asyncio.Semaphore(limit)):
            sent_at = time.monotonic()
            try:
                return api, await self._send(api, method, job_id)
            except HttpRefusal as error:
                # The token may have been renewed since it was read.
                if error.status not in DENIED or (renewed := await self._settings(read_after=sent_at)) == api:
                    raise
            return renewed, await self._send(renewed, method, job_id)

    async def _settings(self, *, read_after: float) -> Api:
        async with self._reading:
            if self._api is None or self._read_at < read_after:
                self._read_at = time.monotonic()
                try:
                    self._api = await self._read_api()
                except Exception as error:
                    if self._api is None:
                        raise
                    log.warning("The connection cannot be read again (%s), so it stays as it was", type(error).__name__)
            return self._api

    def _requests_for(self, api: Api) -> Requests:
        """They are kept while the connection stays the same, and with them any token from OAuth."""
        if self._requests is None or self._requests.api != api:
            self._requests = Requests(replace(api, read_again=None))
        return self._requests

    async def _send(self, api: Api, method: str, job_id: str) -> Reply:
        if method == "GET" and time.monotonic() < self._not_before:
            raise Outage("The API has asked for a pause")
        requests, url = self._requests_for(api), exports.job_url(api, job_id)

        async def guard_token(request: httpx.Request) -> None:
            requests.guard_token(request)

        options = requests.client_options | {"event_hooks": {"request": [guard_token]}}
        with network_errors(url):
            async with httpx.AsyncClient(**options, verify=await asyncio.to_thread(ssl_context)) as http:
                response = await http.request(method, url)
        try:
            return requests.reply(response, response.content)
        except Transient as error:
            if error.status == THROTTLED:
                pause = min(max(error.retry_after, _SHORTEST_PAUSE), LONGEST_RETRY_AFTER)
                self._not_before = max(self._not_before, time.monotonic() + pause)
            raise


async def poll_until_ended(
    look_up: Callable[[], Awaitable[tuple[str, str]]], interval: float, deadline: float | None
) -> tuple[str, str]:
    """A job's last status and the reason for it. An outage is waited out, until the deadline."""
    reason = ""
    while True:
        try:
            status, reason = await look_up()
        except Refusal as refusal:
            return exports.REFUSED, refusal.headline
        except Outage as outage:
            if outage.headline != reason:
                log.warning("Polling goes on: %s", outage)
            status, reason = exports.Status.PENDING.value, outage.headline
        remaining = (deadline or float("inf")) - time.time()
        if status != exports.Status.PENDING or remaining <= 0:
            return status, reason
        await asyncio.sleep(min(interval, remaining))
