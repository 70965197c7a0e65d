"""Removing the rows of a sheet or a CSV that are not data: blanks, dashes, repeated headers, totals and footers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bookshop_ingest.cells.batches import Batch, Mask, ReadContext, mask, matches
from bookshop_ingest.cells.names import normalise
from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.common.options import Options
from bookshop_ingest.sources.files.header import LONGEST_NAME
from bookshop_ingest.sources.files.patterns import Pattern
from bookshop_ingest.sources.files.totals.control import ControlRow
from bookshop_ingest.sources.files.totals.declared import declared_totals
from bookshop_ingest.sources.files.totals.footers import FooterWatch
from bookshop_ingest.sources.files.totals.labelled import first_filled, note_totals, without_totals
from bookshop_ingest.sources.files.totals.unlabelled import TotalsWatch

_RULED_LINE = r"[-=_–—\s|+]*"
_SHORTEST_RULED_LINE = 3
_IGNORED_ROWS_OFFERED = 100


def data_rows(
    read: Callable[[ReadContext], Iterator[Batch]], context: ReadContext, options: Options, source: str
) -> Iterator[Batch]:
    """Yield only the rows that are data.

    There is always at least one batch, so that the header of a file with no rows is checked too.

    :param read: returns all the rows beneath the header, at each call
    """
    if context.is_trial:
        return read(context)

    def cleaned(context: ReadContext, control: ControlRow) -> Iterator[Batch]:
        ignored = [Pattern(text, "ignore_rows") for text in options.ignore_rows]
        filled = (_without_ignored(_without_blanks(batch), ignored, context, control) for batch in read(context))
        return _without_repeated_headers(control.taken_out(filled) if options.control_row else filled, context, source)

    def read_again() -> Iterator[Batch]:
        scratch_context = replace(context, notes=[])
        return cleaned(scratch_context, ControlRow(scratch_context, options, source))

    control = ControlRow(context, options, source)
    batches = cleaned(context, control)
    if options.totals is not False:
        batches = _without_any_totals(batches, read_again, context, options, source, is_controlled=control.has_figures)
    return _without_empty_batches(control.checked(batches) if options.control_row else batches)


def _without_any_totals(
    batches: Iterator[Batch],
    read_again: Callable[[], Iterator[Batch]],
    context: ReadContext,
    options: Options,
    source: str,
    *,
    is_controlled: bool,
) -> Iterator[Batch]:
    """Drop the rows that are known to be totals, and ask about any other that looks like a total or a footer.

    :param is_controlled: a control row counts or sums the data, which settles what the other rows are
    """
    context.ends_with_total = False
    declared = declared_totals(read_again(), context, source) if options.totals else {}
    # Labelled totals stay for the next step, which also finds the footer beneath them.
    unlabelled = np.array([row for row, is_labelled in declared.items() if not is_labelled], np.int64)
    note_totals(context, unlabelled.tolist())

    def without_declared(batches: Iterator[Batch]) -> Iterator[Batch]:
        return (batch.filter(~np.isin(batch.rows, unlabelled)) for batch in batches) if len(unlabelled) else batches

    def read_data_again() -> Iterator[Batch]:
        return without_declared(read_again())

    totals, footers, has_rows = TotalsWatch(context, source), FooterWatch(read_data_again, context, source), False
    known = declared if options.totals else None
    for batch in without_totals(without_declared(batches), read_data_again, context, source, known):
        has_rows |= bool(len(batch.rows))
        if not (is_controlled or options.totals):
            totals.observe(batch)
        if not is_controlled:
            footers.observe(batch)
        yield batch
    totals.finish()
    footers.finish()
    # Whether the file has a total is unknown if it has no rows to add up, or if an option may have removed the total.
    if not context.ends_with_total and (not has_rows or options.control_row or options.ignore_rows):
        context.ends_with_total = None


def _without_empty_batches(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Drop the batches that have no rows. If all are empty, keep the last for the sake of its columns."""
    last, has_rows = None, False
    for last in batches:
        if last.size:
            has_rows = True
            yield last
    if last and not has_rows:
        yield last


def _without_blanks(batch: Batch) -> Batch:
    """Drop blank rows and ruled lines such as `-----`. A lone `-` stays, since it may be a value."""
    blank, lengths = np.ones(len(batch.rows), bool), np.zeros(len(batch.rows), np.int64)
    for cells in batch.columns.values():
        if not blank.any():
            break
        # Most cells start with a letter or a digit, which is far quicker to see than a match of the whole.
        blank &= ~_starts_with_alphanumeric(cells.text.fill_null(""))
        if blank.any():
            text = pc.utf8_trim_whitespace(cells.text).fill_null("")
            blank &= matches(text, _RULED_LINE)
            lengths = np.maximum(lengths, pc.utf8_length(text).to_numpy())
    blank &= (lengths == 0) | (lengths >= _SHORTEST_RULED_LINE)
    if not batch.broken:
        return batch.filter(~blank)
    rules = matches(
        pa.array(["".join(row.cells) for row in batch.broken], pa.string()), _RULED_LINE + "[-=_]{2}" + _RULED_LINE
    )
    return replace(
        batch.filter(~blank), broken=[row for row, is_rule in zip(batch.broken, rules, strict=True) if not is_rule]
    )


def _starts_with_alphanumeric(text: pa.Array) -> Mask:
    first = _edge_bytes(text, is_last=False)
    # Setting bit 0x20 makes an ASCII letter lower case. Bytes are unsigned, so one below the range wraps to above it.
    return np.asarray(((first | 0x20) - ord("a") < 26) | (first - ord("0") < 10))


def _edge_bytes(text: pa.Array, *, is_last: bool) -> np.ndarray:
    """The first or the last byte of each cell, and zero for an empty one. No cell may be null."""
    _, offsets, data = text.buffers()
    if data is None or not len(data):
        return np.zeros(len(text), np.uint8)
    bounds = np.frombuffer(offsets, np.int32)[text.offset : text.offset + len(text) + 1]
    found = np.frombuffer(data, np.uint8).take(bounds[1:] - 1 if is_last else bounds[:-1], mode="clip")
    return np.asarray(found * (bounds[1:] > bounds[:-1]))


def _without_ignored(batch: Batch, patterns: Sequence[Pattern], context: ReadContext, control: ControlRow) -> Batch:
    if not patterns:
        return batch

    def is_ignored(cell: str | None) -> bool:
        return any(pattern.matches(cell or "") for pattern in patterns)

    encoded = batch.first_cells().fill_null("").dictionary_encode()
    ignored = mask(pa.array(map(is_ignored, encoded.dictionary.to_pylist()), pa.bool_()).take(encoded.indices))
    broken = [row for row in batch.broken if not is_ignored(first_filled(row.cells))]
    if ignored.any() or len(broken) < len(batch.broken):
        context.note("Rows that match ignore_rows= were passed over")
        last = np.flatnonzero(ignored)[-_IGNORED_ROWS_OFFERED:]
        control.ignored.extend([cell or "" for cell in raw.values()] for raw in batch.raw(last))
        control.ignored.extend(row.cells for row in batch.broken if is_ignored(first_filled(row.cells)))
    return replace(batch.filter(~ignored), broken=broken)


def _without_repeated_headers(batches: Iterable[Batch], context: ReadContext, source: str) -> Iterator[Batch]:
    """Drop the headers that come again where files were joined, and follow any new order of columns in them."""
    order: list[str] = []
    for batch in batches:
        order = order or list(batch.columns)
        for row, cells in _headers_in(batch, context):
            yield _with_columns_in_order(batch.between(0, row), order)
            by_spelling = {normalise(name): name for name in batch.columns}
            spelt = [normalise(cell.strip("\ufeff").strip() or f"column {n}") for n, cell in enumerate(cells, 1)]
            if list(cells) != list(batch.columns) and sorted(spelt) != sorted(by_spelling):
                raise Refusal(
                    f"{source}, row {row} is a header with other columns than the first; "
                    "ask for each export as a file of its own"
                )
            order = list(cells) if list(cells) == list(batch.columns) else [by_spelling[name] for name in spelt]
            context.note("The header is repeated further down; those rows are not data")
            batch = batch.between(row + 1, None)
        yield _with_columns_in_order(batch, order)


def _with_columns_in_order(batch: Batch, order: Sequence[str]) -> Batch:
    """Move the cells to their right columns, given the order in which the latest header names those."""
    if list(batch.columns) == order:
        return batch
    by_name = dict(zip(order, batch.columns.values(), strict=True))
    return replace(batch, columns={name: by_name[name] for name in batch.columns})


def _headers_in(batch: Batch, context: ReadContext) -> list[tuple[int, Sequence[str]]]:
    """Find the rows that look like headers: at least two of their filled cells, and over half, name columns."""
    columns = list(batch.columns.values())
    if len(columns) < 2 or not batch.size:
        return []
    names = set(map(normalise, [*batch.columns, *context.names]))
    # Normalising every cell would be slow. So a row is checked in full only if one of its first two cells equals a
    # name, apart from letter case, spaces and underscores.
    spellings = pa.array({*map(_loosely_spelt, [*batch.columns, *context.names]), *names})
    suspect = np.zeros(len(batch.rows), bool)
    for cells in columns[:2]:
        text = cells.text.fill_null("")
        if (may_be_name := ~_ends_with_digit(text)).any() or any(name[-1:].isdigit() for name in names):
            text = pc.ascii_lower(text)
            for character in (" ", "_", "\ufeff"):
                text = pc.replace_substring(text, character, "") if may_be_name.any() else text
            suspect |= mask(pc.is_in(text, spellings))
    indices = np.flatnonzero(suspect)
    rows = [(int(row), list(raw.values())) for row, raw in zip(batch.rows[indices], batch.raw(indices), strict=True)]
    found: list[tuple[int, Sequence[str]]] = []
    for row, cells_in_row in sorted([*rows, *((each.row, list(each.cells)) for each in batch.broken)]):
        texts = [cell or "" for cell in cells_in_row]
        filled = [normalise(text[:LONGEST_NAME].strip("\ufeff")) for text in texts if text.strip()]
        if len(named := names.intersection(filled)) >= 2 and 2 * len(named) > len(filled):
            last_filled = max(n for n, text in enumerate(texts, 1) if text.strip())
            found.append((row, texts[: max(len(columns), last_filled)]))
    return found


@lru_cache(maxsize=4096)
def _loosely_spelt(name: str) -> str:
    """A name without spaces and underscores, and with its ASCII letters in lower case."""
    return "".join(letter.lower() if letter.isascii() else letter for letter in name if letter not in " _")


def _ends_with_digit(text: pa.Array) -> Mask:
    return np.asarray(_edge_bytes(text, is_last=True) - ord("0") < 10)
