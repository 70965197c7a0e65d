"""Cancels the export jobs of tasks that ended with no chance to cancel them.

That happens when a task is killed on its last try, or is marked as failed or successful while it waits for a retry.
"""

from __future__ import annotations

import json
import logging
from datetime import UTC, datetime, timedelta

from airflow.sdk.exceptions import AirflowException
from sqlalchemy import and_, select

from bookshop import EXPORT_STATE_KEY, WAREHOUSE_CONN_ID, BookshopApiHook
from bookshop_ingest import JobStatus, Outage, Refusal, Ticket, cancel_job, look_up_job
from bookshop_plugins.airflow_internals import TaskInstance, TaskStateStore, create_session, state_store_key
from bookshop_plugins.error_text import error_line

log = logging.getLogger(__name__)
_LOOKBACK = timedelta(days=1)


class AbandonedExports:
    def __init__(self) -> None:
        self._handled_keys: set[str] = set()

    def cancel(self) -> None:
        """Cancel each job that is still pending although its task has ended within the last day."""
        same_task = [getattr(TaskInstance, name) == getattr(TaskStateStore, name) for name in state_store_key()]
        query = (
            select(TaskStateStore.value)
            .join(TaskInstance, and_(*same_task))
            .where(
                TaskStateStore.key == EXPORT_STATE_KEY,
                TaskInstance.state.in_(["success", "failed", "skipped", "upstream_failed", "removed"]),
                TaskInstance.updated_at > datetime.now(UTC) - _LOOKBACK,
            )
        )
        with create_session(scoped=False) as session:
            stored = [json.loads(value) for value in session.scalars(query)]
        # If the deployment has its own backend for task state, the table holds a reference to it and no ticket.
        tickets = [Ticket.from_json(each) for each in stored if isinstance(each, dict) and "key" in each]
        self._handled_keys &= {ticket.key for ticket in tickets}
        for ticket in tickets:
            if ticket.key not in self._handled_keys:
                self._cancel_if_pending(ticket)

    def _cancel_if_pending(self, ticket: Ticket) -> None:
        try:
            warehouse = ticket.warehouse_conn_id or WAREHOUSE_CONN_ID
            client = BookshopApiHook(ticket.conn_id, api=ticket.api, warehouse_conn_id=warehouse).client
            with client.http:
                job = look_up_job(client, ticket.job(client), attempts=2)
                if job.status is JobStatus.PENDING:
                    cancel_job(client, job.id)
        except Outage:
            return  # The next pass tries again.
        except (Refusal, AirflowException) as error:
            log.warning("The export of %s cannot be cancelled: %s", ticket.conn_id, error_line(error))
        self._handled_keys.add(ticket.key)
