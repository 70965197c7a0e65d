"""Refusals and failures, each of which is open until its delivery or its range is loaded, replaced or set aside."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from bookshop_ingest.postgres.connection import Connection

IS_OPEN = "outcome in ('refused', 'failed') and ended_by is null"
# Loads of one feed that agree in this are tries at the same thing. A routine read's range is not its user's choice.
SUBJECT = "source, case when not is_routine_run then tstzrange(since, until) else '(,)' end"


@dataclass(frozen=True)
class Problem:
    """A refused or failed load that is still open. Each field is a column of `loads`."""

    load_id: int
    source: str
    guard: str | None
    is_routine_run: bool
    since: datetime | None
    until: datetime | None

    @property
    def is_of_a_range(self) -> bool:
        return not self.is_routine_run and bool(self.since or self.until)

    def lies_within(self, since: datetime | None, until: datetime | None) -> bool:
        starts_within = since is None or (self.since is not None and since <= self.since)
        return starts_within and (until is None or (self.until is not None and self.until <= until))


def open_before(connection: Connection, feed_id: int, feed_run_id: int) -> list[Problem]:
    query = f"""
        select {", ".join(Problem.__annotations__)} from bookshop_meta.loads
        where feed_id = %s and {IS_OPEN} and feed_run_id < %s
    """
    return [Problem(**record) for record in connection.queue(query, [feed_id, feed_run_id]).records]


def end(connection: Connection, load_ids: Collection[int], feed_run_id: int) -> None:
    if load_ids:
        query = "update bookshop_meta.loads set ended_by = %s where load_id = any(%s)"
        connection.execute(query, [feed_run_id, list(load_ids)])


def set_aside(connection: Connection, load_id: int) -> None:
    """End a problem with all its other tries. Each is marked as ended by its own run, which means set aside."""
    connection.queue(f"""
        update bookshop_meta.loads set ended_by = feed_run_id
        where {IS_OPEN}
          and (feed_id, {SUBJECT}) = (select feed_id, {SUBJECT} from bookshop_meta.loads where load_id = {load_id})
    """)
