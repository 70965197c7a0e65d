"""Writes the text of Slack messages."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from bookshop import WAREHOUSE_CONN_ID
from bookshop_ingest import describe_counts
from bookshop_plugins.error_text import error_line
from bookshop_plugins.notifiers.outcomes import Outcome, TaskRef
from bookshop_plugins.urls import airflow_url, framed, run_path, task_path, view_path

# Slack splits a message past 4,000 characters. This leaves room for the line that says why it went elsewhere.
LONGEST_MESSAGE = 3_550
_MOST_TASKS_NAMED = 8
_MOST_REFUSALS = 4
_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "`": "'", "\n": " ", "\r": " "})


def compose(dag_id: str, run_id: str, outcome: Outcome, failing_since: float | None = None) -> str:
    """The message for an outcome: a headline, as many details as fit, and links.

    :param failing_since: for a reminder, when the failure was first reported
    """
    links = [_run_link(dag_id, run_id)]
    if task := (outcome.failures[0].task if outcome.failures else outcome.task):
        links.append(f"<{airflow_url(task_path(dag_id, run_id, task.task_id, task.map_index))}|Log>")
    lines, footer = [_headline(dag_id, run_id, outcome)], " · ".join(links)

    details = [*_failure_lines(outcome), *_receipt_lines(outcome)]
    if failing_since:
        details.insert(0, f"*Still failing,* since {datetime.fromtimestamp(failing_since, UTC):%Y-%m-%d %H:%M} UTC")
    room = LONGEST_MESSAGE - len(lines[0]) - len(footer) - 40
    for position, line in enumerate(details):
        if (room := room - len(line) - 1) < 0:
            lines.append(f"… and {len(details) - position:,} more lines")
            break
        lines.append(line)
    return "\n".join([*lines, footer])


def compose_recovery(dag_id: str, run_id: str, tasks: Sequence[TaskRef]) -> str:
    subject = f"{_task_names(tasks)} in {_code(dag_id)}" if tasks else _code(dag_id)
    return f":white_check_mark: {subject} recovered (run {_code(run_id)})\n{_run_link(dag_id, run_id)}"


def compose_repair(dag_id: str, run_id: str, user: str | None, deed: str, result: str) -> str:
    """The message that says who repaired a load, and with what result.

    :param deed: what they did, such as "undid load 7".
    """
    who = _code(user) if user else "Someone"
    return f":wrench: {who} {deed}: {_code(result, 1_500)}\n{_run_link(dag_id, run_id)}"


def compose_undelivered(channel: str, conn_id: str, error: Exception, message: str) -> str:
    """A message for the channel that gets it because its own could not be told."""
    # A webhook's address is its secret, and the error may have a part of it that the masker does not know.
    reason = re.sub(r"\w+://\S+", "***", error_line(error))
    return f"{_code(channel, 80)} could not be told through {_code(conn_id, 80)}: {_code(reason, 200)}\n{message}"


def _run_link(dag_id: str, run_id: str) -> str:
    return f"<{airflow_url(run_path(dag_id, run_id))}|Run>"


def _task_names(tasks: Sequence[TaskRef]) -> str:
    rest = f" and {len(tasks) - _MOST_TASKS_NAMED:,} more" if len(tasks) > _MOST_TASKS_NAMED else ""
    return ", ".join(_code(task, 120) for task in tasks[:_MOST_TASKS_NAMED]) + rest


def _code(text: object, longest: int = 250) -> str:
    """Any text as a code span, escaped and cut to length, so that nothing in it formats, links or pings."""
    escaped = str(text).translate(_ESCAPES)
    if len(escaped) > longest:
        escaped = escaped[:longest]
        # The cut must not leave half of an entity such as `&amp;`.
        escaped = (escaped.rpartition("&")[0] if "&" in escaped[-4:] else escaped) + "…"
    return f"`{escaped}`"


def _headline(dag_id: str, run_id: str, outcome: Outcome) -> str:
    subject = f"{_code(outcome.task)} in {_code(dag_id)}" if outcome.task else _code(dag_id)
    if not outcome.succeeded:
        return f":red_circle: {subject} failed{' and will retry' if outcome.will_retry else ''} (run {_code(run_id)})"
    if outcome.rejected:
        rows = "1 rejected row" if outcome.rejected == 1 else f"{outcome.rejected:,} rejected rows"
        verb = "loaded" if outcome.others_failed else "succeeded"
        return f":warning: {subject} {verb} with {rows} (run {_code(run_id)})"
    return f":white_check_mark: {subject} succeeded (run {_code(run_id)})"


def _failure_lines(outcome: Outcome) -> Iterator[str]:
    if outcome.failures:
        first, *others = outcome.failures
        error = _code(first.error, 900) if first.error else "it left no error, so it may have been killed or marked"
        yield f"*Error:* {error}" if outcome.task else f"*Failed first:* {_code(first.task)}: {error}"
        if others:
            yield f"*Also failed:* {_task_names([other.task for other in others])}"
        refusals = [line for each in outcome.failures for line in each.refusals.values()]
        not_in_first_error = [line for line in refusals if not (first.error or "").startswith(line.rstrip("…"))]
        for line in not_in_first_error[-_MOST_REFUSALS:]:
            yield f"*Also refused:* {_code(line, 500)}"
    elif not outcome.succeeded and outcome.reason:
        yield f"*Reason:* {_code(outcome.reason)}"
    if outcome.blocked:
        yield "*Blocked:* 1 task" if outcome.blocked == 1 else f"*Blocked:* {outcome.blocked:,} tasks"
    if not outcome.is_complete:
        yield "The details could not be had; open the run."


def _receipt_lines(outcome: Outcome) -> Iterator[str]:
    """A line for each load, starting with the loads that rejected rows. After a failure, only those are listed."""
    for task, receipt in sorted(
        outcome.receipts.items(), key=lambda item: (not item[1]["rejected"], item[0].task_id, item[0].map_index)
    ):
        if outcome.succeeded or receipt["rejected"]:
            yield _receipt_line(task, receipt)


def _receipt_line(task: TaskRef, receipt: dict[str, Any]) -> str:
    line = f"• {_code(receipt['table'])} ({_code(task)}): {describe_counts(receipt)}"
    if receipt["rejected"]:
        warehouse = receipt.get("warehouse_conn_id", WAREHOUSE_CONN_ID)
        rejects = view_path("table", warehouse, name=receipt["table"], outcome="rejects")
        line += f" · <{airflow_url(framed(rejects))}|Rejects>"
    return line
