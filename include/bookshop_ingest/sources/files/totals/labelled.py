"""Totals with an English label, such as `Subtotal`, and the footers beneath them.

A label alone is not enough: the row's figures must also agree with the rows above.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bookshop_ingest.cells.batches import Batch, BrokenRow, ReadContext, mask, text_bytes
from bookshop_ingest.common.errors import listed
from bookshop_ingest.sources.files.totals.doubts import ask
from bookshop_ingest.sources.files.totals.figures import under_each_mark

_LABEL = re.compile(r"(?:(?P<plain>(?:grand |sub[- ]?)?totals?)|total for (?P<after>.+?)|(?P<before>.+) total)\s*:?")
_LETTER = re.compile(r"[^\W\d_]")
_LONGEST_FOOTER = 100
_GROUPS_REMEMBERED = 1_000
_FIRST_ROWS_OF_A_GROUP = 5
_NOTED_ROWS = 5


class _Agreement(Enum):
    """How many of a row's figures agree with the rows above it."""

    NONE = auto()
    SOME = auto()
    ALL = auto()


@dataclass(frozen=True)
class _LabelledRow:
    """A row whose first filled cell reads like a total's.

    :param group: the X of `X Total` and `Total for X`
    :param is_whole: it has as many cells as the header, so each lies under its own column
    """

    row: int
    cells: Sequence[str]
    group: str | None
    is_whole: bool

    def ask(self, context: ReadContext, source: str, problem: str, *, is_a_total: bool) -> None:
        detail = f"If it is no sum, pass over it with ignore_rows=[{listed([first_filled(self.cells)])}]"
        ask(context, f"{source}, row {self.row}", problem, detail, is_a_total=is_a_total)

    @property
    def has_no_other_text(self) -> bool:
        others = [cell for cell in self.cells if cell.strip()][1:]
        return not self.group and not any(map(_LETTER.search, others))


def first_filled(cells: Iterable[str]) -> str:
    """The first cell that is not blank, trimmed, or else an empty text."""
    return next(filter(None, map(str.strip, cells)), "")


def is_labelled_total(cells: Iterable[str]) -> bool:
    return _as_labelled(0, list(cells), is_whole=True) is not None


def is_bare_total(cells: Iterable[str]) -> bool:
    """Whether a row has a total's plain label, and otherwise only numbers."""
    total = _as_labelled(0, list(cells), is_whole=True)
    return bool(total and total.has_no_other_text)


def _as_labelled(row: int, cells: Sequence[str], *, is_whole: bool) -> _LabelledRow | None:
    first = first_filled(cells)
    label = _LABEL.fullmatch(first.casefold()) if len(first) < 500 else None
    return _LabelledRow(row, cells, label["after"] or label["before"], is_whole) if label else None


class _Sums:
    """The sums of each column so far, once for each decimal mark, as the file's own may not be settled yet.

    :param declared: the numbers of the rows that are known to be totals, or None without `totals=True`
    """

    def __init__(
        self, names: Collection[str], context: ReadContext, source: str, declared: Collection[int] | None
    ) -> None:
        self._context, self._source, self._declared, width = context, source, declared, len(names)
        self._is_loaded = [bool(context.type_for(name)) for name in names]
        self.rows = 0
        self.has_ragged_rows = False
        self._sums, self._units = np.zeros((2, width)), np.ones((2, width))
        # A group is the rows between two totals. For each group, these keep the running sums and count of rows at its
        # start, and the cells of its first rows, among which a subtotal's label is looked up.
        self._group_starts: deque[tuple[np.ndarray, int]] = deque(maxlen=_GROUPS_REMEMBERED)
        self._opening_cells: deque[set[str]] = deque([set()], maxlen=_GROUPS_REMEMBERED)
        self._rows_in_group = 0
        # This keeps the sums and the count of the rows by their first cell, for groups whose rows are not adjacent.
        self._by_first_cell: dict[str, tuple[np.ndarray, int]] = {}

    def add(
        self, batch: Batch, first_cells: pa.Array, numbers: np.ndarray, units: np.ndarray, start: int, end: int
    ) -> None:
        """Add the batch's rows from index `start` up to `end`.

        :param numbers: the whole batch's numbers, indexed by decimal mark, column and row
        :param units: the place value of each number's last digit, indexed in the same way
        """
        encoded = first_cells[start:end].dictionary_encode()
        if len(encoded.dictionary) <= _GROUPS_REMEMBERED and len(self._by_first_cell) < 10 * _GROUPS_REMEMBERED:
            groups = encoded.indices.to_numpy()
            for group, text in enumerate(encoded.dictionary.to_pylist()):
                own = np.nansum(numbers[:, :, start:end][:, :, groups == group], axis=2)
                sums, rows = self._by_first_cell.get(text.casefold(), (np.zeros_like(own), 0))
                self._by_first_cell[text.casefold()] = sums + own, rows + int((groups == group).sum())
        self._sums += np.nansum(numbers[:, :, start:end], axis=2)
        self._units = np.minimum(self._units, units[:, :, start:end].min(axis=2, initial=1))
        opening = range(start, min(end, start + _FIRST_ROWS_OF_A_GROUP - self._rows_in_group))
        for raw in batch.raw(list(opening)) if opening else ():
            self._opening_cells[-1].update(cell.strip().casefold() for cell in raw.values() if cell and len(cell) < 500)
        self.rows += end - start
        self._rows_in_group += end - start

    def confirm(self, total: _LabelledRow) -> bool:
        """Whether a labelled row is a total of the rows above. If so, a new group begins beneath it.

        A row in which only some figures agree is asked about.
        """
        if total.row not in (self._declared or ()):
            if total.group and not any(total.group in seen for seen in (self._by_first_cell, *self._opening_cells)):
                return False
            agreement = self.agreement(total, zero_counts=False)
            if agreement is _Agreement.SOME:
                problem = "is a total of which only some figures are sums; if all should be, ask for the file again"
                total.ask(self._context, self._source, problem, is_a_total=self._declared is None)
            if agreement is not _Agreement.ALL:
                return False
        self._group_starts.append((self._sums.copy(), self.rows))
        self._opening_cells.append(set())
        self._rows_in_group = 0
        return True

    def agreement(self, total: _LabelledRow, *, zero_counts: bool) -> _Agreement:
        """Compare a row's figures with the sums of each group of rows that it may be the total of.

        :param zero_counts: in a row of nothing but zeros, take a zero that matches for a sum
        """
        numbers, units = under_each_mark(pa.array(total.cells, pa.string()))
        zero_counts &= not np.nan_to_num(numbers).any()
        starts = [(np.zeros_like(self._sums), 0), *self._group_starts]
        groups = [(self._sums - sums, self.rows - rows) for sums, rows in starts]
        groups += [self._by_first_cell[total.group]] if total.group in self._by_first_cell else []
        sums, rows = np.stack([sums for sums, _ in groups]), np.array([rows for _, rows in groups])[:, None, None]
        # A group of one row is its own sum, so an ordinary next row may match it. For such a group, the total's other
        # texts must have been seen in the rows too.
        texts = [cell.strip().casefold() for cell in total.cells if _LETTER.search(cell)][1:]
        has_known_texts = all(any(text in seen for seen in self._opening_cells) for text in texts)
        all_figures_fit, has_a_sum = np.ones(len(groups), bool), np.zeros(len(groups), bool)
        # Each row may have been rounded for display, and such errors grow with the square root of the number of rows.
        tolerance = np.where(self._units < 1, np.minimum(self._units, 0.01) * (0.5 + np.sqrt(rows)), 0) + 1e-9 * abs(
            sums
        )
        for position in np.flatnonzero(~np.isnan(numbers).all(axis=0)).tolist():
            # The cells of a row that is too short may have slipped to the left.
            columns = slice(position, position + 1) if total.is_whole else slice(None)
            number, unit = numbers[:, position, None], units[:, position, None]
            rounding = np.where(unit > self._units[:, columns], unit / 2, 0)
            is_close = abs(sums[:, :, columns] - number) <= tolerance[:, :, columns] + rounding
            has_a_sum |= (is_close & ((number != 0) | zero_counts)).any(axis=(1, 2))
            # A total may also give the rows' count or their mean, which covers a shared value such as a year.
            is_mean = abs(sums[:, :, columns] - number * rows) <= np.minimum(unit, 0.01) / 2 * rows
            if not total.is_whole or self._is_loaded[position]:
                all_figures_fit &= (is_close | ((is_mean | (number == rows)) & (rows > 1))).any(axis=(1, 2))
        has_several_rows = rows[:, 0, 0] > 1
        if (has_a_sum & all_figures_fit & (has_several_rows | has_known_texts)).any():
            return _Agreement.ALL
        return _Agreement.SOME if (has_a_sum & has_several_rows).any() else _Agreement.NONE


@dataclass
class _Ending:
    """A total that may be the file's last, since only lines of one cell have followed it so far.

    :param is_confirmed: its figures are sums of the rows above
    :param is_plausible: it may be skipped even if it is not confirmed, as when it has no figures
    :param footer: the numbers of the rows beneath it
    """

    total: _LabelledRow
    is_confirmed: bool
    is_plausible: bool
    footer: list[int] = field(default_factory=list)


def without_totals(
    batches: Iterable[Batch],
    read_again: Callable[[], Iterator[Batch]],
    context: ReadContext,
    source: str,
    declared: Collection[int] | None,
) -> Iterator[Batch]:
    """Yield the batches without their labelled totals, and without the footer beneath the last one.

    :param read_again: returns the same batches from the start. Few files have a total, so earlier rows are summed only
        once a label turns up.
    """
    sums: _Sums | None = None
    ending: _Ending | None = None
    held: list[Batch] = []
    totals: list[int] = []
    for number, batch in enumerate(batches):
        labelled = _labelled_rows(batch)
        if labelled and sums is None:
            sums = _Sums(batch.columns, context, source, declared)
            for earlier in islice(read_again(), number):
                _sum_up(sums, earlier, [])
        if sums is not None:
            confirmed, last = _sum_up(sums, batch, labelled)
            batch, ending = batch.without_rows(confirmed), last if labelled else ending
            totals += confirmed
        if ending:
            beneath = batch.between(ending.total.row + 1, None)
            footer_rows = _rows_of_one_cell(beneath) if beneath.size <= _LONGEST_FOOTER else []
            if not ending.is_plausible and beneath.size <= _LONGEST_FOOTER:
                # A wrong total must still refuse the file if only rows without numbers follow it.
                footer_rows = list({*footer_rows, *_rows_without_numbers(beneath)})
            ending.footer += footer_rows
            if len(footer_rows) < beneath.size or len(ending.footer) > _LONGEST_FOOTER:
                ending = None
        # The last rows are held back, as only the end of the file shows them to be a footer.
        if batch.size and not ending:
            yield from held
            held = []
        held.append(batch)

    if ending and not ending.is_plausible:
        problem = "is a total that matches no column's sum; if rows are missing or doubled, ask for the file again"
        ending.total.ask(context, source, problem, is_a_total=declared is None)
        ending = None
    if ending and not ending.is_confirmed:
        totals.append(ending.total.row)
    note_totals(context, totals, ending.footer if ending else [])
    if ending:
        context.ends_with_total = True
        yield from (batch.without_rows([ending.total.row, *ending.footer]) for batch in held)
    else:
        yield from map(_with_footer_as_rejects, held[:1])
        yield from held[1:]


def _sum_up(sums: _Sums, batch: Batch, labelled: Sequence[_LabelledRow]) -> tuple[list[int], _Ending | None]:
    """Add a batch to the sums, and test each labelled row on the way.

    Returns the numbers of the rows that are totals, and the last labelled row if it may be the file's closing total.
    """
    parsed = [under_each_mark(cells.text) for cells in batch.columns.values()]
    numbers, units = (np.stack(each, axis=1) for each in zip(*parsed, strict=True))
    first_cells = batch.first_cells().fill_null("")
    labelled_rows = {total.row for total in labelled}
    sums.has_ragged_rows |= any(row.row not in labelled_rows and not row.has_one_cell for row in batch.broken)
    confirmed, ending, start = [], None, 0
    for total in labelled:
        end = int(batch.rows.searchsorted(total.row))
        sums.add(batch, first_cells, numbers, units, start, end)
        start, ending = end, None
        if sums.confirm(total):
            confirmed.append(total.row)
            start, ending = end + total.is_whole, _Ending(total, is_confirmed=True, is_plausible=True)
        elif total.has_no_other_text:
            # A ragged row cannot be added up, so the total may rightly differ. That row is a reject, so the fault is
            # reported anyway.
            has_no_number = not any(character.isdigit() for cell in total.cells for character in cell)
            is_plausible = (
                has_no_number or sums.has_ragged_rows or sums.agreement(total, zero_counts=True) is _Agreement.ALL
            )
            ending = _Ending(total, is_confirmed=False, is_plausible=is_plausible)
    sums.add(batch, first_cells, numbers, units, start, len(batch.rows))
    return confirmed, ending


def _labelled_rows(batch: Batch) -> list[_LabelledRow]:
    if len(batch.columns) < 2 or not batch.size:
        return []
    found = [_as_labelled(row.row, row.cells, is_whole=False) for row in batch.broken]
    first_cells = batch.first_cells()
    if b"total" in text_bytes(first_cells).to_pybytes().lower():
        indices = np.flatnonzero(mask(pc.match_substring(first_cells, "total", ignore_case=True)))
        for row, raw in zip(batch.rows[indices].tolist(), batch.raw(indices), strict=True):
            found.append(_as_labelled(row, [cell or "" for cell in raw.values()], is_whole=True))
    return sorted(filter(None, found), key=lambda total: total.row)


def _rows_of_one_cell(batch: Batch) -> list[int]:
    lone = batch.rows[batch.filled_cells() == 1].tolist()
    return [*lone, *(row.row for row in batch.broken if row.has_one_cell)]


def _rows_without_numbers(batch: Batch) -> list[int]:
    has_number = np.logical_or.reduce(
        [~np.isnan(under_each_mark(cells.text)[0]).all(axis=0) for cells in batch.columns.values()]
    )
    return [int(row) for row in batch.rows[~has_number]]


def _with_footer_as_rejects(batch: Batch) -> Batch:
    """Reject last lines of one cell that stand beneath the batch's only blank gap.

    They are most likely a footer, but may fit the table by chance.
    """
    if len(batch.columns) < 2 or not (np.diff(batch.rows) > 1).any():
        return batch
    is_lone = batch.filled_cells() == 1
    first = int(is_lone.argmax()) if is_lone.any() else 0
    if first < 2 or not is_lone[first:].all():
        return batch
    is_apart = np.diff(batch.rows[: first + 1]) > 1
    if not is_apart[-1] or is_apart[:-1].any():
        return batch
    raws = batch.raw(np.arange(first, len(batch.rows)))
    footer = [
        BrokenRow(int(row), [cell or "" for cell in raw.values()], "stands apart beneath the rows, like a footer")
        for row, raw in zip(batch.rows[first:], raws, strict=True)
    ]
    return replace(batch.filter(~is_lone), broken=[*batch.broken, *footer])


def note_totals(context: ReadContext, totals: Sequence[int], footer: Sequence[int] = ()) -> None:
    if len(totals) == 1:
        context.note(f"Row {totals[0]} is a total, not data")
    elif totals:
        more = f" and {len(totals) - _NOTED_ROWS:,} more" if len(totals) > _NOTED_ROWS else ""
        context.note(f"Rows {', '.join(map(str, totals[:_NOTED_ROWS]))}{more} are totals, not data")
    if footer:
        context.note(f"Lines beneath the last total, passed over as a footer: {len(footer):,}")
