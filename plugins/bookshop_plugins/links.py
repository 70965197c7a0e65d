"""Buttons on a task. They are worked out in the API server, so they need no finished task."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import quote, unquote, urlsplit

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.sdk import BaseOperatorLink, conf
from airflow.sdk.exceptions import AirflowNotFoundException

import bookshop
from bookshop_ingest import Refusal, spellings
from bookshop_plugins import task_records
from bookshop_plugins.task_arguments import declared_table, literal_argument
from bookshop_plugins.urls import airflow_path, framed, view_path

if TYPE_CHECKING:
    from airflow.sdk.types import TaskInstanceKey

_API_LOADS = [bookshop.BookshopApiToWarehouseOperator, bookshop.BookshopExportToWarehouseOperator]


class BookshopWarehouseLink(BaseOperatorLink):
    """Opens the task's table: on the Bookshop page, or at the setting `[bookshop] warehouse_url`."""

    name = "View in warehouse"
    operators: ClassVar[list[Any]] = [
        *_API_LOADS,
        bookshop.BookshopFilesToWarehouseOperator,
        bookshop.BookshopMirrorOperator,
        bookshop.BookshopSqlToWarehouseOperator,
        bookshop.BookshopWarehouseToS3Operator,
        bookshop.HasRowsOperator,
        bookshop.CountRowsOperator,
        SQLExecuteQueryOperator,
    ]

    def get_link(self, operator: Any, *, ti_key: TaskInstanceKey) -> str:
        target = _announced_target(ti_key)
        if getattr(operator, "task_type", None) == bookshop.BookshopMirrorOperator.__name__:
            # A mirror has many tables, which the page's view of its task lists.
            task = {name: getattr(ti_key, name) for name in ("dag_id", "run_id", "task_id", "map_index")}
            return airflow_path(framed(view_path("task", **task)))
        if not (table := target.get("table") or _declared_table(operator)):
            return ""
        if pattern := conf.get("bookshop", "warehouse_url", fallback=""):
            try:
                *schema, name = spellings(table)[-1]
            except Refusal:
                return ""
            values = {"{schema}": schema[0] if schema else "public", "{table}": name}
            for placeholder, value in values.items():
                pattern = pattern.replace(placeholder, quote(value, safe=""))
            return str(pattern)
        is_sql = getattr(operator, "task_type", None) == SQLExecuteQueryOperator.__name__
        conn_id = target.get("warehouse_conn_id") or literal_argument(
            operator, "conn_id" if is_sql else "warehouse_conn_id"
        )
        return airflow_path(framed(view_path("table", conn_id or bookshop.WAREHOUSE_CONN_ID, name=table)))


class BookshopConsoleLink(BaseOperatorLink):
    """Opens the endpoint, or the task's own export job, in the shop's console."""

    name = "Bookshop console"
    operators: ClassVar[list[Any]] = _API_LOADS

    def get_link(self, operator: Any, *, ti_key: TaskInstanceKey) -> str:
        target = _announced_target(ti_key)
        conn_id = target.get("api_conn_id") or literal_argument(operator, "conn_id") or bookshop.API_CONN_ID
        try:
            extras = bookshop.BookshopApiHook.get_connection(conn_id).extra_dejson
        except AirflowNotFoundException:
            return ""
        console = urlsplit(target.get("console_url") or extras.get("console_url") or "")
        if console.scheme not in ("http", "https"):
            return ""
        # The URL's login and query are left out, since either may hold a secret.
        base = f"{console.scheme}://{console.netloc.rpartition('@')[2]}{console.path.rstrip('/')}"
        if job_id := target.get("job_id"):
            return f"{base}/exports/{quote(job_id, safe='')}"
        endpoint = (target.get("endpoint") or literal_argument(operator, "endpoint") or "").partition("?")[0].strip("/")
        return f"{base}/endpoints/{quote(unquote(endpoint))}" if endpoint else base


def _announced_target(ti_key: TaskInstanceKey) -> dict[str, str]:
    return task_records.announced_target(ti_key.dag_id, ti_key.run_id, ti_key.task_id, ti_key.map_index)


def _declared_table(operator: Any) -> str | None:
    """The table that the DAG names for a task, or None if that cannot be known before the task runs."""
    if getattr(operator, "task_type", None) == SQLExecuteQueryOperator.__name__:
        table = operator.params["table"] if "table" in operator.params else None  # noqa: SIM401
        return table if isinstance(table, str) else None
    return declared_table(operator)
