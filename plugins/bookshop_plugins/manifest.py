"""Bookshop's two plugins."""

from __future__ import annotations

import logging
import pkgutil
from collections.abc import Callable
from functools import cached_property
from typing import Any

from airflow.plugins_manager import AirflowPlugin

log = logging.getLogger(__name__)


def _import_parts(*names: str, prepare: Callable[[Any], Any] = lambda part: part) -> list[Any]:
    """Import parts of a plugin by their `module:name`, and log and leave out any that fails.

    A fault in one part must not stop the API server, nor cost a DAG its timetable.
    """
    parts = []
    for name in names:
        try:
            parts.append(prepare(pkgutil.resolve_name(f"bookshop_plugins.{name}")))
        except Exception:
            log.exception("Bookshop's %s could not be loaded, and is left out", name)
    return parts


class BookshopPlugin(AirflowPlugin):
    name = "bookshop"
    macros = _import_parts(
        "macros:bucket", "macros:days_since_release", "macros:fiscal_quarter", "macros:partition_path"
    )
    timetables = _import_parts("calendar:BookshopTradingCalendar")
    operator_extra_links = _import_parts(
        "links:BookshopWarehouseLink", "links:BookshopConsoleLink", prepare=lambda link: link()
    )
    listeners = _import_parts("failure_listener:", "log_endings:")
    external_views = _import_parts("urls:sidebar_view", "urls:task_view", prepare=lambda view: view())

    # These are lazy, because every process loads the plugins and only the API server needs FastAPI.
    @cached_property
    def fastapi_apps(self) -> list[dict[str, Any]]:  # type: ignore[override]
        apps = _import_parts("page.app:create_app", prepare=lambda create: create())
        return [{"name": "Bookshop", "url_prefix": "/bookshop", "app": app} for app in apps]

    @cached_property
    def fastapi_root_middlewares(self) -> list[dict[str, Any]]:  # type: ignore[override]
        checks = _import_parts("backfill_form:BackfillFormCheck")
        return [{"name": "Bookshop backfill form", "middleware": check} for check in checks]


class BookshopAuditPlugin(AirflowPlugin):
    name = "bookshop_audit"
    listeners = _import_parts("audit.listener:")

    @cached_property
    def fastapi_apps(self) -> list[dict[str, Any]]:  # type: ignore[override]
        apps = _import_parts("audit.service:create_app", prepare=lambda create: create())
        return [{"name": "Bookshop audit trail", "url_prefix": "/bookshop-audit", "app": app} for app in apps]
