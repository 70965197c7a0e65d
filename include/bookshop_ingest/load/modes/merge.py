"""Inserting the new keys and updating the others."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from bookshop_ingest.common.errors import Doubt, Refusal
from bookshop_ingest.common.questions import Question
from bookshop_ingest.contract.table import Table
from bookshop_ingest.ledger import rejects
from bookshop_ingest.ledger.loads import ModeName
from bookshop_ingest.load.modes.base import Changes, Mode
from bookshop_ingest.load.staged import StagedRows
from bookshop_ingest.planning.planner import BY_ARRIVAL
from bookshop_ingest.postgres.merging import Fate, MergeStatements, Precedence
from bookshop_ingest.postgres.stage import Stage


@dataclass(frozen=True, kw_only=True)
class Merge(Mode):
    """Inserts the new keys and updates the others, unless a newer delivery or a higher version has had them.

    :param columns_of_others: for each of the table's other feeds, the columns that it has filled
    :param only_children: it fills a child table again, and leaves the values of the parents alone
    :param updates_are_in_doubt: it may add rows, but any stored row may be newer than its own
    :param is_new_to_history: the table keeps its rows' states, and has had none of this delivery's
    :param is_late_for_its_date: it would be the newest by upload time alone
    """

    name: ClassVar[ModeName] = ModeName.MERGE
    columns_of_others: Sequence[Collection[str]] = ()
    only_children: bool = False
    updates_are_in_doubt: bool = False
    is_new_to_history: bool = False
    is_late_for_its_date: bool = False

    @property
    def passes_over_equal_rows(self) -> bool:
        return not (self.order.has_newer or self.order.flags or self.updates_are_in_doubt or self.only_children)

    def can_meet_nothing(self, table: Table, *, is_empty: bool) -> bool:
        return is_empty and not (self.order.has_newer or self.loads_with_rejects or self.only_children)

    def apply(self, staged: StagedRows) -> Changes:
        self.refuse_if_before_history(staged)
        return self.merge(staged)

    def refuse_if_before_history(self, staged: StagedRows) -> None:
        """Refuse rows that a newer delivery has had, as a history grows only at its end and has no place for them."""
        if self.is_new_to_history and (self.order.untraced or self.order.traces.keys() & staged.raised_flags):
            problem = f"{staged.name} is older than states that the history of {staged.table.name} has"
            remedy = "set it aside, or load it without those of its states that have passed"
            staged.ask(Doubt(Question.BEFORE_HISTORY, f"{problem}; {remedy}"))

    def merge(self, staged: StagedRows) -> Changes:
        """Merge the staged rows into the table, or refuse if it cannot be told whether they are the newer."""
        repeated = staged.remove_faults()
        stage, precedence = staged.stage, self._precedence(staged)
        if self.only_children:
            stage = replace(stage, columns=[each for each in stage.columns if each.name in (*stage.key, stage.version)])
        if loads_with_rejects := self.older_loads_with_rejects(staged):
            rejects.close_by_key(staged.with_all_keys(), loads_with_rejects)
        statements = MergeStatements(stage, list(staged.children.values()), precedence, staged.keep)
        new_rows, changed_rows, removal = statements.write()

        fates = statements.fates
        if fates[Fate.IN_DOUBT]:
            raise Doubt(
                Question.MAYBE_OLDER,
                f"{staged.name} is older than what {staged.table.name} has had since, and would change "
                f"{fates[Fate.IN_DOUBT]:,} rows that may be newer; run once with reload=True if the newer files "
                "are all there, or set it aside",
            )
        if statements.has_lost_versions():
            raise Refusal(
                f"A trigger on {staged.table.name} overwrites {stage.version}, so later changes would lose to it; "
                "drop the trigger, or pass version_column=False"
            )
        self.note_loss(staged, fates[Fate.STALE])
        changes = Changes(
            inserted=new_rows.rows,
            # A record that says that its row is gone counts as an update, as well as a deletion.
            updated=changed_rows.rows + (removal.rows if removal else 0),
            unchanged=staged.count - fates.total(),
            superseded=repeated + fates[Fate.STALE],
            gave_way=bool(fates[Fate.STALE] or precedence.unversioned),
            new_rows=new_rows,
            changed_rows=changed_rows,
            merge=statements,
            are_whole=not precedence.unversioned,
        )
        return changes.with_removal(removal)

    def note_loss(self, staged: StagedRows, rows: int) -> None:
        """Tell the user if rows gave way only because of the date in the file's name."""
        if rows and self.is_late_for_its_date:
            loss = f"{staged.name} came after a file of a later date, and {rows:,} of its rows gave way"
            staged.note(f"{loss}; {BY_ARRIVAL}, and run once with reload=True")

    def _precedence(self, staged: StagedRows) -> Precedence:
        """What decides between each staged row and a different one in the table."""
        stage = staged.stage
        precedence = self.order.precedence(
            staged.own_names, has_load_id=bool(stage.stamp), child_tables=staged.children
        )
        if self.updates_are_in_doubt:
            precedence = replace(precedence, newer_may_have_confirmed=True)
        if staged.guards.is_lifted(Question.MAYBE_OLDER):
            precedence = replace(
                precedence, perhaps_overtaken=(), newer_may_have_confirmed=False, newer_may_have_deleted=False
            )
        if not self.goes_by_versions:
            return replace(precedence, by_version=False)
        if unversioned := self._beyond_the_version(stage):
            note = f"The stored {stage.version} may be for other columns, so it does not decide on"
            staged.note(f"{note} {', '.join(sorted(unversioned))}")
        return replace(precedence, unversioned=unversioned, adds_no_rows=self.only_children)

    def _beyond_the_version(self, stage: Stage) -> set[str]:
        """The columns about which the stored version may say nothing, as another feed sets it without them."""
        own = {column.name for column in stage.value_columns}
        if stage.version not in own:
            return set()
        rivals = [set(theirs) - set(stage.key) for theirs in self.columns_of_others if stage.version in theirs]
        return set().union(*(own - theirs for theirs in rivals if theirs - own))


@dataclass(frozen=True, kw_only=True)
class MergeIntoSnapshot(Merge):
    """Merges returning rejects into a snapshot's table, where versions do not count."""

    goes_by_versions: ClassVar[bool] = False
