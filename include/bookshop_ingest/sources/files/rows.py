"""The rows of a sheet or a CSV that are not data: blank rows, repeated headers and a last total."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from bookshop_ingest.batches import Batch, ReadContext, mask

_TOTAL = re.compile(r"(grand )?totals?\s*:?", re.IGNORECASE)
_LETTER = re.compile(r"[^\W\d_]")


def data_rows(batches: Iterable[Batch], context: ReadContext) -> Iterator[Batch]:
    """Yield at least one batch, so that the header of a file with no rows is checked too."""
    held = None
    for batch in batches:
        batch = _without_filler(batch, context)
        if held is None:
            held = batch
        elif batch.size:
            if held.size:
                yield held
            held = batch
    if held is not None:
        yield _without_total(held, context)


def _without_filler(batch: Batch, context: ReadContext) -> Batch:
    blank = np.ones(len(batch.rows), bool)
    header = np.full(len(batch.rows), len(batch.columns) > 1)
    for name, cells in batch.columns.items():
        if not (blank.any() or header.any()):
            return batch
        text = pc.utf8_trim_whitespace(cells.text).fill_null("")
        blank &= mask(pc.equal(text, ""))
        header &= mask(pc.equal(pc.utf8_ltrim(text, "\ufeff"), name))  # Files joined end to end.
    if header.any():
        context.note("The header is repeated further down; those rows are not data")
    return batch.filter(~(blank | header))


def _without_total(batch: Batch, context: ReadContext) -> Batch:
    last_whole = int(batch.rows[-1]) if len(batch.rows) else 0
    if batch.broken and batch.broken[-1].row > last_whole:
        row, cells = batch.broken[-1].row, batch.broken[-1].cells
        shorter = replace(batch, broken=batch.broken[:-1])
    elif last_whole:
        row, cells = last_whole, list(batch.raw([len(batch.rows) - 1])[0].values())
        shorter = None
    else:
        return batch
    if not is_total(cells):
        return batch
    context.note(f"Row {row} is a total, not data")
    return shorter or batch.filter(batch.rows != row)


def is_total(cells: Iterable[str | None]) -> bool:
    label, *rest = [cell.strip() for cell in cells if cell and cell.strip()] or [""]
    return bool(_TOTAL.fullmatch(label)) and not any(map(_LETTER.search, rest))
