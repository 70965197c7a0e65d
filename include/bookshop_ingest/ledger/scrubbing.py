"""Taking an erased person out of the ledger's own copies of rows: those kept for undo, and the rejects."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from psycopg import sql

from bookshop_ingest.contract.rejects import CELLS_NOT_KEPT
from bookshop_ingest.contract.table import Table
from bookshop_ingest.ledger import kept_rows, loads
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.erasing import WHERE, Rewrites
from bookshop_ingest.postgres.reverting import BUNDLE, PLACE

_REJECTS_AT_ONCE = 5_000


def kept(table: Table, table_id: int, child: str | None = None) -> str:
    """A query for all of a table's rows that are kept for undo, with `WHERE`."""
    rows = kept_rows.query(table, f"array({loads.ids_of_table(table_id)})", child=child)
    return f"select *, {BUNDLE} || ' ' || {PLACE} as {WHERE} from ({rows}) t"


def rewrite_kept_rows(connection: Connection, rewrites: Rewrites) -> None:
    """Give kept rows new values. One that is deleted leaves a null, so that the others keep their places."""
    by_bundle: dict[str, dict[str, Any]] = {}
    for where, values in rewrites.items():
        bundle, place = where.split()
        by_bundle.setdefault(bundle, {})[place] = values
    connection.queue(f"""
        update bookshop_meta.kept_rows set rows = (
            select json_agg(
                case jsonb_typeof(changes -> place::text)
                    when 'null' then null
                    when 'object' then (content::jsonb || (changes -> place::text))::json
                    else content
                end
                order by place
            )
            from json_array_elements(rows) with ordinality as one (content, place)
        )
        from jsonb_each({sql.quote(msgspec.json.encode(by_bundle).decode())}) as chosen (bundle, changes)
        where id = bundle::bigint
    """)


@dataclass(frozen=True)
class StoredReject:
    """A reject as the ledger has it.

    :param cells: all else in it that came from a row
    """

    where: str
    identity: Sequence[str | None] | None
    raw: Any
    cells: Any


def rejects_of(connection: Connection, table_id: int) -> Iterator[list[StoredReject]]:
    with connection.cursor("bookshop_all_rejects") as cursor:
        cursor.execute(
            f"""
            select ctid::text, identity, raw, array[stored::text, value, reason] from bookshop_meta.rejects
            where load_id = any(array({loads.ids_of_table(table_id)} and has_rejects)) and raw::text <> '{{}}'
        """.encode()
        )
        while rows := cursor.fetchmany(_REJECTS_AT_ONCE):
            yield [StoredReject(*row) for row in rows]


def delete_rejects(connection: Connection, places: Sequence[str]) -> None:
    connection.queue(f"delete from bookshop_meta.rejects where ctid = any({sql.quote(list(places))}::text[]::tid[])")


def strip_rejects(connection: Connection, keeps_identity: Mapping[str, bool]) -> None:
    """Leave only the row and the reason of some rejects, and the key of those that may keep it."""
    places, keeps = list(keeps_identity), list(keeps_identity.values())
    connection.queue(f"""
        update bookshop_meta.rejects r
        set raw = '{{}}', value = null, stored = null, cells = null, identity = case when keeps then identity end,
            reason = regexp_replace(reason, '( \\(|;).*', '') || {sql.quote(CELLS_NOT_KEPT)}
        from unnest({sql.quote(places)}::text[]::tid[], {sql.quote(keeps)}::bool[]) as chosen (place, keeps)
        where r.ctid = place
    """)
