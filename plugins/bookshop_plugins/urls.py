"""Addresses in Airflow's UI."""

from __future__ import annotations

from urllib.parse import quote, urlencode, urlsplit

from airflow.sdk import conf

from bookshop import WAREHOUSE_CONN_ID

_TAB_ROUTE = "bookshop-loads"


def _base_url() -> str:
    return str(conf.get("api", "base_url", fallback="") or "http://localhost:8080").rstrip("/")


def airflow_path(path: str) -> str:
    """A path from the server's root, for links within the UI, which may be served under a prefix."""
    return f"{urlsplit(_base_url()).path}/{path}"


def airflow_url(path: str) -> str:
    """A whole URL, for links from outside the UI."""
    return f"{_base_url()}/{path}"


def dag_path(dag_id: str) -> str:
    return f"dags/{quote(dag_id, safe='')}"


def run_path(dag_id: str, run_id: str) -> str:
    return f"{dag_path(dag_id)}/runs/{quote(run_id, safe='')}"


def task_path(dag_id: str, run_id: str, task_id: str, map_index: int | None = -1) -> str:
    mapped = f"/mapped/{map_index}" if isinstance(map_index, int) and map_index >= 0 else ""
    return f"{run_path(dag_id, run_id)}/tasks/{quote(task_id, safe='')}{mapped}"


def tab_path(dag_id: str, run_id: str, task_id: str, map_index: int | None = -1) -> str:
    """The path of a task's Bookshop tab."""
    return f"{task_path(dag_id, run_id, task_id, map_index)}/plugin/{_TAB_ROUTE}"


def view_path(view: str, warehouse: str = WAREHOUSE_CONN_ID, **query: object) -> str:
    """The path of one view of the Bookshop page, without Airflow's navigation around it."""
    query["warehouse"] = None if warehouse == WAREHOUSE_CONN_ID else warehouse
    given = {name: value for name, value in query.items() if value is not None and value != ""}
    return f"bookshop/{view}" + (f"?{urlencode(given, doseq=True, quote_via=quote)}" if given else "")


def framed(path: str) -> str:
    """The path that shows a view of the Bookshop page inside Airflow's navigation."""
    return f"plugin/bookshop{airflow_path(path)}"


def sign_in_path(address: str) -> str:
    """Airflow's login, which then leads back to this address of the Bookshop page."""
    return airflow_path(f"api/v2/auth/login?{urlencode({'next': airflow_url(f'plugin/bookshop{address}')})}")


def sidebar_view() -> dict[str, str]:
    return {"name": "Bookshop", "destination": "nav", "url_route": "bookshop", "href": airflow_path("bookshop/")}


def task_view() -> dict[str, str]:
    """The tab of each task. Airflow's UI fills in the names in braces."""
    href = airflow_path("bookshop/task?dag_id={DAG_ID}&run_id={RUN_ID}&task_id={TASK_ID}&map_index={MAP_INDEX}")
    return {"name": "Bookshop", "destination": "task_instance", "url_route": _TAB_ROUTE, "href": href}
