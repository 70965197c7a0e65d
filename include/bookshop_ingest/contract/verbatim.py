"""The columns whose cells only PostgreSQL parses, so that values such as `infinity` and `NaN` arrive too.

This is for cells that a database has printed from the very type that they go into. They are staged as text and then
cast, which is slower than Bookshop's own checks, so a column goes this way only if it must.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from bookshop_ingest.cells.batches import Batch, ReadContext, Source, mask
from bookshop_ingest.cells.column_types import INTEGER_TYPES, TEXT_TYPES, TIME_TYPES
from bookshop_ingest.contract.table import DELETED_AT, Column, ColumnType, Table

VERBATIM = "verbatim"
# For the types whose usual values pass Bookshop's own checks unchanged, this is what a usual value looks like.
_USUAL = {
    **dict.fromkeys(TIME_TYPES, r"^(19|2[0-4])\d\d-[^B]*$"),
    **dict.fromkeys(("numeric", "float4", "float8"), r"^-?\d"),
}


class UnusualValues(Exception):
    """Some columns have values that Bookshop's checks may not take, so the load must start again with them verbatim."""

    def __init__(self, columns: Collection[str]) -> None:
        self.columns = columns


def with_verbatim_columns(table: Table, names: Collection[str]) -> Table:
    """The table as a load is to see it, with these columns of a type that it does not check."""
    columns = {
        name: replace(column, type=ColumnType(VERBATIM, -1, column.type.sql, column.type.bare_sql))
        for name, column in table.columns.items()
        if name in names
    }
    return replace(table, columns={**table.columns, **columns}) if columns else table


def is_changed_by_checks(column: Column) -> bool:
    """Whether checking or comparing a value in the usual way may lose something of it, as the last zero of 1.10."""
    kind = column.type
    if kind.name == "numeric":
        return kind.modifier < 0 or "-" in kind.sql
    # In any other table, this column would mark the rows that are gone.
    return column.name == DELETED_AT or kind.name not in (*INTEGER_TYPES, *TEXT_TYPES, *TIME_TYPES, "bool", "uuid")


def watching(source: Source, table: Table, verbatim: Collection[str], may_be_verbatim: Callable[[str], bool]) -> Source:
    """The same source, which raises `UnusualValues` on meeting some in a column that is not verbatim yet.

    :param may_be_verbatim: is asked about a name of the source, once that has had such a value
    """

    def prepare(batch: Batch, context: ReadContext) -> Batch:
        unusual, columns = [], dict(batch.columns)
        for name, cells in batch.columns.items():
            column = table.columns.get(context.column_for(name) or "")
            if column and column.name in verbatim and cells.literal is not None:
                # As a typed cell that goes into text, 1e+20 would be taken for a code that Excel has rounded.
                columns[name] = replace(cells, literal=cells.literal & ~mask(pc.match_substring(cells.text, "e+")))
            elif column and column.name not in verbatim:
                is_lone_key = list(table.key) == [column.name]
                if _has_unusual(cells.text, column, is_lone_key=is_lone_key) and may_be_verbatim(name):
                    unusual.append(column.name)
        if unusual:
            raise UnusualValues(unusual)
        return replace(batch, columns=columns)

    return replace(source, prepare=prepare)


def _has_unusual(text: pa.Array, column: Column, *, is_lone_key: bool) -> bool:
    if is_lone_key and column.type.name in TEXT_TYPES:
        return bool(pc.any(pc.equal(text, "")).as_py())
    usual = _USUAL.get(column.type.name)
    return usual is not None and pc.all(pc.match_substring_regex(text, usual)).as_py() is False
