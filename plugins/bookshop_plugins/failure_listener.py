"""Saves a failed task's error in XCom for its DAG's notifier, which runs in another process and is given no error."""

from __future__ import annotations

import logging
import time
from typing import Any

from airflow.listeners import hookimpl

from bookshop_plugins.error_text import error_line

log = logging.getLogger(__name__)


@hookimpl
def on_task_instance_failed(previous_state: Any, task_instance: Any, error: Any) -> None:
    try:
        # Every Airflow process loads this listener, but few of them need the notifiers.
        from bookshop_plugins.notifiers.outcomes import FAILURE_XCOM, label_of, refusals_of
        from bookshop_plugins.notifiers.slack import has_notifier

        # Only in the task's own process can the DAG's callbacks be seen. Anywhere else, this does nothing.
        dag = getattr(getattr(task_instance, "task", None), "dag", None)
        if task_instance.state == "failed" and has_notifier(getattr(dag, "on_failure_callback", None)):
            failure = {"error": error_line(error), "at": time.time(), "label": label_of(task_instance)}
            task_instance.xcom_push(key=FAILURE_XCOM, value=failure | {"refusals": refusals_of(task_instance)})
    except Exception:  # If a listener raises, Airflow calls no further listeners.
        log.exception("The error could not be kept for the alert")
