"""Reading and writing a task's context, which is empty when a load runs outside Airflow."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import fields
from typing import Any

from airflow.sdk import Context, get_current_context

from bookshop_ingest import Task


def current_context() -> Context:
    """The running task's context, which is empty outside a task."""
    with suppress(RuntimeError):
        return get_current_context()
    return {}


def triggering_user(context: Context | None = None) -> str | None:
    """The user who triggered a run, or None if no person did. The default context is that of the running task."""
    return getattr((context or current_context()).get("dag_run"), "triggering_user_name", None)


def ledger_task(context: Context | None = None) -> Task:
    """The task to name in the ledger. The default context is that of the running task."""
    instance = (context or current_context()).get("ti")
    known = {each.name: getattr(instance, each.name, None) for each in fields(Task)}
    task: dict[str, Any] = {name: value for name, value in known.items() if isinstance(value, str | int)}
    return Task(**task)


def push_xcom(context: Context | None, key: str, value: Any) -> None:
    if instance := (context or {}).get("ti"):
        instance.xcom_push(key=key, value=value)
