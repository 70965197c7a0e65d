"""The hook for a shop's API."""

from __future__ import annotations

import asyncio
import time
import uuid
from collections.abc import Iterable, Mapping
from datetime import date
from functools import cached_property
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from airflow.sdk import BaseHook, Connection

from bookshop.constants import API_CONN_ID, WAREHOUSE_CONN_ID
from bookshop.errors import task_errors
from bookshop.hooks.warehouse import BookshopWarehouseHook
from bookshop.tables import sql_folders
from bookshop_ingest import (
    Api,
    ApiSettings,
    Client,
    ExportWatcher,
    Feed,
    Options,
    base_url,
    cancel_job,
    parse_moment,
    resolve_table,
    start_job,
    wait_for_job,
)

if TYPE_CHECKING:
    import httpx

    from bookshop_ingest import WarehouseVault

_WATCHERS: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[object, ExportWatcher]] = WeakKeyDictionary()


class BookshopApiHook(BaseHook):
    """A shop's REST API.

    :param api: settings that override the connection's extras
    :param warehouse_conn_id: the warehouse in which a refresh token that rotates is kept
    :param timezone: the zone in which times are sent with `time_format="local"`
    """

    conn_name_attr = "conn_id"
    default_conn_name = API_CONN_ID
    conn_type = "bookshop"
    hook_name = "Bookshop API"

    def __init__(
        self,
        conn_id: str = API_CONN_ID,
        *,
        api: Mapping[str, Any] | None = None,
        warehouse_conn_id: str = WAREHOUSE_CONN_ID,
        timezone: str = Options.timezone,
    ) -> None:
        super().__init__()
        self.conn_id = conn_id
        self.warehouse_conn_id = warehouse_conn_id
        self.timezone = timezone
        self.overrides = api or {}
        self.export_reason = ""
        self._api: Api | None = None

    @property
    def api(self) -> Api:
        if self._api is None:
            self._api = self._read_api_blocking()
        return self._api

    async def _read_api(self) -> Api:
        # This needs a thread, because reading the extras masks their secrets with a blocking call to the triggerer.
        return await asyncio.to_thread(self._api_from, await self.aget_connection(self.conn_id))

    @property
    def _watcher(self) -> ExportWatcher:
        """The watcher that all of a triggerer's jobs with this API share, so that a restart does not flood the API."""
        watchers = _WATCHERS.setdefault(asyncio.get_running_loop(), {})
        if (key := (type(self), self.conn_id, self.warehouse_conn_id, repr(self.overrides))) not in watchers:
            watchers[key] = ExportWatcher(self._read_api)
        return watchers[key]

    def _api_from(self, connection: Connection) -> Api:
        settings = ApiSettings.parse(connection.extra_dejson, self.overrides)
        url = base_url(connection.host, connection.port, connection.schema)
        return Api(
            url, settings, connection.login, connection.password, self.timezone, self._read_api_blocking, self._vault
        )

    def _read_api_blocking(self) -> Api:
        return self._api_from(self.get_connection(self.conn_id))

    def _vault(self) -> WarehouseVault:
        from bookshop_ingest import WarehouseVault

        return WarehouseVault(BookshopWarehouseHook(self.warehouse_conn_id).warehouse)

    @cached_property
    def _client(self) -> Client:
        return Client(self.api)

    @cached_property
    def client(self) -> Client:
        """The engine's client. It makes its requests through `get_conn`, which a subclass may override."""
        self._client.http = self.get_conn()
        return self._client

    @task_errors()
    def get_conn(self) -> httpx.Client:
        return self._client.http

    @task_errors()
    def fetch(self, endpoint: str, since: str | date | None = None) -> list[dict[str, Any]]:
        """Read the records of every page into a list. Numbers with a fraction are `Decimal`."""
        from bookshop_ingest import fetch

        return fetch(self.client, endpoint, parse_moment(since, "since"))

    @task_errors()
    def load_to_warehouse(
        self,
        rows: Iterable[Mapping[str, Any]],
        table: str,
        *,
        warehouse_conn_id: str | None = None,
        **options: Any,
    ) -> int:
        """Merge records into a table, and return how many were accepted."""
        from bookshop_ingest import load_records, open_run

        target = resolve_table(table, sql_folders())
        destination = BookshopWarehouseHook(warehouse_conn_id or self.warehouse_conn_id).destination(
            target, Options(**options)
        )
        with open_run(destination, Feed(self.conn_id, f"{self.conn_id}:records"), is_one_off=True) as run:
            load_records(run, rows)
        self.log.info("%s", run.report.receipt)
        return run.report.receipt.accepted

    @task_errors()
    def start_export(self, endpoint: str, since: str | date | None = None) -> str:
        return start_job(self.client, endpoint, parse_moment(since, "since"), None, key=str(uuid.uuid4()))

    async def async_export_status(self, job_id: str) -> str:
        """Return pending, ready, failed or cancelled, and set `export_reason` to the API's explanation."""
        with task_errors():
            job = await self._watcher.look_up(job_id)
        self.export_reason = job.reason
        return job.status.value

    async def async_cancel_export(self, job_id: str) -> None:
        with task_errors():
            await self._watcher.cancel(job_id)

    @task_errors()
    def wait_for_export(self, job_id: str, *, poll_interval: float = 30, timeout: float = 6 * 3600) -> None:
        wait_for_job(self.client, job_id, poll_interval=poll_interval, deadline=time.time() + timeout)

    @task_errors()
    def cancel_export(self, job_id: str) -> None:
        # This uses a new client, since the task's own refuses all requests once the task has been killed.
        client = Client(self.api)
        with client.http:
            cancel_job(client, job_id)

    @task_errors()
    def fetch_export(self, job_id: str) -> list[dict[str, Any]]:
        from bookshop_ingest import fetch_export

        return fetch_export(self.client, job_id)
