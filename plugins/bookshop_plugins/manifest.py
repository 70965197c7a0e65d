"""Bookshop's two plugins."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from airflow.plugins_manager import AirflowPlugin

from bookshop_plugins import preload
from bookshop_plugins.audit import listener
from bookshop_plugins.calendar import BookshopTradingCalendar
from bookshop_plugins.links import BookshopConsoleLink, BookshopWarehouseLink
from bookshop_plugins.macros import bucket, days_since_release, fiscal_quarter, partition_path
from bookshop_plugins.notifiers import failures
from bookshop_plugins.urls import airflow_path


class BookshopPlugin(AirflowPlugin):
    name = "bookshop"
    macros = [bucket, days_since_release, fiscal_quarter, partition_path]
    timetables = [BookshopTradingCalendar]
    operator_extra_links = [BookshopWarehouseLink(), BookshopConsoleLink()]
    listeners = [failures, preload]
    external_views = [
        {
            "name": "Bookshop",
            "destination": "nav",
            "url_route": "bookshop",
            "href": airflow_path("bookshop/"),
        },
        {
            "name": "Bookshop",
            "destination": "task_instance",
            "url_route": "bookshop-loads",
            "href": airflow_path(
                "bookshop/task?dag_id={DAG_ID}&run_id={RUN_ID}&task_id={TASK_ID}&map_index={MAP_INDEX}"
            ),
        },
    ]

    # Lazy, because every process loads the plugins and only the API server needs FastAPI.
    @cached_property
    def fastapi_apps(self) -> list[dict[str, Any]]:  # type: ignore[override]
        from bookshop_plugins.page.app import create_app

        return [{"name": "Bookshop", "url_prefix": "/bookshop", "app": create_app()}]

    @cached_property
    def fastapi_root_middlewares(self) -> list[dict[str, Any]]:  # type: ignore[override]
        from bookshop_plugins.backfill_form import BackfillFormCheck

        return [{"name": "Bookshop backfill form", "middleware": BackfillFormCheck}]


class BookshopAuditPlugin(AirflowPlugin):
    name = "bookshop_audit"
    listeners = [listener]

    @cached_property
    def fastapi_apps(self) -> list[dict[str, Any]]:  # type: ignore[override]
        from bookshop_plugins.audit.service import create_app

        return [{"name": "Bookshop audit trail", "url_prefix": "/bookshop-audit", "app": create_app()}]
