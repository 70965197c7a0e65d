"""Inserting the new keys and updating the others."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import ClassVar

from bookshop_ingest.common.errors import Doubt, Refusal
from bookshop_ingest.common.questions import Question
from bookshop_ingest.contract.table import Table
from bookshop_ingest.ledger import rejects
from bookshop_ingest.ledger.loads import ModeName
from bookshop_ingest.load.modes.base import Changes, Mode
from bookshop_ingest.load.staged import StagedRows
from bookshop_ingest.planning.snapshots import BY_ARRIVAL, START_HISTORY_AGAIN
from bookshop_ingest.postgres.merging import Fate, MergeStatements, Precedence
from bookshop_ingest.postgres.stage import Stage, any_flag
from bookshop_ingest.postgres.states import States


@dataclass(frozen=True)
class PastStates:
    """The states with which a late or reloaded file must agree, as a history grows only at its end.

    :param since: with `until`, the time of which the file speaks
    :param is_reload: the file has loaded before, so even the rows that no newer file has had must be as they were
    """

    states: States
    since: datetime
    until: datetime
    is_reload: bool


@dataclass(frozen=True, kw_only=True)
class Merge(Mode):
    """Inserts the new keys and updates the others, unless a newer delivery or a higher version has had them.

    :param columns_of_others: for each of the table's other feeds, the columns that it has filled
    :param only_children: it fills a child table again, and leaves the values of the parents alone
    :param updates_are_in_doubt: it may add rows, but any stored row may be newer than its own
    :param keeps_history: the table keeps its rows' states, so each version of a key counts
    :param past_states: None unless the table has a history that this load could contradict
    :param newer_list_decides: a newer snapshot of another feed deletes the rows that it lacks. None if it has not said.
    :param adds_only_after: a row that the table lacks stays out, unless its version is above this
    :param is_late_for_its_date: it would be the newest by upload time alone
    """

    name: ClassVar[ModeName] = ModeName.MERGE
    columns_of_others: Sequence[Collection[str]] = ()
    only_children: bool = False
    updates_are_in_doubt: bool = False
    keeps_history: bool = False
    past_states: PastStates | None = None
    newer_list_decides: bool | None = None
    adds_only_after: datetime | int | None = None
    is_late_for_its_date: bool = False

    @property
    def passes_over_equal_rows(self) -> bool:
        return not (self.order.has_newer or self.updates_are_in_doubt or self.only_children)

    def can_meet_nothing(self, table: Table, *, is_empty: bool) -> bool:
        return is_empty and not (self.order.has_newer or self.loads_with_rejects or self.only_children)

    def apply(self, staged: StagedRows) -> Changes:
        self.refuse_if_before_history(staged)
        return self.merge(staged)

    def refuse_if_before_history(self, staged: StagedRows) -> None:
        """Refuse a file whose rows would change the past: they are overtaken, and the history lacks them."""
        if not (past := self.past_states):
            return
        rivals = self.order.rival_flags(staged.own_names, staged.raised_flags)
        concerns_all = past.is_reload or bool(self.order.untraced_rivals(staged.own_names))
        if not (rivals or concerns_all):
            return
        chosen = "true" if concerns_all else any_flag(rivals)
        window = None if staged.stage.version and self.goes_by_versions else (past.since, past.until)
        if past.states.lack_any(staged.stage, chosen, window):
            problem = "now reads differently from the" if past.is_reload else "is older than"
            staged.ask(
                Doubt(
                    Question.BEFORE_HISTORY,
                    f"{staged.name} {problem} states that the history of {staged.table.name} has; "
                    f"set it aside or, {START_HISTORY_AGAIN}",
                )
            )

    def merge(self, staged: StagedRows) -> Changes:
        """Merge the staged rows into the table, or refuse if it cannot be told whether they are the newer."""
        repeated = staged.remove_faults(keeps_versions=self.keeps_history and self.goes_by_versions)
        stage, precedence = staged.stage, self._precedence(staged)
        if self.only_children:
            stage = replace(stage, columns=[each for each in stage.columns if each.name in (*stage.key, stage.version)])
        if loads_with_rejects := self.older_loads_with_rejects(staged):
            rejects.close_by_key(staged.with_all_keys(), loads_with_rejects)
        statements = MergeStatements(stage, list(staged.children.values()), precedence, staged.keep)
        new_rows, changed_rows, removal = statements.write()

        fates = statements.fates
        if fates[Fate.IN_DOUBT] and self._is_unsure_of_newer_list(staged):
            problem = f"{staged.name} has {fates[Fate.IN_DOUBT]:,} rows that a newer list lacks"
            raise Doubt(Question.OTHER_FEED, f"{problem}, {self.order.newer_lists[-1].source}")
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
        if self._is_unsure_of_newer_list(staged):
            precedence = replace(precedence, newer_may_have_deleted=True)
        elif self.order.newer_lists and self.newer_list_decides:
            precedence = replace(precedence, deleted_between=[(None, None)])
        if self.adds_only_after is not None:
            purged = (None, self.adds_only_after)
            precedence = replace(precedence, deleted_between=[*precedence.deleted_between, purged])
        if not self.goes_by_versions:
            return replace(precedence, by_version=False)
        if unversioned := self._beyond_the_version(stage):
            note = f"The stored {stage.version} may be for other columns, so it does not decide on"
            staged.note(f"{note} {', '.join(sorted(unversioned))}")
        return replace(precedence, unversioned=unversioned, adds_no_rows=self.only_children)

    def _is_unsure_of_newer_list(self, staged: StagedRows) -> bool:
        is_settled = self.newer_list_decides is not None or staged.guards.is_lifted(Question.OTHER_FEED)
        return bool(self.order.newer_lists) and not is_settled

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
