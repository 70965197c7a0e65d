"""How large a delivery's numbers are, and how full its columns, as later deliveries are compared with it."""

from __future__ import annotations

import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from bookshop_ingest.cells.batches import mask
from bookshop_ingest.cells.column_types import NUMBER_TYPES
from bookshop_ingest.contract.mapping import GONE, ColumnPlan
from bookshop_ingest.contract.rows import CheckedRows
from bookshop_ingest.contract.table import EXTRA, POSITION

# Fewer rows or values than this prove nothing.
FEWEST_VALUES = 5
_SAMPLED_PER_BATCH = 64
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
        is_row = checked.rows > 0
        if plan.has_deletions:
            is_row &= ~mask(checked.values[GONE])
        are_all_rows = is_row.all()
        for column in plan.columns:
            if column.name in (*plan.identity, EXTRA, POSITION):
                continue
            values = checked.values[column.name]
            if flag := plan.lacking_flags.get(column.name):
                values = values.filter(is_row & ~mask(checked.values[flag]))
            elif not are_all_rows:
                values = values.filter(is_row)
            self._rows[column.name] += len(values)
            self._filled[column.name] += len(values) - values.null_count
            if column.type.name in NUMBER_TYPES and not _NAME_OF_AN_ID.search(column.name):
                self._sample(column.name, values.drop_null() if values.null_count else values)

    def _sample(self, name: str, values: pa.Array) -> None:
        sample = values
        if len(values) > _SAMPLED_PER_BATCH:
            sample = values.take(np.linspace(0, len(values) - 1, _SAMPLED_PER_BATCH, dtype=np.int64))
        if sizes := [size for value in sample.to_pylist() if 0 < (size := abs(float(value))) < math.inf]:
            self._medians[name].append((statistics.median_low(sizes), len(sizes) * len(values) / len(sample)))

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
