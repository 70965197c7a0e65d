"""Every load that Airflow's DAGs declare, whether or not it has ever run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

import jinja2
from sqlalchemy import func, select

from bookshop import WAREHOUSE_CONN_ID, BookshopFileSensor
from bookshop.constants import FAULT_FIELD, LOAD_FIELD
from bookshop_plugins import airflow_internals as internals
from bookshop_plugins.task_arguments import declared_table, literal_argument, written_argument

# A template that uses only these names gives every run the same text.
_SAME_IN_EVERY_RUN = {"var", "conn", "macros"}


class TaskKey(NamedTuple):
    dag_id: str
    task_id: str


class Work(Enum):
    """Which runs of a task do the same work, so that one's success makes up for another's failure."""

    ALWAYS_THE_SAME = auto()
    BY_PARAMETERS = auto()
    EACH_RUN_ITS_OWN = auto()


@dataclass(frozen=True)
class DeclaredLoad:
    """One task that loads, and the tasks around it.

    :param table: None for a mirror, or if it is not known before the task runs
    :param defaults: those of its DAG's parameters
    :param fault: what is wrong with its feed's entry, if the task only stands in for that
    :param upstream: the ids of all the tasks that come before it
    :param waits: those among them that wait for its file
    :param readers: its check, and the models that read its tables, in any DAG
    :param is_broken: its DAG's file has an import error
    :param lacks_pool: Airflow does not have its `pool`, and so never starts it
    """

    key: TaskKey
    table: str | None = None
    warehouse_conn_id: str = WAREHOUSE_CONN_ID
    work: Work = Work.ALWAYS_THE_SAME
    defaults: Mapping[str, Any] = field(default_factory=dict)
    fault: str | None = None
    pool: str | None = None
    assets: frozenset[str] = frozenset()
    upstream: frozenset[str] = frozenset()
    waits: frozenset[TaskKey] = frozenset()
    readers: frozenset[TaskKey] = frozenset()
    is_scheduled: bool = False
    is_paused: bool = False
    is_broken: bool = False
    lacks_pool: bool = False


@dataclass(frozen=True)
class DagSummary:
    """What the page needs of one version of a DAG.

    :param readers: for each asset's name, the tasks that read it, and all that come after those
    """

    loads: list[DeclaredLoad]
    readers: Mapping[str, set[TaskKey]]


def declared_loads(dag_ids: Collection[str]) -> list[DeclaredLoad]:
    """The loads of these DAGs, as their latest versions have them."""
    dag, stored = internals.DagModel, internals.SerializedDag
    is_broken = internals.has_import_error(dag)
    changed_at = select(func.max(stored.last_updated)).where(stored.dag_id == dag.dag_id).scalar_subquery()
    query = (
        select(dag.dag_id, dag.is_paused, is_broken.label("is_broken"), changed_at.label("changed_at"))
        .where(dag.dag_id.in_(dag_ids), ~dag.is_stale | is_broken)
        .order_by(dag.dag_id)
    )
    with internals.create_session(scoped=False) as session:
        dags = list(session.execute(query))
        pools = {None, *session.scalars(select(internals.Pool.pool))}
    summaries = [_summary(each.dag_id, each.changed_at) for each in dags]
    readers: dict[str, set[TaskKey]] = defaultdict(set)
    for summary in summaries:
        for asset, tasks in summary.readers.items():
            readers[asset] |= tasks
    return [
        replace(
            load,
            readers=load.readers.union(*(readers[asset] for asset in load.assets)),
            is_paused=state.is_paused,
            is_broken=state.is_broken,
            lacks_pool=load.pool not in pools,
        )
        for state, summary in zip(dags, summaries, strict=True)
        for load in summary.loads
    ]


@lru_cache(maxsize=4_096)
def _summary(dag_id: str, changed_at: object) -> DagSummary:
    """Read a DAG from Airflow's database. That is slow, so `changed_at` lets it be done once for each version."""
    with internals.create_session(scoped=False) as session:
        stored = internals.SerializedDag.get(dag_id, session=session)
        return summarise(stored.dag) if stored else DagSummary([], {})


def summarise(dag: Any) -> DagSummary:
    """Find the loads of a DAG in the form in which Airflow stores it, which has none of the tasks' classes."""
    load_ids = {task.task_id for task in dag.tasks if LOAD_FIELD in task.template_fields}

    def after(task: Any) -> set[TaskKey]:
        return {TaskKey(dag.dag_id, each) for each in task.get_flat_relative_ids(upstream=False) - load_ids}

    readers: dict[str, set[TaskKey]] = defaultdict(set)
    for task in dag.tasks:
        for asset in _asset_names(task.inlets):
            readers[asset] |= {TaskKey(dag.dag_id, task.task_id), *after(task)}
    loads = [
        DeclaredLoad(
            TaskKey(dag.dag_id, task.task_id),
            table=declared_table(task),
            warehouse_conn_id=literal_argument(task, LOAD_FIELD) or WAREHOUSE_CONN_ID,
            work=_work_of(task),
            defaults=dag.params.dump(),
            fault=written_argument(task, FAULT_FIELD) if FAULT_FIELD in task.template_fields else None,
            pool=task.pool,
            assets=frozenset(_asset_names(task.outlets)),
            upstream=frozenset(task.get_flat_relative_ids(upstream=True)),
            waits=frozenset(TaskKey(dag.dag_id, each) for each in _waits_before(task)),
            readers=frozenset(after(task)),
            is_scheduled=dag.timetable.can_be_scheduled,
        )
        for task in dag.tasks
        if task.task_id in load_ids
    ]
    return DagSummary(loads, readers)


def _asset_names(assets: Any) -> list[str]:
    return [each.name for each in assets or () if hasattr(each, "name")]


def _waits_before(load: Any) -> Iterator[str]:
    return (task.task_id for task in load.upstream_list if task.task_type == BookshopFileSensor.__name__)


def _work_of(load: Any) -> Work:
    """Tell from the names in a load's templates what its work depends on."""
    names: set[str] = set()
    for argument in set(load.template_fields) - {"table", FAULT_FIELD}:
        with suppress(jinja2.TemplateSyntaxError):  # The task itself will say what is wrong.
            template = jinja2.Environment().parse(written_argument(load, argument) or "")
            names |= {each.name for each in template.find_all(jinja2.nodes.Name)} - _SAME_IN_EVERY_RUN
    if names - {"params"}:
        return Work.EACH_RUN_ITS_OWN
    return Work.BY_PARAMETERS if names or load.is_mapped else Work.ALWAYS_THE_SAME
