"""Settling how a column writes its numbers or dates."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from bookshop_ingest.cells.batches import Mask, Rows, Source
from bookshop_ingest.common.errors import Refusal, shown

SAMPLE_VALUES = 10_000


class Reread(Exception):
    """Earlier batches were read by a guess that proved wrong."""


class Convention:
    """The ways of writing that still fit one column. The first is used until it is ruled out.

    The result depends on the order of the values alone, never on where batches end: a guess that a
    later batch overturns has the source read again.

    :param option: the option that names a way, such as `decimal`
    """

    def __init__(self, source: Source, column: str, option: str, ways: list[str], declared: str | None) -> None:
        self.option = option
        self.ways = [declared] if declared else ways
        self.column = column
        self._source = source
        self.declared = declared
        self._sampled = 0
        self._last_row = 0
        self._example: tuple[int, str] | None = None
        self._has_default = True
        self._is_assumed = False

    @property
    def way(self) -> str:
        return self.ways[0]

    @property
    def is_open(self) -> bool:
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
        return self.is_sampled and self.doubt is not None

    def settle(self, shown_elsewhere: str | None) -> None:
        """Close the question by what other columns show, or else by the default, if there is one."""
        if self._example is None or not (shown_elsewhere or self._has_default):
            return
        guess = self.way
        self.ways, self._is_assumed = [shown_elsewhere or guess], True
        if self.way != guess:
            raise Reread

    @property
    def doubt(self) -> str | None:
        """What is ambiguous, if the column ended here."""
        if not self.is_open or self._example is None or self._has_default:
            return None
        row, value = self._example
        choices = " or ".join(f'{self.option}="{way}"' for way in self.ways)
        return f"{self._source.row_name(row)}, {self.column}: {shown(value)} can be read two ways; pass {choices}"

    def observe(self, text: pa.Array, rows: Rows, fits: Mapping[str, Mask], *, defaults: Mask | None = None) -> None:
        """Take in the values whose meaning depends on the way.

        :param fits: for each way, those of these values that it can read
        :param defaults: the values that may be read the first way when nothing shows otherwise
        """
        if self.declared:
            return
        telling = np.logical_or.reduce(list(fits.values()))
        guess, was_guessing = self.way, self._example is not None
        if self.is_open and self._sampled < SAMPLE_VALUES:
            sample = np.flatnonzero(telling & (rows > self._last_row))[: SAMPLE_VALUES - self._sampled]
            if len(sample):
                self._narrow(text, rows, fits, sample, defaults)
        # Past the sample, a column that has a default is held to it, whichever batch the next values are in.
        is_decided = self.is_sampled and self._has_default and self._last_row < rows[-1]
        readable = np.logical_or.reduce([fits[way] for way in self.ways[: 1 if is_decided else None]])
        if (strays := telling & ~readable).any():
            index = int(strays.argmax())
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
        # The ways that hold out longest. If even they fail, the value that breaks them is reported.
        reach = {way: int(np.append(fits[way][sample], False).argmin()) for way in self.ways}
        self.ways = [way for way in self.ways if reach[way] == max(reach.values())]
        self._sampled += len(sample)
        self._last_row = int(rows[sample[-1]])
        doubtful = sample if defaults is None else sample[~defaults[sample]]
        if self._example is None or (self._has_default and len(doubtful)):
            index = int(doubtful[0] if len(doubtful) else sample[0])
            self._example = int(rows[index]), text[index].as_py()
        self._has_default &= not len(doubtful)
