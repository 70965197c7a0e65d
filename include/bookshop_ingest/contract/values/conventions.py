"""Working out which decimal mark or date order a column uses, from its values."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from bookshop_ingest.cells.batches import Mask, Rows, Source
from bookshop_ingest.common.errors import Refusal, shown

SAMPLE_VALUES = 10_000


class Reread(Exception):
    """Raised to have the source read again, because earlier batches were converted by a guess that proved wrong."""


class Convention:
    """Tracks how one column writes its numbers or dates.

    A way is a decimal mark, such as ",", or a date order, such as "dmy". `ways` holds those that still fit the
    column's values, and the first of them is used until a value rules it out.

    The result depends on the order of the values alone, never on where batches end: a guess that a
    later batch overturns has the source read again.

    :param option: the option with which a feed can declare the way: `decimal` or `date_order`
    :param declared: that option's value, if the feed gives one
    """

    def __init__(self, source: Source, column: str, option: str, ways: list[str], declared: str | None) -> None:
        self.option = option
        self.ways = [declared] if declared else ways
        self.column = column
        self._source = source
        self.declared = declared
        self._sampled = 0
        self._last_sampled_row = 0
        self._ambiguous_example: tuple[int, str] | None = None
        self._has_default = True
        self._is_assumed = False

    @property
    def way(self) -> str:
        return self.ways[0]

    @property
    def is_open(self) -> bool:
        """Whether more than one way still fits."""
        return len(self.ways) > 1

    @property
    def is_shown(self) -> bool:
        """Whether the column's own values have ruled out all ways but one."""
        return not (self.is_open or self.declared or self._is_assumed)

    @property
    def is_sampled(self) -> bool:
        return self._sampled >= SAMPLE_VALUES

    @property
    def is_overdue(self) -> bool:
        """Whether the column is still ambiguous after a whole sample of its values."""
        return self.is_sampled and self.doubt is not None

    def settle(self, shown_elsewhere: str | None) -> None:
        """Choose the way that other columns have shown, or else the default if this column may use one."""
        if self._ambiguous_example is None or not (shown_elsewhere or self._has_default):
            return
        guess = self.way
        self.ways, self._is_assumed = [shown_elsewhere or guess], True
        if self.way != guess:
            raise Reread

    @property
    def doubt(self) -> str | None:
        """A message that quotes a value which can be read two ways, or None if the column is not ambiguous so far."""
        if not self.is_open or self._ambiguous_example is None or self._has_default:
            return None
        row, value = self._ambiguous_example
        choices = " or ".join(f'{self.option}="{way}"' for way in self.ways)
        return f"{self._source.row_name(row)}, {self.column}: {shown(value)} can be read two ways; pass {choices}"

    def observe(self, text: pa.Array, rows: Rows, fits: Mapping[str, Mask], *, defaults: Mask | None = None) -> None:
        """Rule out the ways that do not fit a batch's values, and refuse a value that fits only a way ruled out.

        :param fits: for each way, the values that it can read, of those whose meaning depends on the way
        :param defaults: the values that may be read the first way when nothing shows otherwise
        """
        if self.declared:
            return
        is_evidence = np.logical_or.reduce(list(fits.values()))
        guess, was_guessing = self.way, self._ambiguous_example is not None
        if self.is_open and self._sampled < SAMPLE_VALUES:
            sample = np.flatnonzero(is_evidence & (rows > self._last_sampled_row))[: SAMPLE_VALUES - self._sampled]
            if len(sample):
                self._narrow(text, rows, fits, sample, defaults)
        # Once the sample is full, a column that has a default keeps it, so that batch sizes cannot change the result.
        is_decided = self.is_sampled and self._has_default and self._last_sampled_row < rows[-1]
        readable = np.logical_or.reduce([fits[way] for way in self.ways[: 1 if is_decided else None]])
        if (misfits := is_evidence & ~readable).any():
            index = int(misfits.argmax())
            raise Refusal(
                f"{self._source.name}, {self._source.row_name(rows[index])}, {self.column} is written another way "
                f"than the values before it; correct the source, or pass {self.option}= to reject such rows",
                f'{shown(text[index].as_py())} does not fit {self.option}="{self.way}"',
            )
        if was_guessing and self.way != guess:
            raise Reread

    def _narrow(
        self, text: pa.Array, rows: Rows, fits: Mapping[str, Mask], sample: Rows, defaults: Mask | None
    ) -> None:
        # The ways that read the most values before failing are kept. If they too fail, `observe` reports the value.
        values_read = {way: int(np.append(fits[way][sample], False).argmin()) for way in self.ways}
        self.ways = [way for way in self.ways if values_read[way] == max(values_read.values())]
        self._sampled += len(sample)
        self._last_sampled_row = int(rows[sample[-1]])
        doubtful = sample if defaults is None else sample[~defaults[sample]]
        if self._ambiguous_example is None or (self._has_default and len(doubtful)):
            index = int(doubtful[0] if len(doubtful) else sample[0])
            self._ambiguous_example = int(rows[index]), text[index].as_py()
        self._has_default &= not len(doubtful)
