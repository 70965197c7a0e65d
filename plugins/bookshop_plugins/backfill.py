"""The range of days that `bookshop_backfill` loads. Its trigger form and its first task share these rules."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import UTC, date, datetime, timedelta
from typing import Any

from bookshop_ingest import Refusal

BACKFILL_DAG_ID = "bookshop_backfill"
DEFAULT_DAYS = {"start": "2026-01-01", "end": "2026-01-31"}
_MOST_YEARS = 50  # Each month is a mapped task, and Airflow allows 1,024 of those.


def checked_days(params: Mapping[str, Any]) -> tuple[date, date]:
    """The first and last day that the params ask for, cut off at today. A range that cannot be loaded is refused."""
    first, last = (date.fromisoformat(params.get(name, default)) for name, default in DEFAULT_DAYS.items())
    if last < first:
        raise Refusal(f"The last day, {last}, is before the first, {first}; put them in order")
    if first > (today := datetime.now(UTC).date()):
        raise Refusal(f"The first day, {first}, has not begun in UTC; choose an earlier one")
    last = min(last, today)
    if last.year - first.year > _MOST_YEARS:
        raise Refusal(f"{first} to {last} is past the limit of {_MOST_YEARS} years; check the years")
    return first, last


def month_slices(first: date, last: date) -> list[dict[str, str]]:
    """Split the days from `first` to `last` inclusive into a `since` and an exclusive `until` for each month."""
    since, end, slices = first, last + timedelta(days=1), []
    while since < end:
        until = min((since.replace(day=1) + timedelta(days=32)).replace(day=1), end)
        slices.append({"since": since.isoformat(), "until": until.isoformat()})
        since = until
    return slices
