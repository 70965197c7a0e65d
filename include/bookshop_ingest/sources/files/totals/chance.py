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
ODD_LABEL = 0.1
# These make a row look like data: a figure that sums nothing, and each text of its own beside a label.
_OTHER_FIGURE = 30
_OTHER_TEXT = 5
_CENT = ONE // 100


@dataclass
class Claim:
    """That one row of a sample is the total of some others."""

    sample: Sample
    index: int
    members: Sequence[int]

    def __post_init__(self) -> None:
        self._summed: list[tuple[float, list[int]]] = []
        self.disagreeing: list[str] = []
        for column, figure in enumerate(self.sample.figures[self.index]):
            if figure is None:
                continue
            values = [self.sample.figures[member][column] or 0 for member in self.members]
            if (error := abs(sum(values) - figure)) <= _rounding(values):
                self._summed += [(_chance_of_sum(figure, values, error), values)] if figure else []
            elif not _describes(figure, values):
                self.disagreeing.append(self.sample.figure_names[column])

    @property
    def agrees(self) -> bool:
        """Whether it holds a sum, and no figure that is at odds with the rows."""
        return bool(self._summed) and not self.disagreeing

    @cached_property
    def chance_of_figures(self) -> float:
        """A column that follows from others, as tax does from the amount, is no further evidence."""
        chance, counted = 1.0, list[np.ndarray]()
        for own, values in sorted((each for each in self._summed if each[0] < 1), reverse=True):
            direction = np.array(values, float) / math.hypot(*values)
            if not counted or np.linalg.matrix_rank(np.stack([*counted, direction]), tol=0.005) > len(counted):
                chance, counted = chance * own, [*counted, direction]
        return float(chance * _OTHER_FIGURE ** min(len(self.disagreeing), 2))

    @cached_property
    def chance(self) -> float:
        sample, members = self.sample, self.members[:100]
        own_texts = sum(
            all(sample.cells[name][member] != text for member in members)
            for name, text in sample.texts(self.index).items()
        )
        chance = self.chance_of_figures * _OTHER_TEXT ** min(max(own_texts - 1, 0), 2)
        if sample.holes(self.index):
            return float(chance * chance_of_a_hole(len(sample)))
        return float(chance * (ODD_LABEL if sample.has_odd_label(self.index, members) else 1))


def chance_of_a_hole(rows: int) -> float:
    """That one given row, and no other, is empty in some column. However often cells are empty, it is no higher."""
    return 1 / (math.e * rows)


def _rounding(values: Sequence[int]) -> float:
    """Each row may have been rounded for show, and such errors grow with the root of their count."""
    if len(values) < 2 or not any(value % (10 * _CENT) for value in values):
        return 0
    return _CENT * math.sqrt(len(values)) / 1.4


def _describes(figure: int, values: Sequence[int]) -> bool:
    """A total may also give the rows' count, their mean, or what they all share, such as a year."""
    return figure == len(values) * ONE or abs(sum(values) / len(values) - figure) <= _CENT / 2


def _chance_of_sum(figure: int, values: Sequence[int], error: int) -> float:
    # A sale and its refund add nothing, and so show nothing.
    counts = Counter(values)
    addends = list((counts - Counter({-value: count for value, count in counts.items()})).elements())
    if len(addends) < 2 or figure in addends:
        return 1
    step = math.gcd(*addends)
    # Prices such as 7.99 and 12.95 are as few as whole numbers are.
    if step < ONE and all(-abs(value) % (ONE // 2) <= 10 * _CENT for value in addends):
        step = ONE
    if error:
        step = max(step, 4 * error)
    # A figure above all of the others is the rarer, the more of them there are.
    rarity = len(addends) if abs(figure) > max(map(abs, addends)) else 1
    return min(step / abs(figure) / rarity, 1)
