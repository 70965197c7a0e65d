"""Storing a load's rejects, and pruning old ones."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from bookshop_ingest.contract.rejects import Rejects
from bookshop_ingest.limits import ROWS_PER_PART
from bookshop_ingest.postgres.database import Connection

KEPT_DAYS = 90


def store(connection: Connection, load_id: int, rejects: Rejects, parts: Sequence[str]) -> None:
    """:param parts: the name of each of the source's parts"""
    causes = {cause: number for number, (cause, _) in enumerate(rejects.causes.most_common())}
    columns = "load_id, part, part_number, row_number, cause, column_name, value, reason, raw"
    statement = f"copy bookshop_meta.rejects ({columns}) from stdin"
    for chunk in rejects:
        with connection.cursor().copy(statement) as copy:
            for each in chunk:
                cause, reason = causes[each.column, each.reason], each.reason + each.detail
                raw = json.dumps(_storable(each.raw), ensure_ascii=False)
                part, row = divmod(each.row, ROWS_PER_PART)
                place = _storable(parts[part]) or None, part, row
                copy.write_row((load_id, *place, cause, each.column, _storable(each.value), reason, raw))


def _storable(value: Any) -> Any:
    """PostgreSQL cannot hold NUL, so show its symbol."""
    if isinstance(value, dict):
        return {_storable(name): _storable(cell) for name, cell in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_storable, value))
    return value.replace("\0", "␀") if isinstance(value, str) else value


def prune(connection: Connection) -> None:
    connection.execute(
        """
        with expired as (
            update bookshop_meta.loads set has_rejects = false
            where load_id in (
                select load_id from bookshop_meta.loads
                where has_rejects and finished_at < now() - make_interval(days => %s)
                for update skip locked
            )
            returning load_id
        )
        delete from bookshop_meta.rejects where load_id = any(array(select load_id from expired))
        """,
        [KEPT_DAYS],
    )
