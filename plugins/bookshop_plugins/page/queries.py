"""What the page reads of the ledger, as far as one reader may see it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

from psycopg.rows import dict_row

from bookshop_ingest import Connection
from bookshop_ingest.inspection import IS_OPEN, MIRROR, MOST_COUNTED, ROWS_PER_PART, SUBJECT

Row: TypeAlias = dict[str, Any]

PAGE_SIZE = 25
OUTCOME_FILTERS = {
    "success": "outcome = 'success'",
    "rejects": "rejected > 0",
    "refused": "outcome = 'refused'",
    "failed": "outcome = 'failed'",
    "skipped": "outcome = 'skipped'",
}
VISIBLE = "coalesce(dag_id, '') = any(%(dag_ids)s)"
# Cells are cut one character past what is shown, so that the view can tell that they were.
LONGEST_VALUE, LONGEST_ROW = 200, 600
REJECT_COLUMNS = f"""
    part, part_number * {ROWS_PER_PART} + row_number as place, row_number, cause, column_name, reason, closed_by,
    left(value, {LONGEST_VALUE + 1}) as value, left(raw::text, {LONGEST_ROW + 1}) as raw
"""


@dataclass(frozen=True)
class Fate:
    """What has become of a refusal or a failure. At most one field is set.

    :param open_try: the latest try at the same source or range, if the problem is still open
    :param ending_load: the later load of the same source or range that ended it
    :param ending_run: the later run that ended it by no longer meeting it
    :param was_set_aside: someone chose to do without it
    """

    open_try: Row | None = None
    ending_load: Row | None = None
    ending_run: Row | None = None
    was_set_aside: bool = False


@dataclass(frozen=True)
class Ledger:
    """The ledger's queries, limited to what one reader may see.

    :param dag_ids: the DAGs whose runs the reader may see. The empty id stands for runs outside Airflow.
    """

    connection: Connection
    dag_ids: list[str]

    def rows(self, query: str, **parameters: Any) -> list[Row]:
        cursor = self.connection.cursor(row_factory=dict_row)
        return list(cursor.execute(query.encode(), {"dag_ids": self.dag_ids, **parameters}))

    def first(self, query: str, **parameters: Any) -> Row | None:
        return next(iter(self.rows(query, **parameters)), None)

    def table_totals(self, table: str | None = None) -> list[Row]:
        """A row for each table and DAG, with its last success and its rows by day."""
        return self.rows(
            f"""
            select * from bookshop_meta.table_status
            where {VISIBLE} and table_name = coalesce(%(table)s, table_name) order by table_name, dag_id
            """,
            table=table,
        )

    def has_loads(self, table: str) -> bool:
        """Whether any DAG has loaded the table, even one that the reader may not see."""
        return bool(self.rows("select 1 from bookshop_meta.table_status where table_name = %(table)s", table=table))

    def loads(self, dag_ids: list[str], *, outcome: str = "", before: int = 0, **equal: object) -> list[Row]:
        """The newest loads of these DAGs, and one more if there is another page.

        :param equal: the values that columns of the ledger must have
        """
        conditions = [
            *(f"{column} = %({column})s" for column, value in equal.items() if value not in (None, "")),
            OUTCOME_FILTERS.get(outcome, "true"),
            "load_id < %(before)s" if before else "true",
        ]
        return self.rows(
            f"""
            select load.* from unnest(%(chosen)s::text[]) as dag (id)
            cross join lateral (
                select * from bookshop_meta.loads where coalesce(dag_id, '') = dag.id and {" and ".join(conditions)}
                order by load_id desc limit {PAGE_SIZE + 1}
            ) load
            order by load_id desc limit {PAGE_SIZE + 1}
            """,
            chosen=sorted(set(dag_ids) & set(self.dag_ids)),
            before=before,
            **equal,
        )

    def load(self, load_id: int) -> Row | None:
        return self.first(f"select * from bookshop_meta.loads where load_id = %(id)s and {VISIBLE}", id=load_id)

    def run(self, feed_run_id: int) -> Row | None:
        query = f"select * from bookshop_meta.feed_runs where feed_run_id = %(id)s and {VISIBLE}"
        return self.first(query, id=feed_run_id)

    def task_runs(self, dag_id: str, run_id: str, task_id: str, map_index: int) -> list[Row]:
        """The feed runs of all the task's tries, the newest first."""
        return self.rows(
            f"""
            select * from bookshop_meta.feed_runs
            where (dag_id, run_id, task_id, map_index) = (%(dag_id)s, %(run_id)s, %(task_id)s, %(map_index)s)
              and {VISIBLE}
            order by feed_run_id desc limit {PAGE_SIZE}
            """,
            dag_id=dag_id,
            run_id=run_id,
            task_id=task_id,
            map_index=map_index,
        )

    def mirror_runs(self, dag_id: str, run_id: str, task_id: str, map_index: int) -> list[Row]:
        """If the task is a mirror, its last run of each table. Those that failed come first, then those that wrote."""
        return self.rows(
            f"""
            select runs.*, tables.name as "table"
            from (
                select distinct on (feed_id) * from bookshop_meta.feed_runs
                where (dag_id, run_id, task_id, map_index) = (%(dag_id)s, %(run_id)s, %(task_id)s, %(map_index)s)
                  and {VISIBLE}
                order by feed_id, feed_run_id desc
            ) as runs
            join bookshop_meta.feeds using (feed_id) join bookshop_meta.tables using (table_id)
            where selector = %(mirror)s
            order by outcome = 'success', receipt @> '{{"inserted": 0, "updated": 0, "deleted": 0}}', tables.name
            """,
            dag_id=dag_id,
            run_id=run_id,
            task_id=task_id,
            map_index=map_index,
            mirror=MIRROR,
        )

    def open_problems(self, feed_ids: list[int]) -> list[Row]:
        """The refusals and failures that are not over: the last try at each delivery or range."""
        return self.rows(
            f"""
            select distinct on (feed_id, {SUBJECT}) * from bookshop_meta.loads
            where feed_id = any(%(feed_ids)s) and {IS_OPEN} and {VISIBLE}
            order by feed_id, {SUBJECT}, load_id desc limit {PAGE_SIZE + 1}
            """,
            feed_ids=feed_ids,
        )

    def fate(self, problem: Row) -> Fate:
        """What has become of a load that was refused or failed."""
        if _was_set_aside(problem):
            return Fate(was_set_aside=True)
        later = f"""
            select * from bookshop_meta.loads
            where table_name = %(table_name)s and source = %(source)s and feed_id = %(feed_id)s
              and load_id >= %(load_id)s and {VISIBLE} and (
                is_routine_run and %(is_routine_run)s
                or tstzrange(since, until) @> tstzrange(%(since)s::timestamptz, %(until)s::timestamptz)
              )
        """
        if mended := self.first(f"{later} and outcome in ('success', 'skipped') order by load_id limit 1", **problem):
            return Fate(ending_load=mended)
        last = self.first(f"{later} order by load_id desc limit 1", **problem) or problem
        if last["ended_by"] is None:
            return Fate(open_try=last)
        return Fate() if _was_set_aside(last) else Fate(ending_run=self.run(last["ended_by"]))

    def acceptances(self, load: Row) -> list[Row]:
        """The refusals that people accepted so that this load could pass."""
        return self.rows(
            f"""
            select * from bookshop_meta.loads
            where table_id = %(table_id)s and verdict = 'used up' and guard is not null and load_id < %(load_id)s
              and (delivery_id = %(delivery_id)s or (source, ended_by) = (%(source)s, %(feed_run_id)s)) and {VISIBLE}
            order by load_id limit {PAGE_SIZE}
            """,
            **load,
        )

    def control_totals(self, load: Row) -> list[Row]:
        query = f"select * from bookshop_meta.control_totals where load_id = %(load_id)s limit {PAGE_SIZE}"
        return self.rows(query, **load)

    def erasures(self, table: str) -> list[Row]:
        """The table's newest erasures."""
        return self.rows(
            f"""
            select loads.* from bookshop_meta.erasures join bookshop_meta.loads using (load_id)
            where loads.table_name = %(table)s and {VISIBLE} order by load_id desc limit {PAGE_SIZE}
            """,
            table=table,
        )

    def owner_of(self, table: str) -> str | None:
        """The table whose loads fill this one, as its child or as its history."""
        owner = self.first(
            """
            select name from bookshop_meta.tables
            where row_history ->> 'name' = %(table)s or (
                select children -> %(table)s::text from bookshop_meta.live_loads
                where table_id = tables.table_id and outcome = 'success' order by load_id desc limit 1
            ) is not null
            order by table_id desc limit 1
            """,
            table=table,
        )
        return owner["name"] if owner else None

    def rejects(self, load: Row, causes: list[int], *, after: int, limit: int) -> list[Row]:
        """For each of these causes, the load's first `limit` rejects whose `place` comes after `after`."""
        return self.rows(
            f"""
            select reject.* from unnest(%(causes)s::integer[]) as sought (cause)
            cross join lateral (
                select {REJECT_COLUMNS} from bookshop_meta.rejects
                where load_id = %(id)s and cause = sought.cause and (part_number, row_number) > (%(part)s, %(row)s)
                order by part_number, row_number limit %(limit)s
            ) reject
            """,
            id=load["rejects_load_id"] or load["load_id"],
            causes=causes,
            part=after // ROWS_PER_PART,
            row=after % ROWS_PER_PART,
            limit=limit,
        )

    def audit_backlog(self) -> dict[str, Row]:
        """For pending and set-aside events: how many, and the oldest."""
        rows = self.rows(
            f"""
            select sought.state, oldest.stored_at, oldest.last_error, (
                select count(*) from (
                    select from bookshop_meta.audit_events
                    where state = sought.state and state <> 'delivered' order by position limit {MOST_COUNTED}
                ) as counted
            )
            from (values ('pending'), ('set_aside')) as sought (state)
            left join lateral (
                select stored_at, last_error from bookshop_meta.audit_events
                where state = sought.state and state <> 'delivered' order by position limit 1
            ) as oldest on true
            """
        )
        return {row["state"]: row for row in rows}

    def last_sweep(self) -> Any:
        relay = self.first("select swept_until from bookshop_meta.audit_relay")
        return relay and relay["swept_until"]


def _was_set_aside(problem: Row) -> bool:
    """Whether someone set a refusal or a failure aside, which the ledger records as its being ended by its own run."""
    return bool(problem["ended_by"] == problem["feed_run_id"])
