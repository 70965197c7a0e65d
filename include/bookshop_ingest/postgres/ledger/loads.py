"""Loads: one row for each attempt at a delivery, with its receipt."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

import msgspec
from psycopg.types.json import Jsonb

from bookshop_ingest.postgres.database import Connection
from bookshop_ingest.postgres.ledger.entries import Task
from bookshop_ingest.postgres.witnesses import Witness

CHART_DAYS = 30
_JSON_COLUMNS = ("reject_causes", "witness", "bookmark", "children", "reading")
_SEQUENCE = "pg_get_serial_sequence('bookshop_meta.loads', 'load_id')"


def next_load_id(connection: Connection) -> int:
    [(load_id,)] = connection.execute(f"select nextval({_SEQUENCE})")
    return int(load_id)


def reserve_ids(connection: Connection, count: int) -> tuple[list[int], list[int]]:
    """Rising ids for this many loads, and for as many deliveries."""
    of_delivery = "pg_get_serial_sequence('bookshop_meta.deliveries', 'delivery_id')"
    query = f"select array_agg(nextval({_SEQUENCE})), array_agg(nextval({of_delivery})) from generate_series(1, %s)"
    [(load_ids, delivery_ids)] = connection.execute(query, [count])
    return sorted(load_ids), sorted(delivery_ids)


def keep_ids_above(connection: Connection, load_id: int) -> None:
    """A table's rows may name loads of a ledger that was lost, and new loads must not share their ids."""
    if next_load_id(connection) < load_id:
        connection.execute(f"select setval({_SEQUENCE}, %s)", [load_id])


def record(connection: Connection, task: Task, entry: dict[str, Any]) -> None:
    """Add a load, given as values for the columns of `loads`."""
    entry = {**entry, **asdict(task)}
    entry |= {name: Jsonb(entry[name]) for name in _JSON_COLUMNS if entry.get(name) is not None}
    values = {name: f"%({name})s" for name in entry}
    of_table = "from bookshop_meta.tables where table_id = %(table_id)s"
    values = {"writers": f"(select sign_writers {of_table})", "places": f"(select sign_places {of_table})"} | values
    connection.execute(
        f"""
        with load as (
            insert into bookshop_meta.loads ({", ".join(values)}) values ({", ".join(values.values())})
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


@dataclass(frozen=True, kw_only=True)
class Bookmark:
    """What one read leaves for the next, beside its watermark. Keys are kept as text. Version 1 kept none of it.

    :param number: the watermark, if versions are integers
    :param newest_key: that of the newest record which went into the table
    :param recent_keys: those of the last records within the lookback, of which one must come back
    :param is_doubted: none of them did, so everything is to be read
    :param filter_missed: this read found them only by reading everything
    :param first_page: the number of the API's first page
    :param page_size: how many records one of its numbered pages holds
    """

    number: int | None = None
    newest_key: tuple[str, ...] | None = None
    recent_keys: tuple[tuple[str, ...], ...] = ()
    is_doubted: bool = False
    filter_missed: bool = False
    full_read_at: datetime | None = None
    first_page: int | None = None
    page_size: int | None = None


@dataclass(frozen=True)
class StoredWatermark:
    load_id: int
    moment: datetime
    bookmark: Bookmark

    @property
    def version(self) -> datetime | int:
        return self.moment if self.bookmark.number is None else self.bookmark.number


def watermark(connection: Connection, table_id: int, sources: Sequence[str], owner: str) -> StoredWatermark | None:
    """The last for this endpoint, under any of its names. An API load's `etag` says whose it is."""
    found = connection.execute(
        """
        select last.* from bookshop_meta.tables as known, unnest(%(sources)s::text[]) as name (source), lateral (
            select load_id, watermark, coalesce(bookmark, '{}') from bookshop_meta.live_loads as loads
            where table_name = known.name and loads.source = name.source and load_id > known.reset_at
              and table_id = known.table_id and watermark is not null and coalesce(etag = %(owner)s, true)
            order by load_id desc limit 1
        ) as last
        where known.table_id = %(table)s order by load_id desc limit 1
        """,
        {"table": table_id, "sources": list(sources), "owner": owner},
    ).fetchone()
    return StoredWatermark(found[0], found[1], msgspec.convert(found[2], Bookmark)) if found else None


def set_doubt(connection: Connection, load_id: int, *, is_doubted: bool) -> None:
    query = "update bookshop_meta.loads set bookmark = bookmark || %s where load_id = %s"
    connection.execute(query, [Jsonb({"is_doubted": is_doubted}), load_id])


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
        where table_id = %s and load_id > %s and (updated > 0 or (retry_of is not null and inserted > 0))
          and load_id <> all(%s::bigint[]) limit 1
    """
    return bool(connection.execute(query, [table_id, since, list(but_for)]).fetchone())


def of_other_records(connection: Connection, table_id: int, feed_id: int, after: int) -> list[int]:
    """The later loads by which other feeds have written records that are not from files."""
    query = """
        select load_id from bookshop_meta.live_loads
        where table_id = %s and feed_id <> %s and load_id > %s and delivery_id is null and inserted + updated > 0
    """
    return [load_id for (load_id,) in connection.execute(query, [table_id, feed_id, after])]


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
          and (refusal.feed_id, refusal.source, refusal.etag, refusal.reject_causes)
            = (%(feed_id)s, %(source)s, %(etag)s, %(causes)s)
          -- A guard's refusal names its own load.
          and replace(refusal.error, 'accept ' || refusal.load_id, 'accept ' || %(load_id)s) = %(error)s
        limit 1
        """,
        entry | {"causes": Jsonb(entry["reject_causes"])},
    ).fetchone()
    return found[0] if found else None


def usual_size(connection: Connection, feed_id: int) -> tuple[float, int]:
    """The median of the rows in the feed's last ten files or full reads, and how many of those there are."""
    query = """
        select coalesce(percentile_cont(0.5) within group (order by read), 0), count(*) from (
            select read from bookshop_meta.loads where feed_id = %s and is_sized and undone_by is null
            order by load_id desc limit 10
        ) as last
    """
    [(rows, count)] = connection.execute(query, [feed_id])
    return rows, count
