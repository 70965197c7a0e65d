"""How large a delivery's numbers are, and how full its columns, as later deliveries are compared with it."""

from __future__ import annotations

import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from bookshop_ingest.cells.batches import Rows, mask, present
from bookshop_ingest.cells.column_types import NUMBER_TYPES
from bookshop_ingest.contract.mapping import GONE, ColumnPlan
from bookshop_ingest.contract.rows import CheckedRows
from bookshop_ingest.contract.table import EXTRA, POSITION, Column

# Fewer rows or values than this prove nothing.
FEWEST_VALUES = 5
_SAMPLED_PER_BATCH = 64
_NO_VALUES = pa.nulls(0)
# Such a column is a key, though its table may not declare it. Ids may leap from one day's range to the next.
_NAME_OF_AN_ID = re.compile(r"(^|_)id$", re.IGNORECASE)


@dataclass(frozen=True)
class Level:
    """One column of one delivery. The ledger stores these fields, so their names must not change.

    :param rows: how many rows had a say in the column
    :param median: of the numbers other than zero, without their signs, if there were enough. It has only two digits,
        so that it is no row's own value.
    :param is_new: the column has jumped to this level with a person's leave, so earlier ones no longer count
    """

    rows: int
    filled: int
    median: float | None = None
    is_new: bool = False


# By the column's name. That of a child table follows its list's path and a dot.
Levels: TypeAlias = Mapping[str, Level]


class Gauge:
    """Measures the levels of one table's rows as they pass. It looks at only a few values of each batch."""

    def __init__(self) -> None:
        self._rows: Counter[str] = Counter()
        self._filled: Counter[str] = Counter()
        # For each batch, the median of a column's numbers and how many it stands for.
        self._medians: dict[str, list[tuple[float, float]]] = defaultdict(list)

    def observe(self, checked: CheckedRows, plan: ColumnPlan) -> None:
        is_row, known_count = checked.rows > 0, len(checked.known.indices) if checked.known else 0
        if plan.has_deletions:
            is_row &= ~mask(checked.values[GONE])
        for column in plan.columns:
            if column.name in (*plan.identity, EXTRA, POSITION):
                continue
            has_a_say = is_row
            if flag := plan.lacking_flags.get(column.name):
                has_a_say = is_row & ~mask(checked.values[flag])
            # A batch in which every row is known has no checked values.
            values = checked.values.get(column.name, _NO_VALUES)
            filled = np.flatnonzero(has_a_say & present(values))
            known_rows = checked.known.rows_with_a_value(column) if checked.known else filled[:0]
            self._rows[column.name] += int(np.count_nonzero(has_a_say)) + known_count
            self._filled[column.name] += len(filled) + len(known_rows)
            if column.type.name in NUMBER_TYPES and not _NAME_OF_AN_ID.search(column.name):
                sample = _sample(checked, column, filled, known_rows)
                if sizes := [size for value in sample if 0 < (size := abs(float(value))) < math.inf]:
                    weight = len(sizes) * (len(filled) + len(known_rows)) / len(sample)
                    self._medians[column.name].append((statistics.median_low(sizes), weight))

    @property
    def levels(self) -> dict[str, Level]:
        return {name: Level(rows, self._filled[name], self._median(name)) for name, rows in self._rows.items() if rows}

    def _median(self, name: str) -> float | None:
        batches = sorted(self._medians.get(name, ()))
        count, passed = sum(weight for _, weight in batches), 0.0
        for median, weight in batches if count >= FEWEST_VALUES else ():
            if (passed := passed + weight) >= count / 2:
                return float(f"{median:.2g}")
        return None


def _sample(checked: CheckedRows, column: Column, filled: Rows, known_rows: Rows) -> list[Any]:
    """A few of a column's values, evenly spread over a batch. They are the same whichever of its rows are known.

    :param filled: the indices of the checked rows that have a value
    :param known_rows: the numbers of the known rows that have one
    """
    count = len(filled) + len(known_rows)
    chosen = np.linspace(0, count - 1, min(count, _SAMPLED_PER_BATCH), dtype=np.int64)
    sample = []
    if checked.known:
        chosen = np.argsort(np.concatenate([checked.rows[filled], known_rows]), kind="stable")[chosen]
        if len(rows := known_rows[chosen[chosen >= len(filled)] - len(filled)]):
            sample += checked.known.values(column, rows).to_pylist()
        chosen = chosen[chosen < len(filled)]
    if len(chosen):
        sample += checked.values[column.name].take(filled[chosen]).to_pylist()
    return sample
