"""Macros for templates, as `{{ macros.bookshop.fiscal_quarter(ds) }}`."""

from __future__ import annotations

from datetime import UTC, date, datetime

from bookshop import STORAGE_CONN_ID, BookshopStorageHook


def bucket(conn_id: str = STORAGE_CONN_ID) -> str:
    """The bucket of a storage connection, as the loads read it. A connection without one fails the task."""
    return BookshopStorageHook(conn_id).bucket_name()


def days_since_release(released: date | str, as_of: date | str | None = None) -> int:
    """Days from a release to `as_of`, or to today in UTC. Give `as_of`, so that reruns agree."""
    return (_day(datetime.now(UTC) if as_of is None else as_of) - _day(released)).days


def fiscal_quarter(day: date | str, first_month: int = 1) -> str:
    """`Q1` to `Q4`, in a year that starts with `first_month`."""
    if first_month not in range(1, 13):
        raise ValueError(f"first_month must be 1 to 12, not {first_month!r}")
    return f"Q{(_day(day).month - first_month) % 12 // 3 + 1}"


def partition_path(prefix: str, day: date | str) -> str:
    """A day's Hive-style partition under a prefix, as in `sales/year=2026/month=01/day=31`."""
    return f"{prefix.rstrip('/')}/{_day(day):year=%Y/month=%m/day=%d}".removeprefix("" if prefix else "/")


def _day(value: date | str) -> date:
    """The calendar day of a date, a datetime or ISO text, in the value's own time zone."""
    if isinstance(value, str):
        value = datetime.fromisoformat(value.strip())
    if not isinstance(value, date):
        raise TypeError(f"Expected a date, a datetime or ISO text, not {value!r}; a manual run may have no `ds`")
    return date(value.year, value.month, value.day)
