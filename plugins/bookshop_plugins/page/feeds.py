"""Gathers what Airflow and the ledger know of the feeds that a reader may see."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from bookshop import WAREHOUSE_CONN_ID
from bookshop_ingest.inspection import IS_OPEN, FeedStatus, of_feeds
from bookshop_plugins.page.declared_loads import DeclaredLoad, declared_loads
from bookshop_plugins.page.feed_rows import FeedRow, RunInLedger, feed_rows, red_instances, task_of
from bookshop_plugins.page.queries import Ledger
from bookshop_plugins.page.red_tasks import RedTask, ever_succeeded, outcomes_around

_RUNS_OF_TRIES = f"""
    select sought.place, feed_run_id, feed_id, split_part(error, E'\\n', 1) as error, problems.*
    from unnest(%(dags)s::text[], %(runs)s::text[], %(tasks)s::text[], %(indexes)s::integer[], %(tries)s::integer[])
        with ordinality as sought (dag_id, run_id, task_id, map_index, try_number, place)
    join bookshop_meta.feed_runs as runs using (dag_id, run_id, task_id, map_index, try_number), lateral (
        select count(*) > 0 as had_problem, bool_or({IS_OPEN}) is true as has_open_problem,
               bool_and(ended_by = feed_run_id) is true as is_set_aside
        from bookshop_meta.loads where feed_run_id = runs.feed_run_id and outcome in ('refused', 'failed')
    ) as problems
"""


def all_feeds(dag_ids: list[str], conn_id: str, ledger: Ledger | None) -> list[FeedRow]:
    """The feeds of one warehouse's overview. The default warehouse's has every load, so that none can be missed.

    :param ledger: None if it cannot be read
    """
    statuses = of_feeds(ledger.connection, dag_ids=dag_ids) if ledger else []
    in_ledger = set(map(task_of, statuses))
    loads = [
        load
        for load in declared_loads(dag_ids)
        if conn_id in (WAREHOUSE_CONN_ID, load.warehouse_conn_id) or load.key in in_ledger
    ]
    rows = _rows(loads, statuses, ledger)
    succeeded = ever_succeeded({row.load.key for row in rows if row.load and not row.status})
    for row in rows:
        row.has_succeeded = bool(row.load and row.load.key in succeeded)
    return rows


def one_feed(ledger: Ledger, feed_id: int) -> list[FeedRow]:
    """The rows of one feed of the ledger, which has one more for each other source with an open problem."""
    return _with_their_tasks(ledger, of_feeds(ledger.connection, dag_ids=ledger.dag_ids, feed_id=feed_id))


def feeds_of_table(ledger: Ledger, table: str) -> list[FeedRow]:
    statuses = of_feeds(ledger.connection, dag_ids=ledger.dag_ids)
    return _with_their_tasks(ledger, [each for each in statuses if table in (each.table, _bare(each.table))])


def _bare(table: str) -> str:
    return table.removeprefix("public.")


def _with_their_tasks(ledger: Ledger, statuses: Sequence[FeedStatus]) -> list[FeedRow]:
    # The DAG is left out of this test, since a feed's task may have moved to another.
    task_ids = {status.last_task["task_id"] for status in statuses if status.last_task}
    loads = [load for load in declared_loads(ledger.dag_ids) if load.key.task_id in task_ids] if task_ids else []
    return sorted((row for row in _rows(loads, statuses, ledger) if row.status), key=lambda row: row.urgency)


def _rows(loads: Sequence[DeclaredLoad], statuses: Sequence[FeedStatus], ledger: Ledger | None) -> list[FeedRow]:
    outcomes = outcomes_around(loads)
    failed = [red for load in loads for red in red_instances(load, outcomes) if not red.is_blocked]
    return feed_rows(loads, outcomes, statuses, _runs_of(ledger, failed) if ledger and failed else {})


def _runs_of(ledger: Ledger, tries: Sequence[RedTask]) -> dict[RedTask, list[RunInLedger]]:
    runs = defaultdict(list)
    for row in ledger.rows(
        _RUNS_OF_TRIES,
        dags=[each.dag_id for each in tries],
        runs=[each.run_id for each in tries],
        tasks=[each.task_id for each in tries],
        indexes=[each.map_index for each in tries],
        tries=[each.try_number for each in tries],
    ):
        runs[tries[row.pop("place") - 1]].append(RunInLedger(**row))
    return runs
