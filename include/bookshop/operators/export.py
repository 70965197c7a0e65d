"""The load from an API's export job."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from airflow.sdk import Context, conf
from airflow.sdk.exceptions import TaskDeferralTimeout

from bookshop.constants import EXPORT_STATE_KEY
from bookshop.operators.api import BookshopApiToWarehouseOperator
from bookshop.operators.incremental import as_duration
from bookshop.triggers import BookshopExportTrigger
from bookshop_ingest import Ticket, abandon_job

if TYPE_CHECKING:
    from bookshop_ingest import ExportFeed


class BookshopExportToWarehouseOperator(BookshopApiToWarehouseOperator):
    """Start an export job, wait for it, and merge its result into a table.

    A retry takes up the same job. A clear, a manual failure, a kill or a timeout cancels it.

    It also takes the arguments of `BookshopApiToWarehouseOperator`, except `records`, and those that
    `BookshopIncrementalOperator` and `BookshopLoadOperator` explain.

    :param endpoint: what the job is to export, such as "orders" (templated)
    :param table: the table's name, or a `.sql` file that creates it, such as one in `dags/sql` (templated)
    :param deferrable: wait in the triggerer, not on a worker. The default is Airflow's `default_deferrable`.
    :param poll_interval: how long to wait between checks on the job, as a `timedelta` or in seconds
    :param export_timeout: how long the job may take over all the task's tries, as a `timedelta` or in seconds
    """

    def __init__(
        self,
        *,
        deferrable: bool = conf.getboolean("operators", "default_deferrable", fallback=False),
        poll_interval: timedelta | float = 30,
        export_timeout: timedelta | float = timedelta(hours=6),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if self.records:
            raise ValueError("An export has no use for records=; use BookshopApiToWarehouseOperator")
        self.deferrable = deferrable
        self.poll_interval = poll_interval
        self.export_timeout = export_timeout
        self._export: ExportFeed | None = None

    def execute(self, context: Context) -> int:
        with self._exporting(context) as export:
            ticket = self._start_or_resume_job(context, export)
            if self.deferrable:
                export.run.report.leave_open()
            else:
                export.wait(ticket, self._poll_seconds)
                export.load(ticket.span)
        if self.deferrable:
            self._defer(ticket)
        return export.run.report.receipt.accepted

    def execute_complete(self, context: Context, event: dict[str, Any], ticket: dict[str, Any] | None = None) -> int:
        with self._exporting(context, event["job_id"]) as export:
            export.load(export.resume(event, Ticket.from_json(ticket) if ticket else None))
        return export.run.report.receipt.accepted

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        try:
            return super().resume_execution(next_method, next_kwargs, context)
        except TaskDeferralTimeout:
            # A deferral that times out never reaches execute_complete, and Airflow cancels nothing.
            if stored := _stored_ticket(context):
                abandon_job(self.hook.api, stored.job_id)
            raise

    def on_kill(self) -> None:
        if self._export:
            abandon_job(self.hook.api, self._export.job_id)
        super().on_kill()

    @property
    def _poll_seconds(self) -> float:
        return as_duration(self.poll_interval, "poll_interval").total_seconds()

    def _details_for_links(self) -> dict[str, Any]:
        return super()._details_for_links() | {"job_id": self._export.job_id if self._export else None}

    @contextmanager
    def _exporting(self, context: Context, job_id: str | None = None) -> Iterator[ExportFeed]:
        from bookshop_ingest import ExportFeed

        with self._running(context) as run:
            self._export = ExportFeed(self._api_feed(run), job_id)
            if job_id:
                self._push_target_for_links(context)
            yield self._export

    def _start_or_resume_job(self, context: Context, export: ExportFeed) -> Ticket:
        from bookshop_ingest import ExportOrder

        store = (context or {}).get("task_state_store")

        def save(ticket: Ticket) -> None:
            if store is not None:
                store.set(EXPORT_STATE_KEY, ticket.to_json())

        order = ExportOrder(
            timeout=as_duration(self.export_timeout, "export_timeout"),
            conn_id=self.conn_id,
            api=dict(self.api or {}),
            warehouse_conn_id=self.warehouse_conn_id,
            # Clearing a task raises its max_tries and a retry does not, which tells the two apart.
            round=getattr((context or {}).get("ti"), "max_tries", None),
        )
        ticket = export.claim(order, _stored_ticket(context), save)
        self._push_target_for_links(context)  # The target now has the job's id, so the console's link can lead to it.
        return ticket

    def _defer(self, ticket: Ticket) -> None:
        deadline = ticket.deadline
        if self.execution_timeout:  # Airflow does not enforce it on a deferred task.
            deadline = min(deadline, time.time() + self.execution_timeout.total_seconds())
        self.defer(
            trigger=BookshopExportTrigger(
                self.conn_id,
                str(ticket.job_id),
                self._poll_seconds,
                deadline=deadline,
                api=self.api,
                warehouse_conn_id=self.warehouse_conn_id,
            ),
            method_name="execute_complete",
            kwargs={"ticket": ticket.to_json()},
            # The trigger reports the deadline itself, with the API's reason. This timeout is in case it never runs.
            timeout=timedelta(seconds=max(deadline - time.time(), 0) + 120),
        )


def _stored_ticket(context: Context | None) -> Ticket | None:
    store = (context or {}).get("task_state_store")
    stored = None if store is None else store.get(EXPORT_STATE_KEY)
    return Ticket.from_json(stored) if isinstance(stored, dict) else None
