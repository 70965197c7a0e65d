"""Replacing the stored rows of the periods that a file has, as `replace_by=` asks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from bookshop_ingest.cells.column_types import TIME_TYPES
from bookshop_ingest.common.errors import Doubt, Refusal
from bookshop_ingest.common.hash_index import Hashes
from bookshop_ingest.common.questions import Question
from bookshop_ingest.ledger import rejects
from bookshop_ingest.ledger.loads import ModeName
from bookshop_ingest.load.modes.append import append
from bookshop_ingest.load.modes.base import (
    Changes,
    can_tell_what_is_missing,
    check_loss,
    is_too_great_a_loss,
    too_many_deletions,
)
from bookshop_ingest.load.modes.merge import Merge
from bookshop_ingest.load.relatives import Relatives
from bookshop_ingest.load.staged import StagedRows
from bookshop_ingest.postgres import comparing, periods, writing
from bookshop_ingest.postgres.merging import remove_missing, remove_rows
from bookshop_ingest.postgres.periods import Period
from bookshop_ingest.postgres.stage import any_flag, any_of
from bookshop_ingest.postgres.writing import WriteResult
from bookshop_ingest.tables.traced_keys import Traced


@dataclass(frozen=True, kw_only=True)
class JoinPeriods(Merge):
    """Adds rows to their periods, unless a newer delivery has replaced those. Returning rejects load this way."""

    def apply(self, staged: StagedRows) -> Changes:
        self.refuse_if_before_history(staged)
        moved = self.delete_moved_rows(staged)
        superseded = self.leave_newer_periods(staged)
        return self.write_rows(staged, superseded).with_removal(moved)

    def delete_moved_rows(self, staged: StagedRows) -> WriteResult | None:
        """Delete the stored rows that a late file moves into a period which a newer file has replaced without them."""
        if not (staged.stage.key and self.order.traces) or self.order.untraced or self.only_children:
            return None
        is_moved = periods.is_moved_out(staged.stage, self.order.period_flags, self.order.key_flags)
        return remove_rows(staged.stage, list(staged.children.values()), is_moved, staged.keep)

    def leave_newer_periods(self, staged: StagedRows) -> int:
        """Drop the staged rows whose period a newer delivery has replaced, and return how many those are."""
        if not self.order.has_newer:
            return 0
        stage, untraced = staged.stage, self.order.without_periods
        conditions = [any_flag(self.order.period_flags)]
        if untraced and stage.stamp:
            conditions.append(periods.is_written_by(stage, [each.load_id for each in untraced]))
        _, superseded = staged.drop(any_of(conditions))
        # The rows that a load has only confirmed do not name it.
        if any(each.unchanged or not stage.stamp for each in untraced) and periods.replaced(stage):
            problem = f"{staged.name} is older than a file whose periods are not known"
            staged.ask(
                Doubt(
                    Question.MAYBE_OLDER, f"{problem}, and may replace newer rows; truncate the table, or set it aside"
                )
            )
        self.note_loss(staged, superseded)
        return superseded

    def write_rows(self, staged: StagedRows, superseded: int) -> Changes:
        staged.drop_placeholders()
        if staged.stage.key:
            changes = self.merge(staged)
        else:
            staged.remove_faults()
            changes = append(staged)
        return replace(changes, superseded=changes.superseded + superseded, gave_way=changes.gave_way or superseded > 0)


@dataclass(frozen=True, kw_only=True)
class ReplacePeriods(JoinPeriods):
    """Replaces the stored rows that have the same values in the columns of `replace_by`.

    :param has_replaced_before: it has loaded in this way before, and so is no other sender's file
    :param own_loads: the earlier loads of the same delivery, whose rows may have been read into other periods
    """

    name: ClassVar[ModeName] = ModeName.REPLACE_BY
    needs_rejected_keys: ClassVar[bool] = True
    traced: Traced
    relatives: Relatives
    has_replaced_before: bool = False
    own_loads: Sequence[int] = ()

    def apply(self, staged: StagedRows) -> Changes:
        if self.only_children:
            return super().apply(staged)
        self.refuse_if_before_history(staged)
        if self.order.has_newer:  # Another sender's rows would be lost just the same by giving way.
            self._check_sender(staged, self._replaced(staged))
        gaps, abandoned = self._gaps(staged), self._abandoned(staged)
        moved = self.delete_moved_rows(staged)
        superseded = self._leave_newer_gaps(staged) + self.leave_newer_periods(staged)
        if staged.stage.key and not can_tell_what_is_missing(staged):
            return self.write_rows(staged, superseded).with_removal(moved)

        self._refuse_rows_with_no_period(staged)
        replaced = self._replaced(staged)
        self._check_sender(staged, replaced)
        gaps = self._gaps_to_empty(staged, [each for each in gaps if each not in abandoned])
        self._check_losses(staged, replaced, abandoned, gaps)
        removal = self._delete(staged, replaced, [*abandoned, *gaps])
        changes = self.write_rows(staged, superseded).with_removal(removal).with_removal(moved)
        return changes if staged.stage.key else replace(changes, rewritten=sum(each.shared for each in replaced))

    # Which stored periods it concerns.

    def _replaced(self, staged: StagedRows) -> list[Period]:
        """The file's own periods, as far as the table has rows for them."""
        # A date in a file's name says when it was sent, and not by whom.
        context, named = staged.checker.context, staged.checker.source.name_values
        sent_at = [context.column_for(name) for name in named if context.type_for(name) in TIME_TYPES]
        if found := periods.replaced(staged.stage, self.own_loads, self.relatives.of_its_name, sent_at):
            staged.checker.refuse_bad_source()  # That is a likelier cause than those of the questions.
        return found

    def _gaps(self, staged: StagedRows) -> list[Period]:
        """The stored days that the file lacks between its first and its last, unless a newer delivery has had them."""
        day = _column_of_its_range(staged)
        if not day or staged.checker.has_unreadable_key:
            return []
        if len(staged.tracer.period_hashes()) == 1 or not (gaps := periods.gaps(staged.stage, day)):
            return []
        is_newer = self.order.has_newer_period(self.traced.hashes_of([each.values for each in gaps]))
        return [each for each, was_had in zip(gaps, is_newer, strict=True) if not was_had]

    def _leave_newer_gaps(self, staged: StagedRows) -> int:
        """Drop a late file's days that a newer file lacks within its range, and return how many rows those have."""
        day = _column_of_its_range(staged)
        if not (day and self.order.period_flags):
            return 0
        candidates = periods.between_stored(staged.stage, day, self.order.period_flags)
        ends = [self.traced.hashes_of([each.before, each.after]) for each in candidates]
        if not any(self.order.has_newer_period(pair).all() for pair in ends):
            return 0
        newer = self.traced.by_load([each for each in self.order.ranks if self.order.is_newer(each)]).values()
        gaps = [
            each.period
            for each, pair in zip(candidates, ends, strict=True)
            if any(np.isin(pair, trace).all() for trace in newer)
        ]
        if gaps and staged.options.whole_range is None:
            problem = f"{staged.name} has {len(gaps):,} days that a newer file lacks between its first and its last"
            rows = sum(each.staged for each in gaps)
            staged.ask(Doubt(Question.GAP, problem, f"The first is {', '.join(gaps[0].values)}", extent=rows))
        return staged.drop(periods.is_among(staged.stage, gaps, "s"))[1] if gaps and staged.options.whole_range else 0

    def _abandoned(self, staged: StagedRows) -> list[Period]:
        """The stored periods that a dated file had when it first came, and that it no longer has."""
        if not self.relatives.corrects_a_dated_file or staged.checker.has_unreadable_key:
            return []
        had_before = self.traced.of_all(self.relatives.of_its_name)
        still_its_own = np.setdiff1d(had_before, self.traced.of_all(self.relatives.since_its_first_version()))
        return self._among(periods.not_staged(staged.stage), still_its_own) if len(still_its_own) else []

    def _among(self, some: Sequence[Period], hashes: Hashes) -> list[Period]:
        is_among = np.isin(self.traced.hashes_of([each.values for each in some]), hashes)
        return [each for each, is_one in zip(some, is_among, strict=True) if is_one]

    # What it must be asked first.

    def _refuse_rows_with_no_period(self, staged: StagedRows) -> None:
        if not staged.stage.key and (column := periods.empty_column(staged.stage, self.own_loads)):
            raise Refusal(
                f"{staged.table.name} has rows with no {column}, which {staged.name} may repeat and cannot "
                "replace; fill in that column for them, or truncate the table, which loads every file again"
            )

    def _check_sender(self, staged: StagedRows, replaced: Sequence[Period]) -> None:
        """Refuse a file that would replace another name's rows without sharing most of them."""
        if self.has_replaced_before or staged.options.one_sender:
            return
        others = [each for each in replaced if not each.of_its_name]
        if all(_shares_most([each]) for each in others):
            return
        own_loads = [*self.relatives.of_its_name, *self.relatives.of_its_series(with_later_dates=self.order.has_newer)]
        its_own = set(self._among(others, self.traced.of_all(own_loads)))
        others = [each for each in others if each not in its_own]
        if not _shares_most(others):
            stored, shared = sum(each.stored for each in others), sum(each.shared for each in others)
            problem = (
                f"{staged.name} shares only {shared:,} of the {stored:,} rows that the table has for its "
                f"{', '.join(staged.stage.period)}, so they may be another store's or sender's"
            )
            staged.ask(Doubt(Question.OTHER_ROWS, problem, extent=stored))

    def _gaps_to_empty(self, staged: StagedRows, gaps: list[Period]) -> list[Period]:
        if gaps and staged.options.whole_range is None:
            rows = sum(each.stored for each in gaps)
            problem = (
                f"{staged.name} lacks {len(gaps):,} days between its first and its last, "
                f"which have {rows:,} stored rows"
            )
            staged.ask(Doubt(Question.GAP, problem, f"The first is {', '.join(gaps[0].values)}", extent=rows))
        return gaps if staged.options.whole_range else []

    def _check_losses(
        self, staged: StagedRows, replaced: Sequence[Period], abandoned: Sequence[Period], gaps: Sequence[Period]
    ) -> None:
        """Refuse a file that would lose more than `max_deleted` of a period's rows, or of all that it concerns."""
        by, everything = ", ".join(staged.stage.period), [*replaced, *abandoned, *gaps]
        stored = sum(each.stored for each in everything)
        if self.relatives.corrects_a_dated_file:
            problem = f"{staged.name} would replace {stored:,} rows with {staged.count:,}"
            check_loss(staged, problem, stored - staged.count, stored)
            return
        if shrinking := [
            each for each in replaced if is_too_great_a_loss(staged, each.stored - each.staged, each.stored)
        ]:
            before, after = sum(each.stored for each in shrinking), sum(each.staged for each in shrinking)
            problem = f"{staged.name} would replace {before:,} rows for its {by} with {after:,}"
            staged.ask(too_many_deletions(problem, staged, before - after))
        emptied = sum(each.stored for each in gaps)
        check_loss(
            staged,
            f"{staged.name} would empty days that have {emptied:,} of its range's {stored:,} rows",
            emptied,
            stored,
        )

    def _delete(self, staged: StagedRows, replaced: Sequence[Period], emptied: Sequence[Period]) -> WriteResult | None:
        """Delete the stored rows that the file takes the place of."""
        stage, conditions = staged.stage, []
        rejects.close_by_period(stage, self.older_loads_with_rejects(staged))
        if replaced or self.own_loads:
            conditions.append(periods.is_staged(stage))
        # With a key, a newer file may have confirmed the rows of its own earlier loads.
        if self.own_loads and not (stage.key and self.order.has_newer):
            conditions.append(comparing.is_written_by(stage, self.own_loads))
        if emptied:
            conditions.append(periods.is_among(stage, emptied))
            # A late file must not fill them again.
            self.traced.add(stage.load_id or 0, self.traced.hashes_of([each.values for each in emptied]))
        if not conditions:
            return None
        if stage.key:
            return remove_missing(stage, list(staged.children.values()), staged.keep, any_of(conditions))
        return writing.delete(stage, stage.table, any_of(conditions), staged.keep)


def _column_of_its_range(staged: StagedRows) -> str | None:
    """The period's one column of days, unless the feed declares that a file's range means nothing."""
    days = [name for name in staged.stage.period if staged.table.columns[name].type.name in TIME_TYPES]
    return days[0] if len(days) == 1 and staged.options.whole_range is not False else None


def _shares_most(replaced: Sequence[Period]) -> bool:
    return not replaced or 2 * sum(each.shared for each in replaced) > sum(each.stored for each in replaced)
