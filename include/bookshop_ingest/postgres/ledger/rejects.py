"""Storing a load's rejects, and finding those that are open."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from psycopg.rows import class_row

from bookshop_ingest.cells.batches import RawRow
from bookshop_ingest.common.limits import ROWS_PER_PART
from bookshop_ingest.contract.rejects import Rejects
from bookshop_ingest.postgres.database import Connection

_ROWS_AT_ONCE = 5_000


def store(connection: Connection, load_id: int, rejects: Rejects, parts: Sequence[str]) -> None:
    """:param parts: the name of each of the source's parts"""
    causes = {cause: number for number, (cause, _) in enumerate(rejects.causes.most_common())}
    columns = "load_id, part, part_number, row_number, cause, column_name, value, reason, raw, cells, identity"
    statement = f"copy bookshop_meta.rejects ({columns}) from stdin"
    for chunk in rejects:
        with connection.cursor().copy(statement) as copy:
            for each in chunk:
                cause, reason = causes[each.column, each.reason], each.reason + each.detail
                raw = json.dumps(_storable(each.raw), ensure_ascii=False)
                may_come_back = each.may_come_back and isinstance(each.raw, RawRow)
                kinds = json.dumps(_storable(each.raw.kinds)) if may_come_back else None
                part, row = divmod(each.row, ROWS_PER_PART)
                place = _storable(parts[part]) or None, part, row
                copy.write_row(
                    (
                        load_id,
                        *place,
                        cause,
                        each.column,
                        _storable(each.value),
                        reason,
                        raw,
                        kinds,
                        _storable(each.identity),
                    )
                )


def _storable(value: Any) -> Any:
    """PostgreSQL cannot hold NUL, so show its symbol."""
    if isinstance(value, dict):
        return {_storable(name): _storable(cell) for name, cell in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_storable, value))
    return value.replace("\0", "␀") if isinstance(value, str) else value


def are_any_open(connection: Connection, feed_id: int) -> bool:
    return bool(
        connection.execute("select from bookshop_meta.open_rejects where feed_id = %s limit 1", [feed_id]).fetchall()
    )


def open_loads_before(connection: Connection, feed_id: int, arrived_at: datetime | None) -> list[int]:
    """The feed's loads that have rejects, and whose deliveries came no later than this."""
    query = """
        select loads.load_id from bookshop_meta.live_loads as loads
        left join bookshop_meta.deliveries using (delivery_id)
        where loads.feed_id = %s and has_rejects and coalesce(arrived_at <= %s, true)
    """
    return [load_id for (load_id,) in connection.execute(query, [feed_id, arrived_at])]


def close_repeated(connection: Connection, load_id: int, feed_id: int, arrived_at: datetime | None) -> None:
    """A row that is rejected again is open only once."""
    connection.execute(
        """
        update bookshop_meta.rejects as old set closed_by = new.load_id from bookshop_meta.rejects as new
        where new.load_id = %s and old.load_id = any(%s::bigint[]) and old.closed_by is null
          and old.identity = new.identity and old.identity[1] is not null and new.cells is not null
        """,
        [load_id, open_loads_before(connection, feed_id, arrived_at)],
    )


@dataclass(frozen=True)
class Waiting:
    """A load with open rejects that could load now.

    :param first_id: that of the load which first rejected them
    :param has_later_loads: the table has had rows from other sources since
    """

    load_id: int
    first_id: int
    source: str
    reading: dict[str, Any]
    delivery_id: int | None
    arrived_at: datetime | None
    name: str | None
    is_accepted: bool
    has_later_loads: bool


def waiting(connection: Connection, feed_id: int, settings: str) -> list[Waiting]:
    """Those that were last tried under other settings, or that a person has accepted, the oldest first."""
    query = """
        select loads.load_id, coalesce(retry_of, loads.load_id) as first_id, source, reading, delivery_id,
               arrived_at, name, verdict is not distinct from 'accepted' as is_accepted,
               exists (
                   select from bookshop_meta.live_loads as later
                   where later.table_id = loads.table_id and later.load_id > coalesce(loads.retry_of, loads.load_id)
                     and later.retry_of is null and later.inserted > 0
               ) as has_later_loads
        from bookshop_meta.live_loads as loads left join bookshop_meta.deliveries using (delivery_id)
        where loads.feed_id = %s and has_rejects and (settings <> %s or verdict = 'accepted') and exists (
            select from bookshop_meta.open_rejects as open where open.load_id = loads.load_id and cells is not null
        )
        order by arrived_at, loads.load_id
    """
    return connection.cursor(row_factory=class_row(Waiting)).execute(query, [feed_id, settings]).fetchall()


def open_rows(connection: Connection, load_id: int) -> Iterator[list[tuple[Any, ...]]]:
    """Those that can be tried again, each as its part's number and name, its row, its cells and their kinds."""
    query = """
        select part_number, part, row_number, raw, cells from bookshop_meta.rejects
        where load_id = %s and closed_by is null and cells is not null order by part_number, row_number
    """
    with connection.cursor("bookshop_open_rejects") as cursor:
        cursor.execute(query, [load_id])
        while rows := cursor.fetchmany(_ROWS_AT_ONCE):
            yield rows


def close_tried(connection: Connection, load_id: int, by: int) -> None:
    connection.execute(
        """
        with used as (
            update bookshop_meta.loads set verdict = 'used up' where load_id = %(id)s and verdict = 'accepted'
        )
        update bookshop_meta.rejects set closed_by = %(by)s
        where load_id = %(id)s and closed_by is null and cells is not null
        """,
        {"id": load_id, "by": by},
    )
