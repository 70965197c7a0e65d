"""The rules by which a column has jumped or been emptied. They read and write nothing."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from bookshop_ingest.contract.levels import FEWEST_VALUES, Level, Levels

# These factors count as about a hundred or a thousand, since honest values move a little at the same time.
_LEAST_FACTOR, _GREATEST_FACTOR = 40, 2_500
# A median that is within this factor of a recent one is nothing new. So a sum may start again each month.
_FAMILIAR = 8
_NEARLY_ALL = 0.9
_DELIVERIES_THAT_MAKE_A_HABIT = 3


@dataclass(frozen=True)
class Pair:
    """One row's value in the table and in the delivery. For a column of no numbers, 1 stands for any value."""

    key: str
    before: float | None
    after: float | None


@dataclass(frozen=True)
class Jump:
    """A column that has moved too far.

    :param factor: its new size over its old, or None if it would be emptied
    :param examples: some rows that show it, if enough keys are stored
    :param usual: the median that it was compared with otherwise
    """

    column: str
    factor: float | None
    examples: Sequence[Pair] = ()
    usual: float | None = None


@dataclass(frozen=True)
class WatchedColumn:
    """One column of a delivery.

    :param earlier: its levels in the feed's last deliveries, since it last took a new one
    """

    name: str
    level: Level
    earlier: Sequence[Level]

    @classmethod
    def of(cls, name: str, level: Level, history: Sequence[Levels]) -> WatchedColumn:
        """Look up a column in the feed's last deliveries, of which the newest comes first."""
        earlier = []
        for levels in history:
            if name in levels:
                earlier.append(levels[name])
                if levels[name].is_new:
                    break
        return cls(name, level, earlier)

    @property
    def is_empty(self) -> bool:
        return not self.level.filled

    @property
    def is_unfamiliar(self) -> bool:
        """Whether it is unlike all the recent deliveries. Only then is it worth a look at the table."""
        if self.is_empty:
            was_always_filled = all(each.filled >= _NEARLY_ALL * each.rows for each in self.earlier)
            return was_always_filled and self.level.rows >= FEWEST_VALUES
        median = self.level.median
        return median is not None and not any(1 / _FAMILIAR < median / each < _FAMILIAR for each in self._medians)

    def jump(self, pairs: Sequence[Pair]) -> Jump | None:
        """Judge an unfamiliar column, row by row if enough of its rows are stored, and otherwise by its median."""
        if self.is_empty:
            return self._emptying(pairs)
        ratios = {pair: abs(pair.after / pair.before) for pair in pairs if pair.before and pair.after}
        if len(ratios) >= FEWEST_VALUES:
            factor = statistics.median_low(ratios.values())
            examples = [pair for pair, ratio in ratios.items() if _is_a_jump(ratio)]
            return Jump(self.name, factor, examples) if _is_a_jump(factor) else None
        if not (self._medians and self.level.median):
            return None
        usual = statistics.median_low(self._medians)
        factor = self.level.median / usual
        return Jump(self.name, factor, usual=usual) if _is_a_jump(factor) else None

    def _emptying(self, pairs: Sequence[Pair]) -> Jump | None:
        if len(pairs) >= FEWEST_VALUES:
            emptied = [pair for pair in pairs if pair.before is not None]
            return Jump(self.name, None, emptied) if len(emptied) >= _NEARLY_ALL * len(pairs) else None
        return Jump(self.name, None) if len(self.earlier) >= _DELIVERIES_THAT_MAKE_A_HABIT else None

    @property
    def _medians(self) -> list[float]:
        return [each.median for each in self.earlier if each.median]


def _is_a_jump(factor: float) -> bool:
    return 0 < factor < math.inf and _LEAST_FACTOR <= max(factor, 1 / factor) <= _GREATEST_FACTOR
