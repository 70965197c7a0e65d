"""Finding the header among a file's first rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from bookshop_ingest.cells.batches import ReadContext
from bookshop_ingest.cells.names import normalise
from bookshop_ingest.common import limits
from bookshop_ingest.common.errors import NoTable, Refusal, listed

LONGEST_NAME = 200


@dataclass(frozen=True)
class Header:
    """A row that may be the header.

    :param index: how many rows stand above it, or -1 if it comes from `header=` and not from the file
    :param score: how many of the table's columns it names
    """

    index: int
    cells: Sequence[str]
    score: int

    @property
    def width(self) -> int:
        """The number of cells up to the last one with a name, since a trailing separator adds no column."""
        return max((n for n, cell in enumerate(self.cells, 1) if cell.strip()), default=0)


def best_header(
    rows: Sequence[Sequence[str]], names: frozenset[str], given: Sequence[str] | None = None
) -> Header | None:
    """Pick the first row that names the most columns or, if none names any, the first of the usual width.

    Returns None if all the rows are blank.

    :param names: the names by which a header may call the table's columns
    :param given: the value of `header=`, for a file that has no header of its own
    """
    wanted = set(map(normalise, names))
    candidates, highest = [], 0
    for index, row in enumerate(rows[: limits.HEADER_ROWS]):
        # A row cannot name more columns than it has cells, so most need not be looked at.
        if len(row) > highest and any(cell.strip() for cell in row):
            candidates.append(Header(index, row, len(_names_in(row) & wanted)))
            highest = max(highest, candidates[-1].score)
    if not candidates:
        return None
    if given:
        return Header(-1, given, len(_names_in(given) & wanted) or 1)
    best = max(candidates, key=lambda header: header.score)
    if best.score:
        return best
    widths = Counter(header.width for header in candidates)
    usual = max(widths, key=lambda width: (widths[width], width))
    return next(header for header in candidates if header.width >= usual)


def column_names(header: Header, names: frozenset[str], source: str) -> list[str]:
    """A name for each of the header's columns, all different."""
    if names and not header.score:
        raise NoTable(
            f"{source}: none of the first {limits.HEADER_ROWS} rows names a column of the table; "
            'if it has no header, pass header=["sku", …], or else map its names with columns={"Their name": "column"}',
            f"The likeliest header: {listed(header.cells)}",
            f"Names sought: {listed(sorted(names))}",
        )
    if header.width > limits.COLUMNS:
        raise Refusal(f"{source} has more than {limits.COLUMNS:,} columns; look for missing line ends")
    wanted = set(map(normalise, names))
    found: dict[str, int] = {}
    for position, cell in enumerate(header.cells[: header.width], 1):
        name = cell.strip() or f"column {position}"
        if name in found and normalise(name) in wanted:
            raise Refusal(
                f"{source}: columns {found[name]} and {position} are both headed {name!r}; rename or remove one"
            )
        found[f"{name} ({position})" if name in found else name] = position
    return list(found)


def check_surroundings(rows: Sequence[Sequence[str]], header: Header, context: ReadContext, source: str) -> None:
    """Refuse a header that has a second row, or another table above it. Record the title rows that are skipped."""
    context.title_rows = rows[: max(header.index, 0)]
    if header.index < 0 or context.is_trial:
        return
    wanted = set(map(normalise, context.names))
    lacking = wanted - _names_in(header.cells)
    for index in (header.index - 1, header.index + 1):
        if 0 <= index < len(rows) and _is_second_header_row(rows[index], header, lacking, wanted):
            raise two_row_header(source, min(index, header.index) + 1)

    above = [(index, row) for index, row in enumerate(rows[: header.index]) if any(map(str.strip, row))]
    for (index, row), (_, below) in pairwise(above):
        filled, matching = len(_names_in(row)), len(_names_in(row) & wanted)
        is_header = matching >= min(2, header.score) and 2 * matching >= filled
        # A title such as `Region, UK` may name a column too. So a row counts as another table's header only if it names
        # several columns (unless the real header names one), and has a well-filled row beneath it.
        if wanted and is_header and 2 * len(_names_in(below)) >= filled and (filled > 1 or header.width == 1):
            raise Refusal(
                f"{source}, row {index + 1} is a header with rows beneath it, and row {header.index + 1} is another, "
                "with other columns; ask for each export as a file of its own"
            )
    if above:
        context.note(f"Rows above the header, passed over: {len(above):,}")


def two_row_header(source: str, first_row: int) -> Refusal:
    return Refusal(
        f"{source} has a header of two rows, {first_row} and {first_row + 1}; ask for one row of names, "
        "or name the columns with header= and pass over those rows with ignore_rows="
    )


def _is_second_header_row(row: Sequence[str], header: Header, lacking: set[str], wanted: set[str]) -> bool:
    """Whether a row of words names a missing column at a place where the header names none of the table's."""
    if any(character.isdigit() for cell in row if normalise(cell[:LONGEST_NAME]) not in wanted for character in cell):
        return False
    headed = {position for position, cell in enumerate(header.cells) if _names_in([cell]) & wanted}
    return any(position not in headed and _names_in([cell]) & lacking for position, cell in enumerate(row))


def _names_in(row: Sequence[str]) -> set[str]:
    return {normalise(cell) for cell in row if len(cell) < LONGEST_NAME and cell.strip()}
