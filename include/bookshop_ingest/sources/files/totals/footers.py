"""Asking about last rows that fit the table but are not data: a line of text, or the count of the rows."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from bookshop_ingest.cells.batches import Batch, ReadContext
from bookshop_ingest.cells.column_types import TEXT_TYPES
from bookshop_ingest.common.errors import listed
from bookshop_ingest.sources.files.totals.doubts import ask
from bookshop_ingest.sources.files.totals.sample import ONE, Sample

_LAST_ROWS = 100
_FEWEST_COUNTED = 3
# A footer has at most this share of the cells that the emptiest other row has.
_FAR_EMPTIER = 1 / 3
_WORD = re.compile(r"[^\W\d_]{2}")
_CODE = re.compile(r"\S*\d\S*")


class FooterWatch:
    """Observes all of a file's rows, keeps the last few, and asks about a footer among them.

    :param read_again: returns the same rows from the start
    """

    def __init__(self, read_again: Callable[[], Iterator[Batch]], context: ReadContext, source: str) -> None:
        self._read_again, self._context, self._source = read_again, context, source
        self._last: deque[Batch] = deque(maxlen=_LAST_ROWS)
        self._rows = 0

    def observe(self, batch: Batch) -> None:
        self._rows += batch.size
        if len(batch.rows) >= _LAST_ROWS:
            self._last.clear()
        if len(batch.rows):
            self._last.append(batch)

    def finish(self) -> None:
        """Check the last rows, once all have been observed."""
        if self._rows < 2 or not self._last:
            return
        last = self._last[-1]
        if all(cell and cell.strip() for cell in last.raw([len(last.rows) - 1])[0].values()):
            return
        tail = [batch.filter(np.arange(len(batch.rows)) >= len(batch.rows) - _LAST_ROWS) for batch in self._last]
        sample = Sample(tail, self._context)
        self._ask_about_count(sample)
        self._ask_about_text(sample)

    def _ask_about_count(self, sample: Sample) -> None:
        """Ask about a last row whose only figure is the number of rows, and which alone is empty somewhere."""
        last, rows = len(sample) - 1, self._rows - 1
        figures = [each for each in zip(sample.figure_names, sample.figures[last], strict=True) if each[1]]
        if len(figures) != 1 or last < _FEWEST_COUNTED or not sample.blanks(last, range(last)):
            return
        name, figure = figures[0][0], (figures[0][1] or 0) / ONE
        # Some senders count the header and the trailer too.
        extra_lines = figure - rows
        is_serial_number = sample.cells[name][last - 1] == f"{figure - 1:.0f}" and extra_lines == 1
        if extra_lines in ((0, 1, 2) if rows >= 10 else (0,)) and not is_serial_number:
            count = f"{{rows+{extra_lines:.0f}}}" if extra_lines else "{rows}"
            cells = [count if each == name else column[last] for each, column in sample.cells.items()]
            problem = "may be the count of the rows; if so, declare it with control_row="
            detail = f"That would be control_row=[{listed(cells)}]"
            ask(self._context, f"{self._source}, row {sample.row_numbers[last]}", problem, detail, control_row=cells)

    def _ask_about_text(self, sample: Sample) -> None:
        """Ask about last lines of text that have far fewer filled cells than any row above them."""
        filled = [sum(map(bool, sample.row(index))) for index in range(len(sample))]
        # The footer starts beneath the last row that is far fuller than all that follow it.
        start = next(
            (n for n in range(len(sample) - 1, 0, -1) if max(filled[n:]) <= _FAR_EMPTIER * min(filled[:n])), None
        )
        if start is None or not self._is_storable_text(sample, start):
            return
        first_row, footer_cells = sample.row_numbers[start], max(filled[start:])
        for batch in self._read_again() if self._rows > len(sample) else ():
            if (footer_cells > _FAR_EMPTIER * batch.between(0, first_row).filled_cells()).any():
                return
        lines = [next(filter(None, sample.row(index))) for index in range(start, len(sample))]
        patterns = [re.sub(r"\d.*", "*", re.sub(r"[\[{]", "?", line)) for line in lines]
        problem = "is a line of text beneath the rows; if it is a footer, list it in ignore_rows="
        detail = f"That would be ignore_rows=[{listed(patterns)}]"
        ask(self._context, f"{self._source}, row {first_row}", problem, detail, ignore_rows=patterns)

    def _is_storable_text(self, sample: Sample, index: int) -> bool:
        """Whether a row holds words that would be loaded as data if nothing stopped them.

        Text in a column of another type is rejected anyway. A code like those above it is a real row that has only its
        key.
        """
        texts = sample.texts(index)
        return all(self._context.type_for(name) in (*TEXT_TYPES, None) for name in texts) and any(
            _WORD.search(text) and not all(map(_CODE.fullmatch, sample.cells[name][: index + 1]))
            for name, text in texts.items()
        )
