"""What the page reads. Each query costs the same however long the ledger grows."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, TypeAlias

from psycopg.rows import dict_row

from bookshop_ingest.limits import ROWS_PER_PART
from bookshop_ingest.postgres.database import Connection

Row: TypeAlias = dict[str, Any]

PAGE_SIZE = 25
# Counting stops here, since a backlog can be any size.
MOST_COUNTED = 10_000
OUTCOME_FILTERS = {
    "success": "outcome = 'success'",
    "rejects": "rejected > 0",
    "refused": "outcome = 'refused'",
    "failed": "outcome = 'failed'",
    "skipped": "outcome = 'skipped'",
}


@dataclass(frozen=True)
class Reader:
    """Whose loads a user may see.

    :param sees_loose_loads: also those from outside any DAG that Airflow knows
    """

    dag_ids: Collection[str]
    sees_loose_loads: bool

    def may_see(self, dag_id: str | None) -> bool:
        return dag_id in self.dag_ids if dag_id else self.sees_loose_loads


@dataclass(frozen=True)
class Ledger:
    """The ledger as one reader may see it."""

    connection: Connection
    reader: Reader

    def statuses(self, table: str | None = None) -> list[Row]:
        """A row for each table and DAG: its last load, and its rows by day."""
        rows = self._rows(
            """
            select load.*, status.last_success_at, status.rows_by_day
            from bookshop_meta.table_status status
            cross join lateral (select * from bookshop_meta.loads where load_id = last_load_id limit 1) load
            where %(table)s::text is null or status.table_name = %(table)s
            order by status.table_name, last_load_id desc
            """,
            table=table,
        )
        return [row for row in rows if self.reader.may_see(row["dag_id"])]

    def loads(self, table: str, dag_ids: list[str], *, outcome: str, source: str, before: int | None) -> list[Row]:
        """The newest loads of these DAGs, and one more if there is another page."""
        conditions = [
            OUTCOME_FILTERS.get(outcome),
            "source = %(source)s" if source else None,
            "load_id < %(before)s" if before else None,
        ]
        return self._rows(
            f"""
            select load.* from unnest(%(dag_ids)s::text[]) as dag (id)
            cross join lateral (
                select * from bookshop_meta.loads
                where table_name = %(table)s and coalesce(dag_id, '') = dag.id
                {"".join(f" and {condition}" for condition in conditions if condition)}
                order by load_id desc limit {PAGE_SIZE + 1}
            ) load
            order by load_id desc limit {PAGE_SIZE + 1}
            """,
            table=table,
            dag_ids=[dag_id for dag_id in dag_ids if self.reader.may_see(dag_id)],
            source=source,
            before=before,
        )

    def task_loads(self, dag_id: str, run_id: str, task_id: str, map_index: int, before: int | None) -> list[Row]:
        if not self.reader.may_see(dag_id):
            return []
        return self._rows(
            f"""
            select * from bookshop_meta.loads
            where (dag_id, run_id, task_id, map_index) = (%(dag_id)s, %(run_id)s, %(task_id)s, %(map_index)s)
            {"and load_id < %(before)s" if before else ""}
            order by load_id desc limit {PAGE_SIZE + 1}
            """,
            dag_id=dag_id,
            run_id=run_id,
            task_id=task_id,
            map_index=map_index,
            before=before,
        )

    def load(self, load_id: int) -> Row | None:
        rows = self._rows("select * from bookshop_meta.loads where load_id = %(id)s", id=load_id)
        return next((row for row in rows if self.reader.may_see(row["dag_id"])), None)

    def rejects(self, load: Row, causes: list[int], *, after: int, limit: int) -> list[Row]:
        """The first rejects of each cause."""
        return self._rows(
            f"""
            select reject.* from unnest(%(causes)s::integer[]) as sought (cause)
            cross join lateral (
                select part, part_number * {ROWS_PER_PART} + row_number as place, row_number, cause,
                       column_name, left(value, 200) as value, reason, left(raw::text, 600) as raw
                from bookshop_meta.rejects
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
        rows = self._rows(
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
        rows = self._rows("select swept_until from bookshop_meta.audit_relay")
        return rows[0]["swept_until"] if rows else None

    def _rows(self, query: str, **parameters: Any) -> list[Row]:
        return self.connection.cursor(row_factory=dict_row).execute(query.encode(), parameters).fetchall()
