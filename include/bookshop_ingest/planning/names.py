"""What the name of a file says about its date, and about where it may have been moved from."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import date
from functools import lru_cache
from itertools import combinations_with_replacement

from bookshop_ingest.common.file_names import file_name

# As in 2026-12-03, 20261203, 2026/12/3, year=2026/month=12/day=03 and 202612031530. The first alternative takes up
# the year of 03-12-2026-09-15, which would otherwise pass for the start of a date.
_WHOLE_DATE = re.compile(
    r"""
    (?<!\d) \d\d? (?P<day_first> [-_.\ ] ) \d\d? (?P=day_first) (?:19|20)\d\d (?P=day_first) (?=\d)
    | (?<!\d) (?P<year> (?:19|20)\d\d )
    (?: (?P<separator> [-_./\ ] ) (?:(?<=/)[a-z]+=)? (?P<month> \d\d? )
        (?: (?P=separator) | / ) (?:(?<=/)[a-z]+=)? (?P<day> \d\d? )
      | (?P<short_month> \d\d ) (?P<short_day> \d\d ) (?: (?:[01]\d|2[0-3]) (?:[0-5]\d){1,2} )?
    ) (?!\d)
    """,
    re.VERBOSE | re.IGNORECASE,
)
# A date, a date and a time, or a count of seconds, however it is punctuated.
_TIMESTAMP = re.compile(r"\d(?:[-_.: t]?\d){7,25}z?")
_EXTENSIONS = re.compile(r"(\.[a-z][a-z0-9]{0,7})+$")
_DIGITS = re.compile(r"\d+")
_SEPARATORS = re.compile(r"[-_. ]+")


def date_in(path: str) -> date | None:
    """The last whole year-first date in a file's name or, failing that, in its nearest dated folder."""
    without_server = path.partition("://")[2].partition("/")[2] if "://" in path else path
    for found in reversed([each for each in _WHOLE_DATE.finditer(without_server) if each["year"]]):
        with suppress(ValueError):
            month, day = found["month"] or found["short_month"], found["day"] or found["short_day"]
            return date(int(found["year"]), int(month), int(day))
    return None


def stem(path: str) -> str:
    """A file's name without its extensions, which packing changes. A folder has none."""
    return _stem_of(file_name(path))


def _stem_of(name: str) -> str:
    return _SEPARATORS.sub("_", _EXTENSIONS.sub("", name.lower().rstrip("-_. "))).strip("_")


@lru_cache(maxsize=64)
def earlier_stems(path: str) -> set[str]:
    """The stems that a file may have had before it was archived, which may have added a timestamp to its name."""
    name = _EXTENSIONS.sub("", file_name(path).lower())
    numbers = re.finditer(r"\d+z?", name)
    undated = {
        _stem_of(name[: first.start()] + name[last.end() :])
        for first, last in combinations_with_replacement(numbers, 2)
        if _TIMESTAMP.fullmatch(name, first.start(), last.end())
    }
    return {stem(path), *filter(None, undated)}


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def series_of(path: str) -> tuple[str, ...]:
    """The folders above a file without their numbers, which is the same for `day=1/` and `day=2/`."""
    return _without_numbers(folder_of(path))


@lru_cache(maxsize=4096)
def _without_numbers(folder: str) -> tuple[str, ...]:
    return tuple(_DIGITS.sub("#", folder).split("/"))


def are_siblings(one: tuple[str, ...], other: tuple[str, ...]) -> bool:
    """Whether two series differ in just one folder's name, as `mon/` and `tue/` do, or `in/` and `archive/`."""
    return len(one) == len(other) and sum(map(str.__ne__, one, other)) == 1
