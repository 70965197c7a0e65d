"""Details of a sheet that calamine does not report. `xlsx` and `other_formats` read them from the file itself."""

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


# An area of merged cells is given by its top left and bottom right cells.
Area: TypeAlias = tuple[Place, Place]


class SheetDetails:
    """A sheet's details. This base class reports none. Each iterator yields its cells in the order of their rows."""

    def merged(self) -> list[Area] | None:
        """The merged areas, or None if calamine should be asked for them."""
        return None

    def padded(self) -> Iterator[tuple[Place, str]]:
        """The cells whose number format shows leading zeros, each with that format, such as `00000`."""
        return iter(())

    def negatives(self) -> Iterator[tuple[Place, float]]:
        """The negative numbers, which calamine gives as times of day if their format is a date's."""
        return iter(())

    def uncalculated(self) -> Iterator[Place]:
        """The formulas with no saved result, which calamine gives as empty cells."""
        return iter(())


def zero_padding_format(number_format: str) -> str | None:
    """A number format such as `00000` or `00000-0000` without its quoting, or None if it does more than pad."""
    padding = re.sub(r'[\\"]', "", number_format.partition(";")[0])
    return padding if _ZEROS_AND_MARKS.fullmatch(padding) else None


def zero_padded(padding: str, number: int) -> str:
    """Write a number as Excel shows it in a format such as `00000`."""
    digits = str(number).zfill(padding.count("0"))
    excess = len(digits) - padding.count("0")
    return digits[:excess] + padding.replace("0", "{}").format(*digits[excess:])


def damaged_workbook(source: str, *details: str) -> Refusal:
    return Refusal(f"{source} is a damaged workbook, or cut short; ask for the file again", *details)
