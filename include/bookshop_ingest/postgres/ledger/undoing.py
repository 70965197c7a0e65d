"""The ledger's side of an undo."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from psycopg.rows import class_row

from bookshop_ingest.postgres.database import Connection
from bookshop_ingest.postgres.ledger.expiry import UNDO_DAYS


@dataclass(frozen=True)
class DoneLoad:
    """
    :param state: that of its delivery
    :param files: the names that held its delivery when last seen, with their ETags
    :param earlier_id: the first standing load of the same delivery, if that is another
    :param is_kept: its rows from before are still there to be put back
    """

    load_id: int
    source: str
    read: int
    inserted: int
    updated: int
    deleted: int
    children: dict[str, Any] | None
    comes_again: bool
    is_retry: bool
    earlier_id: int | None
    is_kept: bool
    conn_id: str | None
    state: str | None
    files: dict[str, str] | None


def table_of(connection: Connection, load_id: int) -> tuple[int, str] | None:
    query = (
        "select table_id, name from bookshop_meta.loads join bookshop_meta.tables using (table_id) where load_id = %s"
    )
    return connection.execute(query, [load_id]).fetchone()


def loads_from(connection: Connection, table_id: int, load_id: int) -> list[DoneLoad]:
    """The table's standing loads from this one on, the newest first."""
    query = f"""
        select loads.load_id, source, read, inserted, updated, deleted, loads.children, comes_again, conn_id, state,
               retry_of is not null as is_retry,
               (select min(load_id) from bookshop_meta.live_loads as own
                where own.delivery_id = loads.delivery_id and own.load_id < loads.load_id) as earlier_id,
               settings is not null and started_at > now() - interval '{UNDO_DAYS} days'
                 and (updated + deleted = 0 or greatest(updated, deleted) <= (
                     select sum(json_array_length(rows)) from bookshop_meta.kept_rows
                     where load_id = loads.load_id and child is null
                 )) is true as is_kept,
               (select json_object_agg(name, etag) from bookshop_meta.files
                where delivery_id = loads.delivery_id) as files
        from bookshop_meta.live_loads as loads
        left join bookshop_meta.feeds using (feed_id) left join bookshop_meta.deliveries using (delivery_id)
        where loads.table_id = %s and loads.load_id >= %s and outcome = 'success' order by loads.load_id desc
    """
    return connection.cursor(row_factory=class_row(DoneLoad)).execute(query, [table_id, load_id]).fetchall()


def take_back(connection: Connection, table_id: int, load_ids: Sequence[int], undo_id: int) -> None:
    """The first of these loads stays out, and the others are to be done again."""
    parameters = {"table": table_id, "all": list(load_ids), "first": min(load_ids), "undo": undo_id}
    for statement in (
        "update bookshop_meta.loads set voided = true, undone_by = %(undo)s where load_id = any(%(all)s)",
        # Rejects that these loads closed are open again. If trying them is what is undone, they rest until a change.
        """
        with reopened as (
            update bookshop_meta.rejects set closed_by = null
            where closed_by = any(%(all)s) and load_id in (
                select load_id from bookshop_meta.loads where table_id = %(table)s and has_rejects
            )
            returning load_id
        )
        update bookshop_meta.loads set settings = undone.settings
        from bookshop_meta.loads as undone
        where undone.load_id = %(first)s and coalesce(loads.retry_of, loads.load_id) = undone.retry_of
          and loads.load_id in (table reopened)
        """,
        # What a correction replaced is back, and so is the snapshot from before.
        """
        update bookshop_meta.deliveries as delivery set state = 'loaded', replaced_by = null
        where table_id = %(table)s and load_id in (
            select load_id from bookshop_meta.live_loads where table_id = %(table)s and outcome = 'success'
        ) and (
            (state = 'passed' and load_id = (
                select max(coalesce(retry_of, load_id)) from bookshop_meta.live_loads
                where table_id = %(table)s and outcome = 'success'
            ))
            or (state = 'replaced'
                and replaced_by in (select delivery_id from bookshop_meta.deliveries where load_id = %(first)s)
                and load_id = (
                    select max(load_id) from bookshop_meta.deliveries
                    where replaced_by = delivery.replaced_by and load_id < %(first)s
                ))
        )
        """,
        """
        update bookshop_meta.deliveries as delivery
        set state = case when earlier.load_id is not null and delivery.load_id = %(first)s then 'loaded'
                         when earlier.load_id is null and delivery.delivery_id = first.delivery_id then 'undone'
                         when own.state in ('loaded', 'doubted') then 'due' else own.state end,
            load_id = coalesce(earlier.load_id, delivery.load_id)
        from bookshop_meta.loads as first, bookshop_meta.deliveries as own left join lateral (
            select max(load_id) as load_id from bookshop_meta.live_loads
            where delivery_id = own.delivery_id and retry_of is null and outcome = 'success'
        ) as earlier on true
        where first.load_id = %(first)s and own.delivery_id = delivery.delivery_id and own.table_id = %(table)s
          and own.load_id = any(%(all)s) and own.state <> 'replaced'
        """,
    ):
        connection.execute(statement, parameters)


def note_writer(connection: Connection, undo_id: int) -> None:
    """The rows that an undo has put back bear its transaction, which must not pass for an edit by hand."""
    connection.execute("update bookshop_meta.loads set writers = array[xmin::text] where load_id = %s", [undo_id])
