"""What people have decided about refused deliveries."""

from __future__ import annotations

from dataclasses import dataclass

from psycopg.rows import class_row

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.postgres.database import Connection, Warehouse, translated_errors
from bookshop_ingest.postgres.ledger import schema


@dataclass(frozen=True)
class Verdict:
    """:param guard: None if the load was no refusal, and it is its rejects that are accepted"""

    load_id: int
    source: str
    etag: str | None
    guard: str | None
    is_set_aside: bool


def standing(connection: Connection, feed_id: int) -> list[Verdict]:
    query = """
        select load_id, source, etag, guard, verdict = 'set aside' as is_set_aside from bookshop_meta.loads
        where feed_id = %s and verdict in ('accepted', 'set aside')
    """
    return connection.cursor(row_factory=class_row(Verdict)).execute(query, [feed_id]).fetchall()


def use_up(connection: Connection, load_ids: list[int]) -> None:
    connection.execute("update bookshop_meta.loads set verdict = 'used up' where load_id = any(%s)", [load_ids])


def accept(warehouse: Warehouse, load_id: int, *, skip: bool, is_dry_run: bool = False) -> str:
    """Let a delivery past the guard that refused it, or set it aside. Returns what the next run will do."""
    with warehouse.connect() as connection, translated_errors("The ledger"):
        schema.upgrade(connection)
        with connection.transaction(force_rollback=is_dry_run):
            return _decide(connection, load_id, skip=skip)


def _decide(connection: Connection, load_id: int, *, skip: bool) -> str:
    found = connection.execute(
        """
        select source, table_name, outcome, guard, etag,
               exists (select from bookshop_meta.open_rejects where load_id = loads.load_id and cells is not null)
        from bookshop_meta.loads where load_id = %s and feed_id is not null
        """,
        [load_id],
    ).fetchone()
    if not found:
        raise Refusal(
            f"There is no load {load_id} from this version of Bookshop; run the task, and use the id it gives"
        )
    source, table, outcome, guard, etag, has_open_rejects = found
    if skip and outcome == "refused" and etag:
        result = f"The next run passes over {source}, until it changes"
    elif not skip and guard:
        result = f"The next run lets {source} into {table}, though it was refused as {guard}"
    elif has_open_rejects:
        result = (
            f"The open rejects of {source} are given up"
            if skip
            else f"The next run tries the open rejects of {source} again"
        )
    else:
        raise Refusal(
            f"Load {load_id} of {source} was not refused by a guard that can be lifted, and has no open rejects; "
            "correct the source or the table, or set a refused file aside with --skip"
        )
    if skip and has_open_rejects:
        connection.execute("update bookshop_meta.rejects set closed_by = load_id where load_id = %s", [load_id])
    else:
        verdict = "set aside" if skip else "accepted"
        connection.execute("update bookshop_meta.loads set verdict = %s where load_id = %s", [verdict, load_id])
    return result
