"""What Airflow's own database knows of a task. Only the API server can ask it."""

from __future__ import annotations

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
