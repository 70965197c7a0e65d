"""Totals with no known label. They are asked about, unless the feed says what to do with them."""

from __future__ import annotations

import numpy as np

from bookshop_ingest.cells.batches import Batch, ReadContext
from bookshop_ingest.sources.files.totals.doubts import ask
from bookshop_ingest.sources.files.totals.figures import likeliest_numbers
from bookshop_ingest.sources.files.totals.sample import Sample
from bookshop_ingest.sources.files.totals.search import find_totals

# Only this many rows are searched in full. A report's first subtotal nearly always lies within them, and `_RunningSum`
# catches one that comes later.
SAMPLED_ROWS = 300
_FEWEST_ADDENDS = 100


class TotalsWatch:
    """Observes all of a file's rows in constant memory, and asks about one that holds the sums of others."""

    def __init__(self, context: ReadContext, source: str) -> None:
        self._context, self._source = context, source
        self._held: list[Batch] = []
        self._running_sums: dict[str, _RunningSum] | None = None

    def observe(self, batch: Batch) -> None:
        if len(batch.rows):
            self._held.append(batch)
        if self._running_sums is None and sum(len(each.rows) for each in self._held) > SAMPLED_ROWS:
            self._running_sums = {name: _RunningSum() for name in self._search(is_whole=False).figure_names}
        while self._running_sums is not None and self._held:
            batch = self._held.pop(0)
            for name, sums in self._running_sums.items():
                if row := sums.add(batch.rows, np.nan_to_num(likeliest_numbers(batch.columns[name].text))):
                    self._ask(row, f"Its {name} is the sum of all above it")

    def finish(self) -> None:
        if self._held:
            self._search(is_whole=True)
        for name, sums in (self._running_sums or {}).items():
            if row := sums.grand_total():
                self._ask(row, f"Its {name} is the sum of all the others")

    def _search(self, *, is_whole: bool) -> Sample:
        sample = Sample(self._held, self._context, SAMPLED_ROWS)
        for claim in find_totals(sample, is_whole=is_whole)[:1]:
            self._ask(claim.row, sample.shown(claim.index), claim.disagreement if claim.disagreeing else "")
        return sample

    def _ask(self, row: int, detail: str, disagreement: str = "") -> None:
        problem = disagreement or "holds the sums of other rows"
        ask(self._context, f"{self._source}, row {row}", problem, detail, is_a_total=not disagreement)


class _RunningSum:
    """Watches one column for a figure that dwarfs hundreds of others and is their sum, which cannot be chance."""

    def __init__(self) -> None:
        self._sum, self._count = 0.0, 0
        self._largest, self._row_of_largest = 0.0, 0

    def add(self, rows: np.ndarray, numbers: np.ndarray) -> int | None:
        """Add some rows' figures. Returns the number of a row whose figure is the sum of all above it, if any."""
        found, sizes = None, np.abs(numbers)
        if sizes.max() > 2 * abs(self._largest):
            above = self._sum + np.cumsum(numbers) - numbers
            counts = self._count + np.cumsum(numbers != 0)
            largest_above = np.maximum.accumulate(np.append(abs(self._largest), sizes[:-1]))
            is_total = (counts > SAMPLED_ROWS) & (sizes > 2 * largest_above) & _is_close(numbers, above, counts)
            found = int(rows[is_total.argmax()]) if is_total.any() else None
        if sizes[top := sizes.argmax()] > abs(self._largest):
            self._largest, self._row_of_largest = numbers[top], int(rows[top])
        self._sum, self._count = self._sum + numbers.sum(), self._count + int(np.count_nonzero(numbers))
        return found

    def grand_total(self) -> int | None:
        """The number of the row whose figure is the sum of all the others, wherever it stands, if any."""
        is_total = self._count > _FEWEST_ADDENDS and _is_close(self._largest, self._sum - self._largest, self._count)
        return self._row_of_largest if is_total else None


def _is_close(
    figure: np.ndarray | float, total: np.ndarray | float, rows: np.ndarray | int
) -> np.ndarray | np.bool_ | bool:
    """Whether a figure equals a sum of rows, allowing for each row to have been rounded to a cent."""
    return np.abs(figure - total) <= np.minimum(0.007 * np.sqrt(rows), 0.9) + 1e-12 * np.abs(total)
