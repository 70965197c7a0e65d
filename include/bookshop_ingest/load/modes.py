"""How rows meet their table: appended, merged, in place of their periods, or in place of the whole table."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

from bookshop_ingest.cells.batches import Batch
from bookshop_ingest.common.errors import Doubt, Guard, Refusal
from bookshop_ingest.contract.rows import CheckedRows
from bookshop_ingest.contract.table import LOAD_ID
from bookshop_ingest.ledger import rejects
from bookshop_ingest.ledger.loads import ModeName
from bookshop_ingest.ledger.rejects import LoadWithRejects
from bookshop_ingest.load.order import HAD_GIVEN_WAY, Order
from bookshop_ingest.load.writer import Writer
from bookshop_ingest.planning.planner import BY_ARRIVAL
from bookshop_ingest.postgres import comparing, writing
from bookshop_ingest.postgres.merging import MergeStatements, Precedence
from bookshop_ingest.postgres.reverting import spare_untouched_values
from bookshop_ingest.postgres.scans import Checksum
from bookshop_ingest.postgres.stage import Stage, id_array, names_of
from bookshop_ingest.postgres.writing import WriteResult


@dataclass(frozen=True)
class Changes:
    """What a mode did to the table.

    :param new_rows: the statement that inserted rows, or None if they were copied straight in
    :param written_rows: after a merge, a query for the staged rows that changed the table
    :param removals: the statements that deleted rows, or marked them
    :param overwritten: gives the checksum of the rows that were updated or removed, as they were
    :param are_whole: no row was written in some of its columns only
    """

    inserted: int = 0
    updated: int = 0
    unchanged: int = 0
    superseded: int = 0
    deleted: int = 0
    new_rows: WriteResult | None = None
    changed_rows: WriteResult | None = None
    written_rows: str | None = None
    removals: Sequence[WriteResult] = ()
    overwritten: Callable[[], Checksum] = lambda: Checksum(0, 0)
    are_whole: bool = True

    @property
    def are_none(self) -> bool:
        return not (self.inserted or self.updated or self.deleted)

    def with_removal(self, removal: WriteResult | None) -> Changes:
        if removal is None:
            return self
        return replace(self, deleted=self.deleted + removal.rows, removals=[*self.removals, removal])


@dataclass(frozen=True)
class NoLoad:
    """A mode has found that nothing is to be written.

    :param waits: the delivery may be incomplete, and is left for a later run. Otherwise its rows are there already.
    """

    note: str
    waits: bool = False


@dataclass(frozen=True, kw_only=True)
class Mode(ABC):
    """A way in which a delivery's rows meet the table.

    :param left_out: the parts of the source that are not to load
    :param on_rows: is shown each batch of checked rows
    :param loads_with_rejects: the loads whose open rejects its rows may close, unless they are newer
    """

    name: ClassVar[ModeName]
    needs_rejected_keys: ClassVar[bool] = False
    order: Order = field(default_factory=Order)
    left_out: Collection[int] = ()
    on_rows: Callable[[CheckedRows], None] = lambda accepted: None
    loads_with_rejects: Sequence[LoadWithRejects] = ()

    @property
    def passes_over_equal_rows(self) -> bool:
        """Whether a row that equals the stored one changes nothing, and any that differs is judged by itself."""
        return False

    @abstractmethod
    def can_copy_directly(self, writer: Writer, *, is_empty: bool) -> bool:
        """Whether no row can meet one in the table, or anything that the ledger knows."""

    @abstractmethod
    def write(self, writer: Writer, batches: Iterable[Batch]) -> Changes | NoLoad:
        """Stage the rows and apply them to the table."""

    def older_loads_with_rejects(self, writer: Writer) -> list[int]:
        """The older loads whose open rejects this load's rows may close.

        A load that had other columns is left out, as these rows would not bring all of its values.
        """
        own = set(writer.column_names)
        return [
            each.load_id
            for each in self.loads_with_rejects
            if own.issuperset(each.columns or ()) and not self.order.is_newer(each.load_id)
        ]


@dataclass(frozen=True)
class EarlierRows:
    """The appended rows that a correction or a reload takes the place of.

    :param count: how many of them the table should have
    :param are_untraced: a delivery was taken to be in the table already, so no row names its load
    :param are_corrected: they are not only the same delivery's, loading again
    """

    load_ids: Sequence[int]
    count: int
    are_untraced: bool
    are_corrected: bool


@dataclass(frozen=True, kw_only=True)
class Append(Mode):
    """Adds every row.

    :param known_loads: if the table may hold these rows though the ledger does not know, a query for its loads
    """

    name: ClassVar[ModeName] = ModeName.APPEND
    replaces: EarlierRows | None = None
    known_loads: str | None = None

    def can_copy_directly(self, writer: Writer, *, is_empty: bool) -> bool:
        # After a COPY, the rows that a load keeps as its evidence are sought at the end of a single table.
        return not (self.replaces or self.known_loads) and (is_empty or not writer.table.is_partitioned)

    def write(self, writer: Writer, batches: Iterable[Batch]) -> Changes | NoLoad:
        stage = writer.stage(batches, self.order)
        writer.remove_faults(stage)
        present = comparing.count_present(stage, self.known_loads) if self.known_loads else 0
        if present and present == writer.staged and writer.options.on_repeat == "skip":
            return NoLoad(f"The rows of {writer.source.name} are in the table already")
        if present:
            remedy = 'pass on_repeat="skip"' if present == writer.staged else "list it in skip="
            problem = (
                f"{present:,} of the {writer.staged:,} rows of {writer.source.name} are in {writer.table.name} already"
            )
            writer.guards.raise_unless_lifted(
                Doubt(
                    Guard.REPEAT, f"{problem}, from no load that the ledger knows; {remedy} if the file has been loaded"
                )
            )
        removal = self._delete_replaced(writer, stage, self.replaces) if self.replaces else None
        return append(stage).with_removal(removal)

    def _delete_replaced(self, writer: Writer, stage: Stage, earlier: EarlierRows) -> WriteResult:
        """Delete the rows that this delivery replaces, or refuse if they cannot be told from others."""
        name, table, options = writer.source.name, writer.table, writer.options
        cannot_tell = Refusal(
            f"{name} cannot replace its earlier rows, as {LOAD_ID} in {table.name} does not say which they are; "
            f"{'' if stage.stamp else f'add the column `{LOAD_ID} bigint` and '}truncate the table, which loads every "
            "file again, or pass replace_by="
        )
        if not stage.stamp or earlier.are_untraced:
            raise cannot_tell
        removal = writing.delete(stage, table, f"t.{LOAD_ID} = any({id_array(earlier.load_ids)})", writer.keep)
        # If every row names its load, those that were not found have been purged, and need no replacing.
        if removal.rows < earlier.count and comparing.has_unstamped_rows(stage):
            raise cannot_tell
        if earlier.are_corrected and (fall := removal.rows - writer.checker.read) > options.deletions_allowed(
            removal.rows
        ):
            problem = f"{name} would replace {removal.rows:,} rows with {writer.checker.read:,}"
            writer.guards.raise_unless_lifted(too_many_deletions(problem, writer, fall))
        return removal


def append(stage: Stage) -> Changes:
    new_rows = writing.write(stage, stage.inserting(f"{stage.name} s"))
    return Changes(inserted=new_rows.rows, new_rows=new_rows)


def too_many_deletions(problem: str, writer: Writer, count: int) -> Doubt:
    remedy = "check that it is whole, or raise max_deleted="
    return Doubt(Guard.DELETIONS, f"{problem}, past max_deleted={writer.options.max_deleted:g}; {remedy}", extent=count)


@dataclass(frozen=True, kw_only=True)
class Merge(Mode):
    """Inserts the new keys and updates the others.

    :param columns_of_others: for each of the table's other feeds, the columns that it has filled
    :param only_among: if it mends what an undo has changed, a query for those rows
    :param loader_xids_sql: then, a query for the transactions of the table's loads
    :param only_children: it mends a child table, and leaves the values of the parents alone
    :param updates_are_in_doubt: it may add rows, but any stored row may be newer than its own
    :param is_new_to_history: the table keeps its rows' states, and has had none of this delivery's
    :param is_late_for_its_date: it would be the newest by upload time alone
    """

    name: ClassVar[ModeName] = ModeName.MERGE
    columns_of_others: Sequence[Collection[str]] = ()
    only_among: str | None = None
    loader_xids_sql: str = ""
    only_children: bool = False
    updates_are_in_doubt: bool = False
    is_new_to_history: bool = False
    is_late_for_its_date: bool = False

    @property
    def is_mending(self) -> bool:
        return bool(self.only_among or self.only_children)

    @property
    def passes_over_equal_rows(self) -> bool:
        has_rivals = self.order.has_newer or self.order.flags or self.updates_are_in_doubt
        return not (has_rivals or self.is_mending)

    def can_copy_directly(self, writer: Writer, *, is_empty: bool) -> bool:
        is_alone = not (self.order.has_newer or self.loads_with_rejects)
        return is_empty and is_alone and not self.is_mending

    def write(self, writer: Writer, batches: Iterable[Batch]) -> Changes | NoLoad:
        return self.merge(writer, self.staged(writer, batches))[0]

    def staged(self, writer: Writer, batches: Iterable[Batch]) -> Stage:
        """Stage the rows. Refuses any that a newer delivery has had, if the table has a history.

        A history grows only at its end, so it has no place for them.
        """
        stage, order = writer.stage(batches, self.order), self.order
        if self.is_new_to_history and order.has_newer:
            is_overtaken = "true" if order.untraced else f"{order.has_newer_key()} or {order.in_newer_period()}"
            if stage.run(f"select from {stage.name} s where {is_overtaken} limit 1").count:
                problem = f"{writer.source.name} is older than states that the history of {writer.table.name} has"
                remedy = "set it aside, or load it without those of its states that have passed"
                writer.guards.raise_unless_lifted(Doubt(Guard.BEFORE_HISTORY, f"{problem}; {remedy}"))
        return stage

    def merge(self, writer: Writer, stage: Stage) -> tuple[Changes, MergeStatements]:
        """Merge the staged rows into the table, or refuse if it cannot be told whether they are the newer."""
        superseded = writer.remove_faults(stage)
        if self.only_among:
            stage.remove(f"not ({self.is_to_be_mended(stage.key, 's')} or {self.had_given_way(stage)})")
            spare_untouched_values(stage, self.only_among, unless=self.had_given_way(stage))
        precedence = self.precedence(writer, stage)
        if self.only_children:
            stage = replace(stage, columns=[each for each in stage.columns if each.name in (*stage.key, stage.version)])
        if loads_with_rejects := self.older_loads_with_rejects(writer):
            rejects.close_by_key(writer.with_all_keys(stage), loads_with_rejects)
        merging = MergeStatements(stage, list(writer.children.values()), precedence, writer.keep)
        new_rows, changed_rows, removal = merging.write()

        found = merging.found
        if found["in doubt"]:
            raise Doubt(
                Guard.MAYBE_OLDER,
                f"{writer.source.name} is older than what {writer.table.name} has had since, and would change "
                f"{found['in doubt']:,} rows that may be newer; run once with reload=True if the newer files are all "
                "there, or set it aside",
            )
        if merging.has_lost_versions():
            raise Refusal(
                f"A trigger on {writer.table.name} overwrites {stage.version}, so later changes would lose to it; "
                "drop the trigger, or pass version_column=False"
            )
        self.note_loss(writer, found["stale"])
        changes = Changes(
            inserted=new_rows.rows,
            updated=changed_rows.rows + (removal.rows if removal else 0),
            unchanged=writer.staged - found.total(),
            superseded=superseded + found["stale"],
            new_rows=new_rows,
            changed_rows=changed_rows,
            written_rows=merging.written_rows,
            overwritten=merging.overwritten,
            are_whole=not precedence.unversioned,
        )
        return changes.with_removal(removal), merging

    def note_loss(self, writer: Writer, rows: int) -> None:
        """Tell the user if rows gave way only because of the date in the file's name."""
        if rows and self.is_late_for_its_date:
            loss = f"{writer.source.name} came after a file of a later date, and {rows:,} of its rows gave way"
            writer.context.note(f"{loss}; {BY_ARRIVAL}, and run once with reload=True")

    def is_to_be_mended(self, names: Sequence[str], alias: str) -> str:
        """SQL for whether a row has the same values in these columns as one that an undo has changed."""
        return f"({names_of(names, alias)}) in (select {names_of(names, 'undone')} from ({self.only_among}) as undone)"

    def had_given_way(self, stage: Stage) -> str:
        """SQL for whether the staged row once lost to a newer load that has been undone since."""
        if not self.order.undone or stage.period:
            return f"s.{HAD_GIVEN_WAY}" if self.order.undone else "false"
        not_by_hand = f"{stage.table.name} t where {stage.same_key} and t.xmin::text in ({self.loader_xids_sql})"
        return f"s.{HAD_GIVEN_WAY} and exists (select from {not_by_hand})"

    def precedence(self, writer: Writer, stage: Stage) -> Precedence:
        """What decides between each staged row and a different one in the table."""
        own = frozenset([*writer.column_names, *writer.children]) - set(stage.key)
        precedence = self.order.precedence(own, has_load_id=bool(stage.stamp), child_tables=writer.children)
        if self.updates_are_in_doubt:
            precedence = replace(precedence, newer_may_have_confirmed=True)
        if writer.guards.is_lifted(Guard.MAYBE_OLDER):
            precedence = replace(
                precedence, perhaps_overtaken="false", newer_may_have_confirmed=False, newer_may_have_deleted=False
            )
        if unversioned := self._beyond_the_version(stage):
            note = f"The stored {stage.version} may be for other columns, so it does not decide on"
            writer.context.note(f"{note} {', '.join(sorted(unversioned))}")
        return replace(precedence, unversioned=unversioned, adds_no_rows=self.only_children)

    def _beyond_the_version(self, stage: Stage) -> set[str]:
        """The columns about which the stored version may say nothing, as another feed sets it without them."""
        own = {column.name for column in stage.value_columns}
        if stage.version not in own:
            return set()
        rivals = [set(theirs) - set(stage.key) for theirs in self.columns_of_others if stage.version in theirs]
        return set().union(*(own - theirs for theirs in rivals if theirs - own))
