"""Keeps a failed task's error for its DAG's notifier, which runs elsewhere and is given none."""

from __future__ import annotations

import logging
import time
from typing import Any

from airflow.listeners import hookimpl

from bookshop_plugins.error_text import error_line
from bookshop_plugins.notifiers.outcomes import FAILURE_XCOM, label_of, refusals_of
from bookshop_plugins.notifiers.slack import has_notifier

log = logging.getLogger(__name__)


@hookimpl
def on_task_instance_failed(previous_state: Any, task_instance: Any, error: Any) -> None:
    try:
        # Outside the task's own process, the DAG has no callbacks to be seen.
        dag = getattr(getattr(task_instance, "task", None), "dag", None)
        if task_instance.state == "failed" and has_notifier(getattr(dag, "on_failure_callback", None)):
            failure = {"error": error_line(error), "at": time.time(), "label": label_of(task_instance)}
            task_instance.xcom_push(key=FAILURE_XCOM, value=failure | {"refusals": refusals_of(task_instance)})
    except Exception:  # A listener that raises silences the others.
        log.exception("The error could not be kept for the alert")
