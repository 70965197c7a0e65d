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
# The chance is multiplied by this if the row is empty where the rows that it adds up are filled.
BLANK = 0.1
# These factors raise the chance, as they make a row look like data. One applies for each figure that is at odds with
# its column, and the other if any is no sum but lies among its column's values, as an average or a balance does.
_DISAGREEING_FIGURE = 30
_ORDINARY_FIGURE = 5
_CENT = ONE // 100
_PLACES = (ONE, ONE // 10)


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
        self.row = self.sample.row_numbers[self.index]
        self.disagreeing: list[str] = []
        self._matching_sums: list[tuple[float, list[int]]] = []
        # These count its figures that lie among their column's values, and those that exceed its sum.
        self.ordinary = self.excessive = 0
        for column, figure in enumerate(self.sample.figures[self.index]):
            values = [value for row in self.summed_rows if (value := self.sample.figures[row][column]) is not None]
            if figure is None or not values:
                continue
            if (error := abs(sum(values) - figure)) <= _tolerance(figure, len(values), math.gcd(*values)):
                if figure:
                    self._matching_sums.append((_chance_of_sum(figure, values, error), values))
            elif min(values) <= figure <= max(values) or figure == len(self.summed_rows) * ONE:
                self.ordinary += 1
            else:
                self.disagreeing.append(self.sample.figure_names[column])
                self.excessive += figure > sum(values) > 0

    @property
    def disagreement(self) -> str:
        remedy = "ask for the file again or, if that is no sum, list the row in ignore_rows="
        return f"holds the sums of other rows, but not in {', '.join(self.disagreeing)}; {remedy}"

    @property
    def agrees(self) -> bool:
        """Whether the row holds at least one sum, and no figure that is at odds with the summed rows."""
        return bool(self._matching_sums) and not self.disagreeing

    @cached_property
    def lacks_text(self) -> bool:
        return bool(set(self.sample.blanks(self.index, self.summed_rows)) - set(self.sample.figure_names))

    @cached_property
    def chance(self) -> float:
        """The chance that an ordinary row would look this much like a total.

        A column that is a linear combination of others, as tax is of the amount, is no further evidence.
        """
        chance, counted = 1.0, list[np.ndarray]()
        for chance_of_sum, values in sorted((each for each in self._matching_sums if each[0] < 1), reverse=True):
            direction = np.resize(np.array(values, float), len(self.summed_rows)) / math.hypot(*values)
            if not counted or np.linalg.matrix_rank(np.stack([*counted, direction]), tol=0.005) > len(counted):
                chance, counted = chance * chance_of_sum, [*counted, direction]
        if counted and self.sample.blanks(self.index, self.summed_rows):
            chance *= BLANK
        if self.ordinary:
            chance *= _ORDINARY_FIGURE
        return float(chance * _DISAGREEING_FIGURE ** min(len(self.disagreeing), 2))


def _tolerance(figure: int, count: int, unit: int) -> float:
    """How far a total may be from the sum of some multiples of a unit, if they or it were rounded for display.

    Such errors grow with the square root of the number of values. Beyond cents, they must be a small share too.
    """
    place, own_place = (next((each for each in _PLACES if not n % each), _CENT) for n in (unit, figure))
    error = max(place * math.sqrt(count) / 1.4, own_place / 2) if count > 1 else 0
    return min(error, max(abs(figure) / 100, _CENT * math.sqrt(count) / 1.4 if place == _CENT else 0))


def _chance_of_sum(figure: int, values: Sequence[int], error: int) -> float:
    """The chance that an ordinary figure would come within `error` of the sum of these values."""
    # A sale and its refund cancel out, so they are no evidence of a sum.
    counts = Counter(values)
    addends = list((counts - Counter({-value: count for value, count in counts.items()})).elements())
    if len(addends) < 2 or figure in addends:
        return 1
    step = min(math.gcd(*addends), ONE)
    # Prices such as 7.99 and 12.95 cluster just below round numbers, so they match as easily as whole numbers do.
    if step < ONE and all(-abs(value) % (ONE // 2) <= 10 * _CENT for value in addends):
        step = ONE
    if error:
        step = max(step, 4 * error)
    # The more values there are, the less likely an ordinary figure is to exceed them all.
    rarity = len(addends) if abs(figure) > max(map(abs, addends)) else 1
    return min(step / abs(figure) / rarity, 1)
