"""How rows meet their table: appended, merged, or as a snapshot."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import ClassVar

from bookshop_ingest.cells.batches import Batch
from bookshop_ingest.common.errors import Doubt, Guard, Refusal
from bookshop_ingest.contract.table import LOAD_ID
from bookshop_ingest.load.writer import Writer
from bookshop_ingest.postgres.ledger.deliveries import AppendedRows
from bookshop_ingest.postgres.stage import OTHER_STAGE, Precedence, Stage, Written


class NotNew(Exception):
    """The delivery need not load. The message is a note that says why."""


class AlreadyInTable(NotNew):
    """Its rows are there, though no load that the ledger knows has put them there."""


class NotYet(Exception):
    """The delivery may be incomplete, and is left for a later run. The message is a note that says why."""


@dataclass
class Changes:
    """What a mode did to the table.

    :param places: where a few of the rows that it wrote lie, or None if they were copied straight in
    :param overwrote_newer: it changed rows that newer deliveries may have written, so those must load again
    """

    inserted: int = 0
    updated: int = 0
    unchanged: int = 0
    superseded: int = 0
    deleted: int = 0
    places: Sequence[str] | None = None
    overwrote_newer: bool = False
    children: dict[str, dict[str, int]] = field(default_factory=dict)

    @property
    def are_none(self) -> bool:
        return not (self.inserted or self.updated or self.deleted)


@dataclass(kw_only=True)
class Mode(ABC):
    """:param left_out: the parts of the source that are not to load"""

    deletes_missing_keys: ClassVar[bool] = False
    needs_rejected_keys: ClassVar[bool] = False
    left_out: Collection[int] = ()

    def can_copy_directly(self, writer: Writer, *, is_empty: bool) -> bool:
        """Whether no row can meet one in the table."""
        return is_empty

    @abstractmethod
    def write(self, writer: Writer, batches: Iterable[Batch]) -> Changes: ...


@dataclass(kw_only=True)
class Append(Mode):
    """Adds every row.

    :param replaces: rows that make way for these
    :param unknown_to: the table's id, if it may hold these rows though the ledger does not know of it
    """

    replaces: AppendedRows | None = None
    unknown_to: int | None = None

    def can_copy_directly(self, writer: Writer, *, is_empty: bool) -> bool:
        # After a COPY, the rows that a load keeps as its witnesses are sought at the end of a single table.
        return not (self.replaces or self.unknown_to) and (is_empty or not writer.table.is_partitioned)

    def write(self, writer: Writer, batches: Iterable[Batch]) -> Changes:
        stage = writer.stage(batches)
        writer.remove_faults(stage)
        if self.unknown_to:
            self._refuse_rows_that_are_there(writer, stage.count_present(self.unknown_to))
        deleted = self._make_way(writer, stage, self.replaces) if self.replaces else 0
        inserted = stage.insert_new()
        return Changes(inserted=inserted.rows, deleted=deleted, places=inserted.places)

    def _refuse_rows_that_are_there(self, writer: Writer, present: int) -> None:
        name, table, is_whole = writer.source.name, writer.table.name, present == writer.staged
        if present and is_whole and writer.checker.options.on_repeat == "skip":
            raise AlreadyInTable(f"The rows of {name} are in the table already")
        if present and Guard.REPEAT not in writer.checker.context.accepted:
            remedy = 'pass on_repeat="skip"' if is_whole else "list it in skip="
            raise Doubt(
                Guard.REPEAT,
                f"{present:,} of the {writer.staged:,} rows of {name} are in {table} already, from no load that the "
                f"ledger knows; {remedy} if the file has been loaded",
            )

    def _make_way(self, writer: Writer, stage: Stage, earlier: AppendedRows) -> int:
        is_traced = LOAD_ID in writer.table.columns and not earlier.are_untraced
        deleted = stage.delete_loads(earlier.load_ids) if is_traced else 0
        # If every row names its load, those that were not found have been purged, and need no replacing.
        if not is_traced or (deleted < earlier.count and stage.has_untraced_rows()):
            needs_column = "" if LOAD_ID in writer.table.columns else f"add the column `{LOAD_ID} bigint` and "
            raise Refusal(
                f"{writer.source.name} cannot replace its earlier rows, as {LOAD_ID} in {writer.table.name} does not "
                f"say which they are; {needs_column}truncate the table, which loads every file again"
            )
        return deleted


@dataclass(kw_only=True)
class Merge(Mode):
    """Inserts the new keys and updates the others.

    :param newer_can_load_again: rows in doubt may be overwritten, as the newer deliveries will follow
    :param columns_of_others: for each of the table's other feeds, the columns that it has filled
    :param has_sequel: further deliveries of the same reload follow
    :param newer_may_delete: a key that the table lacks may be one that a newer delivery has deleted
    :param unheard_of: columns that a late delivery is the first to fill
    :param columns_of_newer: those that newer deliveries have filled
    """

    precedence: Precedence = field(default_factory=Precedence)
    newer_can_load_again: bool = False
    columns_of_others: Sequence[Collection[str]] = ()
    has_sequel: bool = False
    newer_may_delete: bool = False
    unheard_of: Collection[str] = ()
    columns_of_newer: Collection[str] = ()

    def write(self, writer: Writer, batches: Iterable[Batch]) -> Changes:
        return self._merge(writer, writer.stage(batches))

    def _merge(self, writer: Writer, stage: Stage) -> Changes:
        superseded, precedence = writer.remove_faults(stage), self.precedence
        if precedence.by_version and (unversioned := self.beyond_the_version(stage)):
            note = f"The stored {stage.version} may be for other columns, so it does not decide on"
            writer.checker.context.note(f"{note} {', '.join(sorted(unversioned))}")
            stage = replace(stage, unversioned=unversioned)
            precedence = replace(precedence, by_version=unversioned.isdisjoint(self.columns_of_newer))
        found = stage.find_changes(precedence)
        in_doubt = found["in doubt"] + found["new"] * self.newer_may_delete
        if in_doubt and not self.newer_can_load_again:
            raise Refusal(
                f"{writer.source.name} is older than a file already merged into {writer.table.name}, and would "
                f"overwrite {in_doubt:,} rows that may be newer; list it in skip=, "
                "or send it again if it should win"
            )
        if writer.close_rejects:
            writer.close_rejects(stage)
        if found["changed"] or found["in doubt"] or found["gone"]:
            stage.keep_changing_rows()
        updated = stage.update_changed() if found["changed"] or found["in doubt"] else Written()
        deleted = stage.delete_gone() if stage.has_deletions and (found["gone"] or found["in doubt"]) else 0
        inserted = stage.insert_new() if found["new"] else Written()
        stage.replace_children()
        if (
            stage.version
            and writer.table.has_triggers
            and precedence.by_version
            and not stage.unversioned
            and stage.has_lost_versions()
        ):
            raise Refusal(
                f"A trigger on {writer.table.name} overwrites {stage.version}, so later changes would lose to it; "
                "drop the trigger, or pass version_column=False"
            )
        if stage.version and precedence.falling and self.has_sequel:
            stage.note_reloaded_keys(precedence.falling.feed_run_id)
        return Changes(
            inserted=inserted.rows,
            updated=updated.rows + deleted,
            deleted=deleted,
            unchanged=writer.staged - found.total(),
            superseded=superseded + found["stale"],
            places=inserted.places or updated.places,
            overwrote_newer=bool(in_doubt),
            children={child.table.name: dict(child.counts) for child in writer.children.values()},
        )

    def beyond_the_version(self, stage: Stage) -> set[str]:
        """The columns about which the stored version may say nothing, as what set it does not have them."""
        own = {column.name for column in stage.columns} - set(stage.key)
        if stage.version not in own:
            return set()
        rivals = [set(theirs) - set(stage.key) for theirs in self.columns_of_others if stage.version in theirs]
        return own.intersection(self.unheard_of).union(*(own - theirs for theirs in rivals if theirs - own))


@dataclass(kw_only=True)
class Snapshot(Merge):
    """Makes the table equal to the delivery.

    :param stage_rival: stages the new file before this one, and returns its name if it can be read
    :param must_end_with_line_end: the feed's last snapshot did
    :param settles_at: until then, more parts may be on their way
    """

    deletes_missing_keys: ClassVar[bool] = True
    needs_rejected_keys: ClassVar[bool] = True
    precedence: Precedence = field(default_factory=lambda: Precedence(by_version=False))
    stage_rival: Callable[[str], str | None] | None = None
    must_end_with_line_end: bool = False
    settles_at: datetime | None = None

    def can_copy_directly(self, writer: Writer, *, is_empty: bool) -> bool:
        return is_empty and not self.stage_rival

    def write(self, writer: Writer, batches: Iterable[Batch]) -> Changes:
        stage = writer.stage(batches)
        deleted = 0
        if writer.checker.has_unreadable_key:
            writer.checker.context.note("Nothing was deleted, as a rejected row has no readable key")
        else:
            self._refuse_another_part(writer, stage)
            deleted = self._delete_missing(writer, stage)
        if writer.checker.rejects.count:
            writer.staged -= stage.drop_placeholders()
        changes = self._merge(writer, stage)
        return replace(changes, deleted=changes.deleted + deleted)

    def _refuse_another_part(self, writer: Writer, stage: Stage) -> None:
        rival = self.stage_rival and self.stage_rival(OTHER_STAGE)
        missing, total = stage.count_missing(among=OTHER_STAGE) if rival else (0, 0)
        if (
            missing > writer.checker.options.deletions_allowed(total)
            and Guard.MAYBE_A_PART not in writer.checker.context.accepted
        ):
            writer.checker.refuse_bad_source()  # That is the likelier cause.
            raise Doubt(
                Guard.MAYBE_A_PART,
                f"{rival} is new too, and has {missing:,} keys that {writer.source.name} lacks, so they may be parts "
                'of one snapshot; if so, pass snapshot="folder", and if not, list the older file in skip=',
            )

    def _delete_missing(self, writer: Writer, stage: Stage) -> int:
        missing, total = stage.count_missing()
        if not missing:
            return 0
        name, options = writer.source.name, writer.checker.options
        if self.settles_at:
            raise NotYet(f"{name} waits until {self.settles_at:%H:%M:%S} UTC, as more of its parts may come")
        writer.checker.refuse_bad_source()  # That is a likelier cause than those below.
        loss = f"{name} would delete {missing:,} of the {total:,} rows in {writer.table.name}"
        context = writer.checker.context
        if missing > options.deletions_allowed(total) and Guard.DELETIONS not in context.accepted:
            raise Doubt(
                Guard.DELETIONS,
                f"{loss}, past max_deleted={options.max_deleted:g}; check that it is whole, or raise max_deleted=",
            )
        if (
            self.must_end_with_line_end
            and context.ends_with_line_end is False
            and Guard.MAYBE_CUT not in context.accepted
        ):
            raise Doubt(
                Guard.MAYBE_CUT,
                f"{loss}, and ends within a line, as the last snapshot did not, so it may be cut short; "
                "ask for the file again, or end its last line",
            )
        return stage.delete_missing()


@dataclass(kw_only=True)
class FullRead(Merge):
    """Merges all that an API lists, and sees what the routine reads cannot.

    :param deletes: the rows that it no longer lists are to go
    :param started: a row with a later version came from another read
    :param seen_before: the routine reads should have brought every record below this version
    """

    needs_rejected_keys: ClassVar[bool] = True
    deletes: bool = False
    started: datetime | None = None
    seen_before: datetime | int | None = None

    def write(self, writer: Writer, batches: Iterable[Batch]) -> Changes:
        stage, note = writer.stage(batches), writer.checker.context.note
        deleted = self._delete_unlisted(writer, stage) if self.deletes else 0
        if not self.deletes and not self.columns_of_others and (unlisted := stage.count_missing()[0]):
            note(f"The API no longer lists {unlisted:,} of the table's rows")
        if writer.checker.rejects.count:
            writer.staged -= stage.drop_placeholders()
        changes = self._merge(writer, stage)
        if self.seen_before is not None and stage.version and (missed := stage.count_changes_before(self.seen_before)):
            note(f"The routine reads had missed {missed:,} rows")
        return replace(changes, deleted=changes.deleted + deleted)

    def _delete_unlisted(self, writer: Writer, stage: Stage) -> int:
        """APIs hide old records, so only rows among the versions that were returned can be told to be gone."""
        checker, within = writer.checker, stage.among_versions(self.started)
        if checker.has_unreadable_key:
            checker.context.note("Nothing was deleted, as a rejected row has no readable key")
            return 0
        (unlisted, total), (gone, _) = stage.count_missing(), stage.count_missing(within=within)
        if unlisted:
            spared = f", of which {unlisted - gone:,} lie outside the versions that it returned, and stay"
            checker.context.note(
                f"The API no longer lists {unlisted:,} of the table's rows{spared * (gone < unlisted)}"
            )
        if gone > checker.options.deletions_allowed(total) and Guard.DELETIONS not in checker.context.accepted:
            checker.refuse_bad_source()  # That is the likelier cause.
            raise Doubt(
                Guard.DELETIONS,
                f"{writer.source.name} would delete {gone:,} of the {total:,} rows in {writer.table.name}, past "
                f"max_deleted={checker.options.max_deleted:g}; check that it lists them all, or raise max_deleted=",
            )
        return stage.delete_missing(within) if gone else 0
