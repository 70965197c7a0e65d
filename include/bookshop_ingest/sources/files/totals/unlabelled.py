"""Totals with no known label. They refuse the file, unless the feed says what to do with them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from bookshop_ingest.cells.batches import Batch, ReadContext
from bookshop_ingest.common import limits
from bookshop_ingest.common.errors import Refusal, listed
from bookshop_ingest.sources.files.totals.chance import Claim
from bookshop_ingest.sources.files.totals.figures import likeliest_numbers
from bookshop_ingest.sources.files.totals.labelled import is_labelled_total
from bookshop_ingest.sources.files.totals.sample import Sample
from bookshop_ingest.sources.files.totals.search import find_totals

# Only this many rows are searched in full. A report's first subtotal nearly always lies within them, and `_RunningSum`
# catches one that comes later.
SAMPLED_ROWS = 300
_FEWEST_ADDENDS = 100


def declared_totals(batches: Iterable[Batch], context: ReadContext, source: str) -> list[int]:
    """The numbers of the unlabelled rows that `totals=True` skips."""
    held, rows = [], 0
    for batch in batches:
        held.append(batch)
        if (rows := rows + len(batch.rows)) > limits.ROWS_WITH_TOTALS:
            raise Refusal(
                f"{source} has more than the limit of {limits.ROWS_WITH_TOTALS:,} rows for totals=True; "
                "declare its total with control_row=, or pass over it with ignore_rows="
            )
    if not rows:
        return []
    sample = Sample(held, context)
    if rows == 1 and set(sample.figures[0]) - {None} == {0}:
        return sample.row_numbers  # It is the total of a day with no sales.
    claims = [
        claim
        for claim in find_totals(sample, is_whole=True, are_expected=True)
        if not is_labelled_total(sample.row(claim.index))
    ]
    for claim in claims:
        if claim.disagreeing:
            raise _refusal(claim, source)
    if not claims and rows == 2 and Claim(sample, 1, [0]).agrees and not is_labelled_total(sample.row(1)):
        raise Refusal(
            f"{source}, row {sample.row_numbers[1]} may be the total of the one row above it, or a row with the same "
            "figures; pass over it with ignore_rows=, or load the file with totals=False"
        )
    context.ends_with_total = any(not any(map(any, sample.figures[claim.index + 1 :])) for claim in claims[-1:])
    return sorted(sample.row_numbers[claim.index] for claim in claims)


class TotalsWatch:
    """Observes all of a file's rows in constant memory, and refuses the file if one holds the sums of others."""

    def __init__(self, context: ReadContext, source: str) -> None:
        self._context, self._source = context, source
        self._first: list[Batch] = []
        self.rows = 0
        self.sample: Sample | None = None
        self._running_sums: dict[str, _RunningSum] = {}

    def observe(self, batch: Batch) -> None:
        if not len(batch.rows):
            return
        self.rows += len(batch.rows)
        if self.sample:
            self._add_up(batch)
            return
        self._first.append(batch)
        if self.rows > SAMPLED_ROWS:
            sample = self._search(is_whole=False)
            self._running_sums = {name: _RunningSum() for name in sample.figure_names}
            while self._first:
                self._add_up(self._first.pop(0))

    def finish(self) -> None:
        if self._first:
            self._search(is_whole=True)
        for name, sums in self._running_sums.items():
            if row := sums.grand_total():
                raise _holds_sums(self._source, row, f"Its {name} is the sum of all the others")

    def _search(self, *, is_whole: bool) -> Sample:
        self.sample = Sample(self._first, self._context, SAMPLED_ROWS)
        if claims := find_totals(self.sample, is_whole=is_whole):
            raise _refusal(claims[0], self._source)
        return self.sample

    def _add_up(self, batch: Batch) -> None:
        for name, sums in self._running_sums.items():
            if row := sums.add(batch.rows, np.nan_to_num(likeliest_numbers(batch.columns[name].text))):
                raise _holds_sums(self._source, row, f"Its {name} is the sum of all above it")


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


def _refusal(claim: Claim, source: str) -> Refusal:
    row, cells = claim.sample.row_numbers[claim.index], f"It has {listed(claim.sample.row(claim.index))}"
    return _disagrees(source, row, claim.disagreeing, cells) if claim.disagreeing else _holds_sums(source, row, cells)


def _holds_sums(source: str, row: int, detail: str) -> Refusal:
    return Refusal(
        f"{source}, row {row} holds the sums of other rows; pass totals=True to pass over such rows, "
        "or totals=False if they are data",
        detail,
    ).suggesting(totals=True)


def _disagrees(source: str, row: int, columns: Sequence[str], detail: str) -> Refusal:
    return Refusal(
        f"{source}, row {row} holds the sums of other rows, but not in {', '.join(columns)}; ask for the file again. "
        "If that is no sum, drop it with columns= and pass totals=True, or pass over the row with ignore_rows=. "
        "If the row is data, pass totals=False",
        detail,
    )
