"""Feeds and their runs."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass, replace
from datetime import datetime, timedelta

from psycopg.types.json import Jsonb

from bookshop_ingest.common.receipt import COUNTS, Receipt
from bookshop_ingest.ledger.entries import Feed, Task
from bookshop_ingest.postgres.connection import Connection

_MOST_NAMES = 2_000
_RECENT_RUNS = 200
_SAME_TASK = "(dag_id, run_id, task_id, map_index) = (%(dag_id)s, %(run_id)s, %(task_id)s, %(map_index)s)"


@dataclass(frozen=True)
class KnownFeed:
    """What the ledger remembers of a feed.

    :param columns: those that it has ever filled
    :param steady_columns: those that every one of its rows has had, or None before the first row
    :param other_names: the names that it has had which fit no column
    :param has_markers: a folder of the table's has had a `_SUCCESS` file
    :param delete_others: what its entry said of that at its last snapshot
    :param child_columns: those of child tables that it has ever filled, each after its table's name and a dot
    """

    feed_id: int
    columns: Sequence[str]
    steady_columns: Sequence[str] | None
    other_names: Sequence[str]
    has_markers: bool
    delete_others: bool | None
    child_columns: Sequence[str]

    def has_filled(self, child: str, column: str) -> bool:
        return f"{child}.{column}" in self.child_columns

    def having_filled(self, child: str, columns: Iterable[str]) -> KnownFeed:
        return replace(self, child_columns=sorted({*self.child_columns, *(f"{child}.{name}" for name in columns)}))

    def having_seen(self, columns: Iterable[str], steady: set[str] | None, other_names: Iterable[str]) -> KnownFeed:
        """What is known of the feed after one more load."""
        if steady is not None:
            steady = steady if self.steady_columns is None else steady.intersection(self.steady_columns)
        storable = (name for name in other_names if "\0" not in name)
        return replace(
            self,
            columns=sorted({*self.columns, *columns}),
            steady_columns=self.steady_columns if steady is None else sorted(steady),
            other_names=list(dict.fromkeys([*self.other_names, *storable]))[:_MOST_NAMES],
        )


def identify(connection: Connection, table_id: int, feed: Feed, task: Task) -> tuple[KnownFeed, list[KnownFeed]]:
    """This feed, which is added if it is new, and the table's other feeds.

    :param task: if it has this one feed, the feed that it had before has only been edited
    """
    digest = hashlib.sha256(repr(astuple(feed)).encode()).hexdigest()
    parameters = {"table_id": table_id, "digest": digest, **asdict(feed), **asdict(task)}
    if task.map_index == -1:
        connection.queue(
            """
            update bookshop_meta.feeds
            set (digest, conn_id, location, pattern, selector)
                = (%(digest)s, %(conn_id)s, %(location)s, %(pattern)s, %(selector)s)
            where table_id = %(table_id)s and feed_id = (
                select feed_id from bookshop_meta.feed_runs
                where (dag_id, task_id, map_index) = (%(dag_id)s, %(task_id)s, %(map_index)s)
                order by feed_run_id desc limit 1
            ) and not exists (select from bookshop_meta.feeds where table_id = %(table_id)s and digest = %(digest)s)
            """,
            parameters,
        )
    connection.queue(
        """
        insert into bookshop_meta.feeds (table_id, digest, conn_id, location, pattern, selector)
        select %(table_id)s, %(digest)s, %(conn_id)s, %(location)s, %(pattern)s, %(selector)s
        where not exists (select from bookshop_meta.feeds where table_id = %(table_id)s and digest = %(digest)s)
        on conflict do nothing
        """,
        parameters,
    )
    found = connection.queue(
        """
        select feed_id, columns, steady_columns, other_names, bool_or(has_markers) over () as has_markers,
               delete_others, child_columns
        from bookshop_meta.feeds
        where table_id = %(table_id)s order by digest <> %(digest)s
        """,
        parameters,
    )
    own, *others = (KnownFeed(**record) for record in found.records)
    return own, others


def remember(connection: Connection, known: KnownFeed) -> None:
    connection.queue(
        """
        update bookshop_meta.feeds
        set columns = %(columns)s, steady_columns = %(steady_columns)s, other_names = %(other_names)s,
            delete_others = %(delete_others)s, child_columns = %(child_columns)s
        where feed_id = %(feed_id)s
        """,
        asdict(known),
    )


def note_markers(connection: Connection, feed_id: int) -> None:
    connection.execute("update bookshop_meta.feeds set has_markers = true where feed_id = %s", [feed_id])


def start_run(connection: Connection, feed_id: int, source: str, task: Task) -> int:
    """A new run, or the one that this try of the task began before it was deferred."""
    [(feed_run_id,)] = connection.execute(
        f"""
        with deferred as (
            select feed_run_id from bookshop_meta.feed_runs
            where {_SAME_TASK} and try_number = %(try_number)s and feed_id = %(feed_id)s and outcome = 'running'
            order by feed_run_id desc limit 1
        ),
        started as (
            insert into bookshop_meta.feed_runs (feed_id, source, dag_id, run_id, task_id, map_index, try_number)
            select %(feed_id)s, %(source)s, %(dag_id)s, %(run_id)s, %(task_id)s, %(map_index)s, %(try_number)s
            where not exists (select from deferred)
            returning feed_run_id
        )
        select * from deferred union all select * from started
        """,
        {"feed_id": feed_id, "source": source, **asdict(task)},
    )
    return int(feed_run_id)


def unreported_receipts(connection: Connection, feed_id: int, task: Task) -> list[Receipt]:
    """The receipts of loads that this task's earlier tries committed before they broke off."""
    if task.task_id is None:
        return []
    found = connection.execute(
        f"""
        with tries as (select * from bookshop_meta.feed_runs where {_SAME_TASK} and feed_id = %(feed_id)s)
        select table_name, source, load_id, encoding, notes, children, {", ".join(COUNTS)} from bookshop_meta.live_loads
        where feed_run_id = any(array(
            select feed_run_id from tries
            where feed_run_id > all(select feed_run_id from tries where outcome in ('success', 'refused'))
        ))
        order by load_id
        """,
        {"feed_id": feed_id, **asdict(task)},
    )
    return [
        Receipt(
            table=table,
            source=source,
            load_ids=(load_id,),
            encoding=encoding,
            notes=tuple(notes),
            children=children or {},
            **dict(zip(COUNTS, counts, strict=True)),
        )
        for table, source, load_id, encoding, notes, children, *counts in found
    ]


def notes_before(connection: Connection, feed_id: int, feed_run_id: int, task: Task) -> list[str]:
    """The notes of the feed's last run in the same DAG that succeeded and loaded something, if that is recent."""
    found = connection.execute(
        f"""
        select receipt -> 'notes' from (
            select * from bookshop_meta.feed_runs
            where feed_id = %s and coalesce(dag_id, '') = %s and feed_run_id < %s
            order by feed_run_id desc limit {_RECENT_RUNS}
        ) as recent
        where outcome = 'success' and receipt -> 'load_ids' <> '[]' order by feed_run_id desc limit 1
        """.encode(),
        [feed_id, task.dag_id or "", feed_run_id],
    ).fetchone()
    return list(found[0]) if found else []


def finish_run(
    connection: Connection,
    feed_run_id: int,
    outcome: str,
    receipt: Receipt | None,
    error: str | None,
    waiting_files: Mapping[str, str],
) -> None:
    connection.queue(
        """
        update bookshop_meta.feed_runs
        set outcome = %(outcome)s, finished_at = clock_timestamp(), receipt = %(receipt)s, error = %(error)s,
            source = coalesce(%(source)s, source), waiting_files = %(waiting_files)s
        where feed_run_id = %(id)s
        """,
        {
            "id": feed_run_id,
            "outcome": outcome,
            "receipt": Jsonb(receipt.as_dict()) if receipt else None,
            "source": receipt.source if receipt else None,
            "error": error,
            "waiting_files": Jsonb(waiting_files) if waiting_files else None,
        },
    )


def note_arrival(
    connection: Connection, feed_id: int, arrived_at: datetime | None, every: timedelta | None, *, sets_limit: bool
) -> tuple[datetime | None, datetime]:
    """Record an arrival, if any, and return when something last arrived and when the feed first ran.

    :param sets_limit: this run speaks for the feed's schedule, as a backfill does not
    """
    [(last, first_run)] = connection.execute(
        """
        update bookshop_meta.feeds
        set last_arrival_at = greatest(last_arrival_at, %s::timestamptz),
            expect_every = case when %s then %s::interval else expect_every end
        where feed_id = %s returning last_arrival_at, first_run_at
        """,
        [arrived_at, sets_limit or bool(every), every, feed_id],
    )
    return last, first_run
