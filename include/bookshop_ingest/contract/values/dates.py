"""Parsing a single date, time of day or time zone, in the many ways that people write them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, timedelta
from functools import lru_cache
from itertools import product
from zoneinfo import ZoneInfo

from bookshop_ingest.contract.values.converted import BadValue

ORDERS = ("dmy", "mdy", "ymd")
SECOND = 1_000_000
DAY = 86_400 * SECOND

_TWO_DIGIT_YEAR_PIVOT = 50
_EPOCH = date(1970, 1, 1).toordinal()
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {spelling: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for spelling in (name, name[:3])} | {
    "sept": 9
}
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +")
_ORDINAL = re.compile(r"(?<=\d)(st|nd|rd|th)\b")
_THREE_PARTS = re.compile(r"(\d{1,4}|[a-z]+)([-/., ]+)(\d{1,2}|[a-z]+)[-/., ]+(\d{1,4})\.?", re.ASCII)
# Eight digits may be any number, so the year must be a likely one, or one that systems use for "no date".
_COMPACT = re.compile(r"((?:18|19|20|21)\d\d|[2-9]999|0001)()(\d\d)(\d\d)", re.ASCII)
_CLOCK = re.compile(r"(\d{1,2}):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?\s*(?:([ap])\.?m\.?)?", re.ASCII)
_OFFSET = re.compile(r"(?:z|utc|gmt)?(?:([+-])([01]?\d)(?::?([0-5]\d))?)?", re.ASCII)


@lru_cache(maxsize=65_536)
def day_readings(text: str, *, year_may_lead: bool = False) -> Mapping[str, int]:
    """Map each date order that can read the text to the day that it gives, counted from 1970.

    A date that can mean only one thing, such as 2026-01-31 or 31 Jan 2026, gives the same day for every order.

    :param year_may_lead: a year of two digits may come first whatever the separator, as `date_order="ymd"` declares
    """
    text = _ORDINAL.sub("", _WEEKDAY.sub("", text.lower()))
    match = _THREE_PARTS.fullmatch(text) or _COMPACT.fullmatch(text)
    if not match:
        return {}
    first, separator, second, third = match.groups()
    layouts = {"dmy": (third, second, first), "mdy": (third, first, second), "ymd": (first, second, third)}
    if first.isalpha():
        layouts = dict.fromkeys(ORDERS, layouts["mdy"])
    elif len(first) == 4:
        layouts = dict.fromkeys(ORDERS, layouts["ymd"])
    elif second.isalpha():
        layouts = dict.fromkeys(ORDERS, layouts["ymd" if year_may_lead and len(third) < 3 else "dmy"])
    elif separator != "-" and not year_may_lead:
        # People shorten ISO dates to 26-01-31, but nobody who writes 31/01/26 means a day in 2031.
        del layouts["ymd"]

    readings = {}
    for order, (year, month, day) in layouts.items():
        if len(year) in (2, 4) and len(day) <= 2:
            with suppress(ValueError):
                century = 0 if len(year) == 4 else 2000 if int(year) < _TWO_DIGIT_YEAR_PIVOT else 1900
                found = date(century + int(year), _MONTHS.get(month) or int(month), int(day))
                readings[order] = found.toordinal() - _EPOCH
    return readings


def day_in(text: str, date_order: str | None) -> date | None:
    """The day in a date or a timestamp, or None if it is unreadable, or is ambiguous with no `date_order`."""
    readings = day_readings(re.split(r"[T ](?=\d\d)", text)[0], year_may_lead=date_order == "ymd")
    days = {readings[date_order]} if date_order and date_order in readings else set(readings.values())
    return date.fromordinal(_EPOCH + days.pop()) if len(days) == 1 else None


@lru_cache(maxsize=100_000)
def clock_microseconds(text: str) -> int:
    if not text:
        return 0
    match = _CLOCK.fullmatch(text.lower().strip())
    if not match:
        raise BadValue("is not a time of day")
    hour, minute, second = int(match[1]), int(match[2]), int(match[3] or 0)
    if hour > 23 or minute > 59 or second > 59 or (match[5] and not 1 <= hour <= 12):
        raise BadValue("is not a time of day")
    if match[5]:
        hour = hour % 12 + (12 if match[5] == "p" else 0)
    fraction = (match[4] or "")[:6]
    return (hour * 3600 + minute * 60 + second) * SECOND + int(fraction.ljust(6, "0"))


@lru_cache
def _abbreviations(zone: ZoneInfo) -> dict[str, set[timedelta]]:
    """Map each abbreviation that a zone has used, such as "cest", to the offsets that it has stood for."""
    offsets: dict[str, set[timedelta]] = defaultdict(set)
    for year, month in product(range(1970, 2038), (1, 7)):
        moment = datetime(year, month, 15, tzinfo=zone)
        offsets[str(moment.tzname()).lower()].add(moment.utcoffset() or timedelta())
    return offsets


def offset_microseconds(text: str, zone: ZoneInfo) -> int | None:
    """The offset from UTC that a time's suffix states, or None if the time is to be taken as local to `zone`.

    Only the abbreviations of `zone` itself are accepted, since zones far apart share ones such as CST.
    """
    offsets = _abbreviations(zone).get(text.lower(), set())
    if not text or len(offsets) > 1:
        return None
    if offsets:
        return next(iter(offsets)) // timedelta(microseconds=1)
    match = _OFFSET.fullmatch(text.lower().replace(" ", ""))
    if not match:
        raise BadValue(
            "has a time zone that is neither an offset such as +01:00 nor an abbreviation of the zone in timezone="
        )
    seconds = int(match[2] or 0) * 3600 + int(match[3] or 0) * 60
    return seconds * SECOND * (-1 if match[1] == "-" else 1)
