"""How likely an ordinary row is to hold the sums of some other rows by chance.

The factors are rough, and err towards chance. `tests/ingest/sources/files/test_totals.py` measures what they come to.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bookshop_ingest.sources.files.totals.sample import ONE, Sample

# A row is taken for a total if an ordinary file would show as much less often than this.
BEYOND_CHANCE = 0.003
# The chance is multiplied by this if the row's label is shaped unlike the other texts in its column.
ODD_LABEL = 0.1
# These factors raise the chance, as they make a row look like data. One applies for each figure that is not its
# column's sum, and the other for each text beside the label that the summed rows lack.
_DISAGREEING_FIGURE = 30
_EXTRA_TEXT = 5
_CENT = ONE // 100


@dataclass
class Claim:
    """The hypothesis that one row of a sample is the total of some others, and the evidence for it.

    :param index: the row that may be a total
    :param summed_rows: the rows that it would be the total of
    """

    sample: Sample
    index: int
    summed_rows: Sequence[int]

    def __post_init__(self) -> None:
        self._matching_sums: list[tuple[float, list[int]]] = []
        self.disagreeing: list[str] = []
        for column, figure in enumerate(self.sample.figures[self.index]):
            if figure is None:
                continue
            values = [self.sample.figures[row][column] or 0 for row in self.summed_rows]
            if (error := abs(sum(values) - figure)) <= _rounding_tolerance(values):
                if figure:
                    self._matching_sums.append((_chance_of_sum(figure, values, error), values))
            elif not _is_count_or_mean(figure, values):
                self.disagreeing.append(self.sample.figure_names[column])

    @property
    def agrees(self) -> bool:
        """Whether the row holds at least one sum, and no figure that is at odds with the summed rows."""
        return bool(self._matching_sums) and not self.disagreeing

    @cached_property
    def chance_of_figures(self) -> float:
        """The chance that an ordinary row's figures would match the sums this well.

        A column that is a linear combination of others, as tax is of the amount, is no further evidence and is not
        counted.
        """
        chance, counted = 1.0, list[np.ndarray]()
        for chance_of_sum, values in sorted((each for each in self._matching_sums if each[0] < 1), reverse=True):
            direction = np.array(values, float) / math.hypot(*values)
            if not counted or np.linalg.matrix_rank(np.stack([*counted, direction]), tol=0.005) > len(counted):
                chance, counted = chance * chance_of_sum, [*counted, direction]
        return float(chance * _DISAGREEING_FIGURE ** min(len(self.disagreeing), 2))

    @cached_property
    def chance(self) -> float:
        """The chance that an ordinary row would look this much like a total, going by its figures and its texts."""
        sample, summed_rows = self.sample, self.summed_rows[:100]
        unique_texts = sum(
            all(sample.cells[name][row] != text for row in summed_rows)
            for name, text in sample.texts(self.index).items()
        )
        chance = self.chance_of_figures * _EXTRA_TEXT ** min(max(unique_texts - 1, 0), 2)
        if sample.lone_blanks(self.index):
            return float(chance * chance_of_lone_blank(len(sample)))
        return float(chance * (ODD_LABEL if sample.has_odd_label(self.index, summed_rows) else 1))


def chance_of_lone_blank(rows: int) -> float:
    """The chance that one given row, and no other, is empty in a column.

    This is about the highest that it can be, whatever share of the cells is empty.
    """
    return 1 / (math.e * rows)


def _rounding_tolerance(values: Sequence[int]) -> float:
    """How far a total may be from the sum of values that were rounded to cents for display.

    Such errors grow with the square root of the number of values.
    """
    if len(values) < 2 or not any(value % (10 * _CENT) for value in values):
        return 0
    return _CENT * math.sqrt(len(values)) / 1.4


def _is_count_or_mean(figure: int, values: Sequence[int]) -> bool:
    """Whether a figure is the count or the mean of the values. The mean covers a shared value, such as a year."""
    return figure == len(values) * ONE or abs(sum(values) / len(values) - figure) <= _CENT / 2


def _chance_of_sum(figure: int, values: Sequence[int], error: int) -> float:
    """The chance that an ordinary figure would come within `error` of the sum of these values."""
    # A sale and its refund cancel out, so they are no evidence of a sum.
    counts = Counter(values)
    addends = list((counts - Counter({-value: count for value, count in counts.items()})).elements())
    if len(addends) < 2 or figure in addends:
        return 1
    step = math.gcd(*addends)
    # Prices such as 7.99 and 12.95 cluster just below round numbers, so they match as easily as whole numbers do.
    if step < ONE and all(-abs(value) % (ONE // 2) <= 10 * _CENT for value in addends):
        step = ONE
    if error:
        step = max(step, 4 * error)
    # The more values there are, the less likely an ordinary figure is to exceed them all.
    rarity = len(addends) if abs(figure) > max(map(abs, addends)) else 1
    return min(step / abs(figure) / rarity, 1)
