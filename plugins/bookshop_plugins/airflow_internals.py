"""Every name of Airflow's that Bookshop uses and that is not part of its public interface.

Any release may move these, so check this file before raising the bound on Airflow. Each is imported when it is
first used: a worker has no use for the API server's, and a name that is gone then breaks only the part that needs it.
"""

from __future__ import annotations

import pkgutil
from typing import Any

_NAMES = {
    "Connection": "airflow.models.connection:Connection",
    "DagAccessEntity": "airflow.api_fastapi.auth.managers.models.resource_details:DagAccessEntity",
    "DagDetails": "airflow.api_fastapi.auth.managers.models.resource_details:DagDetails",
    "DagModel": "airflow.models.dag:DagModel",
    "DagRun": "airflow.models.dagrun:DagRun",
    "ParseImportError": "airflow.models.errors:ParseImportError",
    "Pool": "airflow.models.pool:Pool",
    "SerializedDag": "airflow.models.serialized_dag:SerializedDagModel",
    "TaskInstance": "airflow.models.taskinstance:TaskInstance",
    "TaskStateStore": "airflow.models.task_state_store:TaskStateStoreModel",
    "Variable": "airflow.models.variable:Variable",
    "XCom": "airflow.models.xcom:XComModel",
    "create_session": "airflow.utils.session:create_session",
    "get_auth_manager": "airflow.api_fastapi.app:get_auth_manager",
    "get_user": "airflow.api_fastapi.core_api.security:get_user",
    "redact": "airflow.sdk._shared.secrets_masker:redact",
    "upgradedb": "airflow.utils.db:upgradedb",
}


def __getattr__(name: str) -> Any:
    if name not in _NAMES:
        raise AttributeError(name)
    return pkgutil.resolve_name(_NAMES[name])


def has_import_error(dag: Any) -> Any:
    """The SQL for whether a DAG's file has an import error. The DAG's own flag for that outlives the file."""
    from sqlalchemy import exists

    error = __getattr__("ParseImportError")
    return exists().where(error.bundle_name == dag.bundle_name, error.filename == dag.relative_fileloc)


# The functions below hide the differences between the tables of Airflow 3.3 and 3.4.


def _keeps_each_try_as_a_row() -> bool:
    return hasattr(__getattr__("TaskInstance"), "working_set")


def past_tries() -> tuple[Any, Any]:
    """The model that holds the tries which were retried or cleared, and a query for their ids, as `try_id`."""
    from sqlalchemy import select

    if _keeps_each_try_as_a_row():
        task = __getattr__("TaskInstance")
        query = select(task.id.label("try_id")).where(task.working_set.is_(None))
        return task, query.execution_options(include_all_attempts=True)
    history = pkgutil.resolve_name("airflow.models.taskinstancehistory:TaskInstanceHistory")
    return history, select(history.task_instance_id.label("try_id"))


def id_of_ended_try(row: Any) -> Any:
    """The id of the try that has just ended, from its `TaskInstance` row.

    Before a retry, the scheduler of Airflow 3.3 has already given the row the next try's id. SQLAlchemy's history of
    the attribute still has the old one.
    """
    from sqlalchemy import inspect

    return next(iter(inspect(row).attrs.id.history.deleted), row.id)


def state_store_key() -> tuple[str, ...]:
    """The columns that join a task to its stored state."""
    place = ("region_id", "region_index") if _keeps_each_try_as_a_row() else ("map_index",)
    return "dag_id", "run_id", "task_id", *place
