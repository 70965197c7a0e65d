"""What people have decided, which is kept with the load that they were shown."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum

from psycopg.rows import class_row

from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.stage import id_array


class Decision(StrEnum):
    ACCEPTED = "accepted"
    USED_UP = "used up"
    SET_ASIDE = "set aside"


@dataclass(frozen=True)
class Acceptance:
    """A person's leave for a delivery to pass one guard.

    :param extent: how many rows the refusal had in question
    """

    load_id: int
    guard: str
    extent: int


def acceptances(connection: Connection, table_id: int) -> dict[int | str, list[Acceptance]]:
    """What people have accepted for a table, by the delivery's id or, for a read of an API, by its source.

    A file's content never changes, so its acceptance holds whenever it loads again. A read's holds for one read.
    """
    found: dict[int | str, list[Acceptance]] = defaultdict(list)
    for delivery_id, source, *acceptance in connection.queue(f"""
        select delivery_id, source, load_id, guard, extent from bookshop_meta.loads
        where table_id = {table_id} and guard is not null and verdict in ('accepted', 'used up')
          and (delivery_id is not null or verdict = 'accepted')
    """).rows:
        found[delivery_id or source].append(Acceptance(*acceptance))
    return found


def decide(connection: Connection, load_ids: Collection[int], decision: Decision) -> None:
    if load_ids:
        connection.queue(
            f"update bookshop_meta.loads set verdict = '{decision}' where load_id = any({id_array(load_ids)})"
        )


def let_back_in(connection: Connection, delivery_id: int) -> bool:
    """Take back the decision that keeps a delivery out, and return whether there was one."""
    return bool(
        connection.queue(f"""
            update bookshop_meta.loads set verdict = null where delivery_id = {delivery_id} and verdict = 'set aside'
        """).count
    )


def sign(connection: Connection, load_id: int, by: str | None) -> None:
    """Record who made the decision about a load."""
    connection.execute("update bookshop_meta.loads set decided_by = %s where load_id = %s", [by, load_id])


@dataclass(frozen=True)
class NamedLoad:
    """The load that a person has named.

    :param newer_snapshot: the standing load of a file that has replaced the whole table since
    :param later_load: the standing load of the same delivery, or of new content under its name
    :param tables_last_load: the newest load of its table, whatever came of that
    """

    load_id: int
    table_id: int
    table_name: str
    source: str
    outcome: str
    delivery_id: int | None
    guard: str | None
    findings: Sequence[str] | None
    mode: str | None
    voided: bool
    undone_by: int | None
    has_open_rejects: bool
    newer_snapshot: int | None
    later_load: int | None
    tables_last_load: int


def named_load(connection: Connection, load_id: int) -> NamedLoad | None:
    query = """
        select load_id, table_id, tables.name as table_name, source, outcome, delivery_id, guard, findings,
               mode, voided, undone_by,
               exists (select from bookshop_meta.open_rejects where load_id = loads.load_id) as has_open_rejects,
               newer_snapshot, later_load,
               (select max(load_id) from bookshop_meta.loads as own where table_id = loads.table_id) as tables_last_load
        from bookshop_meta.loads join bookshop_meta.tables using (table_id), lateral (
            select max(load_id) filter (where mode = 'snapshot') as newer_snapshot,
                   max(load_id) filter (where delivery_id = loads.delivery_id or source = loads.source) as later_load
            from bookshop_meta.live_loads
            where table_id = loads.table_id and load_id > loads.load_id and delivery_id is not null and retry_of is null
        ) as since
        where load_id = %s
    """
    found: NamedLoad | None = connection.cursor(row_factory=class_row(NamedLoad)).execute(query, [load_id]).fetchone()
    return found
