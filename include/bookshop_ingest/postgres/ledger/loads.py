"""The ledger: one row for each load, which also says what need not be loaded again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

from psycopg.types.json import Jsonb

from bookshop_ingest.postgres.database import Connection

CHART_DAYS = 30


@dataclass(frozen=True)
class Task:
    """The Airflow task that a load belongs to, if any."""

    dag_id: str | None = None
    run_id: str | None = None
    task_id: str | None = None
    map_index: int | None = None
    try_number: int | None = None


def next_load_id(connection: Connection) -> int:
    [(load_id,)] = connection.execute("select nextval(pg_get_serial_sequence('bookshop_meta.loads', 'load_id'))")
    return int(load_id)


def record(connection: Connection, task: Task, entry: dict[str, Any]) -> None:
    """Add a load, given as values for the columns of `loads`."""
    entry = {**entry, **asdict(task)}
    entry["reject_causes"] = Jsonb(entry.get("reject_causes", []))
    placeholders = ", ".join(f"%({name})s" for name in entry)
    connection.execute(
        f"""
        with load as (
            insert into bookshop_meta.loads ({", ".join(entry)}) values ({placeholders})
            returning *, (finished_at at time zone 'UTC')::date as day
        )
        insert into bookshop_meta.table_status as status
        select table_name, coalesce(dag_id, ''), load_id, case outcome when 'success' then finished_at end,
               jsonb_build_object(day, inserted + updated)
        from load
        on conflict (table_name, dag_id) do update set
            last_load_id = excluded.last_load_id,
            last_success_at = coalesce(excluded.last_success_at, status.last_success_at),
            rows_by_day = (
                select jsonb_object_agg(day, written) from (
                    select day, sum(written::bigint) as written
                    from (
                        select * from jsonb_each_text(status.rows_by_day)
                        union all select * from jsonb_each_text(excluded.rows_by_day)
                    ) as entries (day, written)
                    group by day order by day desc limit {CHART_DAYS}
                ) as days
            )
        """.encode(),
        entry,
    )


def void(connection: Connection, table: str, sources: Sequence[str] | None = None) -> None:
    """Stop counting loads as done: those of these sources, or else all the table's."""
    connection.execute(
        """
        update bookshop_meta.live_loads set voided = true
        where table_name = %(table)s and (%(sources)s::text[] is null or source = any(%(sources)s))
        """,
        {"table": table, "sources": None if sources is None else list(sources)},
    )


def forget_content(connection: Connection, load_ids: Sequence[int]) -> None:
    """These loads' rows were replaced. Their files stay done, but the same content may load again."""
    connection.execute("update bookshop_meta.loads set digest = null where load_id = any(%s)", [list(load_ids)])


def watermark(connection: Connection, table: str, source: str, server: str | None) -> datetime | None:
    """None if the connection has since been pointed at another server. An API load's `etag` names its own."""
    found = connection.execute(
        """
        select watermark, etag from bookshop_meta.live_loads
        where table_name = %s and source = %s and watermark is not null
        order by load_id desc limit 1
        """,
        [table, source],
    ).fetchone()
    return found[0] if found and found[1] in (None, server) else None


def loaded_etags(connection: Connection, table: str, sources: Sequence[str]) -> dict[str, str]:
    """The ETag of each of these files when it was last loaded."""
    return dict(
        connection.execute(
            """
            select distinct on (source) source, etag from bookshop_meta.live_loads
            where table_name = %s and source = any(%s) order by source, load_id desc
            """,
            [table, list(sources)],
        ).fetchall()
    )
