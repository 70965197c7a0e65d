"""Replacing the stored rows of the periods that a file has, as `replace_by=` asks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from bookshop_ingest.cells.column_types import TIME_TYPES
from bookshop_ingest.common.errors import Doubt, Refusal
from bookshop_ingest.common.questions import Question
from bookshop_ingest.ledger import rejects
from bookshop_ingest.ledger.loads import ModeName
from bookshop_ingest.load.modes.append import append
from bookshop_ingest.load.modes.base import Changes, can_tell_what_is_missing, too_many_deletions
from bookshop_ingest.load.modes.merge import Merge
from bookshop_ingest.load.staged import StagedRows
from bookshop_ingest.postgres import comparing, writing
from bookshop_ingest.postgres.comparing import Period
from bookshop_ingest.postgres.merging import remove_missing, remove_rows
from bookshop_ingest.postgres.stage import any_flag, any_of
from bookshop_ingest.postgres.writing import WriteResult

# A file that shares less than this of a period's rows is more likely another sender's than a correction.
_ALMOST_NONE = 0.1


@dataclass(frozen=True, kw_only=True)
class JoinPeriods(Merge):
    """Adds rows to their periods, unless a newer delivery has replaced those. Returning rejects load this way."""

    def apply(self, staged: StagedRows) -> Changes:
        self.refuse_if_before_history(staged)
        moved = self._delete_moved_rows(staged)
        superseded = self.leave_newer_periods(staged)
        removal = self.delete_replaced(staged)
        staged.drop_placeholders()
        if staged.stage.key:
            changes = self.merge(staged)
        else:
            staged.remove_faults()
            changes = append(staged)
        changes = replace(
            changes, superseded=changes.superseded + superseded, gave_way=changes.gave_way or superseded > 0
        )
        return changes.with_removal(removal).with_removal(moved)

    def delete_replaced(self, staged: StagedRows) -> WriteResult | None:
        """Delete the stored rows that the staged ones replace. Rows that only join their periods replace none."""
        return None

    def leave_newer_periods(self, staged: StagedRows) -> int:
        """Drop the staged rows whose period a newer delivery has replaced, and return how many those are."""
        if not self.order.has_newer:
            return 0
        stage, untraced = staged.stage, self.order.without_periods
        conditions = [any_flag(self.order.period_flags)]
        if untraced and stage.stamp:
            conditions.append(comparing.is_period_written_by(stage, [each.load_id for each in untraced]))
        _, superseded = staged.drop(any_of(conditions))
        # The rows that a load has only confirmed do not name it.
        if any(each.unchanged or not stage.stamp for each in untraced) and comparing.replaced_periods(stage):
            problem = f"{staged.name} is older than a file whose periods are not known"
            staged.ask(
                Doubt(
                    Question.MAYBE_OLDER, f"{problem}, and may replace newer rows; truncate the table, or set it aside"
                )
            )
        self.note_loss(staged, superseded)
        return superseded

    def _delete_moved_rows(self, staged: StagedRows) -> WriteResult | None:
        """Delete the stored rows that a late file moves into a period which a newer file has replaced without them."""
        if not (staged.stage.key and self.order.traces) or self.order.untraced or self.only_children:
            return None
        is_moved = comparing.is_moved_out(staged.stage, self.order.period_flags, self.order.key_flags)
        return remove_rows(staged.stage, list(staged.children.values()), is_moved, staged.keep)


@dataclass(frozen=True, kw_only=True)
class ReplacePeriods(JoinPeriods):
    """Replaces the stored rows that have the same values in the columns of `replace_by`.

    :param has_replaced_before: it has loaded in this way before, and so is no other sender's file
    :param own_loads: the earlier loads of the same delivery, whose rows may have been read into other periods
    :param loads_of_its_name: those of what its name held before
    """

    name: ClassVar[ModeName] = ModeName.REPLACE_BY
    needs_rejected_keys: ClassVar[bool] = True
    has_replaced_before: bool = False
    own_loads: Sequence[int] = ()
    loads_of_its_name: Sequence[int] = ()

    def leave_newer_periods(self, staged: StagedRows) -> int:
        # Another sender's rows would be lost just the same by giving way.
        if self.order.has_newer and not (self.only_children or self.has_replaced_before):
            self._check_sender(staged, self._replaced_periods(staged))
        return super().leave_newer_periods(staged)

    def delete_replaced(self, staged: StagedRows) -> WriteResult | None:
        stage = staged.stage
        if self.only_children or (stage.key and not can_tell_what_is_missing(staged)):
            return None
        within = self._what_to_replace(staged)
        rejects.close_by_period(stage, self.older_loads_with_rejects(staged))
        if not within:
            return None
        if stage.key:
            return remove_missing(stage, list(staged.children.values()), staged.keep, within)
        return writing.delete(stage, stage.table, within, staged.keep)

    def _what_to_replace(self, staged: StagedRows) -> str | None:
        """Apply the guards, and return SQL for the stored rows to replace, or None if there are none."""
        stage = staged.stage
        if not stage.key and (column := comparing.empty_period_column(stage, self.own_loads)):
            raise Refusal(
                f"{stage.table.name} has rows with no {column}, which {staged.name} may repeat and cannot "
                "replace; fill in that column for them, or truncate the table, which loads every file again"
            )
        periods = self._replaced_periods(staged)
        self._check_sender(staged, periods)
        self._check_shrinking(staged, periods)
        in_its_periods = comparing.is_in_staged_period(stage)
        if not self.own_loads:
            return in_its_periods if periods else None
        if stage.key and self.order.has_newer:  # A newer file may have confirmed its earlier rows.
            return in_its_periods
        return any_of([in_its_periods, comparing.is_written_by(stage, self.own_loads)])

    def _replaced_periods(self, staged: StagedRows) -> list[Period]:
        # A date in a file's name says when it was sent, and not by whom.
        context, named = staged.checker.context, staged.checker.source.name_values
        sent_at = [context.column_for(name) for name in named if context.type_for(name) in TIME_TYPES]
        if periods := comparing.replaced_periods(staged.stage, self.own_loads, self.loads_of_its_name, sent_at):
            staged.checker.refuse_bad_source()  # That is a likelier cause than those of the guards.
        return periods

    def _check_sender(self, staged: StagedRows, periods: Sequence[Period]) -> None:
        """Refuse a file that shares almost none of the rows that it would replace."""
        stored, sent = sum(each.stored for each in periods), sum(each.staged for each in periods)
        corrects_its_name = any(each.of_its_name for each in periods) if staged.stage.stamp else self.loads_of_its_name
        is_alike = sum(each.shared for each in periods) >= _ALMOST_NONE * min(stored, sent)
        if not (self.has_replaced_before or corrects_its_name or is_alike):
            problem = (
                f"{staged.name} shares almost none of the {stored:,} rows that the table has for its "
                f"{', '.join(staged.stage.period)}, so they may be another store's or sender's"
            )
            remedy = "if so, add the column that tells them apart to replace_by="
            staged.ask(Doubt(Question.OTHER_ROWS, f"{problem}; {remedy}", extent=stored))

    def _check_shrinking(self, staged: StagedRows, periods: Sequence[Period]) -> None:
        """Refuse a file that would shrink a period by more than `max_deleted`."""
        allowed = staged.options.deletions_allowed
        if shrinking := [each for each in periods if each.stored - each.staged > allowed(each.stored)]:
            stored, sent = sum(each.stored for each in shrinking), sum(each.staged for each in shrinking)
            problem = (
                f"{staged.name} would replace {stored:,} rows for its {', '.join(staged.stage.period)} with {sent:,}"
            )
            staged.ask(too_many_deletions(problem, staged, stored - sent))
