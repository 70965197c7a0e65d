"""The row that `control_row=` declares, and whether the file agrees with it."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from bookshop_ingest.cells.batches import Batch, ControlTotal, ReadContext
from bookshop_ingest.cells.names import normalise
from bookshop_ingest.common.errors import Refusal, listed
from bookshop_ingest.common.options import Options
from bookshop_ingest.sources.files.totals.figures import DECIMAL_MARKS, exact_sum, plain_numbers

_ANY, _ROWS = "*", "rows"
# As in {amount}, {rows+2} and, for a line of fixed widths, {rows:8}.
_PLACEHOLDER = re.compile(r"\{(?P<name>[^{}]+?)(?:\+(?P<more>\d+))?(?::(?P<width>\d+))?\}")


@dataclass(frozen=True)
class _Field:
    """One cell of the control row.

    :param figure: `rows`, or the column whose sum it holds
    :param extra_lines: how many other lines, such as the header, the sender includes in the count of rows
    """

    text: str
    figure: str | None = None
    extra_lines: int = 0
    width: int | None = None

    @classmethod
    def of(cls, text: str) -> _Field:
        if not (found := _PLACEHOLDER.fullmatch(text)):
            return cls(text.strip())
        width = int(found["width"]) if found["width"] else None
        return cls(_ANY, None if found["name"] == _ANY else found["name"], int(found["more"] or 0), width)

    def fits(self, cell: str) -> bool:
        if self.figure:
            return any(_number(cell, mark) is not None for mark in DECIMAL_MARKS)
        return self.text in (_ANY, cell) or self.text.casefold() == cell.casefold()

    @property
    def pattern(self) -> str:
        """The regular expression that captures this field in a line of fixed widths."""
        if self.text != _ANY:
            return rf"\s*({re.escape(self.text)})"
        return rf"(.{{{self.width}}}|.*$)" if self.width else r"\s*(\S+)(?!\S)"


def summed_names(control_row: Sequence[str]) -> list[str]:
    """The columns whose sums a control row holds."""
    return [field.figure for field in map(_Field.of, control_row) if field.figure and field.figure != _ROWS]


class ControlRow:
    """Finds and checks the control row, in one pass over one part of a file.

    Pass the batches through `taken_out` to remove the row, and then through `checked` to compare it with the data.
    """

    def __init__(self, context: ReadContext, options: Options, source: str) -> None:
        self._context, self._source = context, source
        self._declared = list(options.control_row or ())
        self._fields = list(map(_Field.of, self._declared))
        self._marks: list[str] = [options.decimal] if options.decimal else list(DECIMAL_MARKS)
        self._has_widths = bool(options.widths)
        self._found: list[list[str]] = []
        self._implied = options.implied_decimals or {}
        self.has_figures = any(field.figure for field in self._fields)
        # The last rows that `ignore_rows=` has removed. Its pattern for filler lines may match the control row too.
        self.ignored: deque[Sequence[str]] = deque(maxlen=100)

    def taken_out(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Yield the batches without the control row, and refuse the file if it has none.

        The row may stand above the header, first or last, or in several of those places.
        """
        # Each batch is held back until the next one comes, since the last batch may end with the control row.
        held: Batch | None = None
        for batch in batches:
            if batch.size and held is None:
                batch = held = self._without_control_row(batch, position=0)
            elif batch.size and held:
                yield held
                held = batch
            else:
                yield batch
        if held:
            yield self._without_control_row(held, position=-1) if held.size else held
        self._found += filter(None, map(self._match_fields, self._context.title_rows))
        if not self._found:
            # A filler such as 999999 may fit the fields as well, so the last row of the most varied text is taken.
            fitting = list(filter(None, map(self._match_fields, self.ignored)))
            self._found = sorted(fitting, key=lambda cells: len(set("".join(cells))) > 1)[-1:]
        if not self._found:
            raise Refusal(
                f"{self._source} lacks the row that control_row= declares, so it may be cut short; "
                "ask for the file again, or correct control_row=",
                f"Sought, first or last: {listed(self._declared)}",
            )

    def checked(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Yield the batches unchanged, and then refuse the file if their count or sums differ from the control row."""
        summed = set(summed_names(self._declared))
        rows, sums = 0, {(figure, mark): Decimal() for figure in summed for mark in self._marks}
        slack = dict.fromkeys(summed, Decimal())
        for batch in batches:
            rows += batch.size
            for figure in summed:
                cells, is_typed = self._column(batch, figure)
                for mark in self._marks:
                    sums[figure, mark] += exact_sum(cells, mark)
                if is_typed:  # A workbook's numbers are read to 15 digits, and its own sum was made from more.
                    slack[figure] += exact_sum(pc.utf8_ltrim(cells, "-"), ".") * Decimal("2e-14")
            yield batch
        for cells_of_row in self._found:
            totals = [
                self._compared(field, cell, {mark: sums.get((field.figure, mark), rows) for mark in self._marks})
                for field, cell in zip(self._fields, cells_of_row, strict=True)
                if field.figure
            ]
            self._context.control_totals.update({(self._source, each.figure): each for each in totals})
            if wrong := [each for each in totals if abs(each.declared - each.found) > slack.get(each.figure, 0)]:
                figures = "; ".join(f"{each.figure} {each.declared:f}, but it has {each.found:f}" for each in wrong)
                raise Refusal(
                    f"{self._source} does not agree with its control row, which says {figures}; ask for the file again",
                    "If it has subtotals, pass totals=True. If a row labelled Total is data, pass totals=False.",
                )

    def _compared(self, field: _Field, cell: str, found: dict[str, Decimal | int]) -> ControlTotal:
        """Pair a declared figure with the one found, under the decimal mark that brings the two closest."""
        figure = field.figure or ""
        places = self._implied.get(self._context.column_for(figure) or figure, 0)
        readings = []
        for mark in self._marks:
            if (declared := _number(cell, mark)) is not None:
                declared = declared if mark in cell else declared.scaleb(-places)
                total = _with_decimals_of(Decimal(found[mark]).scaleb(-places), declared)
                readings.append(ControlTotal(figure, declared - field.extra_lines, total))
        if not readings:
            raise Refusal(f"{self._source}: the {field.figure} of its control row does not fit decimal=; correct that")
        return min(readings, key=lambda each: abs(each.declared - each.found) / (abs(each.declared) or 1))

    def _column(self, batch: Batch, figure: str) -> tuple[pa.Array, bool]:
        """The cells to sum, with whatever each broken row has at their position, and whether they are a workbook's."""
        for position, (name, cells) in enumerate(batch.columns.items()):
            if normalise(figure) in (normalise(name), normalise(self._context.column_for(name) or name)):
                broken = [row.cells[position] for row in batch.broken if position < len(row.cells)]
                return pa.concat_arrays([cells.text, pa.array(broken, pa.string())]), cells.literal is not None
        raise Refusal(
            f"control_row= sums {figure}, which {self._source} lacks; name one of its columns",
            f"They are {listed(batch.columns)}",
        )

    def _without_control_row(self, batch: Batch, position: int) -> Batch:
        """Remove the batch's first row (`position` 0) or its last (-1), if that is the control row."""
        row, cells = sorted(_rows_at_the_ends(batch))[position]
        if not (found := self._match_fields(cells)):
            return batch
        self._found.append(found)
        return batch.without_rows([row])

    def _match_fields(self, cells: Sequence[str]) -> list[str] | None:
        """Return a row's cell for each declared field, or None if it is not the control row.

        The fields are tried against the pieces of a fixed-width line, the cells as they stand, and the filled cells
        alone.
        """
        trimmed = [cell.strip() for cell in cells]
        readings = [trimmed, list(filter(None, trimmed))]
        pattern = "".join(field.pattern for field in self._fields) + r"\s*"
        if self._has_widths and (line := re.fullmatch(pattern, "".join(cells), re.IGNORECASE)):
            readings.insert(0, [piece.strip() for piece in line.groups()])
        for reading in readings:
            own, rest = (reading + [""] * len(self._fields))[: len(self._fields)], reading[len(self._fields) :]
            if not any(rest) and all(field.fits(cell) for field, cell in zip(self._fields, own, strict=True)):
                return own
        return None


def _rows_at_the_ends(batch: Batch) -> list[tuple[int, Sequence[str]]]:
    """The rows that may be a batch's first or last: its first and last whole rows, and all its broken ones."""
    indices = [0, len(batch.rows) - 1] if len(batch.rows) else []
    raws = zip(indices, batch.raw(indices) if indices else (), strict=True)
    whole = [(int(batch.rows[index]), [cell or "" for cell in raw.values()]) for index, raw in raws]
    return [*whole, *((each.row, each.cells) for each in batch.broken)]


def _number(cell: str, mark: str) -> Decimal | None:
    plain = plain_numbers(pa.array([cell]), mark)[0].as_py()
    return None if plain is None else Decimal(plain)


def _with_decimals_of(number: Decimal, example: Decimal) -> Decimal:
    """Write a number with as many decimal places as the example, or more if it needs them."""
    whole, _, fraction = f"{number:f}".partition(".")
    return Decimal(f"{whole}.{fraction.rstrip('0').ljust(-int(example.as_tuple().exponent), '0')}")
