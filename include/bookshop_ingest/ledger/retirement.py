"""Which feeds' tasks are gone from Airflow. The ledger keeps that for those who cannot ask Airflow."""

from __future__ import annotations

from collections.abc import Mapping

from bookshop_ingest.ledger.entries import Task
from bookshop_ingest.ledger.status import FEEDS_AND_DAGS
from bookshop_ingest.postgres.connection import Connection


def last_tasks(connection: Connection) -> dict[int, Task]:
    """The task of each feed's last run in each DAG, by the run's id."""
    query = f"""
        with {FEEDS_AND_DAGS}
        select last.* from pairs, lateral (
            select feed_run_id, dag_id, run_id, task_id from bookshop_meta.feed_runs
            where (feed_id, coalesce(dag_id, '')) = (pairs.feed_id, pairs.dag_id) order by feed_run_id desc limit 1
        ) as last
        where pairs.dag_id <> ''
    """
    return {feed_run_id: Task(*task) for feed_run_id, *task in connection.execute(query.encode())}


def note_gone_tasks(connection: Connection, is_gone_by_run: Mapping[int, bool]) -> None:
    """Record for each of these runs whether Airflow still has its task."""
    connection.execute(
        """
        update bookshop_meta.feed_runs set is_task_gone = is_gone
        from unnest(%s::bigint[], %s::boolean[]) as seen (id, is_gone)
        where feed_run_id = id and is_task_gone <> is_gone
        """,
        [list(is_gone_by_run), list(is_gone_by_run.values())],
    )
