"""What the names of files say about them."""

from __future__ import annotations

import re

_YEAR = r"(?:19|20)\d\d"
# A year with a month, in either order and however it is punctuated, and any day and time that go with it.
_DATE = re.compile(
    rf"(?<!\d)(?:{_YEAR}(?:(?:[-_./T: ]|/(?i:month|mo?n?|mm|day|dd?|hour|hr?|hh)=)?\d\d?){{1,6}}"
    rf"|(?:\d\d?[-_.]?){{1,2}}{_YEAR}|\d\d[-_.]\d\d[-_.]\d\d)(?!\d)"
)


def file_name(name: str) -> str:
    return name.rpartition("/")[2]


def ends_with_date(path: str) -> bool:
    """Whether a date reaches into the path's last name, as in `dt=2026-01-31` and `year=2026/month=01`."""
    return any(date.end() > path.rfind("/") for date in _DATE.finditer(path))
