"""Values that the name of a file, a folder, a sheet or a member supplies for each of its rows."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import pyarrow as pa

from bookshop_ingest.cells.batches import Batch, Cells, ReadContext
from bookshop_ingest.cells.column_types import INTEGER_TYPES, TIME_TYPES
from bookshop_ingest.common.errors import Refusal

_MONTH = re.compile(r"((?:19|20)\d\d)[-_.]?(0[1-9]|1[0-2])")
_DAY = re.compile(r"(\d{1,4})_(\d\d)_(\d{1,4})")
_SHORT_DAY = re.compile(r"(\d\d)(\d\d)(\d\d|(?:19|20)\d\d)")
_SHAPES = {
    **dict.fromkeys(TIME_TYPES, re.compile(r"\d{4}[-_.]?\d\d([-_.]?\d\d([T ][\d:.]+Z?)?)?|\d\d?[-_.]\d\d?[-_.]\d{4}")),
    **dict.fromkeys(INTEGER_TYPES, re.compile(r"-?\d+")),
}


@dataclass(frozen=True)
class NameValues:
    """The values that one part of a file gets from its names.

    :param declared: what each `{name}` of a pattern stands for
    :param folders: the values from folders such as `region=uk/`
    """

    declared: Mapping[str, str] = field(default_factory=dict)
    folders: Mapping[str, str] = field(default_factory=dict)

    def with_more(
        self, declared: Mapping[str, str] | None = None, folders: Mapping[str, str] | None = None
    ) -> NameValues:
        for name, value in (declared or {}).items():
            if self.declared.get(name, value) != value:
                raise Refusal(f"Two of pattern=, member= and sheet= give {{{name}}} different values; keep it in one")
        return NameValues({**self.declared, **(declared or {})}, {**self.folders, **(folders or {})})

    def identity(self, context: ReadContext) -> list[str]:
        """The values that tell two deliveries apart even if their content is the same."""
        return [f"{name}={value}" for name, value in sorted({**self._usable_folders(context), **self.declared}.items())]

    def label(self, context: ReadContext) -> str:
        """The values that fill no column, and so do not show in the rows."""
        return "/".join(value for name, value in sorted(self.declared.items()) if context.column_for(name) is None)

    def spelt(self, context: ReadContext, date_order: str | None) -> dict[str, str]:
        """Each value as the text of a cell, with dates written in a form that a date column accepts."""
        values = {**self._usable_folders(context), **self.declared}
        return {
            name: _as_date(name, value, date_order) if context.type_for(name) in TIME_TYPES else value
            for name, value in values.items()
        }

    def fill(self, batch: Batch, context: ReadContext, date_order: str | None) -> Batch:
        """Add a column to the batch for each value.

        If the rows already have the column of a declared value, it goes into `named_values` to be checked against them.
        """
        if not (self.declared or self.folders):
            return batch
        supplied = set(map(context.column_for, batch.columns))
        added, expected = {}, {}
        for name, value in self.spelt(context, date_order).items():
            cells = Cells(pa.repeat(pa.scalar(value), len(batch.rows)), json_strings=True)
            column = context.column_for(name)
            if name not in batch.columns and (column is None or column not in supplied):
                added[name] = cells
            elif column and name in self.declared:
                expected[column] = cells
        return replace(batch, columns={**batch.columns, **added}, named_values=expected)

    def _usable_folders(self, context: ReadContext) -> dict[str, str]:
        """The folders' values that belong to a column which no declared value fills."""
        declared = set(map(context.column_for, self.declared))
        return {
            name: value for name, value in self.folders.items() if context.column_for(name) not in (None, *declared)
        }


def could_fill(context: ReadContext, name: str, value: str) -> bool:
    """Whether a value has the right shape for the type of the column that `name` goes to."""
    shape = _SHAPES.get(context.type_for(name) or "")
    return bool(shape.fullmatch(value)) if shape else True


def _as_date(name: str, value: str, date_order: str | None) -> str:
    """Rewrite a date from a name, such as `2026_10_31` or `311026`, with hyphens. A month becomes its first day."""
    day = _DAY.fullmatch(value) or _SHORT_DAY.fullmatch(value)
    if month := _MONTH.fullmatch(value):
        # 201012 may be December 2010, or a day such as the 20th of October 2012.
        may_be_a_day = day and "01" <= day[2] <= "12" and "month" not in name.lower()
        if may_be_a_day and not date_order:
            raise Refusal(
                f"The {{{name}}} in a name may be a month or a day with a short year; pass date_order= for a day, "
                f'or write {{month}} in the pattern and pass columns={{"month": "{name}"}}'
            )
        if not may_be_a_day:
            return f"{month[1]}-{month[2]}-01"
    return "-".join(day.groups()) if day else value
