"""How far each endpoint has been read, which is what its last standing load says."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

import msgspec
from psycopg.types.json import Jsonb

from bookshop_ingest.postgres.connection import Connection


@dataclass(frozen=True, kw_only=True)
class Bookmark:
    """What one read leaves for the next, beside its watermark.

    :param number: the watermark, if versions are integers
    :param lowest: the lowest version that it read
    :param recent_hashes: those of the keys of the last records within the lookback, of which one must come back
    :param needs_full_read: none of them did, so everything is to be read
    :param filter_missed: this read found them only by reading everything
    :param first_page: the number of the API's first page
    :param page_size: how many records one of its numbered pages holds
    """

    number: int | None = None
    lowest: datetime | int | None = None
    recent_hashes: tuple[int, ...] = ()
    needs_full_read: bool = False
    filter_missed: bool = False
    full_read_at: datetime | None = None
    first_page: int | None = None
    page_size: int | None = None


@dataclass(frozen=True)
class StoredWatermark:
    """A watermark, as the load that set it has recorded it.

    :param child_tables: those that its load filled
    """

    load_id: int
    moment: datetime
    bookmark: Bookmark
    child_tables: Collection[str]

    @property
    def version(self) -> datetime | int:
        return self.moment if self.bookmark.number is None else self.bookmark.number


def last(connection: Connection, table_id: int, source: str, owner: str) -> StoredWatermark | None:
    """The latest watermark for an endpoint. A load's `etag` says whose watermark it is."""
    found = connection.execute(
        """
        select last.* from bookshop_meta.tables as known, lateral (
            select load_id, watermark, coalesce(bookmark, '{}'), coalesce(children, '{}')
            from bookshop_meta.live_loads
            where table_name = known.name and source = %(source)s and load_id > known.reset_at
              and table_id = known.table_id and watermark is not null and etag = %(owner)s
            order by load_id desc limit 1
        ) as last
        where known.table_id = %(table)s
        """,
        {"table": table_id, "source": source, "owner": owner},
    ).fetchone()
    return StoredWatermark(found[0], found[1], msgspec.convert(found[2], Bookmark), found[3]) if found else None


def set_needs_full_read(connection: Connection, load_id: int, *, needs_full_read: bool) -> None:
    query = "update bookshop_meta.loads set bookmark = bookmark || %s where load_id = %s"
    connection.execute(query, [Jsonb({"needs_full_read": needs_full_read}), load_id])
