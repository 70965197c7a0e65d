"""The progress of a feed that is read by versions: how far it has come, and whether the API's filter holds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import msgspec

from bookshop_ingest.cells.batches import Batch
from bookshop_ingest.cells.column_types import INTEGER_TYPES
from bookshop_ingest.common.errors import Refusal, TableReset
from bookshop_ingest.contract.mapping import Mapper, Plan, is_versioned_by_time, keyless, version_column
from bookshop_ingest.contract.rows import RowChecker
from bookshop_ingest.contract.versions import VersionWatch
from bookshop_ingest.load.modes import Changes, FullRead, Merge, Mode, NotNew
from bookshop_ingest.load.progress import Progress
from bookshop_ingest.load.run import FeedRun
from bookshop_ingest.postgres import witnesses
from bookshop_ingest.postgres.database import Connection
from bookshop_ingest.postgres.ledger import loads
from bookshop_ingest.postgres.ledger.loads import Bookmark, StoredWatermark
from bookshop_ingest.postgres.stage import FallingVersions, Precedence
from bookshop_ingest.sources.api.paging.pager import Learnt
from bookshop_ingest.sources.api.span import Span

_SMALLEST_LOOKBACK = timedelta(seconds=1)
# An API may round its filter down to a day, in any time zone.
_ROUNDING = timedelta(days=2)


class FilterDoubted(Exception):
    """A routine read lacks every record that should have come back."""


class FilterBroken(Refusal):
    """Twice in a row, those records were found only by reading everything."""


@dataclass(frozen=True)
class Marks:
    """One endpoint's watermarks for one table.

    :param sources: what the ledger calls, or has called, the endpoint
    :param owner: the server and the request that they hold for
    :param are_integers: versions are rising integers, not times
    """

    run: FeedRun
    sources: Sequence[str]
    owner: str
    are_integers: bool
    lookback: timedelta

    @property
    def can_be_kept(self) -> bool:
        if not self.are_integers:
            return is_versioned_by_time(self.run.table, self.run.options)
        version = version_column(self.run.table, self.run.options)
        if not version or version.type.name not in INTEGER_TYPES:
            raise Refusal(
                f'time_format="integer" needs version_column= to name an integer column of {self.run.table.name}'
            )
        return True

    def stored(self, connection: Connection) -> StoredWatermark | None:
        stored = loads.watermark(connection, self.run.table_id, self.sources, self.owner)
        return stored if stored and (stored.bookmark.number is not None) == self.are_integers else None

    def to_resume(self) -> StoredWatermark | None:
        """None if everything must be read."""
        if not self.can_be_kept or self.run.options.reload:
            return None
        with self.run.warehouse.connect() as connection:
            stored = self.stored(connection)
            if stored and stored.bookmark.newest_key and not self.is_in_table(connection, stored.bookmark.newest_key):
                self.run.notes.append(
                    "The newest record of the last read is gone from the table, so everything is read"
                )
                return None
        return stored

    def is_in_table(self, connection: Connection, key: Sequence[str]) -> bool:
        return len(key) == len(self.run.table.key) and witnesses.has_row(connection, self.run.table, key)

    def behind(self, version: datetime | int) -> datetime | int:
        """Where a read takes up. It is before the watermark, as an API may leave out the bound itself."""
        if isinstance(version, int):
            return version - 1
        return (version - max(self.lookback, _SMALLEST_LOOKBACK)).replace(microsecond=0)

    def set_doubt(self, *, is_doubted: bool) -> None:
        with self.run.warehouse.connect() as connection:
            if stored := self.stored(connection):
                loads.set_doubt(connection, stored.load_id, is_doubted=is_doubted)


@dataclass
class Unmarked(Progress):
    """Records that are merged whenever they come, and move no watermark.

    :param falling: lets the records lower versions
    :param are_all: they are all that there are, so the table's other rows are to go
    :param is_whole: they are a full read, or all that a caller has
    """

    run: FeedRun
    falling: FallingVersions | None = None
    are_all: bool = False
    is_whole: bool = False

    @property
    def is_sized(self) -> bool:
        return self.is_whole

    @property
    def is_full_read(self) -> bool:
        """Whether the table's rows are compared with the records, to see which are gone."""
        return self.are_all

    def is_done(self, connection: Connection) -> bool:
        return False

    def mode(self, connection: Connection, plan: Plan, mapper: Mapper, first: Batch) -> Mode:
        if not plan.key:
            raise keyless(self.run.table, self.run.source)
        others = [other.columns for other in self.run.other_feeds if other.columns]
        if self.are_all and others:
            raise Refusal(
                f"{self.run.table.name} has another feed, whose rows snapshot=True would delete; "
                "give each feed a table of its own, or leave out snapshot="
            )
        return self._mode(connection, precedence=Precedence(falling=self.falling), columns_of_others=others)

    def _mode(self, connection: Connection, **merging: Any) -> Mode:
        return FullRead(deletes=True, **merging) if self.is_full_read else Merge(**merging)

    def advance(
        self, connection: Connection, load_id: int, result: Changes | NotNew, checker: RowChecker | None
    ) -> dict[str, Any]:
        return {}


@dataclass(kw_only=True)
class Watermark(Unmarked):
    """A read that takes up where the last one ended, or reads everything.

    :param learnt: what the read has shown of the API's paging
    """

    marks: Marks
    span: Span
    learnt: Learnt

    @property
    def is_full_read(self) -> bool:
        return self.span.is_full_read

    def _mode(self, connection: Connection, **merging: Any) -> Mode:
        if not self.is_full_read:
            return Merge(**merging)
        stored = self.marks.stored(connection) if self.marks.can_be_kept else None
        return FullRead(
            deletes=self.are_all,
            started=self.span.started if is_versioned_by_time(self.run.table, self.run.options) else None,
            seen_before=self.marks.behind(stored.version) if stored else None,
            **merging,
        )

    def advance(
        self, connection: Connection, load_id: int, result: Changes | NotNew, checker: RowChecker | None
    ) -> dict[str, Any]:
        if not self.marks.can_be_kept:
            return {}
        span, stored, seen = self.span, self.marks.stored(connection), checker.versions if checker else None
        if span.resumed_at is not None and (stored is None or stored.version < span.resumed_at):  # type: ignore[operator]
            raise TableReset(f"{self.run.table.name} lost rows while {self.run.source} was read; try again")
        last = stored.bookmark if stored else Bookmark()
        filter_missed = self._check_filter(seen, last)

        # A record may be edited after the read began, so the watermark goes no further than that.
        versions: list[Any] = []
        if seen and seen.highest is not None:
            versions.append(seen.highest if self.marks.are_integers else min(seen.highest, span.started))
        # What a doubted read found may be another account's, with an earlier watermark.
        if stored and not (versions and span.is_doubted):
            versions.append(stored.version)
        if not versions:
            return {"etag": self.marks.owner}
        version = max(versions)
        # A check may have rejected the newest record after it was seen, and then it can stand for nothing.
        newest_keys = [seen.newest_key if seen else None, None if span.is_full_read else last.newest_key]
        bookmark = Bookmark(
            number=version if self.marks.are_integers else None,
            newest_key=next((key for key in newest_keys if key and self.marks.is_in_table(connection, key)), None),
            recent_keys=self._recent_keys(seen, version),
            filter_missed=filter_missed,
            full_read_at=span.started if span.is_full_read and not span.is_doubted else last.full_read_at,
            first_page=self.learnt.first_page,
            page_size=self.learnt.page_size,
        )
        moment = span.started if self.marks.are_integers else version
        return {"watermark": moment, "etag": self.marks.owner, "bookmark": msgspec.to_builtins(bookmark)}

    def _check_filter(self, seen: VersionWatch | None, last: Bookmark) -> bool:
        """Whether the filter has missed records that reading everything has found."""
        span, has_come_back = self.span, bool(seen and seen.has_expected_key)
        if span.is_doubted and has_come_back and last.filter_missed:
            raise FilterBroken(
                f"On two runs in a row, {self.run.source} left out records that it lists when asked for everything, so "
                'it reads the time another way than it is sent; set time_format, as to "local" with timezone='
            )
        if span.expected_keys and not (span.is_doubted or has_come_back):
            raise FilterDoubted
        if seen and seen.lowest is not None and span.resumed_at is not None:
            asked: Any = span.since
            if seen.lowest < asked - (0 if self.marks.are_integers else _ROUNDING):
                self.run.notes.append(
                    "The API sent records older than were asked for; check since_param and time_format"
                )
        return span.is_doubted and has_come_back

    def _recent_keys(self, seen: VersionWatch | None, watermark: Any) -> tuple[tuple[str, ...], ...]:
        """A record that is dated ahead would come back whatever the filter does, and so proves nothing."""
        since = self.marks.behind(watermark)
        return tuple(key for version, key in (seen.recent if seen else ()) if since < version <= watermark)
