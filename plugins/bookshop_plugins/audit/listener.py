"""Turns each of Airflow's hooks into an event. It never raises, and never waits on the network.

Arguments have no defaults: pluggy would pass the default in place of the value.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from airflow.listeners import hookimpl

from bookshop_plugins.airflow_internals import id_of_ended_try
from bookshop_plugins.audit import handoff
from bookshop_plugins.audit.events import event, run_event, task_event
from bookshop_plugins.error_text import error_line

log = logging.getLogger(__name__)
_import_errors: dict[str, str] = {}


@contextmanager
def _contained() -> Iterator[None]:
    try:
        yield
    except Exception:  # A listener that raises silences the others. The sweep will find the outcome.
        log.exception("An audit event was not recorded")


@hookimpl
def on_starting(component: Any) -> None:
    with _contained():
        handoff.current()


@hookimpl
def before_stopping(component: Any) -> None:
    with _contained():
        handoff.current().flush()


@hookimpl
def on_task_instance_running(previous_state: Any, task_instance: Any) -> None:
    _task("running", task_instance)


@hookimpl
def on_task_instance_success(previous_state: Any, task_instance: Any) -> None:
    _task("success", task_instance)


@hookimpl
def on_task_instance_failed(previous_state: Any, task_instance: Any, error: Any) -> None:
    _task("failed", task_instance, error)


@hookimpl
def on_task_instance_skipped(previous_state: Any, task_instance: Any) -> None:
    _task("skipped", task_instance)


@hookimpl
def on_dag_run_running(dag_run: Any, msg: str) -> None:
    _run("running", dag_run)


@hookimpl
def on_dag_run_success(dag_run: Any, msg: str) -> None:
    _run("success", dag_run)


@hookimpl
def on_dag_run_failed(dag_run: Any, msg: str) -> None:
    _run("failed", dag_run)


@hookimpl
def on_asset_created(asset: Any) -> None:
    _asset("asset_created", asset)


@hookimpl
def on_asset_changed(asset: Any) -> None:
    _asset("asset_changed", asset)


@hookimpl
def on_asset_event_emitted(asset_event: Any) -> None:
    with _contained():
        source = {name: getattr(asset_event, f"source_{name}") for name in ("dag_id", "run_id", "task_id", "map_index")}
        _asset("asset_updated", asset_event.asset, **source)


@hookimpl
def on_asset_alias_created(asset_alias: Any) -> None:
    with _contained():
        handoff.current().submit(event("asset_alias_created", None, name=asset_alias.name))


@hookimpl
def on_new_dag_import_error(filename: str, stacktrace: str) -> None:
    _import_error(filename, stacktrace, is_new=True)


@hookimpl
def on_existing_dag_import_error(filename: str, stacktrace: str) -> None:
    _import_error(filename, stacktrace, is_new=False)


def _task(state: str, instance: Any, error: Any = None) -> None:
    with _contained():
        try_id, will_retry = instance.id, instance.state == "up_for_retry"
        if hasattr(instance, "_sa_instance_state"):  # A row: this is the scheduler or the API server.
            operator, try_id = instance.operator, id_of_ended_try(instance)
        else:
            operator = instance.task.task_type
        handoff.current().submit(
            task_event(state, instance, try_id=try_id, operator=operator, will_retry=will_retry, error=error)
        )


def _run(state: str, run: Any) -> None:
    with _contained():
        handoff.current().submit(run_event(state, run))


def _asset(name: str, asset: Any, **source: Any) -> None:
    with _contained():
        handoff.current().submit(event(name, None, name=asset.name, uri=error_line(asset.uri), **source))


def _import_error(filename: str, stacktrace: str, *, is_new: bool) -> None:
    """Airflow repeats an error at each parse, so only a change is an event."""
    with _contained():
        # A traceback's first line says nothing. The error's own is the first that is not indented.
        lines = stacktrace.rpartition('\n  File "')[2].splitlines()
        cause = next((line for line in lines[1:] if line and not line[0].isspace()), stacktrace)
        if is_new or _import_errors.get(filename) != cause:
            # After a restart, an error in an unchanged file is the one that was reported before.
            is_first = filename not in _import_errors and os.path.exists(filename)
            identity = (filename, cause, os.path.getmtime(filename)) if is_first else None
            _import_errors[filename] = cause
            handoff.current().submit(event("dag_import_error", identity, file=filename, error=error_line(cause)))
