"""Tells a ledger which of its feeds have lost their tasks, so that the page and `status` both know."""

from __future__ import annotations

from functools import cache
from typing import Any

from airflow.sdk.exceptions import AirflowNotFoundException
from sqlalchemy import exists, func, select

from bookshop import WAREHOUSE_CONN_ID, BookshopWarehouseHook
from bookshop_ingest.ledger import retirement, schema
from bookshop_ingest.ledger.entries import Task
from bookshop_ingest.postgres.connection import Connection
from bookshop_plugins import airflow_internals as internals

# By a warehouse's connection, how the DAGs stood when its ledger was last told.
_told: dict[str, list[Any]] = {}


def tell(connection: Connection, conn_id: str) -> None:
    if _told.get(conn_id) != (dags := _state_of_dags()):
        retirement.note(connection, _which_are_gone(retirement.last_tasks(connection)))
        _told[conn_id] = dags


def tell_default_warehouse() -> None:
    """It connects only when a DAG has changed."""
    if _told.get(WAREHOUSE_CONN_ID) == (dags := _state_of_dags()):
        return
    try:
        warehouse = BookshopWarehouseHook().warehouse
    except AirflowNotFoundException:
        return
    with warehouse.connect() as connection:
        # To start an API server is no reason to migrate a ledger that an older Bookshop may still use.
        if schema.stored_version(connection) == len(schema.migrations()):
            tell(connection, WAREHOUSE_CONN_ID)
    _told[WAREHOUSE_CONN_ID] = dags


def _state_of_dags() -> list[Any]:
    """This changes whenever a task may have come or gone."""
    dag = internals.DagModel
    last_change = select(func.max(internals.SerializedDag.last_updated)).scalar_subquery()
    query = select(dag.dag_id, dag.is_stale, _is_broken(dag), last_change).order_by(dag.dag_id)
    with internals.create_session(scoped=False) as session:
        return list(session.execute(query))


def _is_broken(dag: Any) -> Any:
    """Whether a DAG's file has an import error. The DAG's own flag for that outlives the file."""
    error = internals.ParseImportError
    return exists().where(error.bundle_name == dag.bundle_name, error.filename == dag.relative_fileloc)


def _which_are_gone(tasks: dict[int, Task]) -> dict[int, bool]:
    """Only tasks that this Airflow has run are judged, since another may share the warehouse."""
    with internals.create_session(scoped=False) as session:

        @cache
        def task_ids(dag_id: str) -> list[str] | None:
            """None if they cannot be known, as when a mistake in a file keeps its DAG from being read."""
            dag = session.get(internals.DagModel, dag_id)
            if not dag or session.scalar(select(_is_broken(dag))):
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
