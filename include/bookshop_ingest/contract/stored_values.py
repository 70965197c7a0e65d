"""Turning a table's stored values back into checked ones, which hash as those of a load do."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from bookshop_ingest.cells.batches import Cells, FormatRules, ReadContext, Source
from bookshop_ingest.common.options import Options
from bookshop_ingest.contract.table import Column
from bookshop_ingest.contract.values.columns import Converters


def as_checked(column: Column, texts: Sequence[str | None] | pa.Array) -> pa.Array:
    """Convert texts as a load would, with null for each that it would reject."""
    source = Source("The value", lambda context: iter(()))
    converters = Converters(source, Options(decimal="."), ReadContext(), FormatRules())
    cells = Cells(texts if isinstance(texts, pa.Array) else pa.array(texts, pa.string()))
    return converters.convert(column, cells, np.arange(1, len(texts) + 1)).values


def as_checked_rows(columns: Sequence[Column], rows: Sequence[Sequence[str | None]]) -> dict[str, pa.Array]:
    """The checked values of these rows of texts, by their columns' names. There must be at least one row."""
    by_column = zip(columns, zip(*rows, strict=True), strict=True)
    return {column.name: as_checked(column, texts) for column, texts in by_column}
