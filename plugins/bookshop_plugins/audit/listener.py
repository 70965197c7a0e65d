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
# The error that this process last reported for each DAG file.
_import_errors: dict[str, str] = {}


@contextmanager
def _logging_errors() -> Iterator[None]:
    try:
        yield
    except Exception:
        # If a listener raises, Airflow calls no further listeners. The sweep will find the outcome later.
        log.exception("An audit event was not recorded")


@hookimpl
def on_starting(component: Any) -> None:
    with _logging_errors():
        handoff.current()


@hookimpl
def before_stopping(component: Any) -> None:
    with _logging_errors():
        handoff.current().flush()


@hookimpl
def on_task_instance_running(previous_state: Any, task_instance: Any) -> None:
    _submit_task_event("running", task_instance)


@hookimpl
def on_task_instance_success(previous_state: Any, task_instance: Any) -> None:
    _submit_task_event("success", task_instance)


@hookimpl
def on_task_instance_failed(previous_state: Any, task_instance: Any, error: Any) -> None:
    _submit_task_event("failed", task_instance, error)


@hookimpl
def on_task_instance_skipped(previous_state: Any, task_instance: Any) -> None:
    _submit_task_event("skipped", task_instance)


@hookimpl
def on_dag_run_running(dag_run: Any, msg: str) -> None:
    _submit_run_event("running", dag_run)


@hookimpl
def on_dag_run_success(dag_run: Any, msg: str) -> None:
    _submit_run_event("success", dag_run)


@hookimpl
def on_dag_run_failed(dag_run: Any, msg: str) -> None:
    _submit_run_event("failed", dag_run)


@hookimpl
def on_asset_created(asset: Any) -> None:
    _submit_asset_event("asset_created", asset)


@hookimpl
def on_asset_changed(asset: Any) -> None:
    _submit_asset_event("asset_changed", asset)


@hookimpl
def on_asset_event_emitted(asset_event: Any) -> None:
    with _logging_errors():
        source = {name: getattr(asset_event, f"source_{name}") for name in ("dag_id", "run_id", "task_id", "map_index")}
        _submit_asset_event("asset_updated", asset_event.asset, **source)


@hookimpl
def on_asset_alias_created(asset_alias: Any) -> None:
    with _logging_errors():
        handoff.current().submit(event("asset_alias_created", None, name=asset_alias.name))


@hookimpl
def on_new_dag_import_error(filename: str, stacktrace: str) -> None:
    _submit_import_error(filename, stacktrace, is_new=True)


@hookimpl
def on_existing_dag_import_error(filename: str, stacktrace: str) -> None:
    _submit_import_error(filename, stacktrace, is_new=False)


def _submit_task_event(state: str, instance: Any, error: Any = None) -> None:
    with _logging_errors():
        try_id, will_retry = instance.id, instance.state == "up_for_retry"
        # The scheduler and the API server pass a SQLAlchemy row, while a worker passes the running task.
        if hasattr(instance, "_sa_instance_state"):
            operator, try_id = instance.operator, id_of_ended_try(instance)
        else:
            operator = instance.task.task_type
        handoff.current().submit(
            task_event(state, instance, try_id=try_id, operator=operator, will_retry=will_retry, error=error)
        )


def _submit_run_event(state: str, run: Any) -> None:
    with _logging_errors():
        handoff.current().submit(run_event(state, run))


def _submit_asset_event(name: str, asset: Any, **source: Any) -> None:
    with _logging_errors():
        handoff.current().submit(event(name, None, name=asset.name, uri=error_line(asset.uri), **source))


def _submit_import_error(filename: str, stacktrace: str, *, is_new: bool) -> None:
    """Report a DAG file's error if it is new or has changed. Airflow repeats the same error at each parse."""
    with _logging_errors():
        # The error's message is the first line that is not indented after the traceback's last frame.
        lines = stacktrace.rpartition('\n  File "')[2].splitlines()
        cause = next((line for line in lines[1:] if line and not line[0].isspace()), stacktrace)
        if is_new or _import_errors.get(filename) != cause:
            # A restart forgets what was reported. So a process's first report on a file gets an id that depends on
            # the file's time, and an unchanged file's error is not stored twice.
            is_first = filename not in _import_errors and os.path.exists(filename)
            identity = (filename, cause, os.path.getmtime(filename)) if is_first else None
            _import_errors[filename] = cause
            handoff.current().submit(event("dag_import_error", identity, file=filename, error=error_line(cause)))
