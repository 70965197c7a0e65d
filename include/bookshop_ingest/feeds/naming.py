"""Reading the date and the time of day in a file's name, as those in a cell are read."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from bookshop_ingest.contract.values.dates import day_readings
from bookshop_ingest.planning.facts import Dated, NameReading
from bookshop_ingest.planning.names import DATE_MARK, without_extensions

_YEAR = r"(?:19|20)\d\d"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_ORDINAL = r"(?:st|nd|rd|th)?"
_KEY = r"(?:(?<=/)[a-z]+=)?"  # As in year=2026/month=12/day=03.
# Each of these has a group for the three parts of a date. The one with the year last comes first, as it would
# otherwise lose its year to the next in 03-12-2026-09-15.
_DATES = [
    rf"(\d\d?)(?P<a>[-_. ])(\d\d?)(?P=a)({_YEAR})(?!\d)",
    rf"({_YEAR})(?P<b>[-_./ ]){_KEY}(\d\d?)(?:(?P=b)|/){_KEY}(\d\d?)(?!\d)",
    rf"({_YEAR})(0[1-9]|1[0-2])([0-3]\d)(?=(?:\d{{4}}|\d{{6}})?(?!\d))",
    rf"({_YEAR})[-_. ]?({_MONTH})[-_. ]?(\d\d?)(?!\d)",
    rf"(\d\d?){_ORDINAL}[-_. ]?({_MONTH})[-_., ]*({_YEAR}|\d\d)(?!\d)",
    rf"(?<![a-z])({_MONTH})[-_. ]?(\d\d?){_ORDINAL}[-_., ]+({_YEAR})(?!\d)",
    rf"(\d\d)(\d\d)({_YEAR})(?!\d)",
    r"(\d\d)(?P<c>[-_.])(\d\d)(?P=c)(\d\d)(?!\d)",
]
_DATE = re.compile(rf"(?<!\d)(?:{'|'.join(_DATES)})")
_SEPARATOR_GROUPS = set(_DATE.groupindex.values())
_TIME = re.compile(
    r"""
    (?: [-_. t] | [_ ]at[_ ] )?
    (?: (?P<hour> [01]\d | 2[0-3] | \d(?=[.:]) ) [-_.:h]? (?P<minute> [0-5]\d ) (?: [-_.:]? (?P<second> [0-5]\d ) )?
      | (?: (?<=t) | /h[a-z]*= ) (?P<whole_hour> [01]\d | 2[0-3] )
    ) (?!\d) (?: [-_ ]? (?P<half> [ap]m ) (?![a-z]) )? (?P<utc> z (?![a-z]) )?
    """,
    re.VERBOSE,
)


def read_name(name: str, *, written_prefix: str, zone: ZoneInfo, year_may_lead: bool) -> NameReading:
    """Find the last date in a file's name or, failing that, in its nearest dated folder.

    :param written_prefix: the feed's prefix before it was rendered. A date in its folders is not the file's.
    :param year_may_lead: the feed declares that a year of two digits comes first
    """
    path = name.partition("://")[2].partition("/")[2] if "://" in name else name
    path, own_folders = without_extensions(path.lower()), written_prefix.lower().rpartition("/")[0]
    pieces, position, dates, is_year_first = [], 0, dict[str, Dated](), False
    for found in _DATE.finditer(path):
        is_in_the_prefix = found[0] in own_folders and "/" in path[found.end() :]
        parts = [part for number, part in enumerate(found.groups(), 1) if part and number not in _SEPARATOR_GROUPS]
        days = day_readings(("-" if found["c"] == "-" else ".").join(parts), year_may_lead=year_may_lead)
        if not days or is_in_the_prefix or found.start() < position:
            continue
        clock = _TIME.match(path, found.end())
        dates, is_year_first = _as_dated(days, clock, zone), len(parts[0]) == 4 and parts[0].isdigit()
        pieces += [path[position : found.start()], DATE_MARK]
        position = clock.end() if clock else found.end()
    return NameReading(path, "".join([*pieces, path[position:]]), dates, is_year_first)


def _as_dated(days: Mapping[str, int], clock: re.Match[str] | None, zone: ZoneInfo) -> dict[str, Dated]:
    """For each order of day and month that fits, the moment in the feed's zone."""
    dated = {}
    for order, days_since_1970 in days.items():
        moment = datetime.combine(date(1970, 1, 1) + timedelta(days=days_since_1970), _as_time(clock))
        if clock and clock["utc"]:
            moment = moment.replace(tzinfo=UTC).astimezone(zone).replace(tzinfo=None)
        dated[order] = Dated(moment, has_time=bool(clock))
    return dated


def _as_time(clock: re.Match[str] | None) -> time:
    if not clock:
        return time()
    hour = int(clock["hour"] or clock["whole_hour"])
    if clock["half"]:
        hour = hour % 12 + (12 if clock["half"] == "pm" else 0)
    return time(hour, int(clock["minute"] or 0), int(clock["second"] or 0))
