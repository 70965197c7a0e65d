"""The sensor that waits for a partner's file."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from airflow.sdk import BaseOperator, BaseSensorOperator, Context
from airflow.sdk.exceptions import AirflowSensorTimeout

from bookshop.constants import STORAGE_CONN_ID
from bookshop.errors import task_errors
from bookshop.triggers import BookshopFileTrigger, file_has_arrived
from bookshop_ingest import Refusal


class BookshopFileSensor(BaseSensorOperator):
    """Wait in the triggerer until a file is there, in S3 or on an SFTP or FTP server.

    :param key: a shell pattern for the file's key or URL (templated)
    :param conn_id: a connection of type `bookshop_storage`, `aws`, `sftp` or `ftp`
    """

    template_fields: Sequence[str] = ("key",)
    ui_color = BaseOperator.ui_color  # A sensor's own pale green would look like a success in the graph.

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
            with task_errors():
                raise Refusal(*event["refusal"].splitlines())

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        """Say what was awaited if the wait has timed out, since Airflow's own error does not."""
        try:
            return super().resume_execution(next_method, next_kwargs, context)
        except AirflowSensorTimeout:
            problem = f"No file {self.key} came within {timedelta(seconds=self.timeout)}"
            with task_errors():
                raise Refusal(f"{problem}; ask its sender, and clear this task once it is there") from None
