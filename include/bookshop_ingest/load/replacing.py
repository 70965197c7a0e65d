"""The modes that delete what a delivery lacks: within its periods, in the whole table, or after an API's full read."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import ClassVar

from bookshop_ingest.cells.batches import Batch
from bookshop_ingest.common.errors import Doubt, Guard
from bookshop_ingest.contract.table import LOAD_ID
from bookshop_ingest.ledger import rejects
from bookshop_ingest.ledger.loads import ModeName
from bookshop_ingest.load.modes import Changes, Merge, NoLoad, append, too_many_deletions
from bookshop_ingest.load.writer import Writer
from bookshop_ingest.postgres import comparing, writing
from bookshop_ingest.postgres.merging import Precedence, remove_rows
from bookshop_ingest.postgres.stage import ROW, Stage, id_array
from bookshop_ingest.postgres.writing import Written

# A file that shares less than this of a period's rows is more likely another sender's than a correction.
_ALMOST_NONE = 0.1


def _can_tell_what_is_missing(writer: Writer) -> bool:
    if writer.checker.has_unreadable_key:
        writer.context.note("Nothing was deleted, as a rejected row has no readable key")
    return not writer.checker.has_unreadable_key


def _delete_missing(writer: Writer, stage: Stage, within: str = "true") -> Written:
    return remove_rows(
        stage, list(writer.children.values()), f"{comparing.is_missing(stage)} and {within}", writer.keep
    )


@dataclass(frozen=True, kw_only=True)
class JoinPeriods(Merge):
    """Adds rows to their periods, unless a newer delivery has replaced those. Returning rejects load this way."""

    def write(self, writer: Writer, batches: Iterable[Batch]) -> Changes | NoLoad:
        stage = writer.stage(batches, self.order)
        superseded = self._leave_newer_periods(writer, stage)
        removal = self.make_way(writer, stage)
        writer.drop_placeholders(stage)
        if stage.key:
            changes, _ = self.merge(writer, stage)
        else:
            writer.remove_faults(stage)
            changes = append(stage)
            changes = replace(changes, unchanged=(writer.staged - changes.inserted) * bool(self.only_among))
        return replace(changes, superseded=changes.superseded + superseded).with_removal(removal)

    def make_way(self, writer: Writer, stage: Stage) -> Written | None:
        return None

    def _leave_newer_periods(self, writer: Writer, stage: Stage) -> int:
        """Returns how many rows give way."""
        if not (self.order.traces or self.order.untraced):
            return 0
        condition, untraced = self.order.in_newer_period(), [each.load_id for each in self.order.untraced]
        if untraced and stage.stamp:
            condition += f" or {comparing.is_period_written_by(stage, untraced)}"
        elif untraced and comparing.replaced_periods(stage):
            problem = (
                f"{writer.source.name} is older than a file whose periods are not known, and may replace newer rows"
            )
            writer.guards.raise_unless_lifted(
                Doubt(Guard.MAYBE_OLDER, f"{problem}; truncate the table, or set it aside")
            )
        [(removed, superseded)] = stage.run(f"""
            with removed as (delete from {stage.name} s where {condition} returning {ROW})
            select count(*), count(*) filter (where {ROW} > 0) from removed
        """).rows
        writer.staged -= removed
        self.note_loss(writer, superseded)
        return int(superseded)


@dataclass(frozen=True, kw_only=True)
class ReplacePeriods(JoinPeriods):
    """Replaces the stored rows that have the same values in the columns of `replace_by`.

    :param has_known_name: its name has had rows in the table before, so it is no other sender's file
    """

    name: ClassVar[ModeName] = ModeName.REPLACE_BY
    needs_rejected_keys: ClassVar[bool] = True
    has_known_name: bool = False

    def make_way(self, writer: Writer, stage: Stage) -> Written | None:
        within = comparing.is_in_staged_period(stage)
        if self.only_children or (stage.key and not _can_tell_what_is_missing(writer)):
            return None
        if self.only_among and stage.key:
            within += f" and {self.is_to_be_mended(stage.key, 't')}"
        elif self.only_among:
            if writer.checker.read:
                writer.drop_placeholders(stage)
            stage.remove(f"not {self.is_to_be_mended(stage.period, 's')}")
        rejects.close_by_period(stage, self.older_rejecters(writer))
        if not self.only_among and not self._check_periods(writer, stage):
            return None
        return (
            _delete_missing(writer, stage, within)
            if stage.key
            else writing.delete(stage, stage.table, within, writer.keep)
        )

    def _check_periods(self, writer: Writer, stage: Stage) -> bool:
        """Returns whether the table has any rows in them."""
        if not (periods := comparing.replaced_periods(stage)):
            return False
        writer.checker.refuse_bad_source()  # That is a likelier cause than those below.
        name, by = writer.source.name, ", ".join(stage.period)
        foreign = [each for each in periods if each.shared < _ALMOST_NONE * min(each.stored, each.staged)]
        if foreign and not self.has_known_name:
            stored = sum(each.stored for each in foreign)
            doubt = Doubt(
                Guard.OTHER_ROWS,
                f"{name} shares almost none of the {stored:,} rows that it would replace for its {by}, so they may be "
                "another store's or sender's; if so, add the column that tells them apart to replace_by=",
                extent=stored,
            )
            writer.guards.raise_unless_lifted(doubt)
            return True
        if shrinking := [
            each for each in periods if each.stored - each.staged > writer.options.deletions_allowed(each.stored)
        ]:
            stored, staged = sum(each.stored for each in shrinking), sum(each.staged for each in shrinking)
            problem = f"{name} would replace {stored:,} rows for its {by} with {staged:,}"
            writer.guards.raise_unless_lifted(too_many_deletions(problem, writer, stored - staged))
        return True


@dataclass(frozen=True, kw_only=True)
class Whole(Merge):
    """A delivery that has all the rows there are.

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
class Snapshot(Whole):
    """Makes the table equal to a file.

    :param stage_rival: stages the new file before this one, and gives its name and its stage if it can be read
    :param must_end_with_line_end: the last snapshot did
    :param settles_at: until then, more parts may be on their way
    """

    stage_rival: Callable[[], tuple[str, str] | None] | None = None
    must_end_with_line_end: bool = False
    settles_at: datetime | None = None

    def can_copy_directly(self, writer: Writer, *, is_empty: bool) -> bool:
        return is_empty and not self.stage_rival

    def precedence(self, writer: Writer, stage: Stage) -> Precedence:
        return Precedence(by_version=False)

    def write(self, writer: Writer, batches: Iterable[Batch]) -> Changes | NoLoad:
        stage, name, removal = writer.stage(batches, self.order), writer.source.name, None
        if _can_tell_what_is_missing(writer):
            self._check_rival(writer, stage)
            missing, _, total = comparing.count_missing(stage)
            if missing and self.settles_at:
                return NoLoad(
                    f"{name} waits until {self.settles_at:%H:%M:%S} UTC, as more of its parts may come", waits=True
                )
            if missing:
                self.check_deletions(writer, missing, total)
                self._check_ending(writer, missing)
                removal = _delete_missing(writer, stage)
        writer.drop_placeholders(stage)
        return self.merge(writer, stage)[0].with_removal(removal)

    def _check_rival(self, writer: Writer, stage: Stage) -> None:
        if not (rival := self.stage_rival and self.stage_rival()):
            return
        missing, _, total = comparing.count_missing(stage, other_stage=rival[1])
        if missing > writer.options.deletions_allowed(total):
            writer.checker.refuse_bad_source()  # That is the likelier cause.
            raise Doubt(
                Guard.MAYBE_A_PART,
                f"{rival[0]} is new too, and has {missing:,} keys that {writer.source.name} lacks, so they may be "
                'parts of one snapshot; if so, pass snapshot="folder", and if not, list the older file in skip=',
            )

    def _check_ending(self, writer: Writer, missing: int) -> None:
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
    """Merges all that an API lists, and notes what the routine reads cannot see.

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

    def deal_with_unlisted(self, writer: Writer, stage: Stage) -> Written | None:
        if not self.columns_of_others and (unlisted := comparing.count_missing(stage)[0]):
            writer.context.note(f"The API no longer lists {unlisted:,} of the table's rows")
        return None


@dataclass(frozen=True, kw_only=True)
class FullReadAsSnapshot(Whole, FullRead):
    """:param started: a row with a later version came from another read"""

    started: datetime | None = None

    def deal_with_unlisted(self, writer: Writer, stage: Stage) -> Written | None:
        """APIs hide old records, so only rows among the versions that were returned can be told to be gone."""
        if not _can_tell_what_is_missing(writer):
            return None
        within = comparing.among_versions(stage, self.started)
        if self.order.ranks:  # A read that began later may have brought rows that did not exist when this one did.
            within += (
                f" and (t.{LOAD_ID} = any({id_array(self.order.ranks)})) is not true" if stage.stamp else " and false"
            )
        gone, unlisted, total = comparing.count_missing(stage, within)
        if unlisted:
            spared = f", of which {unlisted - gone:,} lie outside the versions that it returned, and stay"
            writer.context.note(f"The API no longer lists {unlisted:,} of the table's rows{spared * (gone < unlisted)}")
        if not gone:
            return None
        self.check_deletions(writer, gone, total)
        return _delete_missing(writer, stage, within)
