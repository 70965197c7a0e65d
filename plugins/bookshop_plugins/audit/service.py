"""Runs the sweep and the relay in the API server. Of several API servers, only the one with the lease does so."""

from __future__ import annotations

import asyncio
import logging
import threading
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta

import httpx
from fastapi import FastAPI

from bookshop_ingest import Connection, ssl_context, upgrade_ledger
from bookshop_plugins.audit import handoff, relay, store, sweep
from bookshop_plugins.audit.connections import LINEAGE_CONN_ID, Connections, Destinations
from bookshop_plugins.background import repeating

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 5
_THOROUGH_SECONDS = 600
# An event that the sweep finds is held back for this long, as the listener's report, which has the error, may follow.
_LISTENER_GRACE_SECONDS = 3


class AuditService:
    def __init__(self) -> None:
        self._lease_holder = str(uuid.uuid4())
        self._connections = Connections()
        self._is_stopping = self._has_warned = False
        self._swept_at = self._swept_thoroughly_at = -float("inf")

    def step(self) -> None:
        """Sweep if it is time to, and deliver the events that are due."""
        try:
            if destinations := self._connections.current():
                self._work(destinations)
            elif not self._has_warned:
                log.warning("There is no connection %s, so no audit events are stored or sent", LINEAGE_CONN_ID)
                self._has_warned = True
        except Exception:
            self._connections.expire()
            raise

    def stop(self) -> None:
        """Stop working and give up the lease, so that another API server can take over at once."""
        self._is_stopping = True
        if destinations := self._connections.last:
            with suppress(Exception), destinations.warehouse.connect() as connection:
                store.give_up_lease(connection, self._lease_holder)

    def _work(self, destinations: Destinations) -> None:
        http = httpx.Client(headers=destinations.lineage.credentials, verify=ssl_context())
        with http, destinations.warehouse.connect() as connection:
            upgrade_ledger(connection)
            while not self._is_stopping and store.take_lease(connection, self._lease_holder):
                if time.monotonic() - self._swept_at > _SWEEP_SECONDS:
                    self._sweep(connection)
                if not relay.relay(connection, http, destinations.lineage.base_url, seconds=_SWEEP_SECONDS):
                    return

    def _sweep(self, connection: Connection) -> None:
        began, since = datetime.now(UTC), store.swept_until(connection)
        # After a gap between sweeps, such as an outage of the warehouse, the listener's events may be lost too.
        thorough = (
            time.monotonic() - self._swept_thoroughly_at > _THOROUGH_SECONDS
            or time.monotonic() - self._swept_at > 4 * _SWEEP_SECONDS
        )
        if thorough and since:
            since -= timedelta(seconds=_THOROUGH_SECONDS)
        for events in sweep.find_outcomes(since, thorough=thorough):
            store.add(connection, events, delay=_LISTENER_GRACE_SECONDS)
        store.mark_swept(connection, began)
        self._swept_at = time.monotonic()
        if thorough:
            store.prune(connection)
            self._swept_thoroughly_at = self._swept_at


def create_app() -> FastAPI:
    """An app with no routes: its lifespan is the one place where a plugin can run beside the API server."""

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        service = AuditService()
        async with repeating(service.step, seconds=2, name="The audit trail"):
            yield
        # The service is stopped on a daemon thread, so that a warehouse that hangs cannot hold up the exit.
        stopping = threading.Thread(target=service.stop, daemon=True)
        stopping.start()
        await asyncio.gather(asyncio.to_thread(stopping.join, 0.5), asyncio.to_thread(handoff.current().flush, 0.5))

    return FastAPI(lifespan=lifespan, openapi_url=None)
