"""What Airflow's own database knows of a task. Only the API server can ask it."""

from __future__ import annotations

from datetime import datetime
from typing import Any

from bookshop import TARGET_XCOM
from bookshop_plugins import airflow_internals as internals


def announced_target(dag_id: str, run_id: str, task_id: str, map_index: int) -> dict[str, str]:
    """The table, connections and endpoint that a task pushed to XCom when it started, with templates filled in."""
    from sqlalchemy.exc import SQLAlchemyError

    xcom = internals.XCom
    query = xcom.get_many(run_id=run_id, key=TARGET_XCOM, dag_ids=dag_id, task_ids=task_id, map_indexes=map_index)
    try:
        with internals.create_session(scoped=False) as session:
            row = session.execute(query.with_only_columns(query.selected_columns.value)).first()
    except SQLAlchemyError:  # A unit test has no database.
        return {}
    value = xcom.deserialize_value(row) if row else None
    return value if isinstance(value, dict) else {}


def failed_or_blocked_tasks(dag_ids: set[str], since: datetime) -> list[Any]:
    """The tasks of these DAGs that have failed or been blocked since a time, and still are, the oldest first."""
    from sqlalchemy import select

    task = internals.TaskInstance
    query = (
        select(task.dag_id, task.run_id, task.task_id, task.map_index, task.try_number, task.state, task.end_date)
        .where(task.dag_id.in_(dag_ids), task.state.in_(["failed", "upstream_failed"]), task.end_date >= since)
        .order_by(task.end_date)
    )
    with internals.create_session(scoped=False) as session:
        return list(session.execute(query))
