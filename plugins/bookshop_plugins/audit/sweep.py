"""Reads Airflow's own tables for the outcomes that fired no hook, or whose events were lost. It writes nothing."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import Select, func, or_, select, tuple_

from bookshop_plugins.airflow_internals import DagRun, TaskInstance, create_session, past_tries
from bookshop_plugins.audit.events import Event, run_event, task_event

# This must be shorter than `store.KEPT`, or an event that was delivered and pruned would be found and sent again.
LOOKBACK = timedelta(days=7)
# A row may commit a while after the time that it bears, and machines' clocks differ.
_MARGIN = timedelta(minutes=2)
_OUTCOMES = ("success", "failed", "skipped", "upstream_failed")
_TASK_COLUMNS = [
    "dag_id",
    "run_id",
    "task_id",
    "map_index",
    "try_number",
    "max_tries",
    "state",
    "operator",
    "start_date",
    "end_date",
]
_RUNS_PER_QUERY = 200


def find_outcomes(since: datetime | None, *, thorough: bool) -> Iterator[list[Event]]:
    """The events for the tasks and runs that have ended since a time, in batches.

    Airflow has no index on when a task changed, so the usual sweep looks only in the runs that are open or have
    changed. A thorough one scans all tasks, and so also finds a task whose state was set by hand in a finished run.
    """
    horizon = datetime.now(UTC) - LOOKBACK
    since = max(since - _MARGIN, horizon) if since else horizon
    with create_session(scoped=False) as session:
        runs = session.execute(
            select(
                DagRun.id,
                DagRun.dag_id,
                DagRun.run_id,
                DagRun.state.label("state"),
                DagRun.clear_number,
                DagRun.start_date,
                DagRun.end_date,
            ).where(or_(DagRun.state.in_(["queued", "running"]), DagRun.updated_at >= since))
        ).all()
        tries = _select_ended_tries(TaskInstance, select(TaskInstance.id.label("try_id"))).where(
            TaskInstance.updated_at >= since
        )
        # A past try keeps the times that it had before it was retried or cleared, so filtering by `since` would
        # miss it.
        past, past_ids = past_tries()
        earlier = _select_ended_tries(past, past_ids).where(
            or_(past.updated_at >= horizon, past.end_date >= horizon),
            # Airflow records a try that was cleared before it began as failed, with the times of the try before it.
            # That is no outcome, so it is left out.
            or_(past.state != "failed", past.start_date >= func.coalesce(past.scheduled_dttm, past.start_date)),
        )
        queries = [(tries, False)] if thorough else []
        for start in range(0, len(runs), _RUNS_PER_QUERY):
            keys = [(run.dag_id, run.run_id) for run in runs[start : start + _RUNS_PER_QUERY]]
            queries.append((earlier.where(tuple_(past.dag_id, past.run_id).in_(keys)), True))
            if not thorough:
                queries.append((tries.where(tuple_(TaskInstance.dag_id, TaskInstance.run_id).in_(keys)), False))
        for query, is_past in queries:
            for rows in session.execute(query.execution_options(yield_per=2_000)).partitions():
                yield [_task_event(row, is_past) for row in rows]
        yield [run_event(str(run.state), run) for run in runs if run.state in _OUTCOMES]


def _select_ended_tries(table: Any, ids: Select[Any]) -> Select[Any]:
    columns = (getattr(table, name).label(name) for name in _TASK_COLUMNS)
    return ids.add_columns(*columns).where(table.state.in_(_OUTCOMES))


def _task_event(row: Any, is_past: bool) -> Event:
    will_retry = is_past and row.state == "failed" and row.try_number <= row.max_tries
    return task_event(str(row.state), row, try_id=row.try_id, operator=row.operator, will_retry=will_retry)
