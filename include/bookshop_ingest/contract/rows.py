"""From a source's batches to rows ready for COPY, and rejects."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bookshop_ingest.batches import ApiOrigin, Batch, Cells, Mask, Rows, mask, present, without
from bookshop_ingest.contract.mapping import Mapper, Plan, version_column
from bookshop_ingest.contract.rejects import Reject, Rejects
from bookshop_ingest.contract.table import Column
from bookshop_ingest.contract.values.columns import Converters
from bookshop_ingest.contract.values.conventions import Reread
from bookshop_ingest.contract.values.converted import Converted
from bookshop_ingest.contract.values.documents import as_object, without_escaped_nul
from bookshop_ingest.errors import Refusal

TIME_TYPES = ("timestamptz", "timestamp", "date")
# A load that is sure to be refused reads on this far, so that the sender can mend more than one row.
_REJECTS_WORTH_FINDING = 10_000


@dataclass(frozen=True)
class Accepted:
    """Checked rows. In a snapshot, a negative row number holds the key of a rejected row."""

    rows: Rows
    values: dict[str, pa.Array]


@dataclass
class RowChecker:
    """One pass over a source, and its tally."""

    plan: Plan
    mapper: Mapper
    checks: Converters
    rejects: Rejects
    read: int = 0
    has_unreadable_key: bool = False
    highest_version: datetime | None = None
    _constants: dict[str, pa.Scalar] = field(default_factory=dict)

    def accepted(self, batches: Iterable[Batch], *, to_the_end: bool) -> Iterator[Accepted]:
        options = self.checks.options
        may_stop = not to_the_end and not 0 < options.max_rejected < 1
        for batch in batches:
            accepted = self._check(batch)
            self.checks.refuse_doubts(at_end=False)
            if may_stop and self.rejects.count >= _REJECTS_WORTH_FINDING:
                self.rejects.refuse_excess(self.checks.source.name, self.read, options)
            if len(accepted.rows):
                yield accepted
        self.checks.refuse_doubts(at_end=True)

    def _check(self, batch: Batch) -> Accepted:
        rejects = [Reject(row.row, None, None, row.reason, row.cells) for row in batch.broken]
        self.read += len(rejects)
        self.has_unreadable_key |= bool(rejects)
        assigned, unknown = self.mapper.assign(batch.columns, self.checks.source.name)
        version = version_column(self.mapper.table, self.checks.options)
        if version and version.name in assigned and self.plan.key and not self.plan.version:
            raise Reread  # The first records had no version, which hid that the file has one.
        if not len(batch.rows):
            self.rejects.add(rejects)
            return Accepted(batch.rows, {})

        converted = {
            column.name: self._extra(column, batch, unknown)
            if column is self.mapper.extra
            else self._column(column, batch, assigned.get(column.name))
            for column in self.plan.columns
        }
        wanted = self._asked_for(converted, len(batch.rows))
        self.read += int(wanted.sum())
        good = wanted.copy()
        for name, result in converted.items():
            for bad, reason in result.problems:
                indices = np.flatnonzero(bad & good)
                good[indices] = False
                rejects += [
                    Reject(int(row), name, raw.get(assigned.get(name, "")), reason, raw)
                    for row, raw in zip(batch.rows[indices], batch.raw(indices), strict=True)
                ]
        self.rejects.add(rejects)

        values = {name: result.values for name, result in converted.items()}
        values |= {mark: pa.array(_absent(batch, assigned.get(name))) for name, mark in self.plan.self_filling.items()}
        rows = batch.rows
        if self.checks.options.snapshot and not good.all():
            keyed = np.logical_and.reduce([present(values[name]) for name in self.plan.key])
            self.has_unreadable_key |= not keyed.all()
            rows, good = np.where(good, rows, -rows), keyed
        if good.all():
            return Accepted(rows, values)
        keep = pa.array(good)
        return Accepted(rows[good], {name: array.filter(keep) for name, array in values.items()})

    def _column(self, column: Column, batch: Batch, name: str | None) -> Converted:
        cells = batch.columns[name] if name else Cells(pa.nulls(len(batch.rows), pa.string()))
        cells = self.checks.tidy(cells, column.name, column.type.name)
        converted = self.checks.check(column, cells, batch.rows)
        if not cells.text.null_count:
            return converted

        empty = ~present(cells.text)
        if column.name == self.plan.version:
            return converted.rejecting(empty, "is empty, but the table is versioned by it")
        if column.constant is not None or column.name in self.plan.self_filling:
            absent = _absent(batch, name)
            empty &= ~absent
            if column.constant is not None and absent.any():
                converted = replace(converted, values=pc.if_else(absent, self._constant(column), converted.values))
        return converted.rejecting(empty, "is empty, but the column is required") if column.not_null else converted

    def _constant(self, column: Column) -> pa.Scalar:
        if column.name not in self._constants:
            # Checks of its own: PostgreSQL's spelling must say nothing about the source's.
            options = replace(self.checks.options, decimal=".", date_order="ymd")
            fresh = Converters(self.checks.source, options, self.checks.context)
            converted = fresh.check(column, Cells(pa.array([column.constant])), np.zeros(1, np.int64))
            if converted.problems:
                raise Refusal(
                    f"The default of {column.name} {converted.problems[0][1]}; change it, or supply the field"
                )
            self._constants[column.name] = converted.values[0]
        return self._constants[column.name]

    def _extra(self, column: Column, batch: Batch, unknown: list[str]) -> Converted:
        fields = {name: self.checks.tidy(batch.columns[name], column.name) for name in unknown}
        objects = as_object(fields) if fields else pa.nulls(len(batch.rows), pa.string())
        objects = without_escaped_nul(objects, self.checks.context, column.name)
        nothing = column.constant or ("{}" if column.not_null else None)
        return Converted(objects.fill_null(nothing) if nothing else objects)

    def _asked_for(self, converted: dict[str, Converted], size: int) -> Mask:
        """Note the highest version, and pass over what an API sent from outside the range."""
        wanted = np.ones(size, bool)
        origin, version = self.checks.source.origin, self.plan.version
        if not isinstance(origin, ApiOrigin) or not version:
            return wanted
        kind = self.mapper.table.columns[version].type.name
        if kind not in TIME_TYPES:
            return wanted
        versions = converted[version].values
        zone = ZoneInfo(self.checks.options.timezone) if kind == "timestamp" else UTC
        moments = versions.cast(pa.timestamp("us"))
        for start, end in origin.outside:
            low, high = (moment.astimezone(zone).replace(tzinfo=None) for moment in (start, end))
            wanted &= ~(mask(pc.greater_equal(moments, low)) & mask(pc.less(moments, high)))
        highest = pc.max(without(moments, ~wanted)).as_py()
        if highest:
            highest = highest.replace(tzinfo=zone)
            self.highest_version = max(highest, self.highest_version or highest)
        return wanted


def _absent(batch: Batch, name: str | None) -> Mask:
    """The rows that lack a field, as opposed to holding null in it."""
    absent = batch.columns[name].absent if name else None
    return np.full(len(batch.rows), name is None) if absent is None else absent
