"""Matching the names that people type to the names of columns."""

from __future__ import annotations

import re
import unicodedata
from difflib import SequenceMatcher
from functools import lru_cache


@lru_cache(maxsize=4096)
def normalise(name: str) -> str:
    """The same text for `Unit Price`, `unitPrice` and `unit_price`."""
    letters = "".join(c for c in unicodedata.normalize("NFKD", name.casefold()) if c.isalnum())
    # APIs send `_id` beside `id`, and mean two things.
    return "_" + letters if name.startswith("_") else letters or name.strip()


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """Like `normalise`, but `Discount %` stays apart from `Discount`."""
    return re.sub(r"(?<!^)[\s_.-]+", "", name.strip().casefold())


def looks_like(header: str, column: str) -> bool:
    """Whether a header may be a column's name with a typo, a unit or an abbreviation."""
    short, long = sorted((normalise(header), normalise(column)), key=len)
    if len(short) >= 4 and (long.startswith(short) or long.endswith(short)):
        return True
    if len(short) >= 3 and short[0] == long[0] and not set(short[1:]) & set("aeiou"):
        remaining = iter(long)
        if all(letter in remaining for letter in short):
            return True
    return sorted(short) == sorted(long) or SequenceMatcher(None, short, long).ratio() >= 0.8
