"""What the names of files say about them."""

from __future__ import annotations

import re
from collections import Counter
from posixpath import dirname

_YEAR = r"(?:19|20)\d\d"
# A year with a month, in either order and however it is punctuated, and any day and time that go with it.
_DATE = re.compile(
    rf"(?<!\d)(?:{_YEAR}(?:(?:[-_./T: ]|/(?i:month|mo?n?|mm|day|dd?|hour|hr?|hh)=)?\d\d?){{1,6}}"
    rf"|(?:\d\d?[-_.]?){{1,2}}{_YEAR}|\d\d[-_.]\d\d[-_.]\d\d)(?!\d)"
)
_NUMBER = re.compile(r"\d+")


def file_name(name: str) -> str:
    return name.rpartition("/")[2]


def ends_with_date(path: str) -> bool:
    """Whether a date reaches into the path's last name, as in `dt=2026-01-31` and `year=2026/month=01`."""
    return any(date.end() > path.rfind("/") for date in _DATE.finditer(path))


def hold_different_dates(one: str, other: str) -> bool:
    """As `sales-2026-01-01.csv` and `sales-2026-01-02.csv` do. A dated folder around one of them does not count."""
    dates = [Counter("".join(_NUMBER.findall(date)) for date in _DATE.findall(name)) for name in (one, other)]
    return _each_has_its_own(*dates)


def are_numbered_apart(one: str, other: str) -> bool:
    """Whether two folders are of one series, as those of two days or two runs are."""
    return _each_has_its_own(*(Counter(_NUMBER.findall(dirname(name))) for name in (one, other)))


def lie_side_by_side(one: str, other: str) -> bool:
    """Whether neither file's folder holds the other's."""
    folder, other_folder = dirname(one) + "/", dirname(other) + "/"
    return not (folder.startswith(other_folder) or other_folder.startswith(folder))


def _each_has_its_own(one: Counter[str], other: Counter[str]) -> bool:
    return bool(one - other and other - one)
