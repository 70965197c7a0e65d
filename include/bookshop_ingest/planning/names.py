"""What the name of a file says about where it may have been moved from."""

from __future__ import annotations

import re
from functools import lru_cache
from itertools import combinations_with_replacement

from bookshop_ingest.common.file_names import file_name

# In a series, this stands where its names have their dates.
DATE_MARK = "\N{OBJECT REPLACEMENT CHARACTER}"
# A date, a date and a time, or a count of seconds, however it is punctuated.
_TIMESTAMP = re.compile(r"\d(?:[-_.: t]?\d){7,25}z?")
_EXTENSIONS = re.compile(r"(\.[a-z][a-z0-9]{0,7})+$")
_DIGITS = re.compile(r"\d+")
_SEPARATORS = re.compile(r"[-_. ]+")


def without_extensions(path: str) -> str:
    return _EXTENSIONS.sub("", path)


def without_numbers(path: str) -> str:
    return _DIGITS.sub("#", path)


def numbers_in(path: str) -> tuple[int, ...]:
    return tuple(map(int, _DIGITS.findall(path)))


def stem(path: str) -> str:
    """A file's name without its extensions, which packing changes. A folder has none."""
    return _stem_of(file_name(path))


def _stem_of(name: str) -> str:
    return _SEPARATORS.sub("_", _EXTENSIONS.sub("", name.lower().rstrip("-_. "))).strip("_")


@lru_cache(maxsize=64)
def earlier_stems(path: str) -> set[str]:
    """The stems that a file may have had before it was archived, which may have added a timestamp or a suffix to it."""
    name = _EXTENSIONS.sub("", file_name(path).lower())
    numbers = re.finditer(r"\d+z?", name)
    undated = {
        _stem_of(name[: first.start()] + name[last.end() :])
        for first, last in combinations_with_replacement(numbers, 2)
        if _TIMESTAMP.fullmatch(name, first.start(), last.end())
    }
    words = stem(path).split("_")
    without_suffixes = ("_".join(words[:end]) for end in range(1, len(words)) if words[end].isalpha())
    return {stem(path), *without_suffixes, *filter(None, undated)}


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def folder_series(path: str) -> tuple[str, ...]:
    """The folders above a file without their numbers, which is the same for `day=1/` and `day=2/`."""
    return _folders_without_numbers(folder_of(path))


@lru_cache(maxsize=4096)
def _folders_without_numbers(folder: str) -> tuple[str, ...]:
    return tuple(_DIGITS.sub("#", folder).split("/"))


def are_siblings(one: tuple[str, ...], other: tuple[str, ...]) -> bool:
    """Whether two series differ in just one folder's name, as `mon/` and `tue/` do, or `in/` and `archive/`."""
    return len(one) == len(other) and sum(map(str.__ne__, one, other)) == 1
