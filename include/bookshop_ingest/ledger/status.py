"""How each feed stands, by its latest run and its open problems."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum
from typing import Any

from psycopg.rows import class_row, dict_row

from bookshop_ingest.ledger.problems import IS_OPEN
from bookshop_ingest.postgres.connection import Connection

# Counting stops here, so that the answer is as quick with a million rejects as with ten thousand.
MOST_COUNTED = 10_000


class FeedState(StrEnum):
    """The most pressing comes first."""

    REFUSED = "refused"
    FAILING = "failing"
    LATE = "late"
    WAITING = "waiting"
    SET_ASIDE = "set aside"
    HEALTHY = "healthy"
    RETIRED = "retired"


@dataclass(frozen=True)
class FeedStatus:
    """A feed, with its last run that has ended or, if none has, the one that is under way.

    :param source: what that run read
    :param receipt: the sum of that run's loads
    :param error: that of its oldest open problem, or else of that run
    :param load_id: that of its last load
    :param problem: the outcome of its gravest open problem
    :param last_start: the task and the time of its newest run, and whether that has ended
    :param last_task: the same for its newest run in Airflow, if it has had one
    :param undo: the `load_id` and the `note` of an undo that has taken back its last load, or one of that run's
    :param is_set_aside: a person has set aside what that run could not load
    :param is_retired: Airflow no longer has a task for it, or its entry now reads something else
    :param waiting_files: the day of each file that that run left to wait for it, by the file's name
    """

    feed_id: int
    table: str
    source: str
    pattern: str
    selector: str
    feed_run_id: int
    outcome: str
    finished_at: datetime | None
    receipt: dict[str, Any] | None
    error: str | None
    last_arrival_at: datetime | None
    is_overdue: bool
    load_id: int | None
    problem: str | None
    open_rejects: int
    last_start: dict[str, Any]
    last_task: dict[str, Any] | None
    undo: dict[str, Any] | None
    is_set_aside: bool
    is_retired: bool
    waiting_files: dict[str, str] | None

    @property
    def state(self) -> FeedState:
        if self.is_retired:
            return FeedState.RETIRED
        if self.problem == "refused":
            return FeedState.REFUSED
        # A run that finds its feed overdue is refused for just that reason.
        if self.is_overdue and self.outcome != "failed":
            return FeedState.LATE
        if self.problem:
            return FeedState.FAILING
        if self.outcome in ("refused", "failed"):
            return FeedState.SET_ASIDE if self.is_set_aside else FeedState.FAILING
        return FeedState.HEALTHY if self.last_arrival_at or self.load_id else FeedState.WAITING

    @property
    def needs_attention(self) -> bool:
        return self.state in (FeedState.REFUSED, FeedState.FAILING, FeedState.LATE)

    @property
    def urgency(self) -> tuple[int, bool]:
        """What to sort by, to have the feeds that need attention first."""
        return list(FeedState).index(self.state), not self.open_rejects


# Each feed with each DAG that has run it. Each step jumps along the index, so the number of runs does not matter.
FEEDS_AND_DAGS = """
    recursive pairs (feed_id, dag_id) as (
        (select feed_id, coalesce(dag_id, '') from bookshop_meta.feed_runs order by 1, 2 limit 1)
        union all
        select next.* from pairs, lateral (
            select feed_id, coalesce(dag_id, '') from bookshop_meta.feed_runs
            where (feed_id, coalesce(dag_id, '')) > (pairs.feed_id, pairs.dag_id) order by 1, 2 limit 1
        ) as next
    )
"""
_IS_VISIBLE = "(%(dag_ids)s::text[] is null or coalesce(loads.dag_id, '') = any(%(dag_ids)s))"
_FEEDS = f"""
    with {FEEDS_AND_DAGS},
    seen as (
        select feed_id, array_agg(dag_id) as dag_ids, max(started_id) as started_id, max(ended_id) as ended_id,
               max(load_id) as load_id, array_agg(started_id) filter (where dag_id <> '') as scheduled_ids
        from pairs, lateral (
            select (select max(feed_run_id) from bookshop_meta.feed_runs as runs
                    where runs.feed_id = pairs.feed_id and coalesce(runs.dag_id, '') = pairs.dag_id) as started_id,
                   (select max(feed_run_id) from bookshop_meta.feed_runs as runs
                    where runs.feed_id = pairs.feed_id and coalesce(runs.dag_id, '') = pairs.dag_id
                      and outcome <> 'running') as ended_id,
                   (select max(load_id) from bookshop_meta.loads
                    where loads.feed_id = pairs.feed_id and coalesce(loads.dag_id, '') = pairs.dag_id) as load_id
        ) as last
        where %(dag_ids)s::text[] is null or dag_id = any(%(dag_ids)s)
        group by feed_id
    )
    select feeds.feed_id, tables.name as "table", run.source, pattern, selector, run.feed_run_id, run.outcome,
           run.finished_at, run.receipt, run.error, run.waiting_files,
           last_arrival_at, (now() - coalesce(last_arrival_at, first_run_at) > expect_every) is true as is_overdue,
           seen.load_id, null as problem, to_jsonb(started) - 'receipt' - 'error' as last_start,
           (select to_jsonb(runs) - 'receipt' - 'error' from bookshop_meta.feed_runs as runs
            where feed_run_id = any(scheduled_ids) order by feed_run_id desc limit 1) as last_task,
           (select jsonb_build_object('load_id', undo.load_id, 'note', undo.notes[1])
            from bookshop_meta.loads as undone join bookshop_meta.loads as undo on undo.load_id = undone.undone_by
            where undone.feed_run_id = run.feed_run_id or undone.load_id = seen.load_id
            order by undo.load_id desc limit 1) as undo,
           exists (
               select from bookshop_meta.loads where feed_run_id = run.feed_run_id and ended_by = feed_run_id
           ) as is_set_aside,
           (select bool_and(is_task_gone) from bookshop_meta.feed_runs
            where feed_run_id = any(scheduled_ids || seen.started_id))
           -- A feed that has run only by hand is retired once its entry has run as another feed.
           or (scheduled_ids is null and feeds.feed_id <> (
                select feed_id from bookshop_meta.feed_runs
                where dag_id is null and task_id = started.task_id order by feed_run_id desc limit 1
           )) is true as is_retired,
           (select count(*) from (
                select from bookshop_meta.live_loads as loads, lateral (
                    select from bookshop_meta.rejects where load_id = loads.load_id and closed_by is null
                    limit {MOST_COUNTED}
                ) as open
                where loads.feed_id = feeds.feed_id and has_rejects and coalesce(dag_id, '') = any(dag_ids)
                limit {MOST_COUNTED}
            ) as counted) as open_rejects
    from seen
    join bookshop_meta.feeds using (feed_id)
    join bookshop_meta.tables using (table_id)
    join bookshop_meta.feed_runs as started on started.feed_run_id = seen.started_id
    join bookshop_meta.feed_runs as run on run.feed_run_id = coalesce(seen.ended_id, seen.started_id)
    where (%(feed_id)s::integer is null or feeds.feed_id = %(feed_id)s)
      -- A task whose source or table was corrected has left its old feed behind.
      and (%(feed_id)s::integer is not null or not exists (
        select from (
            select * from bookshop_meta.feed_runs
            where (dag_id, task_id, map_index) = (started.dag_id, started.task_id, started.map_index)
            order by feed_run_id desc limit 1
        ) as later
        join bookshop_meta.feeds as successor using (feed_id)
        where (later.run_id, later.try_number) <> (started.run_id, started.try_number)
          and (successor.table_id = feeds.table_id or successor.digest = feeds.digest or seen.load_id is null)
          -- An index of a mapped task may have passed to a feed that was running beside this one.
          and not exists (
              select from bookshop_meta.feed_runs as beside
              where beside.feed_id = later.feed_id and beside.map_index <> started.map_index
                and (beside.dag_id, beside.run_id, beside.task_id) = (started.dag_id, started.run_id, started.task_id)
          )
      ))
    order by 2, 3
"""
# The gravest and oldest of each source that a feed has read. A template gives a feed several, such as its regions.
_PROBLEMS = f"""
    select distinct on (loads.feed_id, run.source) loads.feed_id, location, loads.outcome as problem, loads.error,
           run.source, run.feed_run_id, run.outcome, run.finished_at, run.receipt
    from (select * from bookshop_meta.loads where {IS_OPEN} and {_IS_VISIBLE}) as loads
    join bookshop_meta.feeds using (feed_id) join bookshop_meta.feed_runs as run using (feed_run_id)
    order by loads.feed_id, run.source, loads.outcome desc, load_id
"""


def of_feeds(
    connection: Connection, *, dag_ids: Collection[str] | None = None, feed_id: int | None = None
) -> list[FeedStatus]:
    """All the feeds that are in use, or one, those that need attention first.

    A feed comes once more for each other source of its own that has an open problem.

    :param dag_ids: go by the runs of these DAGs alone. The empty id stands for runs outside Airflow.
    """
    parameters = {"dag_ids": None if dag_ids is None else list(dag_ids), "feed_id": feed_id}
    feeds = connection.cursor(row_factory=class_row(FeedStatus)).execute(_FEEDS.encode(), parameters)
    latest = {feed.feed_id: feed for feed in feeds}
    rows = {(feed.feed_id, feed.source): feed for feed in latest.values()}
    for problem in connection.cursor(row_factory=dict_row).execute(_PROBLEMS.encode(), parameters):
        if not (feed := latest.get(problem["feed_id"])):
            continue
        # A run that could not reach its store knows its source only as the DAG writes it.
        if feed.source in (problem.pop("location"), problem["source"]):
            rows[feed.feed_id, feed.source] = replace(feed, problem=problem["problem"], error=problem["error"])
        else:
            rows[feed.feed_id, problem["source"]] = replace(feed, **problem, undo=None, open_rejects=0)
    return sorted(rows.values(), key=lambda feed: feed.urgency)
