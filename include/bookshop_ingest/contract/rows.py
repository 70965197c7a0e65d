"""From a source's batches to rows ready for COPY, and rejects."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bookshop_ingest.cells.batches import Batch, Cells, FormatRules, Mask, Rows, mask, present
from bookshop_ingest.cells.column_types import NUMBER_TYPES, TEXT_TYPES
from bookshop_ingest.cells.line_hashes import line_hashes
from bookshop_ingest.common.errors import Refusal, shown
from bookshop_ingest.common.hash_index import NOT_FOUND, Hashes
from bookshop_ingest.contract.erased import Erased, Fates
from bookshop_ingest.contract.known_lines import KnownLines, KnownRows
from bookshop_ingest.contract.mapping import GONE, ColumnPlan, Mapper, version_column
from bookshop_ingest.contract.rejects import Reject, Rejects
from bookshop_ingest.contract.table import Column
from bookshop_ingest.contract.values.columns import Converters
from bookshop_ingest.contract.values.conventions import Reread
from bookshop_ingest.contract.values.converted import Converted
from bookshop_ingest.contract.values.documents import as_object, without_escaped_nul
from bookshop_ingest.contract.versions import VersionWatch

# A load that is sure to be refused reads on this far, so that the sender can mend more than one row.
_REJECTS_WORTH_FINDING = 10_000
_MARKER_OF_NO_VALUE = re.compile(r"\\N|\(?null\)?|none|nil|nan|nat|#?n[/.]?a\.?|[-?.]+", re.IGNORECASE)
_FOOTER_HINT = "; if the line is not data, list it in ignore_rows="


@dataclass(frozen=True)
class CheckedRows:
    """Checked rows. A negative row number holds only the key or the period of a rejected row.

    :param line_hashes: None unless the pass was given known lines
    :param known: the batch's other good rows, which are among those lines
    :param before_erasures: the batch's good rows as their sender had them, if any was blanked or left out
    """

    rows: Rows
    values: dict[str, pa.Array]
    line_hashes: Hashes | None = None
    known: KnownRows | None = None
    before_erasures: CheckedRows | None = None

    def filter(self, keep: Mask) -> CheckedRows:
        if keep.all():
            return self
        chosen = pa.array(keep)
        return CheckedRows(self.rows[keep], {name: array.filter(chosen) for name, array in self.values.items()})


class ListChecker(Protocol):
    """Checks one list in each record, as `ChildRows` does."""

    path: str

    def check(
        self, parents: Batch, keys: Mapping[str, Cells], live: Mask, erased: Erased | None, blanked: Mask
    ) -> tuple[Mask, dict[int, tuple[str, str]]]: ...

    def finish(self) -> None: ...


class RowChecker:
    """One pass over a source, which sorts its rows into those accepted and those rejected.

    :param rules: those of the source's first batch
    :param keeps_rejected_keys: pass on the keys or periods of rejected rows too, which show what the source covers
    """

    def __init__(
        self,
        plan: ColumnPlan,
        rules: FormatRules,
        mapper: Mapper,
        converters: Converters,
        rejects: Rejects,
        *,
        keeps_rejected_keys: bool,
        lists: Sequence[ListChecker] = (),
    ) -> None:
        self.plan, self.rules, self.mapper, self.rejects = plan, rules, mapper, rejects
        self.source, self.options, self.context = converters.source, converters.options, converters.context
        self.read = 0
        self.has_unreadable_key = False
        # The columns that every row so far has had.
        self.steady: set[str] | None = None
        self.versions = VersionWatch(mapper.table, plan, self.options.timezone, self.source)
        self.converters, self._lists = converters, lists
        self._keeps_rejected_keys = keeps_rejected_keys
        self._part: int | None = None
        self._constants: dict[str, pa.Scalar] = {}

    def accepted(
        self, batches: Iterable[Batch], *, to_the_end: bool, known: KnownLines | None = None
    ) -> Iterator[CheckedRows]:
        """Check each batch in turn, and yield its good rows.

        Unless `to_the_end` is set, a load with many rejects is refused as soon as it can no longer succeed.

        :param known: the lines that need no checks, if the load uses a cache
        """
        for batch in batches:
            if known:
                accepted = self._check_unless_known(batch, known)
            else:
                accepted = self.check(self.source.prepare(batch, self.context))
            self.converters.refuse_ambiguous_columns(at_end=False)
            if not to_the_end and self.rejects.count >= _REJECTS_WORTH_FINDING:
                self._stop_if_doomed()
            if len(accepted.rows) or accepted.known or accepted.before_erasures:
                yield accepted
        if empty_period := self.period_in_name():
            yield empty_period
        self.converters.refuse_ambiguous_columns(at_end=True)
        for each in self._lists:
            each.finish()

    def _stop_if_doomed(self) -> None:
        if self.rejects.count <= self.options.rejects_allowed(self.read):
            return
        # A share depends on all the rows. Counting them is far quicker than gathering their rejects.
        is_share = 0 < self.options.max_rejected < 1
        if not is_share or self.rejects.count > self.options.rejects_allowed(self._all_rows):
            self.context.note(f"Reading stopped after {self.read:,} rows, as the load could no longer succeed")
            self.rejects.refuse_excess(self.source, self.read, self.options, has_stopped=True)

    @cached_property
    def _all_rows(self) -> int:
        return sum(batch.size for batch in self.source.read(replace(self.context, notes=[])))

    def refuse_bad_source(self) -> None:
        """Make the checks that are possible only once every row has been read."""
        if not (self.rules.is_whole_state or self.rules.has_fixed_fields):
            self.mapper.refuse_lookalikes(self.source.name)
        self.rejects.refuse_excess(self.source, self.read, self.options)

    def check(self, batch: Batch, with_blanked_parents: Mask | None = None) -> CheckedRows:
        """Convert one batch, add its bad rows to the rejects, and return the others."""
        rejects = [
            Reject(
                row.row,
                None,
                None,
                row.reason,
                row.cells,
                _FOOTER_HINT if row.has_one_cell and batch.rules.has_header else "",
            )
            for row in batch.broken
        ]
        self.read += len(rejects)
        self.has_unreadable_key |= bool(rejects)
        self.converters.rules = batch.rules
        assigned, unknown = self.mapper.assign(batch.columns, self.source.part_name(batch.part))
        self._follow_plan(batch, assigned)
        if not len(batch.rows):
            self.rejects.add(rejects)
            return CheckedRows(batch.rows, {})

        converted = {
            column.name: self._extra(column, batch, unknown)
            if column is self.mapper.extra
            else self._column(column, batch, assigned.get(column.name))
            for column in self.plan.columns
        }
        wanted = self.versions.asked_for(converted, len(batch.rows))
        self.versions.reject_future(converted)
        self.read += int(wanted.sum())
        live = np.ones(len(batch.rows), bool) if batch.deleted is None else ~batch.deleted
        as_sent = dict(converted)
        fates = self._apply_erasures(batch, converted, wanted, with_blanked_parents)
        good = self._reject(batch, converted, assigned, wanted & ~fates.gone, live, rejects)
        flags = self._check_lists(batch, converted, assigned, good, live, fates.blanked)
        if live.any():
            self._note_steady_columns(batch, assigned, live)

        values = {name: result.values for name, result in converted.items()}
        self.versions.observe(values, wanted)
        values |= flags
        values |= {mark: pa.array(batch.absent(assigned.get(name))) for name, mark in self.plan.lacking_flags.items()}
        if self.plan.has_deletions:
            values[GONE] = pa.array(~live)
        rows, before_erasures = batch.rows, _before_erasures(batch.rows, as_sent, wanted, fates)
        if self._keeps_rejected_keys and not good.all():
            keyed = np.logical_and.reduce([present(values[name]) for name in self.plan.key or self.plan.period])
            self.has_unreadable_key |= not keyed.all()
            rows, good = np.where(good, rows, -rows), keyed
        return replace(CheckedRows(rows, values).filter(good), before_erasures=before_erasures)

    def _check_unless_known(self, batch: Batch, known: KnownLines) -> CheckedRows:
        """Check a batch, and set apart the rows that are among the known lines."""
        hashes = line_hashes(batch)
        positions = known.index.positions_of(hashes)
        is_known = positions != NOT_FOUND
        # A known line is checked all the same for as long as it may show how dates are written, or give rise to a note.
        is_good = is_known & self.converters.lessons.include(known.lessons)
        accepted = self.check(self.source.prepare(batch.filter(~is_good), self.context))
        assigned, _ = self.mapper.assign(batch.columns, self.source.part_name(batch.part))
        if is_good.any():
            self._pass_unchecked(batch, is_good, assigned)

        # Those known lines that were checked and have passed need not be sent either.
        indices = batch.rows.searchsorted(np.abs(accepted.rows))
        is_good[indices] = accepted.rows > 0
        is_known &= is_good
        is_new = ~is_known[indices]
        accepted = replace(accepted.filter(is_new), line_hashes=hashes[indices[is_new]])
        if not len(chosen := np.flatnonzero(is_known)):
            return accepted
        key_hashes = known.key_hashes[positions[chosen]]
        return replace(accepted, known=KnownRows(batch, chosen, hashes[chosen], key_hashes, assigned, self))

    def _pass_unchecked(self, batch: Batch, chosen: Mask, assigned: dict[str, str]) -> None:
        """Count some rows that are known to be good, and note their fields and their versions."""
        self.read += int(chosen.sum())
        self._note_steady_columns(batch, assigned, chosen)
        if names := self.versions.columns:
            rows, columns = batch.filter(chosen), self.mapper.table.columns
            values = {name: self.values(columns[name], rows, assigned.get(name)) for name in names}
            self.versions.observe(values, np.ones(len(rows.rows), bool))

    def _note_steady_columns(self, batch: Batch, assigned: dict[str, str], live: Mask) -> None:
        always = {column for column, name in assigned.items() if not (batch.absent(name) & live).any()}
        self.steady = always if self.steady is None else self.steady & always

    def values(self, column: Column, batch: Batch, name: str | None) -> pa.Array:
        """One column's values, in rows that are known to be good."""
        return self._column(column, batch, name).values

    def filled(self, column: Column, batch: Batch, name: str | None) -> Mask:
        """Which rows have a value in one column, if they are good."""
        has_text = present(self._cells(column, batch, name).text)
        return has_text if column.constant is None else has_text | batch.absent(name)

    def _apply_erasures(
        self, batch: Batch, converted: dict[str, Converted], wanted: Mask, with_blanked_parents: Mask | None
    ) -> Fates:
        """Blank what is about an erased person in `converted`, and count the rows that are to be left out."""
        erased, table, nobody = self.rejects.leaves_out, self.mapper.table, np.zeros(len(wanted), bool)
        if not erased:
            return Fates(nobody, nobody)
        values = {name: result.values for name, result in converted.items()}
        fates = erased.fates(table, values, nobody if with_blanked_parents is None else with_blanked_parents)
        self.rejects.erased += int((fates.gone & wanted).sum())
        if fates.blanked.any():
            self.rejects.blanked_rows.update(batch.rows[fates.blanked].tolist())
            for name, blanked in erased.blank(table, values, fates.blanked).items():
                converted[name] = replace(converted[name], values=blanked)
        return fates

    def period_in_name(self) -> CheckedRows | None:
        """For a file with no rows, a row numbered 0 that holds only the period which its name gives, if any."""
        named = {self.mapper.column_for(name): value for name, value in self.source.name_values.items()}
        if self.read or not self.plan.period or not named.keys() >= set(self.plan.period):
            return None
        rows, values = np.zeros(1, np.int64), {flag: pa.array([False]) for flag in self.plan.flags}
        for column in self.plan.columns:
            text = named[column.name] if column.name in self.plan.period else None
            values[column.name] = self.converters.convert(column, Cells(pa.array([text], pa.string())), rows).values
        return CheckedRows(rows, values)

    def _check_lists(
        self,
        batch: Batch,
        converted: dict[str, Converted],
        assigned: dict[str, str],
        good: Mask,
        live: Mask,
        blanked: Mask,
    ) -> dict[str, pa.Array]:
        """Take the parents of bad children out of `good`, and return the flags of the rows that have each list."""
        flags = {}
        for each in self._lists:
            keys = {name: self._key_cells(batch, name, assigned.get(name)) for name in self.plan.key}
            has_list, faults = each.check(batch, keys, good & live, self.rejects.leaves_out, blanked)
            flags[self.plan.list_flags[each.path]] = pa.array(has_list)
            rows = sorted(faults)
            indices = batch.rows.searchsorted(rows)
            good[indices] = False
            raws = batch.raw(indices) if rows else []
            self.rejects.add(
                [
                    Reject(
                        row,
                        each.path,
                        raw.get(each.path),
                        faults[row][0],
                        raw,
                        faults[row][1],
                        self._identity(converted, index),
                    )
                    for row, index, raw in zip(rows, indices.tolist(), raws, strict=True)
                ]
            )
        return flags

    def _identity(self, converted: dict[str, Converted], index: int) -> list[str | None] | None:
        values = [converted[name].values[index].as_py() if name else None for name in self.plan.identity]
        return [None if value is None else str(value) for value in values] or None

    def _key_cells(self, batch: Batch, column: str, name: str | None) -> Cells:
        cells = batch.columns[name] if name else Cells(pa.nulls(len(batch.rows), pa.string()))
        named = batch.named_values.get(column)
        otherwise = named.text if named else pa.scalar(self.mapper.table.columns[column].constant, pa.string())
        return Cells(pc.coalesce(cells.text, otherwise), cells.literal, json_strings=cells.json_strings)

    def _follow_plan(self, batch: Batch, assigned: dict[str, str]) -> None:
        """Start again if a new part has other columns, or a version turns up that the first records lacked."""
        version = version_column(self.mapper.table, self.options)
        if version and version.name in assigned and self.plan.key and not self.plan.version:
            raise Reread
        has_new_deletions = batch.deleted is not None and not self.plan.has_deletions
        if (batch.part != self._part or has_new_deletions) and self.mapper.plan(batch, self.source) != self.plan:
            raise Reread
        self._part = batch.part
        summed = [name for name in batch.repeated_numbers if self.mapper.type_for(name) in NUMBER_TYPES]
        if summed and not self.plan.key:
            raise Refusal(
                f"{self.source.part_name(batch.part)} has a number that is merged over several rows, in "
                f"{self.mapper.column_for(summed[0])}, which a table with no key would sum once for each; "
                "have the cells unmerged, or drop the column with columns="
            )

    def _reject(
        self,
        batch: Batch,
        converted: dict[str, Converted],
        assigned: dict[str, str],
        wanted: Mask,
        live: Mask,
        rejects: list[Reject],
    ) -> Mask:
        """Add one reject for each bad row, with all its reasons, and return which rows are good."""
        reasons: dict[int, dict[str, str]] = defaultdict(dict)
        for name, result in converted.items():
            for bad, reason in result.problems:
                # A deletion needs only its key and, if it states one, its version.
                counts = name in self.plan.key or name == self.plan.version
                for index in np.flatnonzero(bad & wanted & (live | counts)).tolist():
                    reasons[index].setdefault(name, reason)
        indices = sorted(reasons)
        for index, raw in zip(indices, batch.raw(indices) if indices else (), strict=True):
            (name, reason), *others = reasons[index].items()
            detail = "".join(f"; {other} {why}" for other, why in others)
            if _MARKER_OF_NO_VALUE.fullmatch((raw.get(assigned.get(name, "")) or "").strip()):
                detail += "; if that stands for no value, list it in null_values="
            if (
                batch.rules.has_header
                and len(raw) > 1
                and sum(bool(cell and cell.strip()) for cell in raw.values()) == 1
            ):
                detail += _FOOTER_HINT
            rejects.append(
                Reject(
                    int(batch.rows[index]),
                    name,
                    raw.get(assigned.get(name, "")),
                    reason,
                    raw,
                    detail,
                    self._identity(converted, index),
                )
            )
        self.rejects.add(rejects)
        good = wanted.copy()
        good[indices] = False
        return good

    def _cells(self, column: Column, batch: Batch, name: str | None) -> Cells:
        """A column's cells, tidied, and with what the part's name says in place of the empty ones."""
        cells = batch.columns[name] if name else Cells(pa.nulls(len(batch.rows), pa.string()))
        cells = self.converters.tidy(cells, column.name, column.type.name)
        named = batch.named_values.get(column.name)
        return replace(cells, text=pc.coalesce(cells.text, named.text)) if named else cells

    def _column(self, column: Column, batch: Batch, name: str | None) -> Converted:
        cells = self._cells(column, batch, name)
        converted = self.converters.convert(column, cells, batch.rows)
        if named := batch.named_values.get(column.name):
            self._refuse_other_values(column, batch, converted, named)
        if not batch.rules.trims_text and list(self.plan.key) == [column.name] and column.type.name in TEXT_TYPES:
            converted = converted.rejecting(mask(pc.equal(cells.text, "")), "is empty, but the column is required")
        if not cells.text.null_count:
            return converted

        empty = ~present(cells.text)
        if column.name == self.plan.version and not batch.rules.version_may_be_empty:
            needs_version = empty if batch.deleted is None else empty & ~batch.deleted
            return converted.rejecting(needs_version, "is empty, but the table is versioned by it")
        if column.name in self.plan.period:
            return converted.rejecting(empty, "is empty, but replace_by= needs it")
        if column.constant is not None or column.name in self.plan.lacking_flags:
            absent = batch.absent(name)
            empty &= ~absent
            if column.constant is not None and absent.any():
                converted = replace(converted, values=pc.if_else(absent, self._constant(column), converted.values))
        return converted.rejecting(empty, "is empty, but the column is required") if column.not_null else converted

    def _refuse_other_values(self, column: Column, batch: Batch, converted: Converted, named: Cells) -> None:
        """Refuse a file in which a row disagrees with the value that the file's name gives for this column."""
        expected = Converters(self.source, self.options, self.context).convert(column, named, batch.rows).values
        differs = present(converted.values) & ~mask(pc.equal(converted.values, expected))
        if differs.any():
            index = int(differs.argmax())
            raise Refusal(
                f"{self.source.name}, {self.source.row_name(batch.rows[index])} has another {column.name} than the "
                f"name gives; correct one of them, or put * for {{{column.name}}} in the pattern",
                f"The row has {shown(converted.values[index].as_py())}, and the name {shown(named.text[0].as_py())}",
            )

    def _constant(self, column: Column) -> pa.Scalar:
        if column.name not in self._constants:
            # It gets a converter of its own, since PostgreSQL's spelling must say nothing about the source's.
            options = replace(self.options, decimal=".", date_order="ymd", implied_decimals=None)
            fresh = Converters(self.source, options, self.context)
            converted = fresh.convert(column, Cells(pa.array([column.constant])), np.zeros(1, np.int64))
            if converted.problems:
                reason = converted.problems[0][1]
                raise Refusal(f"The default of {column.name} {reason}; change it, or supply the field")
            self._constants[column.name] = converted.values[0]
        return self._constants[column.name]

    def _extra(self, column: Column, batch: Batch, unknown: list[str]) -> Converted:
        """Gather the fields that fit no column into one JSON object for each row."""
        fields = {name: self.converters.tidy(batch.columns[name], column.name) for name in unknown}
        objects = as_object(fields) if fields else pa.nulls(len(batch.rows), pa.string())
        objects = without_escaped_nul(objects, self.context, column.name)
        nothing = column.constant or ("{}" if column.not_null else None)
        return Converted(objects.fill_null(nothing) if nothing else objects)


def _before_erasures(rows: Rows, as_sent: Mapping[str, Converted], wanted: Mask, fates: Fates) -> CheckedRows | None:
    """The rows that would have been good had nobody been erased, or None if none is an erased person's."""
    if not (fates.gone | fates.blanked).any():
        return None
    good = np.logical_and.reduce([wanted, *(~bad for result in as_sent.values() for bad, _ in result.problems)])
    return CheckedRows(rows, {name: result.values for name, result in as_sent.items()}).filter(good)
