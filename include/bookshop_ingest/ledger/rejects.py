"""Storing a load's rejects, closing them, and reading those that are open."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from psycopg.rows import class_row

from bookshop_ingest.cells.batches import RawRow
from bookshop_ingest.common.limits import ROWS_PER_PART
from bookshop_ingest.contract.rejects import Reject, Rejects
from bookshop_ingest.contract.table import LOAD_ID, Table
from bookshop_ingest.ledger import loads
from bookshop_ingest.ledger.rows import inserting
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.identifiers import quote
from bookshop_ingest.postgres.stage import Stage, id_array

_ROWS_AT_ONCE = 5_000
# Beside `is_untouched`, these are the conditions that `take_for_retry` takes.
ALL, NONE = "true", "false"


def store(connection: Connection, load_id: int, rejects: Rejects, parts: Sequence[str]) -> None:
    """Add a load's rejects to the ledger.

    :param parts: the name of each of the source's parts
    """
    causes = {cause: number for number, (cause, _) in enumerate(rejects.causes.most_common())}

    def as_row(reject: Reject) -> Any:
        part, row = divmod(reject.row, ROWS_PER_PART)
        may_come_back = reject.may_come_back and isinstance(reject.raw, RawRow)
        return {
            "load_id": load_id,
            "part": parts[part] or None,
            "part_number": part,
            "row_number": row,
            "cause": causes[reject.column, reject.reason],
            "column_name": reject.column,
            "value": reject.value,
            "reason": reject.reason + reject.detail,
            "raw": reject.raw,
            "cells": reject.raw.kinds if may_come_back else None,
            "identity": reject.identity,
        }

    for some in rejects:
        connection.queue(inserting("rejects", _storable(list(map(as_row, some)))))


def _storable(value: Any) -> Any:
    """Replace each NUL, which PostgreSQL cannot hold, with its symbol."""
    if isinstance(value, dict):
        return {_storable(name): _storable(cell) for name, cell in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_storable, value))
    return value.replace("\0", "␀") if isinstance(value, str) else value


def note_stored_rows(stage: Stage) -> None:
    """Keep with each of the load's rejects the row that the table has for its key, to see later if that is touched."""
    stage.run(f"""
        update bookshop_meta.rejects r set stored = to_jsonb(t.*) from {stage.table.name} t
        where r.load_id = {stage.load_id} and r.closed_by is null and {stage.has_identity(stage.key, "r.identity", "t")}
    """)


def close_all(connection: Connection, load_ids: Collection[int], by: int) -> None:
    if load_ids:
        connection.queue(f"update bookshop_meta.rejects r set closed_by = {by} where {_open_in(load_ids)}")


def close_by_key(stage: Stage, load_ids: Collection[int]) -> None:
    """Close the rejects of these loads whose rows, or newer versions of them, are staged."""
    condition = stage.has_identity(stage.key, "r.identity")
    if stage.version:
        theirs = f"r.identity[{len(stage.key) + 1}]::{stage.table.columns[stage.version].type.bare_sql}"
        condition += f" and coalesce(s.{quote(stage.version)} >= {theirs}, true)"
    _close_staged(stage, load_ids, condition)


def close_by_period(stage: Stage, load_ids: Collection[int]) -> None:
    _close_staged(stage, load_ids, stage.has_identity(stage.period, "r.identity"))


def _close_staged(stage: Stage, load_ids: Collection[int], condition: str) -> None:
    if load_ids:
        stage.run(f"""
            update bookshop_meta.rejects r set closed_by = {stage.load_id}
            where {_open_in(load_ids)} and exists (select from {stage.all_keys} s where {condition})
        """)


def close_repeated(connection: Connection, load_ids: Collection[int], by: int) -> None:
    """Close the older rejects that load `by` has rejected again just as they were, as within an API's lookback."""
    if load_ids:
        connection.queue(f"""
            update bookshop_meta.rejects r set closed_by = new.load_id from bookshop_meta.rejects as new
            where new.load_id = {by} and {_open_in(load_ids)} and r.identity = new.identity
              and r.raw::text = new.raw::text and new.cells is not null
        """)


def _open_in(load_ids: Collection[int]) -> str:
    return f"r.load_id = any({id_array(load_ids)}) and r.closed_by is null"


@dataclass(frozen=True, kw_only=True)
class LoadWithRejects:
    """A standing load that has open rejects.

    :param first_id: that of the load which first rejected them
    :param selector: that of its feed
    :param may_come_back: some of them can be tried again
    """

    load_id: int
    first_id: int
    source: str
    feed_id: int | None
    delivery_id: int | None
    columns: Sequence[str] | None
    settings: str | None = None
    selector: str | None = None
    reading: Mapping[str, Any] | None = None
    is_accepted: bool = False
    may_come_back: bool = False


def loads_with_rejects(connection: Connection, table_id: int) -> list[LoadWithRejects]:
    query = """
        select load_id, coalesce(retry_of, load_id) as first_id, source, feed_id, delivery_id, loads.columns, settings,
               selector, reading, verdict is not distinct from 'accepted' as is_accepted,
               reading is not null and exists (
                   select from bookshop_meta.rejects
                   where load_id = loads.load_id and closed_by is null and cells is not null
               ) as may_come_back
        from bookshop_meta.live_loads as loads left join bookshop_meta.feeds using (feed_id)
        where loads.table_id = %s and has_rejects
          and exists (select from bookshop_meta.rejects where load_id = loads.load_id and closed_by is null)
        order by load_id
    """
    return list(connection.cursor(row_factory=class_row(LoadWithRejects)).execute(query, [table_id]))


def is_untouched(
    connection: Connection,
    target: Table,
    table_id: int,
    rejecting: LoadWithRejects,
    key: Sequence[str],
    period: Sequence[str],
) -> str:
    """SQL for whether nothing has touched what the reject `r` would write to, since it was rejected.

    :param key: with `period`, the columns by which its load knew its rows
    """
    table = target.name
    rows = Stage(connection=connection, table=target, name=table, columns=(), load_id=None, key=key, period=period)
    if rows.key:
        stored = f"from {table} t where {rows.has_identity(rows.key, 'r.identity', 't')}"
        # The kept row is read into today's columns, so that a wider type or a new column is no change.
        is_same = "to_jsonb(jsonb_populate_record(t.*, r.stored)) = to_jsonb(t.*)"
        return f"""
            case when r.stored is null then not exists (select {stored}) else exists (select {stored} and {is_same}) end
        """

    by_hand = (
        f"t.{LOAD_ID} is null"
        if LOAD_ID in rows.table.columns
        else f"t.xmin::text not in ({loads.loader_xids_sql(table_id)})"
    )
    # With nothing to tell its row by, any later load or any row by hand may be that row, mended.
    nothing_came = f"""not exists (select from {table} t where {by_hand}) and not exists (
        select from bookshop_meta.live_loads
        where table_id = {table_id} and load_id > {rejecting.first_id} and retry_of is null and inserted > 0
    )"""
    if not rows.period:
        return nothing_came
    in_its_period = (
        f"exists (select from {table} t where {rows.has_identity(rows.period, 'r.identity', 't')} and {by_hand})"
    )
    has_period = f"cardinality(array_remove(r.identity, null)) = {len(rows.period)}"
    return f"case when {has_period} then not {in_its_period} else {nothing_came} end"


def take_for_retry(connection: Connection, load_id: int, by: int, condition: str) -> tuple[int, int]:
    """Close those of a load's rejects that are to be tried again. Returns how many those are, and how many are left."""
    returnable = f"{_open_in([load_id])} and r.cells is not null"
    taken = connection.queue(f"update bookshop_meta.rejects r set closed_by = {by} where {returnable} and {condition}")
    [(left,)] = connection.queue(f"select count(*) from bookshop_meta.rejects r where {returnable}").rows
    return taken.count, left


def taken_rows(connection: Connection, load_id: int, by: int) -> Iterator[list[tuple[Any, ...]]]:
    """Yield the rejects that are being retried, as their part's number and name, row, cells, kinds and identity."""
    query = """
        select part_number, part, row_number, raw, cells, identity from bookshop_meta.rejects
        where load_id = %s and closed_by = %s order by part_number, row_number
    """
    with connection.cursor("bookshop_open_rejects") as cursor:
        cursor.execute(query, [load_id, by])
        while rows := cursor.fetchmany(_ROWS_AT_ONCE):
            yield rows


def pause_retries(connection: Connection, first_id: int, settings: str | None) -> None:
    """Keep a load's rejects from being retried under these settings, since that retry has been undone."""
    query = "update bookshop_meta.live_loads set settings = %s where coalesce(retry_of, load_id) = %s and has_rejects"
    connection.execute(query, [settings, first_id])
