"""What happened in a run or a task, as far as a callback can find out."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from airflow.sdk import Context

from bookshop import RECEIPT_XCOM, TARGET_XCOM, BookshopLoadOperator, BookshopMirrorOperator
from bookshop_plugins.error_text import error_line

FAILURE_XCOM = "bookshop_failure"
_MOST_LOOKUPS = 200
_MOST_REFUSALS = 20


@dataclass(frozen=True)
class TaskRef:
    """A task, or one instance of a mapped task.

    :param label: what a mapped task works on, such as its feed. Without one, it goes by its index.
    """

    task_id: str
    map_index: int = -1
    label: str | None = None

    def __str__(self) -> str:
        return self.task_id if self.map_index < 0 else f"{self.task_id}[{self.label or self.map_index}]"

    def is_same_work(self, other: TaskRef) -> bool:
        """Whether two runs' tasks did the same work. Labels decide if both have one, as an index may be reused."""
        is_same = self.label == other.label if self.label and other.label else self.map_index == other.map_index
        return self.task_id == other.task_id and is_same


@dataclass(frozen=True)
class Failure:
    """A task that failed.

    :param at: when it failed, in seconds since 1970. One whose time is not known sorts last.
    :param refusals: the headline of each of a load's refusals, by a digest of the delivery or range that was refused
    """

    task: TaskRef
    error: str | None = None
    at: float = math.inf
    refusals: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    """How a run or a task ended.

    :param task: the task whose callback this is, if it is not the run's
    :param failures: in the order in which they happened
    :param blocked: how many tasks did not run because one upstream of them failed
    :param is_complete: false if the details could not be had
    :param ended_at: when the run ended, in seconds since 1970, if this is its callback and Airflow says so
    :param others_failed: the run as a whole failed, and this is only the part of it that concerns one channel
    """

    succeeded: bool
    task: TaskRef | None = None
    will_retry: bool = False
    reason: str | None = None
    failures: Sequence[Failure] = ()
    successes: Sequence[TaskRef] = ()
    blocked: int = 0
    receipts: Mapping[TaskRef, dict[str, Any]] = field(default_factory=dict)
    is_complete: bool = True
    ended_at: float | None = None
    others_failed: bool = False

    @property
    def rejected(self) -> int:
        return sum(receipt["rejected"] for receipt in self.receipts.values())


def is_dag_callback(context: Context) -> bool:
    """Whether the callback is a run's and not a task's. Airflow gives a `reason` only to a run's."""
    return "reason" in context


def instance_of(context: Context) -> Any:
    return context.get("task_instance") or context.get("ti")


def label_of(instance: Any) -> str | None:
    """What the task's `map_index_template` gives or, for a load without one, what it reads."""
    label = getattr(instance, "rendered_map_index", None) or getattr(getattr(instance, "task", None), "reads", None)
    return label if isinstance(label, str) else None


def refusals_of(instance: Any) -> dict[str, str]:
    task = getattr(instance, "task", None)
    refusals = task.refusals if isinstance(task, BookshopLoadOperator | BookshopMirrorOperator) else {}
    return {digest: error_line(headline) for digest, headline in list(refusals.items())[-_MOST_REFUSALS:]}


def plain_outcome(context: Context) -> Outcome:
    """The outcome as far as the callback's context tells it, without asking Airflow."""
    if is_dag_callback(context):
        reason, end_date = str(context["reason"]), getattr(context.get("dag_run"), "end_date", None)
        ended_at = end_date.timestamp() if isinstance(end_date, datetime) else None
        return Outcome(succeeded=reason == "success", reason=reason, is_complete=False, ended_at=ended_at)
    instance, error = instance_of(context), context.get("exception")
    index, state = getattr(instance, "map_index", -1), getattr(instance, "state", None)
    task = TaskRef(str(getattr(instance, "task_id", "unknown task")), index if isinstance(index, int) else -1)
    task = replace(task, label=label_of(instance))
    if state == "success" and not error:
        return Outcome(succeeded=True, task=task, is_complete=False)
    failure = Failure(task, error_line(error) if error else None, refusals=refusals_of(instance))
    return Outcome(succeeded=False, task=task, will_retry=state == "up_for_retry", failures=[failure])


def full_outcome(context: Context, plain: Outcome) -> Outcome:
    """Complete a plain outcome with the tasks' states, errors and receipts, for which it asks Airflow."""
    instance = instance_of(context)
    if plain.task:
        if not plain.succeeded:
            return plain
        return Outcome(True, plain.task, successes=[plain.task], receipts=_receipts(instance, [plain.task]))

    dag = context["dag"]
    states, loads = {}, []
    for task, state in _task_states(instance, dag.task_dict):
        if state in ("success", "failed") and _is_load(dag.task_dict[task.task_id]):
            task = _with_label(instance, task)
            loads.append(task)
        states[task] = state
    failed = [task for task, state in states.items() if state == "failed"]
    failures = [_saved_failure(instance, task) for task in failed[:_MOST_LOOKUPS]]
    failures += map(Failure, failed[_MOST_LOOKUPS:])
    # A killed task leaves no time, but it failed before anything downstream of it did.
    failed_ids = {task.task_id for task in failed}
    downstream = {
        each for task_id in failed_ids for each in dag.task_dict[task_id].get_flat_relative_ids(upstream=False)
    }
    failures.sort(key=lambda failure: (failure.task.task_id in downstream, failure.at))
    return Outcome(
        succeeded=plain.succeeded,
        reason=plain.reason,
        failures=failures,
        successes=[task for task, state in states.items() if state == "success"],
        blocked=sum(state == "upstream_failed" for state in states.values()),
        receipts=_receipts(instance, loads),
        ended_at=plain.ended_at,
    )


def _task_states(instance: Any, task_ids: Mapping[str, Any]) -> Iterator[tuple[TaskRef, str]]:
    found = instance.get_task_states(dag_id=instance.dag_id, run_ids=[instance.run_id])
    for key, state in found[instance.run_id].items():
        task_id, _, index = key.rpartition("_")  # Airflow appends a mapped task's index.
        if key in task_ids:
            yield TaskRef(key), state
        elif task_id in task_ids:
            yield TaskRef(task_id, int(index)), state


def _with_label(instance: Any, load: TaskRef) -> TaskRef:
    if load.map_index < 0:
        return load
    return replace(load, label=(_pull(instance, load, TARGET_XCOM) or {}).get("label"))


def _saved_failure(instance: Any, task: TaskRef) -> Failure:
    kept = _pull(instance, task, FAILURE_XCOM) or {}
    task = replace(task, label=task.label or kept.get("label"))
    return Failure(task, kept.get("error"), kept.get("at", math.inf), kept.get("refusals", {}))


def _is_load(task: Any) -> bool:
    return issubclass(task.operator_class, BookshopLoadOperator | BookshopMirrorOperator)


def _receipts(instance: Any, tasks: Sequence[TaskRef]) -> dict[TaskRef, dict[str, Any]]:
    receipts = {task: receipt for task in tasks if (receipt := _pull(instance, task, RECEIPT_XCOM))}
    for task, receipt in receipts.items():
        if receipt["rejected"]:
            # The message links to the rejects, and only the task's target says which warehouse they are in.
            receipts[task] = (_pull(instance, task, TARGET_XCOM) or {}) | receipt
    return receipts


def _pull(instance: Any, task: TaskRef, key: str) -> dict[str, Any] | None:
    value = instance.xcom_pull(task_ids=task.task_id, key=key, map_indexes=task.map_index)
    return value if isinstance(value, dict) else None
