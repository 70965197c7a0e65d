"""The history of a table's files: its deliveries, their parts, and what each name last held."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any

from psycopg.rows import class_row

from bookshop_ingest.postgres.database import Connection


class State(StrEnum):
    """The second migration says what each means."""

    LOADED = "loaded"
    DOUBTED = "doubted"
    DUE = "due"
    FORGOTTEN = "forgotten"
    REPLACED = "replaced"
    PASSED = "passed"
    UNDONE = "undone"


STANDING = (State.LOADED, State.DOUBTED, State.DUE)
TO_LOAD_AGAIN = (State.DOUBTED, State.DUE, State.FORGOTTEN)


@dataclass(frozen=True)
class KnownDelivery:
    """:param digest: None if version 1 recorded it, or it was passed over unread"""

    delivery_id: int
    feed_id: int | None
    arrived_at: datetime
    name: str
    selector: str | None
    digest: str | None
    bare_digest: str | None
    etag: str | None
    packed_digest: str | None
    state: str
    load_id: int | None


@dataclass(frozen=True)
class KnownFile:
    """What a name held when it was last seen."""

    name: str
    selector: str
    etag: str
    is_copy: bool
    delivery: KnownDelivery


@dataclass(frozen=True)
class KnownPart:
    name: str
    digest: str
    is_distinct: bool


@dataclass(frozen=True)
class NewerDelivery:
    """:param columns: None if version 1 recorded it"""

    delivery_id: int
    arrived_at: datetime
    name: str
    load_id: int
    columns: Sequence[str] | None
    unchanged: int
    is_partial: bool


@dataclass(frozen=True)
class AppendedRows:
    """The rows of some deliveries, and of all that those have replaced.

    :param count: how many of them the table should have
    :param are_untraced: a delivery was taken to be in the table already, so no row names its load
    """

    load_ids: Sequence[int]
    count: int
    are_untraced: bool


_FIELDS = ", ".join(f"d.{name}" for name in KnownDelivery.__annotations__)


@dataclass(frozen=True)
class Deliveries:
    """Those of one table."""

    connection: Connection
    table_id: int

    def files(self, names: Collection[str]) -> dict[str, list[KnownFile]]:
        """What each of these names last held, once for each choice of sheets that has read it."""
        found: dict[str, list[KnownFile]] = {}
        for name, selector, etag, is_copy, *delivery in self.connection.execute(
            f"""
            select f.name, f.selector, f.etag, f.is_copy, {_FIELDS}
            from bookshop_meta.files f join bookshop_meta.deliveries d using (delivery_id)
            where f.table_id = %s and f.name = any(%b::text[])
            """,
            [self.table_id, list(names)],
            binary=True,
        ):
            known = KnownFile(name, selector, etag, is_copy, KnownDelivery(*delivery))
            found.setdefault(name, []).append(known)
        return found

    def names_of(self, delivery_ids: Collection[int]) -> dict[int, dict[str, str]]:
        """For each delivery, the names that held it when last seen, with their ETags."""
        found: dict[int, dict[str, str]] = {each: {} for each in delivery_ids}
        for delivery_id, name, etag in self.connection.execute(
            "select delivery_id, name, etag from bookshop_meta.files where delivery_id = any(%s::bigint[])",
            [list(delivery_ids)],
        ):
            found[delivery_id][name] = etag
        return found

    def with_file_names(self, file_names: Collection[str]) -> list[KnownDelivery]:
        return self._where("regexp_replace(name, '^.*/', '') = any(%s::text[])", list(file_names))

    def named(self, name: str) -> list[KnownDelivery]:
        return self._where("name = %s", name)

    def due(self) -> list[KnownDelivery]:
        return self._where("state = 'due'")

    def with_digest(self, digest: str) -> list[KnownDelivery]:
        return self._where("digest = %s", digest)

    def knows_any(self, names: Collection[str], digests: Collection[str]) -> bool:
        """Whether any of these names has held a delivery, or any of these digests is a delivery's or a part's."""
        query = """
            select exists (select from bookshop_meta.files where table_id = %(table)s and name = any(%(names)s))
                or exists (
                    select from bookshop_meta.deliveries where table_id = %(table)s and digest = any(%(digests)s)
                )
                or exists (
                    select from bookshop_meta.parts p join bookshop_meta.deliveries d using (delivery_id)
                    where p.digest = any(%(digests)s) and table_id = %(table)s
                )
        """
        parameters = {"table": self.table_id, "names": list(names), "digests": list(digests)}
        return self.connection.execute(query, parameters).fetchone() == (True,)

    def has_undigested(self) -> bool:
        return bool(self._where("digest is null and selector is null", limit=1))

    def undigested_like(self, etag: str, packed_digest: str) -> list[KnownDelivery]:
        return self._where("digest is null and (etag = %s or packed_digest = %s)", etag, packed_digest)

    def newest_loaded(self) -> KnownDelivery | None:
        return next(iter(self._where("state in ('loaded', 'doubted')", limit=1)), None)

    def with_parts(self, digests: Collection[str]) -> list[tuple[KnownPart, KnownDelivery]]:
        """The deliveries that brought any of these parts into the table."""
        found = self.connection.execute(
            f"""
            select p.name, p.digest, {_FIELDS}
            from bookshop_meta.parts p join bookshop_meta.deliveries d using (delivery_id)
            where p.digest = any(%s::text[]) and p.is_distinct and d.table_id = %s order by delivery_id desc
            """,
            [list(digests), self.table_id],
        )
        return [(KnownPart(name, digest, True), KnownDelivery(*delivery)) for name, digest, *delivery in found]

    def parts(self, delivery_id: int) -> list[KnownPart]:
        cursor = self.connection.cursor(row_factory=class_row(KnownPart))
        query = "select name, digest, is_distinct from bookshop_meta.parts where delivery_id = %s order by position"
        return cursor.execute(query, [delivery_id]).fetchall()

    def newer_than(self, arrived_at: datetime, name: str, *, after_load: int) -> list[NewerDelivery]:
        query = """
            select d.delivery_id, arrived_at, name, load_id, columns, unchanged, is_partial
            from bookshop_meta.deliveries d join bookshop_meta.loads using (load_id)
            where d.table_id = %(table)s and state in ('loaded', 'doubted') and arrived_at >= %(at)s
              and (arrived_at > %(at)s or name > %(name)s) and d.load_id > %(load)s
        """
        cursor = self.connection.cursor(row_factory=class_row(NewerDelivery))
        return cursor.execute(
            query, {"table": self.table_id, "at": arrived_at, "name": name, "load": after_load}
        ).fetchall()

    def rows_read(self, load_id: int) -> int:
        [(rows,)] = self.connection.execute("select read from bookshop_meta.loads where load_id = %s", [load_id])
        return int(rows)

    def appended_rows(self, delivery_ids: Collection[int]) -> AppendedRows:
        [(load_ids, count, are_untraced)] = self.connection.execute(
            """
            select array_agg(loads.load_id),
                   sum(inserted) filter (where loads.load_id = d.load_id and state in ('loaded', 'doubted')),
                   bool_or(loads.load_id = d.load_id and state = 'loaded' and outcome = 'skipped')
            from bookshop_meta.deliveries d join bookshop_meta.loads using (delivery_id)
            where delivery_id = any(%(ids)s::bigint[]) or replaced_by = any(%(ids)s)
            """,
            {"ids": list(delivery_ids)},
        )
        return AppendedRows(load_ids or [], int(count or 0), bool(are_untraced))

    def add(self, values: dict[str, Any], parts: Sequence[KnownPart], reserved_id: int | None = None) -> int:
        """Add a delivery, given as values for its columns.

        A lost or forgotten delivery with the same content is no longer missed, and would now be a repeat.

        :param reserved_id: its id, which spares the wait for an answer
        """
        values = values | {"delivery_id": reserved_id} if reserved_id else values
        added = self.connection.execute(
            f"""
            with twins as (
                update bookshop_meta.deliveries set state = 'forgotten'
                where table_id = %(table_id)s and digest = %(digest)s and state in ('due', 'forgotten')
                  and %(state)s = 'loaded'
                returning delivery_id
            ),
            doubts as (
                update bookshop_meta.parts set is_distinct = false where delivery_id = any(array(table twins))
            ),
            delivery as (
                insert into bookshop_meta.deliveries (table_id, {", ".join(values)})
                values (%(table_id)s, {", ".join(f"%({name})s" for name in values)})
                returning delivery_id
            ),
            parts as ({_INSERT_PARTS})
            table delivery
            """,
            {"table_id": self.table_id, **values, **_part_arrays(parts)},
        )
        return reserved_id or int(next(added)[0])

    def update(self, delivery_id: int, values: dict[str, Any], parts: Sequence[KnownPart]) -> None:
        self.connection.execute("delete from bookshop_meta.parts where delivery_id = %s", [delivery_id])
        self.connection.execute(
            f"""
            with delivery as (
                update bookshop_meta.deliveries set {", ".join(f"{name} = %({name})s" for name in values)}
                where delivery_id = %(delivery_id)s returning delivery_id
            )
            {_INSERT_PARTS}
            """,
            {"delivery_id": delivery_id, **values, **_part_arrays(parts)},
        )

    def point(self, name: str, selector: str, etag: str, delivery_id: int, *, is_copy: bool = False) -> None:
        """Note that a name now holds a delivery."""
        self.connection.execute(
            """
            insert into bookshop_meta.files (table_id, name, selector, etag, delivery_id, is_copy)
            values (%s, %s, %s, %s, %s, %s)
            on conflict (table_id, name, selector) do update
            set etag = excluded.etag, delivery_id = excluded.delivery_id, is_copy = excluded.is_copy
            """,
            [self.table_id, name, selector, etag, delivery_id, is_copy],
        )

    def set_state(self, delivery_ids: Collection[int], state: State) -> None:
        self.connection.execute(
            "update bookshop_meta.deliveries set state = %s where delivery_id = any(%s::bigint[])",
            [state.value, list(delivery_ids)],
        )

    def make_due(self, delivery_ids: Collection[int]) -> None:
        """Rows of these deliveries may have been overwritten."""
        self.connection.execute(
            """
            update bookshop_meta.deliveries set state = 'due'
            where delivery_id = any(%s::bigint[]) and state in ('loaded', 'doubted')
            """,
            [list(delivery_ids)],
        )

    def replace(self, delivery_ids: Collection[int], correction_id: int) -> None:
        self.connection.execute(
            """
            update bookshop_meta.deliveries set state = 'replaced', replaced_by = %(by)s
            where (delivery_id = any(%(ids)s::bigint[]) or replaced_by = any(%(ids)s)) and delivery_id <> %(by)s
            """,
            {"ids": list(delivery_ids), "by": correction_id},
        )

    def pass_over_all_but(self, delivery_id: int) -> None:
        """A snapshot has loaded, so no other delivery has rows in the table."""
        self.connection.execute(
            """
            update bookshop_meta.deliveries set state = 'passed'
            where table_id = %s and state in ('loaded', 'doubted', 'due', 'forgotten') and delivery_id <> %s
            """,
            [self.table_id, delivery_id],
        )

    def _where(self, condition: str, *parameters: Any, limit: int | None = None) -> list[KnownDelivery]:
        """The newest come first."""
        query = f"""
            select {_FIELDS} from bookshop_meta.deliveries d where table_id = %s and {condition}
            order by arrived_at desc, name desc, delivery_id desc limit %s
        """
        cursor = self.connection.cursor(row_factory=class_row(KnownDelivery))
        return cursor.execute(query, [self.table_id, *parameters, limit]).fetchall()


_INSERT_PARTS = """
insert into bookshop_meta.parts (delivery_id, name, digest, is_distinct, position)
select delivery_id, part.* from delivery,
    unnest(%(part_names)s::text[], %(part_digests)s::text[], %(are_distinct)s::boolean[]) with ordinality as part
"""


def _part_arrays(parts: Sequence[KnownPart]) -> dict[str, list[Any]]:
    return {
        "part_names": [part.name for part in parts],
        "part_digests": [part.digest for part in parts],
        "are_distinct": [part.is_distinct for part in parts],
    }
