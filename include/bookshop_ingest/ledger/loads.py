"""Loads: one row for each attempt at a delivery, with its receipt."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Any

import msgspec
from psycopg import sql
from psycopg.types.json import Jsonb

from bookshop_ingest.cells.batches import ControlTotal
from bookshop_ingest.common.errors import Doubt, LoadError, Refusal, TableChanged, TooManyRejects
from bookshop_ingest.common.receipt import COUNTS, Receipt
from bookshop_ingest.contract.levels import Level, Levels
from bookshop_ingest.ledger.entries import Task
from bookshop_ingest.ledger.rows import inserting
from bookshop_ingest.ledger.watermarks import Bookmark
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.scans import RowHashSample
from bookshop_ingest.postgres.stage import id_array

CHART_DAYS = 30
_LOADS_REMEMBERED = 10
# A daily feed then has the start of a month among them, when its sums are at their lowest.
LEVELS_REMEMBERED = 40
_CLOCKS_DIFFER_BY = timedelta(minutes=5)
_SEQUENCE = "pg_get_serial_sequence('bookshop_meta.loads', 'load_id')"


class ModeName(StrEnum):
    APPEND = "append"
    MERGE = "merge"
    REPLACE_BY = "replace_by"
    SNAPSHOT = "snapshot"
    UNDO = "undo"
    ERASE = "erase"


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What the feed knows about a load's source. Each field is a column of `loads`.

    :param etag: a file's or, for a read of an API, whose watermark it is
    :param valid_from: when its changes count from, if that is not when it began
    :param is_sized: it is a whole file or a full read, so its size says what is usual
    """

    delivery_id: int | None = None
    etag: str | None = None
    digest: str | None = None
    modified_at: datetime | None = None
    replaces: Sequence[int] | None = None
    retry_of: int | None = None
    watermark: datetime | None = None
    bookmark: Bookmark | None = None
    valid_from: datetime | None = None
    is_sized: bool = False

    @property
    def watermark_as_text(self) -> str | None:
        if not (self.watermark and self.bookmark):
            return None
        return self.watermark.astimezone(UTC).isoformat() if self.bookmark.number is None else str(self.bookmark.number)


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What came of a load, beside its receipt. Each field is a column of `loads`, and the migrations explain them."""

    outcome: str
    mode: ModeName | None = None
    replace_by: Sequence[str] | None = None
    columns: Sequence[str] | None = None
    is_partial: bool = False
    gave_way: bool = False
    is_dated_by_version: bool = False
    stopped_early: bool = False
    findings: Sequence[str] | None = None
    ends_with_line_end: bool | None = None
    ends_with_total: bool | None = None
    levels: Levels | None = None
    reading: Mapping[str, Any] | None = None
    reject_causes: Sequence[Mapping[str, Any]] = ()
    has_rejects: bool = False
    rejects_load_id: int | None = None
    error: str | None = None
    guard: str | None = None
    answers: Sequence[Mapping[str, str]] | None = None
    extent: int | None = None
    voided: bool = False

    @classmethod
    def of(cls, error: LoadError) -> Outcome:
        """The outcome of a load that raised this error. Only its first line is kept, as others may hold values."""
        answers = error.answers if isinstance(error, Doubt) else ()
        return cls(
            outcome="refused" if isinstance(error, Refusal) else "failed",
            error=error.headline.replace("\0", ""),
            guard=error.question if isinstance(error, Doubt) else None,
            answers=[{"line": each.as_entry_line, "if_so": each.if_so} for each in answers] or None,
            extent=error.extent if isinstance(error, Doubt) else None,
            findings=error.findings if isinstance(error, TableChanged) else None,
            stopped_early=isinstance(error, TooManyRejects) and error.has_stopped,
        )


@dataclass(frozen=True, kw_only=True)
class LoadContext:
    """Where a load belongs. Each field is a column of `loads`, and so is each of the task's.

    :param settings: a hash of the table and the options, which changes whenever a reject might now load
    :param is_routine_run: it is no backfill and no load by hand, so its feed's next run would see the same source
    :param since: with `until`, the versions that a read asked for
    """

    table_id: int
    started_at: datetime
    task: Task = field(default_factory=Task)
    feed_id: int | None = None
    feed_run_id: int | None = None
    settings: str | None = None
    is_routine_run: bool = False
    since: datetime | None = None
    until: datetime | None = None


def reserve_ids(connection: Connection, count: int = 1) -> list[int]:
    query = f"select nextval({_SEQUENCE}) from generate_series(1, {count})"
    return sorted(load_id for (load_id,) in connection.queue(query).rows)


def keep_ids_above(connection: Connection, load_id: int) -> None:
    """Move the sequence past an id that a table's rows name, in case they are from a ledger that was lost."""
    connection.execute(
        f"select setval({_SEQUENCE}, %(id)s) where coalesce(pg_sequence_last_value({_SEQUENCE}), 0) < %(id)s",
        {"id": load_id},
    )


def record(connection: Connection, receipt: Receipt, context: LoadContext, origin: Origin, outcome: Outcome) -> None:
    """Add a load to the ledger and to its table's chart. One that has written rows gets the table's evidence too."""
    row = {
        "load_id": receipt.load_ids[0],
        "table_name": receipt.table,
        "children": receipt.children or None,
        **{name: getattr(receipt, name) for name in (*COUNTS, "source", "encoding", "notes")},
        **{
            name: value
            for each in (context, context.task, origin, outcome)
            for name, value in vars(each).items()
            if name != "task"
        },
    }
    evidence = {}
    if receipt.inserted or receipt.updated or receipt.deleted or outcome.mode in (ModeName.UNDO, ModeName.ERASE):
        of_table = f"from bookshop_meta.tables as known where known.table_id = {context.table_id}"
        evidence = {
            "writers": f"(select array[known.xmin::text] {of_table})",
            "places": f"(select sign_places {of_table})",
        }
        evidence["witness"] = f"(select present {of_table} and known.xmin::text = any(sign_writers))"
    connection.queue(f"""
        with load as (
            {inserting("loads", [row], **evidence)} returning *, (finished_at at time zone 'UTC')::date as day
        )
        insert into bookshop_meta.table_status as status
        select table_name, coalesce(dag_id, ''), load_id,
               case when outcome = 'success' and coalesce(mode, '') not in ('undo', 'erase') then finished_at end,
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
    """)


def record_control_totals(connection: Connection, load_id: int, totals: Mapping[tuple[str, str], ControlTotal]) -> None:
    if rows := [{"load_id": load_id, "source": source, **vars(total)} for (source, _), total in totals.items()]:
        connection.queue(inserting("control_totals", rows))


@dataclass(frozen=True, kw_only=True)
class PastLoad:
    """A load that has succeeded or was skipped, whether or not it still stands. Each field is a column of `loads`."""

    load_id: int
    source: str
    outcome: str
    started_at: datetime
    finished_at: datetime
    valid_from: datetime | None
    feed_id: int | None
    delivery_id: int | None
    mode: str | None
    replace_by: Sequence[str] | None
    replaces: Sequence[int] | None
    columns: Sequence[str] | None
    children: Mapping[str, Mapping[str, int]] | None
    is_partial: bool
    gave_way: bool
    is_dated_by_version: bool
    read: int
    inserted: int
    updated: int
    unchanged: int
    superseded: int
    rejected: int
    deleted: int
    retry_of: int | None
    settings: str | None
    is_routine_run: bool
    voided: bool
    undone_by: int | None
    witness: RowHashSample | None
    bookmark: Bookmark | None

    @property
    def has_written(self) -> bool:
        return bool(self.inserted or self.updated or self.deleted)

    @property
    def counts_from(self) -> datetime:
        """When its changes count from in the table's history, unless their versions say."""
        return self.valid_from or self.started_at

    @property
    def names(self) -> frozenset[str]:
        """The columns and the child tables that it had a say in."""
        return frozenset([*(self.columns or ()), *(self.children or ())])


def past(
    connection: Connection, table_id: int, *, after: int = 0, among: Collection[int] | None = None
) -> list[PastLoad]:
    """The table's loads from after an id, or with some ids, the oldest first. Its undos are among them."""
    chosen = "true" if among is None else f"load_id = any({id_array(among)})"
    return _past(connection, f"table_id = {table_id} and load_id > {after} and {chosen}")


def of_deliveries(connection: Connection, delivery_ids: Collection[int]) -> list[PastLoad]:
    """The standing loads of these deliveries."""
    return _past(connection, f"delivery_id = any({id_array(delivery_ids)}) and not voided")


def has_ever_loaded(connection: Connection, delivery_id: int) -> bool:
    query = f"select from bookshop_meta.loads where delivery_id = {delivery_id} and outcome = 'success' limit 1"
    return bool(connection.queue(query).count)


def finished_since(connection: Connection, table_id: int, moment: datetime) -> list[PastLoad]:
    """The table's standing loads that were committed, or nearly so, after a moment."""
    # Loads take turns, so their ids rise with their times, and the search goes back no further than it must.
    before = f"""
        select load_id from bookshop_meta.live_loads
        where table_id = {table_id} and finished_at < {sql.quote(moment - _CLOCKS_DIFFER_BY)}
        order by load_id desc limit 1
    """
    found = _past(connection, f"table_id = {table_id} and load_id > coalesce(({before}), 0) and not voided")
    return [each for each in found if max(each.started_at, each.finished_at) > moment]


def _past(connection: Connection, condition: str) -> list[PastLoad]:
    def as_load(*, witness: Any, bookmark: Any, **columns: Any) -> PastLoad:
        return PastLoad(
            witness=witness and RowHashSample(**witness), bookmark=msgspec.convert(bookmark, Bookmark | None), **columns
        )

    query = f"""
        select {", ".join(PastLoad.__annotations__)} from bookshop_meta.loads
        where {condition} and outcome in ('success', 'skipped') order by load_id
    """
    return [as_load(**record) for record in connection.queue(query).records]


def ids_of_table(table_id: int) -> str:
    """A query for the ids of all of a table's loads."""
    return f"select load_id from bookshop_meta.loads where table_id = {table_id}"


def loader_xids_sql(table_id: int) -> str:
    """Selects the transactions of our own loads and undos, the one in hand too, to tell them from edits by hand."""
    return f"""
        select unnest(writers) from bookshop_meta.loads where table_id = {table_id}
        union select xmin::text from bookshop_meta.tables where table_id = {table_id}
    """


def xids_up_to_sql(table_id: int, load_id: int) -> str:
    """Selects the transactions of one load and of the table's loads before it."""
    return f"select unnest(writers) from bookshop_meta.loads where table_id = {table_id} and load_id <= {load_id}"


def void(connection: Connection, table_id: int, load_ids: Collection[int] | None, undone_by: int | None = None) -> None:
    """Have these loads, or all, no longer count as done. The rejects that they closed reopen, and watermarks reset."""
    chosen = "true" if load_ids is None else f"load_id = any({id_array(load_ids)})"
    connection.queue(f"""
        with voided as (
            update bookshop_meta.live_loads set voided = true, undone_by = {undone_by or "null"}
            where table_id = {table_id} and {chosen} returning load_id
        )
        update bookshop_meta.rejects set closed_by = null
        where closed_by in (table voided) and load_id not in (table voided) and load_id = any(array(
            select load_id from bookshop_meta.live_loads where table_id = {table_id} and has_rejects
        ))
    """)
    forget_watermarks(connection, table_id)


def take_off_the_chart(connection: Connection, load_ids: Collection[int]) -> None:
    """Subtract these loads' rows from the page's chart of the rows written each day."""
    for load_id in load_ids:
        connection.queue(f"""
            update bookshop_meta.table_status as status
            set rows_by_day = rows_by_day
                || jsonb_build_object(day, greatest((rows_by_day ->> day)::bigint - inserted - updated, 0))
            from bookshop_meta.loads, lateral (select (finished_at at time zone 'UTC')::date::text) as own (day)
            where load_id = {load_id} and rows_by_day ->> day is not null
              and (status.table_name, status.dag_id) = (loads.table_name, coalesce(loads.dag_id, ''))
        """)


def forget_watermarks(connection: Connection, table_id: int) -> None:
    """Make the next read of each of the table's APIs a full one."""
    reset_at = "(select coalesce(max(load_id), 0) from bookshop_meta.loads)"
    connection.queue(f"update bookshop_meta.tables set reset_at = {reset_at} where table_id = {table_id}")


def last_ended_with_line_end(connection: Connection, table_id: int) -> bool:
    return connection.queue(f"""
        select ends_with_line_end from bookshop_meta.live_loads
        where table_id = {table_id} and outcome = 'success' and retry_of is null order by load_id desc limit 1
    """).rows == [(True,)]


def has_lacked_a_total(connection: Connection, feed_id: int) -> bool:
    """Whether the feed has ever loaded a file that had no total of its rows."""
    return bool(
        connection.queue(f"""
            select from bookshop_meta.loads
            where feed_id = {feed_id} and is_sized and not ends_with_total and undone_by is null limit 1
        """).count
    )


def holder_of_same_rejects(
    connection: Connection, source: str, context: LoadContext, origin: Origin, outcome: Outcome
) -> int | None:
    """The load that holds the rejects of an open refusal of the same file under the same settings, if there is one."""
    found = connection.execute(
        """
        select holder.load_id from bookshop_meta.loads as refusal
        join bookshop_meta.loads as holder on holder.load_id = coalesce(refusal.rejects_load_id, refusal.load_id)
        where refusal.outcome = 'refused' and refusal.ended_by is null and holder.has_rejects
          and (refusal.feed_id, refusal.source, refusal.etag, refusal.settings, refusal.reject_causes)
              = (%s, %s, %s, %s, %s)
        limit 1
        """,
        [context.feed_id, source, origin.etag, context.settings, Jsonb(outcome.reject_causes)],
    ).fetchone()
    return found[0] if found else None


@dataclass(frozen=True)
class Habits:
    """What a feed's last few files or full reads were like.

    :param sizes: their rows, the newest first
    :param ended_with_total: for those in which totals were sought, whether they ended in one
    :param levels: of its last deliveries of any kind that still stand, the newest first
    """

    sizes: Sequence[int]
    ended_with_total: Sequence[bool]
    levels: Sequence[Levels]

    def with_next(self, size: int, ends_with_total: bool | None) -> Habits:
        endings = [ends_with_total] if ends_with_total is not None else []
        return replace(
            self,
            sizes=[size, *self.sizes][:_LOADS_REMEMBERED],
            ended_with_total=[*endings, *self.ended_with_total][:_LOADS_REMEMBERED],
        )

    def with_levels(self, levels: Levels) -> Habits:
        return replace(self, levels=[levels, *self.levels][:LEVELS_REMEMBERED])


def habits(connection: Connection, feed_id: int) -> Habits:
    # Both are queued before either is read, so that they take one round trip.
    levels = connection.queue(f"""
        select levels::text from bookshop_meta.loads
        where feed_id = {feed_id} and levels is not null and not voided order by load_id desc limit {LEVELS_REMEMBERED}
    """)
    rows = connection.queue(f"""
        select read, ends_with_total from bookshop_meta.loads
        where feed_id = {feed_id} and is_sized and undone_by is null order by load_id desc limit {_LOADS_REMEMBERED}
    """).rows
    return Habits(
        sizes=[size for size, _ in rows],
        ended_with_total=[ending for _, ending in rows if ending is not None],
        levels=[msgspec.json.decode(text, type=dict[str, Level]) for (text,) in levels.rows],
    )
