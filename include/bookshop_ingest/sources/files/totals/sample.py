"""Rows of a file as plain Python values, among which totals are sought."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bookshop_ingest.cells.batches import Batch, ReadContext
from bookshop_ingest.cells.column_types import NUMBER_TYPES, TEXT_TYPES
from bookshop_ingest.cells.currencies import CURRENCY
from bookshop_ingest.sources.files.totals.figures import likeliest_numbers

# Figures are whole numbers of this many parts, so that their sums are exact.
ONE = 10_000
_CELLS_JUDGED = 20
# Twelve digits in a row are a code, such as an ISBN.
_AMOUNT = re.compile(rf"(?!\d{{12}})[-+(]?({CURRENCY} ?)?-?\d[\d.,'’\s]*{CURRENCY}?[-)]?")


class Sample:
    """Each row is known by its index.

    :param batches: they hold at least one row
    :param limit: how many of their rows to take
    """

    def __init__(self, batches: Sequence[Batch], context: ReadContext, limit: int | None = None) -> None:
        self.row_numbers: list[int] = np.concatenate([batch.rows[:limit] for batch in batches])[:limit].tolist()
        self._text = {
            name: pa.concat_arrays([batch.columns[name].text[:limit] for batch in batches])[:limit].fill_null("")
            for name in batches[0].columns
        }
        loaded = [name for name in self._text if context.type_for(name) in (*NUMBER_TYPES, *TEXT_TYPES)]
        self.figure_names = [
            name for name in loaded if context.type_for(name) in NUMBER_TYPES or _holds_numbers(self._text[name])
        ]
        columns = [_as_figures(self._text[name]) for name in self.figure_names]
        self.figures: list[tuple[int | None, ...]] = list(zip(*columns, strict=True)) or [()] * len(self)
        # For each column of figures, the largest step of which all are multiples.
        self.units = [math.gcd(*filter(None, column)) or ONE for column in columns]

    def __len__(self) -> int:
        return len(self.row_numbers)

    @cached_property
    def cells(self) -> dict[str, list[str]]:
        return {name: pc.utf8_trim_whitespace(text).to_pylist() for name, text in self._text.items()}

    def row(self, index: int) -> list[str]:
        return [cells[index] for cells in self.cells.values()]

    def texts(self, index: int) -> dict[str, str]:
        """A row's filled cells that are no figures."""
        figures = dict(zip(self.figure_names, self.figures[index], strict=True))
        return {name: cells[index] for name, cells in self.cells.items() if cells[index] and figures.get(name) is None}

    def holes(self, index: int) -> int:
        """In how many columns this row alone is empty."""
        return sum(not cells[index] and self._empty_cells[name] == 1 for name, cells in self.cells.items())

    def has_odd_label(self, index: int, others: Collection[int]) -> bool:
        """Whether one of its texts has another form than all the others in its column."""
        for name, text in self.texts(index).items() if len(others) >= 3 else ():
            usual = [self.cells[name][other] for other in others]
            forms, lengths = set(map(_form, usual)), set(map(len, usual))
            if (len(forms) == 1 and _form(text) not in forms) or (len(lengths) == 1 and len(text) > 2 * len(usual[0])):
                return True
        return False

    @cached_property
    def _empty_cells(self) -> dict[str, int]:
        return {name: cells.count("") for name, cells in self.cells.items()}


def _holds_numbers(text: pa.Array) -> bool:
    """A column of text may hold figures too, in a table that keeps everything as it came."""
    first = [cell.strip() for cell in text[:_CELLS_JUDGED].to_pylist()]
    return 2 * sum(bool(_AMOUNT.fullmatch(cell)) for cell in first) >= len(first)


def _as_figures(text: pa.Array) -> list[int | None]:
    return [round(each * ONE) if abs(each) < 1e18 else None for each in likeliest_numbers(text).tolist()]


def _form(text: str) -> tuple[bool, ...]:
    return any(map(str.isdigit, text)), any(map(str.islower, text))
