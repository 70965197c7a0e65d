"""Runs the sweep and the relay in the API server, in one at a time."""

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
from airflow.sdk import BaseHook
from airflow.sdk.exceptions import AirflowNotFoundException
from fastapi import FastAPI

from bookshop import BookshopWarehouseHook
from bookshop_ingest.api.client import ssl_context
from bookshop_ingest.api.settings import Api, ApiSettings, base_url
from bookshop_ingest.warehouse import schema
from bookshop_ingest.warehouse.database import Connection, Warehouse
from bookshop_plugins.audit import LINEAGE_CONN_ID, handoff, relay, store, sweep
from bookshop_plugins.background import repeating

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 5
_THOROUGH_SECONDS = 600
_LOOKUP_SECONDS = 60
# What the sweep finds waits this long for the listener's fuller report of it.
_LISTENER_GRACE_SECONDS = 3


class AuditService:
    def __init__(self) -> None:
        self._name = str(uuid.uuid4())
        self._lineage: Api | None = None
        self._warehouse: Warehouse | None = None
        self._is_stopping = self._has_warned = False
        self._looked_up_at = self._swept_at = self._scanned_at = -float("inf")

    def step(self) -> None:
        try:
            self._step()
        except Exception:
            # The remedy may be a change to a connection.
            self._looked_up_at = -float("inf")
            raise

    def stop(self) -> None:
        self._is_stopping = True
        if self._warehouse:
            with suppress(Exception), self._warehouse.connect() as connection:
                store.give_up_lease(connection, self._name)

    def _step(self) -> None:
        if time.monotonic() - self._looked_up_at > _LOOKUP_SECONDS:
            self._look_up()
        if not (self._lineage and self._warehouse):
            return
        with (
            self._warehouse.connect() as connection,
            httpx.Client(headers=self._lineage.credentials, verify=ssl_context()) as http,
        ):
            schema.upgrade(connection)
            while not self._is_stopping and store.take_lease(connection, self._name):
                if time.monotonic() - self._swept_at > _SWEEP_SECONDS:
                    self._sweep(connection)
                if not relay.relay(connection, http, self._lineage.base_url, seconds=_SWEEP_SECONDS):
                    return

    def _look_up(self) -> None:
        try:
            found = BaseHook.get_connection(LINEAGE_CONN_ID)
        except AirflowNotFoundException:
            if not self._has_warned:
                log.warning("There is no connection %s, so no audit events are stored or sent", LINEAGE_CONN_ID)
            self._lineage, self._has_warned = None, True
        else:
            self._lineage = Api(base_url(found.host, found.port, found.schema), ApiSettings(), token=found.password)
            self._warehouse = BookshopWarehouseHook().warehouse
        self._looked_up_at = time.monotonic()

    def _sweep(self, connection: Connection) -> None:
        began, since = datetime.now(UTC), store.swept_until(connection)
        # After a gap, such as an outage of the warehouse, hooks may have been lost too.
        thorough = (
            time.monotonic() - self._scanned_at > _THOROUGH_SECONDS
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
            self._scanned_at = self._swept_at


def create_app() -> FastAPI:
    """An app with no routes: its lifespan is the one place where a plugin can run beside the API server."""

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        service = AuditService()
        async with repeating(service.step, seconds=2, name="The audit trail"):
            yield
        # A daemon thread, so that a warehouse that hangs cannot hold up the exit.
        stopping = threading.Thread(target=service.stop, daemon=True)
        stopping.start()
        await asyncio.gather(asyncio.to_thread(stopping.join, 0.5), asyncio.to_thread(handoff.current().flush, 0.5))

    return FastAPI(lifespan=lifespan, openapi_url=None)
