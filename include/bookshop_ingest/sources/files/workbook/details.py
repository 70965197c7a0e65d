"""What calamine does not tell of a sheet. Each format has a module that looks it up."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from bookshop_ingest.common.errors import Refusal

_ZEROS_AND_MARKS = re.compile(r"0[0 -]*0")


class Place(NamedTuple):
    """A cell's row and column, from 1."""

    row: int
    column: int

    def __str__(self) -> str:
        letters, rest = "", self.column
        while rest:
            rest, letter = divmod(rest - 1, 26)
            letters = chr(ord("A") + letter) + letters
        return f"{letters}{self.row}"


# The first and the last of some cells that are merged.
Area: TypeAlias = tuple[Place, Place]


class SheetDetails:
    """A sheet with nothing to add. Each iterator gives its cells in the order of their rows."""

    def merged(self) -> list[Area] | None:
        """None where calamine knows them."""
        return None

    def padded(self) -> Iterator[tuple[Place, str]]:
        """The cells whose format shows leading zeros, each with its picture, such as `00000`."""
        return iter(())

    def negatives(self) -> Iterator[tuple[Place, float]]:
        """The negative numbers, which calamine gives as times of day if their format is a date's."""
        return iter(())

    def uncalculated(self) -> Iterator[Place]:
        """The formulas with no saved result, which calamine gives as empty cells."""
        return iter(())


def zero_picture(number_format: str) -> str | None:
    """`00000` or `00000-0000`, if that is all that a format does."""
    picture = re.sub(r'[\\"]', "", number_format.partition(";")[0])
    return picture if _ZEROS_AND_MARKS.fullmatch(picture) else None


def shown_with(picture: str, number: int) -> str:
    digits = str(number).zfill(picture.count("0"))
    excess = len(digits) - picture.count("0")
    return digits[:excess] + picture.replace("0", "{}").format(*digits[excess:])


def damaged_workbook(source: str, *details: str) -> Refusal:
    return Refusal(f"{source} is a damaged workbook, or cut short; ask for the file again", *details)
