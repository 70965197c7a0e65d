"""Builds audit events. The listener and the sweep both use this, so an outcome has one id whichever finds it."""

from __future__ import annotations

import uuid
from datetime import UTC, datetime
from typing import Any, TypeAlias

from bookshop_plugins.error_text import error_line

Event: TypeAlias = dict[str, Any]

_NAMESPACE = uuid.UUID("0d948800-b00c-4540-9000-a0d17e7e4750")


def event(name: str, identity: tuple[object, ...] | None, at: datetime | None = None, /, **fields: Any) -> Event:
    """An audit event, as the lineage service receives it.

    :param identity: the values from which its id is made, so that two reports of one outcome get the same id. With
        None, the id is random.
    """
    event_id = uuid.uuid5(_NAMESPACE, "/".join(map(str, (name, *identity)))) if identity else uuid.uuid4()
    moment = datetime.fromtimestamp(at.timestamp(), UTC) if at else datetime.now(UTC)
    return {"event": name, "event_id": str(event_id), "at": moment.isoformat().replace("+00:00", "Z"), **fields}


def task_event(
    state: str, task: Any, *, try_id: object, operator: str | None, will_retry: bool = False, error: object = None
) -> Event:
    """The event for one try of a task.

    :param task: a task instance, or a row of Airflow's tables
    """
    started, ended = task.start_date, None if state == "running" else getattr(task, "end_date", None)
    return event(
        f"task_{state}",
        # A try that fails while queued hands its id on to the next try, so only the number tells the two apart.
        (try_id, task.try_number),
        started if state == "running" else ended,
        dag_id=task.dag_id,
        run_id=task.run_id,
        task_id=task.task_id,
        map_index=-1 if task.map_index is None else task.map_index,
        try_number=task.try_number,
        operator=operator,
        duration=round(max((ended - started).total_seconds(), 0), 3) if started and ended else None,
        will_retry=will_retry,
        error=error_line(error) if error else None,
    )


def run_event(state: str, run: Any) -> Event:
    started, ended = run.start_date, None if state == "running" else run.end_date
    return event(
        f"dag_{state}",
        # The row's id tells a run from a deleted one of the same name.
        (run.dag_id, run.run_id, run.id, run.clear_number),
        started if state == "running" else ended,
        dag_id=run.dag_id,
        run_id=run.run_id,
        clear_number=run.clear_number,
        duration=round((ended - started).total_seconds(), 3) if started and ended else None,
    )
