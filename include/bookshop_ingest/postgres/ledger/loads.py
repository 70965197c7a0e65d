"""Loads: one row for each attempt at a delivery, with its receipt."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

from psycopg.types.json import Jsonb

from bookshop_ingest.postgres.database import Connection
from bookshop_ingest.postgres.ledger.entries import Task
from bookshop_ingest.postgres.witnesses import Witness

CHART_DAYS = 30
_JSON_COLUMNS = ("reject_causes", "witness", "newest_keys")
_SEQUENCE = "pg_get_serial_sequence('bookshop_meta.loads', 'load_id')"


def next_load_id(connection: Connection) -> int:
    [(load_id,)] = connection.execute(f"select nextval({_SEQUENCE})")
    return int(load_id)


def keep_ids_above(connection: Connection, load_id: int) -> None:
    """A table's rows may name loads of a ledger that was lost, and new loads must not share their ids."""
    if next_load_id(connection) < load_id:
        connection.execute(f"select setval({_SEQUENCE}, %s)", [load_id])


def record(connection: Connection, task: Task, entry: dict[str, Any]) -> None:
    """Add a load, given as values for the columns of `loads`."""
    entry = {**entry, **asdict(task)}
    entry |= {name: Jsonb(entry[name]) for name in _JSON_COLUMNS if entry.get(name) is not None}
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


@dataclass(frozen=True)
class PastLoad:
    """A load that counts as done."""

    load_id: int
    inserted: int
    deleted: int
    witness: Witness | None
    wrote_rows: bool


def standing(connection: Connection, table_id: int) -> list[PastLoad]:
    """The table's loads that count as done, the newest first."""
    query = """
        select load_id, inserted, deleted, witness, witness is not null or (columns is null and inserted + updated > 0)
        from bookshop_meta.live_loads
        where table_id = %s order by load_id desc
    """
    return [
        PastLoad(load_id, inserted, deleted, Witness(**witness) if witness else None, wrote_rows)
        for load_id, inserted, deleted, witness, wrote_rows in connection.execute(query, [table_id])
    ]


@dataclass(frozen=True)
class StoredWatermark:
    """:param newest_keys: the keys of the newest records so far, as text. Version 1 kept none."""

    moment: datetime
    newest_keys: Sequence[Sequence[str]] | None


def watermark(connection: Connection, table_id: int, source: str, server: str) -> StoredWatermark | None:
    """None if the connection has since been pointed at another server. An API load's `etag` names its own."""
    found = connection.execute(
        """
        select last.* from bookshop_meta.tables as known, lateral (
            select watermark, newest_keys, etag from bookshop_meta.live_loads
            where table_name = known.name and source = %(source)s and load_id > known.reset_at
              and table_id = known.table_id and watermark is not null
            order by load_id desc limit 1
        ) as last
        where known.table_id = %(table)s
        """,
        {"table": table_id, "source": source},
    ).fetchone()
    return StoredWatermark(found[0], found[1]) if found and found[2] in (None, server) else None


def sources_of_other_feeds(connection: Connection, table_id: int, feed_id: int) -> list[tuple[str, str]]:
    """What other feeds have loaded into the table, each with the sheets and members that it chose."""
    return connection.execute(
        """
        select distinct source, coalesce(selector, '')
        from bookshop_meta.live_loads as loads left join bookshop_meta.feeds using (feed_id)
        where loads.table_id = %s and outcome = 'success' and feed_id is distinct from %s
        """,
        [table_id, feed_id],
    ).fetchall()


def have_others_written(connection: Connection, table_id: int, *, since: int, but_for: Collection[int]) -> bool:
    """Whether any load after the one given has updated rows, apart from these."""
    query = """
        select 1 from bookshop_meta.live_loads
        where table_id = %s and load_id > %s and updated > 0 and load_id <> all(%s::bigint[]) limit 1
    """
    return bool(connection.execute(query, [table_id, since, list(but_for)]).fetchone())


def has_rows_from_elsewhere(connection: Connection, table_id: int, delivery_ids: Collection[int]) -> bool:
    """Whether the table has had rows from anything but these deliveries."""
    query = """
        select 1 from bookshop_meta.live_loads
        where table_id = %s and inserted + updated > 0 and coalesce(delivery_id, 0) <> all(%s::bigint[]) limit 1
    """
    return bool(connection.execute(query, [table_id, list(delivery_ids)]).fetchone())


def superseded_rows(connection: Connection, load_id: int) -> int:
    [(rows,)] = connection.execute("select superseded from bookshop_meta.loads where load_id = %s", [load_id])
    return int(rows)


def last_ended_with_line_end(connection: Connection, table_id: int, feed_id: int) -> bool:
    query = """
        select ends_with_line_end from bookshop_meta.live_loads
        where table_id = %s and feed_id = %s and outcome = 'success' order by load_id desc limit 1
    """
    return connection.execute(query, [table_id, feed_id]).fetchone() == (True,)


def same_refusal(connection: Connection, entry: dict[str, Any]) -> int | None:
    """The load that holds the rejects of an open refusal just like this one, if there is one."""
    found = connection.execute(
        """
        select holder.load_id from bookshop_meta.loads as refusal
        join bookshop_meta.loads as holder on holder.load_id = coalesce(refusal.rejects_load_id, refusal.load_id)
        where refusal.outcome = 'refused' and refusal.ended_by is null and holder.has_rejects
          and (refusal.feed_id, refusal.source, refusal.etag, refusal.error, refusal.reject_causes)
            = (%(feed_id)s, %(source)s, %(etag)s, %(error)s, %(causes)s)
        limit 1
        """,
        entry | {"causes": Jsonb(entry["reject_causes"])},
    ).fetchone()
    return found[0] if found else None
