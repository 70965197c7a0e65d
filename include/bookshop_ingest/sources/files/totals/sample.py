"""Rows of a file as plain Python values, among which totals are sought."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bookshop_ingest.cells.batches import Batch, ReadContext
from bookshop_ingest.cells.column_types import NUMBER_TYPES, TEXT_TYPES
from bookshop_ingest.cells.currencies import CURRENCY
from bookshop_ingest.common.errors import listed
from bookshop_ingest.sources.files.totals.figures import likeliest_numbers

# Figures are held as whole ten-thousandths, so that their sums are exact. This is the figure 1.
ONE = 10_000
_CELLS_JUDGED = 20
# Twelve digits in a row are a code, such as an ISBN.
_AMOUNT = re.compile(rf"(?!\d{{12}})[-+(]?({CURRENCY} ?)?-?\d[\d.,'’\s]*{CURRENCY}?[-)]?")


class Sample:
    """Some rows of a file, with their cells and their figures. Methods take a row's index in the sample.

    :param batches: the rows, of which there must be at least one
    :param limit: how many of the rows to take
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
        self.rows_with_figures = [index for index, figures in enumerate(self.figures) if set(figures) - {None}]
        # A column's unit is the greatest common divisor of its figures.
        self.units = [math.gcd(*filter(None, column)) or ONE for column in columns]

    def __len__(self) -> int:
        return len(self.row_numbers)

    @cached_property
    def cells(self) -> dict[str, list[str]]:
        return {name: pc.utf8_trim_whitespace(text).to_pylist() for name, text in self._text.items()}

    def row(self, index: int) -> list[str]:
        return [cells[index] for cells in self.cells.values()]

    def texts(self, index: int) -> dict[str, str]:
        """A row's filled cells that are not figures, by column."""
        figures = dict(zip(self.figure_names, self.figures[index], strict=True))
        return {name: cells[index] for name, cells in self.cells.items() if cells[index] and figures.get(name) is None}

    def shown(self, index: int) -> str:
        return f"It has {listed(self.row(index))}"

    def blanks(self, index: int, others: Sequence[int]) -> list[str]:
        """The columns in which a row is empty, and all these others are filled."""
        return [name for name, cells in self.cells.items() if not cells[index] and all(cells[row] for row in others)]


def _holds_numbers(text: pa.Array) -> bool:
    """Whether at least half of a text column's first cells are amounts, as in a table that keeps everything as text."""
    first = [cell.strip() for cell in text[:_CELLS_JUDGED].to_pylist()]
    return 2 * sum(bool(_AMOUNT.fullmatch(cell)) for cell in first) >= len(first)


def _as_figures(text: pa.Array) -> list[int | None]:
    return [round(each * ONE) if abs(each) < 1e18 else None for each in likeliest_numbers(text).tolist()]
