"""Notes in a ledger which feeds' tasks are gone from their DAGs, so that the page and `status` both know."""

from __future__ import annotations

from functools import cache
from typing import Any

from airflow.sdk.exceptions import AirflowNotFoundException
from sqlalchemy import func, select

from bookshop import WAREHOUSE_CONN_ID, BookshopWarehouseHook
from bookshop_ingest import Connection, Task
from bookshop_ingest.inspection import last_tasks, migrations, note_gone_tasks, stored_version
from bookshop_plugins import airflow_internals as internals

# For each warehouse's connection id, the state of the DAGs when its ledger was last updated.
_dags_at_last_update: dict[str, list[Any]] = {}


def update_ledger(connection: Connection, conn_id: str) -> None:
    """Note which feeds have lost their tasks, unless no DAG has changed since that was last done."""
    if _dags_at_last_update.get(conn_id) != (dags := _state_of_dags()):
        note_gone_tasks(connection, _which_are_gone(last_tasks(connection)))
        _dags_at_last_update[conn_id] = dags


def update_default_ledger() -> None:
    """Update the default warehouse's ledger, connecting to it only if a DAG has changed."""
    if _dags_at_last_update.get(WAREHOUSE_CONN_ID) == (dags := _state_of_dags()):
        return
    try:
        warehouse = BookshopWarehouseHook().warehouse
    except AirflowNotFoundException:
        return
    with warehouse.connect() as connection:
        # A ledger of another version is left alone, since an older Bookshop may still be using it.
        if stored_version(connection) == len(migrations()):
            update_ledger(connection, WAREHOUSE_CONN_ID)
    _dags_at_last_update[WAREHOUSE_CONN_ID] = dags


def _state_of_dags() -> list[Any]:
    """A summary of all DAGs that changes whenever a task may have been added or removed."""
    dag = internals.DagModel
    last_change = select(func.max(internals.SerializedDag.last_updated)).scalar_subquery()
    query = select(dag.dag_id, dag.is_stale, internals.has_import_error(dag), last_change).order_by(dag.dag_id)
    with internals.create_session(scoped=False) as session:
        return list(session.execute(query))


def _which_are_gone(tasks: dict[int, Task]) -> dict[int, bool]:
    """For each feed run's id, whether its task is gone from its DAG.

    Only tasks that this Airflow has run are judged, since another Airflow may share the warehouse.
    """
    with internals.create_session(scoped=False) as session:

        @cache
        def task_ids(dag_id: str) -> list[str] | None:
            """The DAG's task ids, or None if they cannot be known, as when its file has an import error."""
            dag = session.get(internals.DagModel, dag_id)
            if not dag or session.scalar(select(internals.has_import_error(dag))):
                return None
            stored = None if dag.is_stale else internals.SerializedDag.get(dag_id, session=session)
            return stored.dag.task_ids if stored else []

        def has_run_here(task: Task) -> bool:
            own = select(internals.TaskInstance.id).filter_by(
                dag_id=task.dag_id, run_id=task.run_id, task_id=task.task_id
            )
            return session.scalar(own.limit(1)) is not None

        return {
            feed_run_id: task.task_id not in known
            for feed_run_id, task in tasks.items()
            if (known := task_ids(task.dag_id)) is not None and has_run_here(task)
        }
