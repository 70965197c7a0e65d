"""The tasks that have failed or been blocked, and that no later success has made up for."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from sqlalchemy import Text, and_, case, cast, exists, func, or_, select

from bookshop_plugins import airflow_internals as internals
from bookshop_plugins.page.declared_loads import DeclaredLoad, TaskKey, Work


@dataclass(frozen=True)
class RedTask:
    """One instance of a task that has failed, or that was blocked by one which did.

    :param label: what its `map_index_template` gives, or else its index. None if it is not mapped.
    :param run_after: when its run was due
    :param conf: the values with which its run was triggered
    :param has_succeeded_since: the task has, though at other work
    """

    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    try_number: int
    label: str | None
    is_blocked: bool
    ended_at: datetime
    run_after: datetime
    conf: Mapping[str, Any] | None = field(default=None, compare=False)
    has_succeeded_since: bool = field(default=False, compare=False)

    @property
    def key(self) -> TaskKey:
        return TaskKey(self.dag_id, self.task_id)


@dataclass(frozen=True)
class Success:
    """A task's latest success at one index, among the runs that were triggered with the same values.

    :param finished_run_after: when the newest of those runs that have ended was due
    """

    key: TaskKey
    map_index: int
    conf: Mapping[str, Any] | None
    ended_at: datetime
    finished_run_after: datetime | None


class TaskOutcomes:
    """How some tasks have ended, over all their runs."""

    def __init__(self, red: Iterable[RedTask], successes: Iterable[Success]) -> None:
        self._red: dict[TaskKey, list[RedTask]] = defaultdict(list)
        self._successes: dict[TaskKey, list[Success]] = defaultdict(list)
        for task in sorted(red, key=lambda task: task.ended_at, reverse=True):
            self._red[task.key].append(task)
        for success in successes:
            self._successes[success.key].append(success)

    def still_failed(self, key: TaskKey) -> list[RedTask]:
        """A task's failures that no success has followed. To be blocked since does not end one."""
        failed = (red for red in self._red[key] if not red.is_blocked)
        return TaskOutcomes(failed, self._successes[key]).still_red(key)

    def still_red(
        self, key: TaskKey, work: Work = Work.ALWAYS_THE_SAME, defaults: Mapping[str, Any] | None = None
    ) -> list[RedTask]:
        """A task's red instances whose work has not been done since, the newest first, and one for each piece of work.

        :param defaults: those of the DAG's parameters. To give a parameter its default changes nothing.
        """

        def parameters(conf: Mapping[str, Any] | None) -> str:
            if work is Work.ALWAYS_THE_SAME:
                return ""
            return json.dumps({**(defaults or {}), **(conf or {})}, sort_keys=True, default=str)

        successes: dict[str, list[Success]] = defaultdict(list)
        for success in self._successes[key]:
            successes[parameters(success.conf)].append(success)
        last_success_at = max((each.ended_at for each in self._successes[key]), default=None)
        newest: dict[tuple[str, int], RedTask] = {}
        for red in self._red[key]:
            subject = red.run_id if work is Work.EACH_RUN_ITS_OWN else parameters(red.conf)
            newest.setdefault((subject, red.map_index), red)
        return [
            replace(red, has_succeeded_since=bool(last_success_at and last_success_at > red.ended_at))
            for (subject, _), red in newest.items()
            if not any(_makes_up_for(red, each) for each in successes[subject])
        ]

    def failed_before(self, blocked: RedTask, upstream: Collection[str]) -> RedTask | None:
        """The task whose failure has blocked this one."""
        failed = (red for each in sorted(upstream) for red in self._red[TaskKey(blocked.dag_id, each)])
        return next((red for red in failed if red.run_id == blocked.run_id and not red.is_blocked), None)


def _makes_up_for(red: RedTask, success: Success) -> bool:
    # A later run may have fewer mapped instances. Once it has ended, any that it failed at are red themselves.
    has_later_run_ended = success.finished_run_after is not None and success.finished_run_after > red.run_after
    return success.ended_at > red.ended_at and (success.map_index == red.map_index or has_later_run_ended)


def outcomes_around(loads: Sequence[DeclaredLoad]) -> TaskOutcomes:
    """Ask Airflow's database how these loads have ended, and the tasks before and after them."""
    dag_ids = {key.dag_id for load in loads for key in (load.key, *load.readers)}
    with internals.create_session(scoped=False) as session:
        red = _red_tasks(session, dag_ids)
        # Only the successes since a task's last failure at each piece of work matter, and those are few.
        unanswered, since = TaskOutcomes(red, ()), dict[TaskKey, datetime]()
        for load in loads:
            around = (each for key in (*load.waits, *load.readers) for each in unanswered.still_failed(key))
            for each in (*unanswered.still_red(load.key, load.work, load.defaults), *around):
                since[each.key] = min(each.ended_at, since.get(each.key, each.ended_at))
        return TaskOutcomes(red, _successes(session, since) if since else ())


def ever_succeeded(keys: Collection[TaskKey]) -> set[TaskKey]:
    """Those of these tasks that have succeeded in any run that Airflow still has."""
    if not keys:
        return set()
    task = internals.TaskInstance
    tests = [exists(select(task.id).filter_by(**key._asdict(), state="success")) for key in keys]
    with internals.create_session(scoped=False) as session:
        return {key for key, has in zip(keys, session.execute(select(*tests)).one(), strict=True) if has}


def _with_runs(*columns: Any) -> Any:
    task, run = internals.TaskInstance, internals.DagRun
    return select(*columns).join_from(task, run, and_(task.dag_id == run.dag_id, task.run_id == run.run_id))


def _red_tasks(session: Any, dag_ids: Collection[str]) -> list[RedTask]:
    task, run = internals.TaskInstance, internals.DagRun
    query = _with_runs(
        *(task.dag_id, task.run_id, task.task_id, task.map_index, task.try_number, task.rendered_map_index),
        task.state == "upstream_failed",
        func.coalesce(task.end_date, task.updated_at, run.run_after),
        run.run_after,
        run.conf,
    ).where(task.dag_id.in_(dag_ids), task.state.in_(["failed", "upstream_failed"]))
    return [RedTask(*row) for row in session.execute(query)]


def _successes(session: Any, since: Mapping[TaskKey, datetime]) -> list[Success]:
    task, run = internals.TaskInstance, internals.DagRun
    subject = (task.dag_id, task.task_id, task.map_index, cast(run.conf, Text))
    finished_run_after = func.max(case((run.state.in_(["success", "failed"]), run.run_after)))
    is_sought = (
        and_(task.dag_id == key.dag_id, task.task_id == key.task_id, task.end_date > moment)
        for key, moment in since.items()
    )
    query = (
        _with_runs(*subject, func.max(task.end_date), finished_run_after)
        .where(task.state == "success", or_(*is_sought))
        .group_by(*subject)
    )
    return [
        Success(TaskKey(dag_id, task_id), index, json.loads(conf or "null"), *times)
        for dag_id, task_id, index, conf, *times in session.execute(query)
    ]
