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
from bookshop_ingest.sources.api.client import BACKOFF, LONGEST_RETRY_AFTER, BaseClient, Reply
from bookshop_ingest.sources.api.failures import DENIED, THROTTLED, HttpRefusal, Transient, network_errors, ssl_context
from bookshop_ingest.sources.api.settings import Api

log = logging.getLogger(__name__)

_SETTINGS_KEPT_SECONDS = 60
_SHORTEST_PAUSE = 0.2


class ExportWatcher:
    """Watches all the jobs of one API, so that they share its settings, its `max_concurrency` and its pauses."""

    def __init__(self, read_api: Callable[[], Awaitable[Api]]) -> None:
        self._read_api = read_api
        self._settings_lock = asyncio.Lock()
        self._api: Api | None = None
        self._client: BaseClient | None = None
        self._request_slots: dict[tuple[str, int], asyncio.Semaphore] = {}
        self._read_at = self._paused_until = 0.0

    async def look_up(self, job_id: str) -> exports.Job:
        """Ask for a job's state. The request is not retried, because the caller polls again anyway."""
        try:
            api, reply = await self._request("GET", job_id)
        except HttpRefusal as error:
            return exports.failed_if_unknown(job_id, error)
        return exports.read_job(self._client_for(api), job_id, reply)

    async def cancel(self, job_id: str) -> None:
        async for attempt in tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(Outage),
            stop=tenacity.stop_after_attempt(6),
            # No pause is longer than 10 s, because Airflow allows a trigger 30 s in all to cancel its job.
            wait=lambda state: max(BACKOFF(state), min(self._paused_until - time.monotonic(), 10)),
            reraise=True,
        ):
            with attempt, exports.ignoring_ended_job():
                await self._request("DELETE", job_id)

    async def _request(self, method: str, job_id: str) -> tuple[Api, Reply]:
        api = await self._settings(read_after=time.monotonic() - _SETTINGS_KEPT_SECONDS)
        limit = api.settings.max_concurrency
        # Each HTTP method has its own queue, so that a cancel does not wait behind polls.
        async with self._request_slots.setdefault((method, limit), asyncio.Semaphore(limit)):
            sent_at = time.monotonic()
            try:
                return api, await self._send(api, method, job_id)
            except HttpRefusal as error:
                # A denied request is sent again if the connection's token has changed since it was last read.
                if error.status not in DENIED or (renewed := await self._settings(read_after=sent_at)) == api:
                    raise
            return renewed, await self._send(renewed, method, job_id)

    async def _settings(self, *, read_after: float) -> Api:
        """The API's connection, which is read again unless it was last read after `read_after`, a monotonic time."""
        async with self._settings_lock:
            if self._api is None or self._read_at < read_after:
                self._read_at = time.monotonic()
                try:
                    self._api = await self._read_api()
                except Exception as error:
                    if self._api is None:
                        raise
                    log.warning("The connection cannot be read again (%s), so it stays as it was", type(error).__name__)
            return self._api

    def _client_for(self, api: Api) -> BaseClient:
        """A client for the API. It is reused while the connection stays the same, so that its OAuth token is too."""
        if self._client is None or self._client.api != api:
            self._client = BaseClient(replace(api, read_again=None))
        return self._client

    async def _send(self, api: Api, method: str, job_id: str) -> Reply:
        if method == "GET" and time.monotonic() < self._paused_until:
            raise Outage("The API has asked for a pause")
        client, url = self._client_for(api), exports.job_url(api, job_id)

        async def drop_private_headers(request: httpx.Request) -> None:
            client.drop_private_headers(request)

        options = client.client_options | {"event_hooks": {"request": [drop_private_headers]}}
        with network_errors(url):
            async with httpx.AsyncClient(**options, verify=await asyncio.to_thread(ssl_context)) as http:
                response = await http.request(method, url)
        try:
            return client.to_reply(response, response.content)
        except Transient as error:
            if error.status == THROTTLED:
                pause = min(max(error.retry_after, _SHORTEST_PAUSE), LONGEST_RETRY_AFTER)
                self._paused_until = max(self._paused_until, time.monotonic() + pause)
            raise


async def poll_until_ended(
    look_up: Callable[[], Awaitable[tuple[str, str]]], interval: float, deadline: float | None
) -> tuple[str, str]:
    """Poll until a job ends or the deadline passes, and return its last status and the reason for that.

    An outage of the API does not stop the polling.
    """
    reason = ""
    while True:
        try:
            status, reason = await look_up()
        except Refusal as refusal:
            return exports.REFUSED, refusal.headline
        except Outage as outage:
            if outage.headline != reason:
                log.warning("Polling goes on: %s", outage)
            status, reason = exports.JobStatus.PENDING.value, outage.headline
        remaining = (deadline or float("inf")) - time.time()
        if status != exports.JobStatus.PENDING or remaining <= 0:
            return status, reason
        await asyncio.sleep(min(interval, remaining))
