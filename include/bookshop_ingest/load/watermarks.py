"""The progress of a feed that is read by versions: how far it has come, and whether the API's filter holds."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from bookshop_ingest.cells.column_types import INTEGER_TYPES
from bookshop_ingest.common.errors import Refusal, TableReset
from bookshop_ingest.common.span import KnownPaging, Span
from bookshop_ingest.contract.mapping import is_versioned_by_time, version_column
from bookshop_ingest.contract.versions import VersionWatch
from bookshop_ingest.ledger import watermarks
from bookshop_ingest.ledger.loads import Origin
from bookshop_ingest.ledger.watermarks import Bookmark, StoredWatermark
from bookshop_ingest.load.run import FeedRun
from bookshop_ingest.postgres.connection import Connection

_SMALLEST_LOOKBACK = timedelta(seconds=1)
# An API may round its filter down to a day, in any time zone.
_ROUNDING = timedelta(days=2)


class FilterDoubted(Exception):
    """A routine read lacks every record that should have come back."""


class FilterBroken(Refusal):
    """Twice in a row, those records were found only by reading everything."""


@dataclass(frozen=True)
class Watermarks:
    """One endpoint's watermarks for one table.

    :param source: what the ledger calls the endpoint
    :param owner: the server and the request that they hold for
    :param are_integers: versions are rising integers, not times
    :param falls_with_a_full_read: a full read is the truth, even about a source that was restored to an earlier state
    """

    run: FeedRun
    source: str
    owner: str
    are_integers: bool
    falls_with_a_full_read: bool = False

    @property
    def can_be_kept(self) -> bool:
        """Whether the table has a version column from which a watermark can be taken."""
        if not self.are_integers:
            return is_versioned_by_time(self.run.table, self.run.options)
        version = version_column(self.run.table, self.run.options)
        if not version or version.type.name not in INTEGER_TYPES:
            raise Refusal(
                f'time_format="integer" needs version_column= to name an integer column of {self.run.table.name}'
            )
        return True

    def last(self, connection: Connection) -> StoredWatermark | None:
        """The watermark of the feed's own table, whatever has become of its children."""
        if not self.can_be_kept:
            return None
        last = watermarks.last(connection, self.run.tables.table_id, self.source, self.owner)
        return last if last and (last.bookmark.number is not None) == self.are_integers else None

    def stored(self, connection: Connection) -> StoredWatermark | None:
        """The stored watermark. None too if a child table is new or was emptied, as only a full read can fill that."""
        if not (stored := self.last(connection)):
            return None
        children = self.run.lock.last_seen.facts.children_emptied_after.items()
        return (
            stored if all(name in stored.child_tables and stored.load_id > after for name, after in children) else None
        )

    def to_resume(self) -> StoredWatermark | None:
        """The watermark from which to resume, or None if everything must be read."""
        with self.run.warehouse.connect() as connection:
            return None if self.run.options.reload else self.stored(connection)

    def with_lookback(self, version: datetime | int) -> datetime | int:
        """Where a read resumes: the lookback before the watermark, as an API may leave out the bound itself."""
        if isinstance(version, int):
            return version - 1
        return (version - max(self.run.asked.lookback, _SMALLEST_LOOKBACK)).replace(microsecond=0)

    def set_needs_full_read(self, *, needs_full_read: bool) -> None:
        with self.run.warehouse.connect() as connection:
            if stored := self.stored(connection):
                watermarks.set_needs_full_read(connection, stored.load_id, needs_full_read=needs_full_read)

    def advance(
        self, connection: Connection, span: Span, known_paging: KnownPaging, seen: VersionWatch | None
    ) -> Origin:
        """The watermark after a routine read, as its load records it.

        :param known_paging: what the read has shown of the API's paging
        """
        if not self.can_be_kept:
            return Origin()
        stored = self.stored(connection)
        if span.resumed_at is not None and (stored is None or stored.version < span.resumed_at):  # type: ignore[operator]
            raise TableReset(f"{self.run.table.name} lost rows while {self.run.source} was read; try again")
        last = stored.bookmark if stored else Bookmark()
        filter_missed = self._check_filter(span, seen, last)

        # A record may be edited after the read began, so the watermark goes no further than that.
        versions: list[Any] = []
        if seen and seen.highest is not None:
            versions.append(seen.highest if self.are_integers else min(seen.highest, span.started))
        # What a read found without the filter may be another account's, with an earlier watermark.
        may_fall = span.distrusts_filter or (span.is_full_read and self.falls_with_a_full_read)
        if stored and not (versions and may_fall):
            versions.append(stored.version)
        if not versions:
            return Origin(etag=self.owner)
        version = max(versions)
        # A record that is dated ahead would come back whatever the filter does, and so proves nothing.
        recent = [key for own, key in (seen.recent if seen else ()) if self.with_lookback(version) < own <= version]
        bookmark = Bookmark(
            number=version if self.are_integers else None,
            lowest=seen.lowest if seen else None,
            recent_hashes=tuple(recent),
            filter_missed=filter_missed,
            full_read_at=span.started if span.is_full_read and not span.distrusts_filter else last.full_read_at,
            first_page=known_paging.first_page,
            page_size=known_paging.page_size,
        )
        return Origin(watermark=span.started if self.are_integers else version, etag=self.owner, bookmark=bookmark)

    def _check_filter(self, span: Span, seen: VersionWatch | None, last: Bookmark) -> bool:
        """Whether the filter has missed records that reading everything has found."""
        has_come_back = bool(seen and seen.has_expected_key)
        if span.distrusts_filter and has_come_back and last.filter_missed:
            raise FilterBroken(
                f"On two runs in a row, {self.run.source} left out records that it lists when asked for everything, so "
                'it reads the time another way than it is sent; set time_format, as to "local" with timezone='
            )
        if span.expected_hashes and not (span.distrusts_filter or has_come_back):
            raise FilterDoubted
        if seen and seen.lowest is not None and span.resumed_at is not None:
            asked: Any = span.since
            if seen.lowest < asked - (0 if self.are_integers else _ROUNDING):
                self.run.report.note(
                    "The API sent records older than were asked for; check since_param and time_format"
                )
        return span.distrusts_filter and has_come_back


@dataclass(frozen=True)
class RoutineRead:
    """A read that moves its feed's watermark."""

    watermarks: Watermarks
    span: Span
    known_paging: KnownPaging

    def advance(self, connection: Connection, seen: VersionWatch | None) -> Origin:
        return self.watermarks.advance(connection, self.span, self.known_paging, seen)
