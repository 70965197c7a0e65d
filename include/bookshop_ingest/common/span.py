"""The range of versions that one read of an API or a database asks for."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timedelta

from bookshop_ingest.common.errors import Refusal


@dataclass(frozen=True)
class Range:
    """What a user asks for. With neither bound, the read starts `lookback` before the watermark.

    :param start: where a full read begins, as a time or as a distance from now
    :param asks_if_large: `full_read_every` is only the default, which may not suit a large source
    """

    since: datetime | None = None
    until: datetime | None = None
    lookback: timedelta = timedelta(hours=1)
    start: datetime | timedelta | None = None
    full_read_every: timedelta | None = None
    asks_if_large: bool = False

    def __post_init__(self) -> None:
        if self.since and self.until and self.since >= self.until:
            raise Refusal("since= must come before until=, which is exclusive")

    @property
    def is_bounded(self) -> bool:
        return bool(self.since or self.until)

    def beginning(self, now: datetime) -> datetime | None:
        return (now - self.start).replace(microsecond=0) if isinstance(self.start, timedelta) else self.start


@dataclass(frozen=True)
class Span:
    """The versions that one read asks for, once the watermark has been applied to the user's range.

    :param since: a time, or a version if those are integers
    :param resumed_at: the watermark, if `since` came from it
    :param is_routine: the user gave no bounds, so the read may move the watermark
    :param expected_hashes: those of the keys of the last read's newest records, of which one must come back
    :param distrusts_filter: none did, which is why everything is read
    """

    since: datetime | int | None
    until: datetime | None
    started: datetime
    resumed_at: datetime | int | None = None
    is_routine: bool = False
    expected_hashes: tuple[int, ...] = ()
    distrusts_filter: bool = False

    @property
    def is_full_read(self) -> bool:
        return self.is_routine and self.resumed_at is None


@dataclass
class KnownPaging:
    """What reads have shown of an API's page numbering. It is stored with the watermark, to save later reads requests.

    :param first_page: the number of the first page, 0 or 1
    :param page_size: how many items a full page holds, going by the latest page that was followed by another
    """

    first_page: int | None = None
    page_size: int | None = None
