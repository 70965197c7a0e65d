"""The sensor that waits for a partner's file."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from airflow.sdk import BaseSensorOperator, Context
from airflow.sdk.exceptions import AirflowFailException

from bookshop.constants import STORAGE_CONN_ID
from bookshop.errors import task_errors
from bookshop.triggers import BookshopFileTrigger, file_has_arrived


class BookshopFileSensor(BaseSensorOperator):
    """Wait in the triggerer until a file is there, in S3 or on an SFTP or FTP server.

    :param key: a shell pattern for the file's key or URL (templated)
    :param conn_id: a connection of type `bookshop_storage`, `aws`, `sftp` or `ftp`
    """

    template_fields: Sequence[str] = ("key",)

    def __init__(self, *, key: str, conn_id: str = STORAGE_CONN_ID, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.key = key
        self.conn_id = conn_id

    def execute(self, context: Context) -> None:
        with task_errors():
            if file_has_arrived(self.conn_id, self.key):
                return
        trigger = BookshopFileTrigger(self.conn_id, self.key, self.poke_interval)
        self.defer(trigger=trigger, method_name="execute_complete", timeout=timedelta(seconds=self.timeout))

    def execute_complete(self, context: Context, event: dict[str, Any]) -> None:
        if event["refusal"]:
            raise AirflowFailException(event["refusal"])
