"""How each feed stands, by its latest run and its open problems."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any

from psycopg.rows import class_row

from bookshop_ingest.postgres.connection import Connection

# Counting stops here, so that the answer is as quick with a million rejects as with ten thousand.
MOST_COUNTED = 10_000


class FeedState(StrEnum):
    """The most pressing comes first."""

    REFUSED = "refused"
    FAILING = "failing"
    LATE = "late"
    WAITING = "waiting"
    HEALTHY = "healthy"


@dataclass(frozen=True)
class FeedStatus:
    """A feed, with its last run that has ended or, if none has, the one that is under way.

    :param source: what that run read
    :param receipt: the sum of that run's loads
    :param error: that of its oldest open problem, or else of that run
    :param load_id: that of its last load
    :param problem: the outcome of its gravest open problem
    :param last_start: the task and the time of its newest run, and whether that has ended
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

    @property
    def state(self) -> FeedState:
        if self.problem == "refused":
            return FeedState.REFUSED
        # A run that finds its feed overdue is refused for just that reason.
        if self.is_overdue and self.outcome != "failed":
            return FeedState.LATE
        if self.problem or self.outcome in ("refused", "failed"):
            return FeedState.FAILING
        return FeedState.HEALTHY if self.last_arrival_at or self.load_id else FeedState.WAITING

    @property
    def needs_attention(self) -> bool:
        return self.state not in (FeedState.WAITING, FeedState.HEALTHY)

    @property
    def urgency(self) -> tuple[int, bool]:
        """What to sort by, to have the feeds that need attention first."""
        return list(FeedState).index(self.state), not self.open_rejects


_FEEDS = f"""
    -- Each step jumps along the index to the next pair, so the number of runs does not matter.
    with recursive pairs (feed_id, dag_id) as (
        (select feed_id, coalesce(dag_id, '') from bookshop_meta.feed_runs order by 1, 2 limit 1)
        union all
        select next.* from pairs, lateral (
            select feed_id, coalesce(dag_id, '') from bookshop_meta.feed_runs
            where (feed_id, coalesce(dag_id, '')) > (pairs.feed_id, pairs.dag_id) order by 1, 2 limit 1
        ) as next
    ),
    seen as (
        select feed_id, array_agg(dag_id) as dag_ids, max(started_id) as started_id, max(ended_id) as ended_id,
               max(load_id) as load_id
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
           run.finished_at, run.receipt, coalesce(problem.error, run.error) as error,
           last_arrival_at, (now() - coalesce(last_arrival_at, first_run_at) > expect_every) is true as is_overdue,
           seen.load_id, problem.outcome as problem, to_jsonb(started) - 'receipt' - 'error' as last_start,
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
    left join lateral (
        select outcome, error from bookshop_meta.loads
        where feed_id = feeds.feed_id and outcome in ('refused', 'failed') and ended_by is null
          and coalesce(dag_id, '') = any(dag_ids)
        order by outcome desc, load_id limit 1
    ) as problem on true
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


def of_feeds(
    connection: Connection, *, dag_ids: Collection[str] | None = None, feed_id: int | None = None
) -> list[FeedStatus]:
    """All the feeds that are in use, or one, those that need attention first.

    :param dag_ids: go by the runs of these DAGs alone. The empty id stands for runs outside Airflow.
    """
    parameters = {"dag_ids": None if dag_ids is None else list(dag_ids), "feed_id": feed_id}
    feeds = connection.cursor(row_factory=class_row(FeedStatus)).execute(_FEEDS.encode(), parameters)
    return sorted(feeds, key=lambda feed: feed.urgency)
