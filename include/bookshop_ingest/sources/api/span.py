"""The range of versions that one read of an API asks for."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime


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
