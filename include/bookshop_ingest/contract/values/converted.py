"""The result of converting a column, and the value-by-value fallback that all converters share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from bookshop_ingest.cells.batches import Cells, Mask, Rows, without

ROUNDED_BY_EXCEL = "is in exponent notation, so Excel has rounded it; save such numbers as text"

Problems: TypeAlias = Sequence[tuple[Mask, str]]


class BadValue(Exception):
    """Why a value is rejected, as a phrase that follows the value and does not repeat it."""


@dataclass(frozen=True)
class Converted:
    """A column's values, ready to send to PostgreSQL.

    :param problems: a mask of rejected values for each reason to reject them. Those values are null.
    """

    values: pa.Array
    problems: Problems = ()

    def rejecting(self, bad: Mask, reason: str) -> Converted:
        if not bad.any():
            return self
        return Converted(without(self.values, bad), [*self.problems, (bad, reason)])


Converter: TypeAlias = Callable[[Cells, Rows], Converted]


def convert_each_distinct(text: pa.Array, convert: Callable[[str], Any], kind: pa.DataType) -> Converted:
    """Convert a column in Python, once for each distinct value. `convert` raises `BadValue` to reject one."""
    encoded = text.dictionary_encode()
    results: list[Any] = []
    failures: dict[str, list[int]] = {}
    for value in encoded.dictionary.to_pylist():
        try:
            results.append(convert(value))
        except BadValue as error:
            failures.setdefault(str(error), []).append(len(results))
            results.append(None)
    indices = encoded.indices.fill_null(-1).to_numpy()
    problems = [(np.isin(indices, failed), reason) for reason, failed in failures.items()]
    return Converted(pa.array(results, kind).take(encoded.indices), problems)
