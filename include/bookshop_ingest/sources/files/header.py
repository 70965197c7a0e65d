"""Finding the header among a file's first rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from bookshop_ingest import limits
from bookshop_ingest.errors import EmptyFile, NoTable, Refusal, listed
from bookshop_ingest.names import normalise

_LONGEST_NAME = 200


@dataclass(frozen=True)
class Header:
    """A row that may be the header.

    :param index: how many rows stand above it
    :param score: how many of the table's columns it names
    """

    index: int
    cells: Sequence[str]
    score: int

    @property
    def width(self) -> int:
        """The cells up to the last one with a name: a trailing separator adds no column."""
        return max((n for n, cell in enumerate(self.cells, 1) if cell.strip()), default=0)


def best_header(rows: Sequence[Sequence[str]], names: frozenset[str]) -> Header | None:
    """The first row that names the most columns. With no names to go by, the first of the usual width."""
    wanted = set(map(normalise, names))
    candidates = [
        Header(index, row, len(wanted & {normalise(cell) for cell in row if len(cell) < _LONGEST_NAME}))
        for index, row in enumerate(rows[: limits.HEADER_ROWS])
        if any(cell.strip() for cell in row)
    ]
    if not candidates:
        return None
    best = max(candidates, key=lambda header: header.score)
    if best.score:
        return best
    widths = Counter(header.width for header in candidates)
    usual = max(widths, key=lambda width: (widths[width], width))
    return next(header for header in candidates if header.width >= usual)


def column_names(header: Header | None, names: frozenset[str], source: str) -> list[str]:
    """A name for each of the header's columns, all different."""
    if header is None:
        raise EmptyFile(source)
    if names and not header.score:
        raise NoTable(
            f"{source}: none of the first {limits.HEADER_ROWS} rows names a column of the table; "
            'add a header row, or map its names with columns={"Their name": "column"}',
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
