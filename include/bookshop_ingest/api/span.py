"""The range of versions that one read of an API asks for."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date, datetime, timedelta

from bookshop_ingest.errors import Refusal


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


def month_slices(first_day: str, last_day: str) -> list[dict[str, str]]:
    """`since` and `until` for each calendar month's share of these days, both included."""
    since, end = date.fromisoformat(first_day), date.fromisoformat(last_day) + timedelta(days=1)
    if since >= end:
        raise Refusal(f"The last day, {last_day}, is before the first, {first_day}; trigger again with them in order")
    slices = []
    while since < end:
        until = min((since.replace(day=1) + timedelta(days=32)).replace(day=1), end)
        slices.append({"since": since.isoformat(), "until": until.isoformat()})
        since = until
    return slices
