"""The modes that delete what a delivery lacks: within its periods, in the whole table, or after an API's full read."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import ClassVar

from bookshop_ingest.cells.batches import Batch
from bookshop_ingest.cells.column_types import TIME_TYPES
from bookshop_ingest.common.errors import Doubt, Guard, Refusal
from bookshop_ingest.ledger import rejects
from bookshop_ingest.ledger.loads import ModeName
from bookshop_ingest.load.modes import Changes, Merge, NoLoad, append, too_many_deletions
from bookshop_ingest.load.writer import Writer
from bookshop_ingest.postgres import comparing, writing
from bookshop_ingest.postgres.comparing import Period
from bookshop_ingest.postgres.faults import checks_of, failing_rows
from bookshop_ingest.postgres.identifiers import quote
from bookshop_ingest.postgres.merging import Precedence, remove_rows
from bookshop_ingest.postgres.scans import Checksum
from bookshop_ingest.postgres.stage import ROW, Stage, equal_in
from bookshop_ingest.postgres.writing import WriteResult

# A file that shares less than this of a period's rows is more likely another sender's than a correction.
_ALMOST_NONE = 0.1


def _can_tell_what_is_missing(writer: Writer) -> bool:
    if writer.checker.has_unreadable_key:
        writer.context.note("Nothing was deleted, as a rejected row has no readable key")
    return not writer.checker.has_unreadable_key


def _delete_missing(writer: Writer, stage: Stage, within: str = "true") -> WriteResult:
    return remove_rows(
        stage, list(writer.children.values()), f"{comparing.is_missing(stage)} and {within}", writer.keep
    )


@dataclass(frozen=True, kw_only=True)
class JoinPeriods(Merge):
    """Adds rows to their periods, unless a newer delivery has replaced those. Returning rejects load this way."""

    def write(self, writer: Writer, batches: Iterable[Batch]) -> Changes | NoLoad:
        stage = self.staged(writer, batches)
        moved = self._delete_moved_rows(writer, stage)
        superseded = self.leave_newer_periods(writer, stage)
        removal = self.delete_replaced(writer, stage)
        writer.drop_placeholders(stage)
        if stage.key:
            changes, _ = self.merge(writer, stage)
        else:
            writer.remove_faults(stage)
            changes = append(stage)
            changes = replace(changes, unchanged=(writer.staged - changes.inserted) * bool(self.only_among))
        return replace(changes, superseded=changes.superseded + superseded).with_removal(removal).with_removal(moved)

    def _delete_moved_rows(self, writer: Writer, stage: Stage) -> WriteResult | None:
        """Delete the stored rows that a late file moves into a period which a newer file has replaced without them."""
        if not (stage.key and self.order.traces) or self.order.untraced or self.is_mending:
            return None
        is_no_older = f"s.{quote(stage.version)} >= t.{quote(stage.version)}" if stage.version else "true"
        is_good = f"{ROW} not in (select {ROW} from ({failing_rows(stage)}) as bad)" if checks_of(stage) else "true"
        is_moved = f"""exists (
            select from {stage.name} s
            where {stage.same_key} and {ROW} > 0 and not ({equal_in(stage.period, "t", "s")}) and {is_no_older}
              and {self.order.in_newer_period()} and not {self.order.has_newer_key()} and {is_good}
        )"""
        return remove_rows(stage, list(writer.children.values()), is_moved, writer.keep)

    def delete_replaced(self, writer: Writer, stage: Stage) -> WriteResult | None:
        """Delete the stored rows that the staged ones replace. Rows that only join their periods replace none."""
        return None

    def leave_newer_periods(self, writer: Writer, stage: Stage) -> int:
        """Drop the staged rows whose period a newer delivery has replaced, and return how many those are."""
        if not self.order.has_newer:
            return 0
        condition, unknown = self.order.in_newer_period(), self.order.without_periods
        if unknown and stage.stamp:
            condition += f" or {comparing.is_period_written_by(stage, [each.load_id for each in unknown])}"
        [(removed, superseded)] = stage.run(f"""
            with removed as (delete from {stage.name} s where {condition} returning {ROW})
            select count(*), count(*) filter (where {ROW} > 0) from removed
        """).rows
        # The rows that a load has only confirmed do not name it.
        if any(each.unchanged or not stage.stamp for each in unknown) and comparing.replaced_periods(stage):
            problem = f"{writer.source.name} is older than a file whose periods are not known"
            writer.guards.raise_unless_lifted(
                Doubt(Guard.MAYBE_OLDER, f"{problem}, and may replace newer rows; truncate the table, or set it aside")
            )
        writer.staged -= removed
        self.note_loss(writer, superseded)
        return int(superseded)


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

    def leave_newer_periods(self, writer: Writer, stage: Stage) -> int:
        # Another sender's rows would be lost just the same by giving way.
        if self.order.has_newer and not (self.is_mending or self.has_replaced_before):
            self._check_sender(writer, stage, self._replaced_periods(writer, stage))
        return super().leave_newer_periods(writer, stage)

    def delete_replaced(self, writer: Writer, stage: Stage) -> WriteResult | None:
        if self.only_children or (stage.key and not _can_tell_what_is_missing(writer)):
            return None
        within = self._what_to_mend(writer, stage) if self.only_among else self._what_to_replace(writer, stage)
        rejects.close_by_period(stage, self.older_loads_with_rejects(writer))
        if within and stage.key:
            return _delete_missing(writer, stage, within)
        return writing.delete(stage, stage.table, within, writer.keep) if within else None

    def _what_to_mend(self, writer: Writer, stage: Stage) -> str:
        """SQL for the stored rows to replace when the file loads again only because of an undo."""
        within = comparing.is_in_staged_period(stage)
        if stage.key:
            had_given_way = comparing.is_in_staged_period(stage, self.had_given_way(stage))
            return f"{within} and ({self.is_to_be_mended(stage.key, 't')} or {had_given_way})"
        if writer.checker.read:
            writer.drop_placeholders(stage)
        stage.remove(f"not ({self.is_to_be_mended(stage.period, 's')} or {self.had_given_way(stage)})")
        return within

    def _what_to_replace(self, writer: Writer, stage: Stage) -> str | None:
        """Apply the guards, and return SQL for the stored rows to replace, or None if there are none."""
        is_own = comparing.is_written_by(stage, self.own_loads)
        if not stage.key and (column := comparing.empty_period_column(stage, f"not {is_own}")):
            raise Refusal(
                f"{stage.table.name} has rows with no {column}, which {writer.source.name} may repeat and cannot "
                "replace; fill in that column for them, or truncate the table, which loads every file again"
            )
        periods = self._replaced_periods(writer, stage)
        self._check_sender(writer, stage, periods)
        self._check_shrinking(writer, stage, periods)
        within = comparing.is_in_staged_period(stage)
        if not self.own_loads:
            return within if periods else None
        # With a key, a newer file may have confirmed its earlier rows.
        return within if stage.key and self.order.has_newer else f"({within} or {is_own})"

    def _replaced_periods(self, writer: Writer, stage: Stage) -> list[Period]:
        # A date in a file's name says when it was sent, and not by whom.
        context, named = writer.context, writer.source.name_values
        sent_at = [context.column_for(name) for name in named if context.type_for(name) in TIME_TYPES]
        if periods := comparing.replaced_periods(stage, self.own_loads, self.loads_of_its_name, sent_at):
            writer.checker.refuse_bad_source()  # That is a likelier cause than those of the guards.
        return periods

    def _check_sender(self, writer: Writer, stage: Stage, periods: Sequence[Period]) -> None:
        """Refuse a file that shares almost none of the rows that it would replace."""
        stored, staged = sum(each.stored for each in periods), sum(each.staged for each in periods)
        corrects_its_name = any(each.of_its_name for each in periods) if stage.stamp else self.loads_of_its_name
        is_alike = sum(each.shared for each in periods) >= _ALMOST_NONE * min(stored, staged)
        if not (self.has_replaced_before or corrects_its_name or is_alike):
            doubt = Doubt(
                Guard.OTHER_ROWS,
                f"{writer.source.name} shares almost none of the {stored:,} rows that the table has for its "
                f"{', '.join(stage.period)}, so they may be another store's or sender's; if so, add the column that "
                "tells them apart to replace_by=",
                extent=stored,
            )
            writer.guards.raise_unless_lifted(doubt)

    def _check_shrinking(self, writer: Writer, stage: Stage, periods: Sequence[Period]) -> None:
        """Refuse a file that would shrink a period by more than `max_deleted`."""
        allowed = writer.options.deletions_allowed
        if shrinking := [each for each in periods if each.stored - each.staged > allowed(each.stored)]:
            stored, staged = sum(each.stored for each in shrinking), sum(each.staged for each in shrinking)
            by = ", ".join(stage.period)
            problem = f"{writer.source.name} would replace {stored:,} rows for its {by} with {staged:,}"
            writer.guards.raise_unless_lifted(too_many_deletions(problem, writer, stored - staged))


@dataclass(frozen=True, kw_only=True)
class WholeList(Merge):
    """The mode of a delivery that has all the rows there are, and so deletes the others.

    :param other_feed: the source of rows that another feed has loaded since this one last replaced the table
    """

    name: ClassVar[ModeName] = ModeName.SNAPSHOT
    needs_rejected_keys: ClassVar[bool] = True
    other_feed: str | None = None

    def check_deletions(self, writer: Writer, count: int, total: int) -> None:
        writer.checker.refuse_bad_source()  # That is a likelier cause than those below.
        loss = f"{writer.source.name} would delete {count:,} of the {total:,} rows in {writer.table.name}"
        if self.other_feed:
            problem = f"{loss}, which also holds rows from {self.other_feed}"
            remedy = "if that is another feed, and not this one before an edit, give each a table of its own"
            writer.guards.raise_unless_lifted(Doubt(Guard.OTHER_FEED, f"{problem}; {remedy}", extent=count))
        elif count > writer.options.deletions_allowed(total):
            writer.guards.raise_unless_lifted(too_many_deletions(loss, writer, count))


@dataclass(frozen=True, kw_only=True)
class Snapshot(WholeList):
    """Makes the table equal to a file.

    :param stage_predecessor: stages the new file before this one, and gives its name and its stage if it can be read
    :param must_end_with_line_end: the last snapshot did
    :param settles_at: until then, more parts may be on their way
    :param lost_parts: how many parts have gone from its folder since that was loaded, if none has come
    """

    stage_predecessor: Callable[[], tuple[str, str] | None] | None = None
    must_end_with_line_end: bool = False
    settles_at: datetime | None = None
    lost_parts: int = 0

    def can_copy_directly(self, writer: Writer, *, is_empty: bool) -> bool:
        return is_empty and not self.stage_predecessor

    def precedence(self, writer: Writer, stage: Stage) -> Precedence:
        return Precedence(by_version=False)

    def write(self, writer: Writer, batches: Iterable[Batch]) -> Changes | NoLoad:
        stage, removal, removed = writer.stage(batches, self.order), None, Checksum(0, 0)
        if _can_tell_what_is_missing(writer):
            self._check_predecessor(writer, stage)
            is_whole = writer.cache and writer.cache.has_every_stored_key(stage)
            if not is_whole and (missing := comparing.find_missing(writer.with_all_keys(stage))).rows:
                if self.settles_at:
                    until = f"until {self.settles_at:%H:%M:%S} UTC"
                    return NoLoad(f"{writer.source.name} waits {until}, as more of its parts may come", waits=True)
                self.check_deletions(writer, missing.rows, missing.total)
                self._check_ending(writer, missing.rows)
                self._check_parts(writer, missing.rows)
                removal, removed = _delete_missing(writer, writer.with_all_keys(stage)), missing.checksum
        writer.drop_placeholders(stage)
        changes, merging = self.merge(writer, stage)
        return replace(changes, overwritten=lambda: merging.overwritten() + removed).with_removal(removal)

    def _check_predecessor(self, writer: Writer, stage: Stage) -> None:
        """Refuse a snapshot that lacks many keys of the new file before it, as the two may be parts of one."""
        if not (predecessor := self.stage_predecessor and self.stage_predecessor()):
            return
        missing = comparing.find_missing(writer.with_all_keys(stage), other_stage=predecessor[1])
        if missing.rows > writer.options.deletions_allowed(missing.total):
            writer.checker.refuse_bad_source()  # That is the likelier cause.
            raise Doubt(
                Guard.MAYBE_A_PART,
                f"{predecessor[0]} is new too, and has {missing.rows:,} keys that {writer.source.name} lacks, so "
                'they may be parts of one snapshot; if so, pass snapshot="folder", and if not, list the older file in '
                "skip=",
            )

    def _check_parts(self, writer: Writer, missing: int) -> None:
        """Refuse what is left of a loaded folder, as it may be on its way to being deleted or archived."""
        if self.lost_parts:
            problem = f"{writer.source.name} has lost {self.lost_parts:,} of the parts that it was loaded with"
            remedy = "put them back, or remove the rest"
            writer.guards.raise_unless_lifted(
                Doubt(Guard.MAYBE_CUT, f"{problem}, which would delete {missing:,} rows; {remedy}", extent=missing)
            )

    def _check_ending(self, writer: Writer, missing: int) -> None:
        """Refuse a snapshot that would delete rows and seems to be cut short."""
        if self.must_end_with_line_end and writer.context.ends_with_line_end is False:
            problem = f"{writer.source.name} would delete {missing:,} rows, and ends within a line"
            remedy = "ask for the file again, or end its last line"
            writer.guards.raise_unless_lifted(
                Doubt(
                    Guard.MAYBE_CUT,
                    f"{problem}, as the last snapshot did not, so it may be cut short; {remedy}",
                    extent=missing,
                )
            )


@dataclass(frozen=True, kw_only=True)
class FullRead(Merge):
    """Merges all that an API or a database lists, and notes what the routine reads cannot see.

    :param seen_before: the routine reads should have brought every record below this version
    """

    needs_rejected_keys: ClassVar[bool] = True
    seen_before: datetime | int | None = None

    def write(self, writer: Writer, batches: Iterable[Batch]) -> Changes | NoLoad:
        stage = writer.stage(batches, self.order)
        removal = self.deal_with_unlisted(writer, stage)
        writer.drop_placeholders(stage)
        changes, merging = self.merge(writer, stage)
        if (
            self.seen_before is not None
            and stage.version
            and (missed := merging.count_changes_before(self.seen_before))
        ):
            writer.context.note(f"The routine reads had missed {missed:,} rows")
        return changes.with_removal(removal)

    def deal_with_unlisted(self, writer: Writer, stage: Stage) -> WriteResult | None:
        """Note how many stored rows the source no longer lists."""
        if not self.columns_of_others and (unlisted := comparing.find_missing(stage).rows):
            writer.context.note(f"The source no longer lists {unlisted:,} of the table's rows")
        return None


@dataclass(frozen=True, kw_only=True)
class FullReadAsSnapshot(WholeList, FullRead):
    """Merges all that an API or a database lists, and deletes the rows that it no longer does.

    :param started: a row with a later version came from another read
    """

    started: datetime | None = None
    hides_old_records: bool = True

    def deal_with_unlisted(self, writer: Writer, stage: Stage) -> WriteResult | None:
        """Delete the stored rows that the source no longer lists.

        If it hides old records, only the rows within the versions that it returned are known to be gone.
        """
        if not _can_tell_what_is_missing(writer):
            return None
        within = comparing.among_versions(stage, self.started) if self.hides_old_records else "true"
        if self.order.ranks:  # A read that began later may have brought rows that did not exist when this one did.
            within += f" and not {comparing.is_written_by(stage, self.order.ranks)}" if stage.stamp else " and false"
        missing = comparing.find_missing(stage, within)
        gone, unlisted = missing.within, missing.rows
        if unlisted:
            spared = f", of which {unlisted - gone:,} lie outside the versions that it returned, and stay"
            writer.context.note(
                f"The source no longer lists {unlisted:,} of the table's rows{spared * (gone < unlisted)}"
            )
        if not gone:
            return None
        self.check_deletions(writer, gone, missing.total)
        return _delete_missing(writer, stage, within)
