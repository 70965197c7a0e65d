"""A table's deliveries, their parts, and what each name last held. What has become of each is read from its loads."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from psycopg.rows import kwargs_row

from bookshop_ingest.cells.contents import Content, Part
from bookshop_ingest.ledger.rows import as_literal, inserting
from bookshop_ingest.planning.facts import Dated, Delivery, DeliveryLog, Due, LastSeenAtPath
from bookshop_ingest.planning.resends import LoadedPart
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.stage import id_array

_DELIVERIES = """
    with own_loads as (
        select *, outcome in ('success', 'skipped') and retry_of is null as has_loaded
        from bookshop_meta.loads where table_id = %(table)s and delivery_id is not null
    ),
    fates as (
        select delivery_id, array_agg(load_id order by load_id) filter (where has_loaded and not voided) as load_ids,
               (array_agg(children order by load_id desc) filter (where has_loaded and not voided))[1] as children,
               bool_or(has_loaded) as was_loaded, bool_or(verdict = 'set aside') as is_set_aside,
               max(load_id) filter (where undone_by is not null) as undone_load_id,
               array_agg(guard) filter (where verdict in ('accepted', 'used up') and guard is not null) as accepted
        from own_loads group by delivery_id
    ),
    replaced (delivery_id) as (
        select distinct unnest(replaces) from own_loads join fates using (delivery_id)
        where undone_by is null and is_set_aside is not true
    )
    select delivery_id, name, arrived_at, declared_date, selector, etag, digest, bare_digest, feed_id, follows,
           follows_a_copy, due, coalesce(load_ids, '{}') as load_ids, was_loaded is true as was_loaded,
           is_set_aside is true as is_set_aside, replaced.delivery_id is not null as is_replaced, undone_load_id,
           dated, has_time, keeps_date, coalesce(accepted, '{}') as accepted,
           array(select jsonb_object_keys(children)) as child_tables,
           case when selector <> %(selector)s or name like '%%/' then array(
               select array[name, digest] from bookshop_meta.parts
               where delivery_id = deliveries.delivery_id and is_distinct order by position
           ) end as parts
    from bookshop_meta.deliveries left join fates using (delivery_id) left join replaced using (delivery_id)
    where table_id = %(table)s
"""


@dataclass(frozen=True)
class Deliveries:
    """Reads and writes the deliveries of one table."""

    connection: Connection
    table_id: int

    def delivery_log(self, selector: str) -> DeliveryLog:
        """Read the table's deliveries for planning.

        :param selector: that of the feed which asks. Deliveries that had another come with their parts.
        """
        cursor = self.connection.cursor(binary=True, row_factory=kwargs_row(_as_delivery))
        deliveries = {
            each.delivery_id: each
            for each in cursor.execute(_DELIVERIES, {"table": self.table_id, "selector": selector})
        }
        query = "select name, selector, etag, delivery_id, is_copy from bookshop_meta.files where table_id = %s"
        return DeliveryLog(
            deliveries, [LastSeenAtPath(*row) for row in self.connection.execute(query, [self.table_id], binary=True)]
        )

    def loaded_parts(self) -> list[LoadedPart]:
        query = """
            select delivery_id, parts.name, parts.digest, row_digest, sample, not is_distinct, edges
            from bookshop_meta.parts join bookshop_meta.deliveries using (delivery_id) where table_id = %s
        """
        return [LoadedPart(*row) for row in self.connection.execute(query, [self.table_id], binary=True)]

    def reserve_ids(self, count: int) -> list[int]:
        sequence = "pg_get_serial_sequence('bookshop_meta.deliveries', 'delivery_id')"
        return sorted(
            each
            for (each,) in self.connection.queue(f"select nextval({sequence}) from generate_series(1, {count})").rows
        )

    def save(self, delivery: Delivery, content: Content | None, *, has_loaded: bool) -> None:
        """Add a delivery or, if it is known, what its load has shown of it."""
        derived = {
            "parts",
            "load_ids",
            "child_tables",
            "was_loaded",
            "due",
            "is_set_aside",
            "is_replaced",
            "undone_load_id",
        }
        row = {name: value for name, value in vars(delivery).items() if name not in {*derived, "accepted"}} | {
            **_date_columns(delivery),
            "table_id": self.table_id,
            "digest": content and content.digest,
            "bare_digest": content and content.bare_digest,
        }
        self.connection.queue(f"""
            {inserting("deliveries", [row])}
            on conflict (delivery_id) do update
            set digest = excluded.digest, bare_digest = excluded.bare_digest, selector = excluded.selector,
                declared_date = excluded.declared_date, due = {"null" if has_loaded else "deliveries.due"}
            where {has_loaded} or deliveries.digest is null
        """)

    def save_dates(self, deliveries: Sequence[Delivery]) -> None:
        if rows := [{"delivery_id": each.delivery_id, **_date_columns(each)} for each in deliveries]:
            self.connection.queue(f"""
                update bookshop_meta.deliveries as known set dated = new.dated, has_time = new.has_time
                from json_populate_recordset(null::bookshop_meta.deliveries, {as_literal(rows)}) as new
                where known.delivery_id = new.delivery_id
            """)

    def save_parts(self, delivery_id: int, parts: Sequence[LoadedPart]) -> None:
        rows = [
            {"delivery_id": delivery_id, "position": position, "name": part.name, "digest": part.digest}
            | {
                "row_digest": part.row_digest,
                "sample": part.sample,
                "edges": part.edges,
                "is_distinct": not part.was_left_out,
            }
            for position, part in enumerate(parts, 1)
        ]
        self.connection.queue(f"delete from bookshop_meta.parts where delivery_id = {delivery_id}")
        self.connection.queue(inserting("parts", rows))

    def save_paths(self, known_paths: Sequence[LastSeenAtPath]) -> None:
        if known_paths:
            self.connection.queue(f"""
                {inserting("files", [vars(last_seen) | {"table_id": self.table_id} for last_seen in known_paths])}
                on conflict (table_id, name, selector) do update
                set etag = excluded.etag, delivery_id = excluded.delivery_id, is_copy = excluded.is_copy
            """)

    def set_due(self, delivery_ids: Collection[int], due: Due | None) -> None:
        """Mark deliveries to load again, or clear that mark. One that is due for two reasons loads again as a whole."""
        value = f"case when due <> '{due}' then '{Due.LOST}' else '{due}' end" if due else "null"
        if delivery_ids:
            self.connection.queue(
                f"update bookshop_meta.deliveries set due = {value} where delivery_id = any({id_array(delivery_ids)})"
            )


def _date_columns(delivery: Delivery) -> dict[str, Any]:
    dated = delivery.dated
    return {"dated": dated and dated.moment, "has_time": bool(dated and dated.has_time)}


def _as_delivery(
    *, due: str | None, parts: list[list[str]] | None, dated: datetime | None, has_time: bool, **columns: Any
) -> Delivery:
    return Delivery(
        due=Due(due) if due else None,
        parts=[Part(*part) for part in parts or ()],
        dated=Dated(dated, has_time) if dated else None,
        **columns,
    )
