"""Refusing last rows that fit the table but are not data: a line of text, or the count of the rows."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from bookshop_ingest.cells.batches import Batch, ReadContext
from bookshop_ingest.cells.column_types import TEXT_TYPES
from bookshop_ingest.common.errors import Refusal, listed, shown
from bookshop_ingest.sources.files.totals.chance import BEYOND_CHANCE, ODD_LABEL, chance_of_lone_blank
from bookshop_ingest.sources.files.totals.sample import ONE, Sample

_LAST_ROWS = 100
# A footer has at most this share of the cells that the emptiest other row has.
_FAR_EMPTIER = 1 / 3
_WORD = re.compile(r"[^\W\d_]{2}")
_CODE = re.compile(r"\S*\d\S*")


class FooterWatch:
    """Observes all of a file's rows, keeps the last few, and refuses the file if they end in a footer.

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

    def finish(self, first_rows: Sample | None) -> None:
        """Check the last rows, once all have been observed.

        :param first_rows: a sample of the first rows, which is reused if the file is so short that they are the last
            rows too
        """
        if self._rows < 2 or not self._last:
            return
        last = self._last[-1]
        if all(cell and cell.strip() for cell in last.raw([len(last.rows) - 1])[0].values()):
            return
        tail = [batch.filter(np.arange(len(batch.rows)) >= len(batch.rows) - _LAST_ROWS) for batch in self._last]
        is_same = first_rows and first_rows.row_numbers == np.concatenate([each.rows for each in tail]).tolist()
        sample = first_rows if first_rows and is_same else Sample(tail, self._context)
        self._refuse_count(sample)
        self._refuse_text(sample)

    def _refuse_count(self, sample: Sample) -> None:
        """Refuse a last row that holds the number of rows, unless chance would explain that."""
        last, others = len(sample) - 1, range(len(sample) - 1)
        figures = [(column, figure) for column, figure in enumerate(sample.figures[last]) if figure is not None]
        lone_blanks, rows = sample.lone_blanks(last), self._rows - 1
        if not (lone_blanks and others):
            return
        for column, figure in figures:
            above = [sample.figures[other][column] or 0 for other in others]
            # Some senders count the header and the trailer too.
            is_count = figure == rows * ONE or (rows >= 10 and figure - rows * ONE in (ONE, 2 * ONE))
            is_serial_number = above[-1] + ONE == figure == above[0] + len(above) * ONE
            if not is_count or is_serial_number:
                continue
            # More blanks, a figure above all the others and an odd label are each evidence of a count. A second
            # figure makes the row look like data.
            chance = chance_of_lone_blank(rows) * 0.2 ** min(lone_blanks - 1, 2)
            chance *= 1 / rows if figure > max(above) else 0.2
            chance *= 30 ** (len(figures) > 1) * (ODD_LABEL if sample.has_odd_label(last, others) else 1)
            if chance <= BEYOND_CHANCE:
                extra_lines = figure // ONE - rows
                row = zip(sample.cells, sample.row(last), strict=True)
                cells = ["*" if cell and name not in sample.texts(last) else cell for name, cell in row]
                position = list(sample.cells).index(sample.figure_names[column])
                cells[position] = f"{{rows+{extra_lines}}}" if extra_lines else "{rows}"
                raise Refusal(
                    f"{self._source}, row {sample.row_numbers[last]} holds the count of the rows; declare it with "
                    "control_row=, or pass totals=False if it is data",
                    f"That would be control_row=[{listed(cells)}]",
                ).suggesting(control_row=cells)

    def _refuse_text(self, sample: Sample) -> None:
        """Refuse last lines of text that have far fewer filled cells than any row above them."""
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
        raise Refusal(
            f"{self._source}, row {first_row} is a line of text beneath the rows, like a footer; pass over it with "
            "ignore_rows=, or pass totals=False if it is data",
            f"It has {shown(lines[0])}",
        ).suggesting(ignore_rows=[re.sub(r"\d.*", "*", re.sub(r"[\[{]", "?", line)) for line in lines])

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
