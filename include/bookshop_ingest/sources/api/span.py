"""The range of versions that one read of an API asks for."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timedelta

from bookshop_ingest.errors import Refusal


@dataclass(frozen=True)
class Range:
    """What a user asks for. With neither bound, the read starts `lookback` before the watermark."""

    since: datetime | None = None
    until: datetime | None = None
    lookback: timedelta = timedelta(hours=1)

    def __post_init__(self) -> None:
        if self.since and self.until and self.since >= self.until:
            raise Refusal("since= must come before until=, which is exclusive")


@dataclass(frozen=True)
class Span:
    """
    :param resumed_at: the watermark, if `since` came from it
    :param is_routine: the user gave no bounds, so the read may move the watermark
    """

    since: datetime | None
    until: datetime | None
    started: datetime
    resumed_at: datetime | None = None
    is_routine: bool = False
