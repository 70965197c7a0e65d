"""Ends a task's log with what its reader has come for: a refusal's cause and remedy, or a repair's report.

Airflow opens a log at its end and does not wrap its lines. It writes the traceback once the task has returned, so
only a listener can write below that.
"""

from __future__ import annotations

import logging
import re
import textwrap
from collections.abc import Iterable
from typing import Any

from airflow.listeners import hookimpl

from bookshop import WAREHOUSE_CONN_ID, BookshopLoadOperator, BookshopMirrorOperator
from bookshop.errors import load_error_in
from bookshop_ingest import LoadError, Refusal
from bookshop_plugins import airflow_internals as internals
from bookshop_plugins.repairs import REPAIR_DAG_ID
from bookshop_plugins.urls import airflow_url, framed, tab_path, view_path

log = logging.getLogger(__name__)

# This many characters and lines of a log are in view on a laptop's screen, with a little to spare.
WIDTH, HEIGHT = 100, 15


@hookimpl
def on_task_instance_failed(previous_state: Any, task_instance: Any, error: Any) -> None:
    try:
        if load_error := load_error_in(error):
            _end_log(logging.ERROR, failure_lines(load_error, task_instance))
    except Exception:  # If a listener raises, Airflow calls no further listeners.
        log.exception("The error could not be repeated at the end of the log")


@hookimpl
def on_task_instance_success(previous_state: Any, task_instance: Any) -> None:
    try:
        # Only in its own process does the instance have its task.
        if task_instance.dag_id == REPAIR_DAG_ID and getattr(task_instance, "task", None):
            report = task_instance.xcom_pull(task_ids=task_instance.task_id)
            is_applied = task_instance.get_template_context()["params"]["apply"]
            _end_log(logging.INFO, repair_lines(str(report), is_applied=is_applied))
    except Exception:
        log.exception("The report could not be repeated at the end of the log")


def failure_lines(error: LoadError, instance: Any) -> list[str]:
    """The lines for an error: its cause and its remedy, as many of its details as fit on the screen, and a link."""
    lines = ["Refused" if isinstance(error, Refusal) else "Could not finish", *_wrapped([error.headline])]
    way_on, details = _way_on(error, instance), _wrapped(error.details)
    if len(details) > (room := max(HEIGHT - len(lines) - len(way_on), 1)):
        details[room - 1 :] = [f"… and {len(details) - room + 1:,} more lines, at the top of the traceback above"]
    return [*lines, *details, *way_on]


def _way_on(error: LoadError, instance: Any) -> list[str]:
    """Where a load's failure can be seen and answered."""
    if not isinstance(instance.task, BookshopLoadOperator | BookshopMirrorOperator):
        return []
    if error.load_id is None:
        return [airflow_url(tab_path(instance.dag_id, instance.run_id, instance.task_id, instance.map_index))]
    warehouse = instance.task.warehouse_conn_id
    link = airflow_url(framed(view_path("load", warehouse, id=error.load_id)))
    if not isinstance(error, Refusal):
        return [link]
    command = "./dev accept …" if warehouse == WAREHOUSE_CONN_ID else f"./dev accept … --conn {warehouse}"
    return [*_wrapped([f"To `accept`, type `{command}` in your project, or use the buttons on the load's view:"]), link]


def repair_lines(report: str, *, is_applied: bool) -> list[str]:
    if is_applied:
        return ["Done", *_wrapped([report])]
    return ["Preview", *_wrapped([report]), 'Nothing has changed. To do this, run it again with "Do it" switched on.']


def _wrapped(texts: Iterable[str]) -> list[str]:
    """These texts on short lines. Secrets are masked first, since half of one would no longer be recognised."""
    lines = (line for text in texts for line in str(internals.redact(text)).splitlines())
    return [part for line in lines for part in textwrap.wrap(line, WIDTH, break_on_hyphens=False)]


def _end_log(level: int, lines: list[str]) -> None:
    # Airflow would hide the whole message if a file's name or a cell held one of its markers for folding.
    message = re.sub(r"::((?:end)?group)::", r":: \1 ::", "\n".join(lines))
    # Listeners run within a folded group. It is closed for this message, and opened again for the other listeners.
    log.info("::endgroup::")
    log.log(level, "%s", message)
    log.info("::group::Post Execute")
