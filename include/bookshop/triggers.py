"""What waits in the triggerer: for a file, or for an export job."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Mapping
from typing import Any

from airflow.sdk.exceptions import AirflowException, AirflowFailException
from airflow.triggers.base import BaseTrigger, TriggerEvent

from bookshop.constants import WAREHOUSE_CONN_ID
from bookshop.hooks.api import BookshopApiHook
from bookshop.hooks.storage import BookshopStorageHook
from bookshop_ingest import Outage, Refusal, poll_until_ended


def file_has_arrived(conn_id: str, key: str) -> bool:
    """Whether a file matches the key. An outage counts as no file, so that the wait goes on."""
    hook = BookshopStorageHook(conn_id)
    try:
        return hook.has_file(key)
    except Outage as outage:
        hook.log.warning("%s", outage)
        return False


class BookshopFileTrigger(BaseTrigger):
    """Fires when a file is there, or when the store refuses the request to look for it.

    :param conn_id: the store's connection
    :param key: a shell pattern for the file's key or URL
    :param poke_interval: the seconds between checks for the file
    """

    def __init__(self, conn_id: str, key: str, poke_interval: float) -> None:
        super().__init__()
        self.conn_id = conn_id
        self.key = key
        self.poke_interval = poke_interval

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return "bookshop.BookshopFileTrigger", {
            "conn_id": self.conn_id,
            "key": self.key,
            "poke_interval": self.poke_interval,
        }

    async def run(self) -> AsyncIterator[TriggerEvent]:
        try:
            while not await asyncio.to_thread(file_has_arrived, self.conn_id, self.key):
                await asyncio.sleep(self.poke_interval)
        except Refusal as refusal:
            yield TriggerEvent({"refusal": str(refusal)})
        else:
            yield TriggerEvent({"refusal": None})


class BookshopExportTrigger(BaseTrigger):
    """Fires when an export job has ended, or at the deadline.

    :param conn_id: the API's connection
    :param job_id: the id that the API gave the job
    :param poll_interval: the seconds between checks on the job
    :param deadline: when to stop waiting, in seconds since 1970, so that it holds after a restart. None is no limit.
    :param api: settings that override the connection's extras
    :param warehouse_conn_id: the warehouse in which a refresh token that rotates is kept
    """

    def __init__(
        self,
        conn_id: str,
        job_id: str,
        poll_interval: float = 30,
        *,
        deadline: float | None = None,
        api: Mapping[str, Any] | None = None,
        warehouse_conn_id: str = WAREHOUSE_CONN_ID,
    ) -> None:
        super().__init__()
        self.conn_id = conn_id
        self.job_id = job_id
        self.poll_interval = poll_interval
        self.deadline = deadline
        self.api = api
        self._hook = BookshopApiHook(conn_id, api=api, warehouse_conn_id=warehouse_conn_id)

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {"conn_id": self.conn_id, "job_id": self.job_id, "poll_interval": self.poll_interval}
        optional: dict[str, Any] = {
            name: value for name, value in (("deadline", self.deadline), ("api", self.api)) if value
        }
        if self._hook.warehouse_conn_id != WAREHOUSE_CONN_ID:
            optional["warehouse_conn_id"] = self._hook.warehouse_conn_id
        return "bookshop.BookshopExportTrigger", arguments | optional

    async def run(self) -> AsyncIterator[TriggerEvent]:
        status, reason = await poll_until_ended(self._poll, self.poll_interval, self.deadline)
        yield TriggerEvent({"job_id": self.job_id, "status": status, "reason": reason})

    async def on_kill(self) -> None:
        await self._hook.async_cancel_export(self.job_id)

    async def _poll(self) -> tuple[str, str]:
        """Get the job's status and reason through the hook's public method, since a subclass may override that."""
        try:
            return await self._hook.async_export_status(self.job_id), self._hook.export_reason
        except AirflowException as error:
            raise (Refusal if isinstance(error, AirflowFailException) else Outage)(*str(error).splitlines()) from None
