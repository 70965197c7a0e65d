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
_SHAPES = {
    **dict.fromkeys(TIME_TYPES, re.compile(r"\d{4}[-_.]?\d\d([-_.]?\d\d([T ][\d:.]+Z?)?)?|\d\d?[-_.]\d\d?[-_.]\d{4}")),
    **dict.fromkeys(INTEGER_TYPES, re.compile(r"-?\d+")),
}


@dataclass(frozen=True)
class NameValues:
    """
    :param declared: what each `{name}` of a pattern stands for
    :param folders: from folders such as `region=uk/`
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
        """The values by which two parts with the same content are still two deliveries."""
        return [f"{name}={value}" for name, value in sorted({**self._usable_folders(context), **self.declared}.items())]

    def fill(self, batch: Batch, context: ReadContext, where: str) -> Batch:
        """The batch with a column for each value. Where the rows have a declared one too, they must agree with it."""
        if not (self.declared or self.folders):
            return batch
        supplied = set(map(context.column_for, batch.columns))
        added, expected = {}, {}
        for name, value in {**self._usable_folders(context), **self.declared}.items():
            cells = Cells(pa.repeat(pa.scalar(_spelt(context, name, value)), len(batch.rows)), json_strings=True)
            column = context.column_for(name)
            if name not in batch.columns and (column is None or column not in supplied):
                added[name] = cells
            elif column and name in self.declared:
                expected[column] = cells
        return replace(batch, columns={**batch.columns, **added}, named_values=expected)

    def _usable_folders(self, context: ReadContext) -> dict[str, str]:
        declared = set(map(context.column_for, self.declared))
        return {
            name: value for name, value in self.folders.items() if context.column_for(name) not in (None, *declared)
        }


def could_fill(context: ReadContext, name: str, value: str) -> bool:
    shape = _SHAPES.get(context.type_for(name) or "")
    return bool(shape.fullmatch(value)) if shape else True


def _spelt(context: ReadContext, name: str, value: str) -> str:
    """A month stands for its first day, and names often have underscores where a date has hyphens."""
    if context.type_for(name) not in TIME_TYPES:
        return value
    if month := _MONTH.fullmatch(value):
        return f"{month[1]}-{month[2]}-01"
    return "-".join(day.groups()) if (day := _DAY.fullmatch(value)) else value
