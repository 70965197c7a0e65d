"""Text whose columns each have a fixed number of characters."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bookshop_ingest.cells.batches import (
    Batch,
    BrokenRow,
    Cells,
    FormatRules,
    Mask,
    ReadContext,
    mask,
    matches,
    text_bytes,
)
from bookshop_ingest.cells.column_types import NUMBER_TYPES
from bookshop_ingest.common.options import Options

# Naming a separator other than the comma marks a number such as `1.250` as ambiguous: it may mean 1250.
_RULES = FormatRules(separator=" ")
# A number that is padded on its left reaches the end of its line. In text, such as a postcode, a zero is no padding.
_PADDED_NUMBER = r"( +\S|[-+]?0\d).*"
_PADDED_NUMBER_AS_TEXT = r" +[-+]?\d[\d.,]*"


def read_fixed_width(blocks: Iterator[str], context: ReadContext, options: Options) -> Iterator[Batch]:
    """Cut each line into cells by `widths=`. Cells keep their padding, so that joining them gives the line again."""
    widths = options.widths or {}
    ends_in_number = context.type_for(list(widths)[-1]) in NUMBER_TYPES
    right_aligned = _PADDED_NUMBER if ends_in_number else _PADDED_NUMBER_AS_TEXT
    first_row = 1
    yield _batch(pa.array([], pa.string()), first_row, widths, right_aligned, options)
    for block in blocks:
        text = block.replace("\r\n", "\n").replace("\r", "\n") if "\r" in block else block
        lines = pc.split_pattern(pa.array([text.removesuffix("\n")]), "\n").flatten()
        yield _batch(lines, first_row, widths, right_aligned, options)
        first_row += len(lines)


def _batch(lines: pa.Array, first_row: int, widths: Mapping[str, int], right_aligned: str, options: Options) -> Batch:
    bounds = list(pairwise([0, *accumulate(widths.values())]))
    # If every line is ASCII and of the full length, the lines form a grid of bytes, which is quicker to slice.
    is_regular = len(lines) and all(
        pc.all(pc.equal(size(lines), bounds[-1][1])).as_py() for size in (pc.binary_length, pc.utf8_length)
    )
    grid = np.frombuffer(text_bytes(lines), np.uint8).reshape(len(lines), -1) if is_regular else None

    def cut(start: int, end: int) -> pa.Array:
        if grid is None:
            return pc.utf8_slice_codeunits(lines, start, end)
        offsets = np.arange(len(lines) + 1, dtype=np.int32) * (end - start)
        return pa.StringArray.from_buffers(
            len(lines), pa.py_buffer(offsets), pa.py_buffer(grid[:, start:end].tobytes())
        )

    columns = {name: Cells(cut(*each)) for name, each in zip(widths, bounds, strict=True)}
    rows, broken, is_broken = np.arange(first_row, first_row + len(lines)), [], np.zeros(len(lines), bool)
    for misfits, reason in _misfits(lines, bounds[-1], right_aligned, options):
        for index in np.flatnonzero(misfits & ~is_broken).tolist():
            line = lines[index].as_py()
            cells = [*(line[start:end] for start, end in bounds), line[bounds[-1][1] :]]
            broken.append(BrokenRow(first_row + index, list(filter(None, cells)), reason))
        is_broken |= misfits
    return Batch(rows, columns, sorted(broken, key=lambda row: row.row), _RULES).filter(~is_broken)


def _misfits(
    lines: pa.Array, last_column: tuple[int, int], right_aligned: str, options: Options
) -> Iterator[tuple[Mask, str]]:
    """For each way in which a line can fail to fit the widths, yield the lines that do and the reason.

    A line may lose its trailing spaces. But a right-aligned number reaches the end of the line, so a short line that
    ends in one has been cut. A long line is wrong even if it ends in spaces, since its cells may have shifted.

    :param right_aligned: matches a last cell that should reach the end of its line
    """
    (last_start, width), lengths = last_column, pc.utf8_length(lines).to_numpy()
    if (lengths == width).all():
        return
    trimmed_lengths = pc.utf8_length(pc.utf8_rtrim_whitespace(lines)).to_numpy()
    yield (
        (lengths > width) & (trimmed_lengths > 0),
        "is longer than widths= add up to; correct them, or add a last column for any filler",
    )
    is_short = (lengths < width) & (trimmed_lengths > 0)
    yield (
        is_short & mask(pc.equal(pc.binary_length(lines), width)),
        "is padded in bytes, where widths= counts characters",
    )
    is_right_aligned = matches(pc.utf8_slice_codeunits(lines, last_start), right_aligned)
    yield is_short & is_right_aligned, "ends within its last cell"
    if not options.short_rows:
        yield (
            is_short & (lengths <= last_start),
            "is shorter than widths= add up to; if its last cells are empty, pass short_rows=True",
        )
