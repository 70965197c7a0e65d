"""Carrying out a plan for files. One file or fifty, each takes the same path: a savepoint, a mode, and its record."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np

from bookshop_ingest.cells.batches import Source
from bookshop_ingest.cells.contents import Content
from bookshop_ingest.common.errors import Guard, LoadError, Refusal
from bookshop_ingest.common.limits import ROWS_PER_PART
from bookshop_ingest.common.receipt import Receipt
from bookshop_ingest.contract.hashes import row_hashes
from bookshop_ingest.contract.mapping import ColumnPlan, keyless
from bookshop_ingest.contract.rows import CheckedRows
from bookshop_ingest.ledger import decisions, kept_rows, loads, rejects
from bookshop_ingest.ledger.deliveries import Deliveries
from bookshop_ingest.ledger.loads import Origin
from bookshop_ingest.load import unchanged
from bookshop_ingest.load.attempt import Load
from bookshop_ingest.load.guards import Guards
from bookshop_ingest.load.modes import Append, Changes, EarlierRows, Merge, Mode, NoLoad
from bookshop_ingest.load.order import NEWEST
from bookshop_ingest.load.ranking import Ranking
from bookshop_ingest.load.replacing import ReplacePeriods, Snapshot
from bookshop_ingest.load.run import FeedRun
from bookshop_ingest.planning import repeats
from bookshop_ingest.planning.facts import Delivery, Due, LastSeenAtPath, ListedFile
from bookshop_ingest.planning.planner import Action, RunPlan, Step, refusal_of
from bookshop_ingest.planning.repeats import Verdict
from bookshop_ingest.planning.resends import LoadedPart, LoadedParts, RowSummary
from bookshop_ingest.postgres.connection import Connection
from bookshop_ingest.postgres.stage import empty_used_tables
from bookshop_ingest.tables.row_history import valid_from


class Files(Protocol):
    """The store from which a plan's files are fetched."""

    def source(self, name: str) -> Source: ...

    def content(self, name: str) -> Content: ...

    def content_in_hand(self, name: str) -> Content | None:
        """The content of the file that was fetched last, if it is this one and could be unpacked. Fetches nothing."""

    def with_source_aside(self, name: str, use: Callable[[Source], str | None]) -> str | None:
        """Fetch a second file and pass it to `use`, without letting go of the one in hand."""

    def settles_at(self, name: str) -> datetime | None:
        """For a snapshot's folder, the time until which more of its parts may come."""


class PlanRunner:
    """Takes the steps of one plan in order. The plan is outdated once another run changes the table's history.

    :param covers: whether the feed reads a file of this name
    :param taken: the names that an earlier plan of the same run has dealt with
    """

    def __init__(
        self,
        connection: Connection,
        run: FeedRun,
        plan: RunPlan,
        files: Files,
        covers: Callable[[str], bool],
        taken: Collection[str],
    ) -> None:
        self.connection, self.run, self.plan, self.files, self.covers = connection, run, plan, files, covers
        self.ledger = Deliveries(connection, run.table_id)
        # The deliveries that a new file could repeat, which each load adds to.
        self.relevant = {each.delivery_id: each for each in plan.order if each.delivery_id and self._is_relevant(each)}
        self.by_digest: dict[str | None, list[Delivery]] = defaultdict(list)
        for delivery in self.relevant.values():
            self.by_digest[delivery.digest].append(delivery)
        self.waiting = deque(
            step for step in plan.steps if step.action in (Action.LOAD, Action.REFUSE) and step.name not in taken
        )
        self.must_plan_again, self._generation = False, run.generation
        self.ranking = Ranking(
            connection, run, plan.order, [step for step in self.waiting if step.action is Action.LOAD]
        )
        self._has_made_reloads_due = False
        self.held_back: set[str] = set()

    @property
    def is_outdated(self) -> bool:
        return self.must_plan_again or self._generation != self.run.generation

    def _is_relevant(self, delivery: Delivery) -> bool:
        return self.plan.is_relevant(delivery) or bool(self.run.options.snapshot and not delivery.was_loaded)

    def take(self, steps: Sequence[Step]) -> list[tuple[Step, Receipt | LoadError | None]]:
        """Take these waiting steps, under the lock. An outage ends them, and those before it still count."""
        if not steps:
            return []
        new_ids = iter(self.ledger.reserve_ids(sum(not step.delivery.delivery_id for step in steps)))
        results = []
        for step, load_id in zip(steps, loads.reserve_ids(self.connection, len(steps)), strict=True):
            result = _FileLoad(self, step, load_id, step.delivery.delivery_id or next(new_ids)).take()
            results.append((self.waiting.popleft(), result))
            if self._is_in_a_series_of_snapshots(step) and not isinstance(result, Receipt):
                self._hold_back_later_snapshots(step)
                break
            if self.must_plan_again or (isinstance(result, LoadError) and not result.spares_other_files):
                break
        return results

    def _is_in_a_series_of_snapshots(self, step: Step) -> bool:
        return bool(self.run.history and self.run.options.snapshot) and step.action is Action.LOAD

    def _hold_back_later_snapshots(self, step: Step) -> None:
        """Leave the later snapshots for another run, since a history cannot take this one after them."""
        if later := [each for each in self.waiting if each.action is Action.LOAD]:
            self.run.notes.append(f"Later snapshots that wait for {step.name}: {len(later):,}")
            self.held_back = {each.name for each in later}
            self.waiting = deque(each for each in self.waiting if each.action is not Action.LOAD)

    @cached_property
    def loaded_parts(self) -> LoadedParts:
        return LoadedParts(self.ledger.loaded_parts())

    def note_loaded(self, delivery: Delivery, load: Load, changes: Changes) -> None:
        """Let the later steps of this plan know of a delivery that has just loaded."""
        self.relevant[delivery.delivery_id or 0] = delivery
        self.by_digest[delivery.digest].append(delivery)
        self.ranking.yet_to_reload.discard(delivery.delivery_id or 0)
        if not load.written or not load.written[0].plan.key:
            return
        writer, mode = load.written
        if mode.order.keeps_versions:
            mode.order.keeps_versions.add([(NEWEST, hashes) for hashes in writer.tracer.key_hashes()])
        if not (changes.are_none or self._has_made_reloads_due or self.run.options.snapshot):
            # This load may have overwritten rows of the files that are yet to reload, so those must load again
            # even if the run breaks off before them.
            self.ledger.set_due(self.ranking.yet_to_reload, Due.LOST)
            self._has_made_reloads_due = True


@dataclass
class _FileLoad:
    """One step that loads or refuses a file."""

    runner: PlanRunner
    step: Step
    load_id: int
    delivery_id: int

    def __post_init__(self) -> None:
        self._run, self._connection, self._files = self.runner.run, self.runner.connection, self.runner.files
        self._options, listed_file = self._run.options, self.step.listed_file
        self._name = self.step.name
        self._delivery = replace(self.step.delivery, delivery_id=self.delivery_id, selector=self._options.selector)
        self._delivery = replace(self._delivery, feed_id=self._delivery.feed_id or self._run.known.feed_id)
        self._origin = Origin(
            delivery_id=self.delivery_id,
            etag=listed_file.etag if listed_file else None,
            modified_at=listed_file.modified if listed_file else None,
            valid_from=valid_from(self._delivery, self._options) if self._run.history else None,
        )
        self._guards = Guards(self._run.acceptances.get(self.delivery_id, ()))
        self._on_repeat = "load" if self._guards.is_lifted(Guard.REPEAT) else self._options.on_repeat
        self._verdict = Verdict()
        self._summaries: dict[int, RowSummary] = {}

    def take(self) -> Receipt | LoadError | None:
        """Load the file within a savepoint, and record the receipt or the error. Returns None if the file waits."""
        options = replace(self._options, max_rejected=float("inf")) if self.step.mends else None
        with Load(self._run, self._name, guards=self._guards, options=options) as load:
            try:
                with load.errors_translated(), self._connection.savepoint(f"load_{self.load_id}") as roll_back:
                    return self._load(load, roll_back)
            except LoadError as error:
                self._run.warehouse.stop_if_cancelled()
                if not self._connection.is_in_transaction:
                    raise
                if isinstance(error, Refusal):
                    self._save_delivery(self._files.content_in_hand(self._name), has_loaded=False)
                origin = self._origin if isinstance(error, Refusal) else replace(self._origin, delivery_id=None)
                load.record_failure(self._connection, self.load_id, error, origin)
                return error

    def _load(self, load: Load, roll_back: Callable[[], None]) -> Receipt | None:
        """Write the rows, and take them back again if they turn out to repeat an earlier delivery's."""
        if self.step.action is Action.REFUSE:
            raise refusal_of(self.step, self._run.table_name)
        # The last file's record is written while this one is read.
        empty_used_tables(self._connection)
        self._connection.send_meanwhile()
        source = self._files.source(self._name)
        is_long = bool(self.step.listed_file and self.step.listed_file.size >= unchanged.SMALLEST_FILE)
        write = partial(
            load.write, self._connection, self.load_id, source, self._choose_mode, roll_back, is_long=is_long
        )
        changes = write()
        if isinstance(changes, Changes) and (repeated := self._find_repeats(load, changes)):
            roll_back()
            self._verdict = replace(self._verdict, repeats={**self._verdict.repeats, **repeated})
            changes = write() if self._is_appended(load) and not self._is_a_copy(load) else changes
        if isinstance(changes, NoLoad):
            roll_back()
            return self._record_no_load(load, changes)
        if self._is_a_copy(load):
            roll_back()
            return self._record_copy(load)
        return self._record(load, changes)

    # How its rows meet the table.

    def _choose_mode(self, plan: ColumnPlan) -> Mode:
        run, step = self._run, self.step
        if self._options.snapshot:
            return self._snapshot(plan)
        if not (plan.key or plan.period):
            return self._append(plan)
        undone_rows = partial(kept_rows.changed_by_undos, run.table, run.table_id)
        mode: Callable[..., Mode] = self._replace_periods if plan.period else Merge
        return mode(
            order=self.runner.ranking.order_of(step, plan),
            loads_with_rejects=() if step.mends else run.loads_with_rejects,
            columns_of_others=run.columns_of_others,
            only_among=undone_rows(step.delivery.load_ids[-1]) if step.mends is Due.UNDO else None,
            loader_xids_sql=loads.loader_xids_sql(run.table_id),
            only_children=step.mends is Due.CHILDREN,
            is_new_to_history=bool(run.history) and not step.delivery.was_loaded,
            is_late_for_its_date=step.is_late_for_its_date and not step.delivery.was_loaded,
        )

    def _replace_periods(self, **as_a_merge: Any) -> ReplacePeriods:
        delivery = self.step.delivery
        own = loads.of_deliveries(self._connection, [self.delivery_id]) if delivery.load_ids else []
        return ReplacePeriods(
            has_replaced_before=delivery.was_loaded and (not own or any(each.replace_by for each in own)),
            own_loads=[each.load_id for each in own],
            loads_of_its_name=[load_id for each in self.step.earlier_versions for load_id in each.load_ids],
            **as_a_merge,
        )

    def _snapshot(self, plan: ColumnPlan) -> Snapshot:
        run, predecessor, selector = self._run, self.step.predecessor, self._options.selector
        if not plan.key:
            raise keyless(run.table, self._name, need="a snapshot cannot tell which rows are gone")
        others = [
            source
            for source, theirs in loads.sources_of_other_feeds(self._connection, run.table_id, run.known.feed_id)
            if not self.runner.covers(source) or (theirs and selector and theirs != selector)
        ]
        is_folder = self._options.snapshot == "folder"
        return Snapshot(
            other_feed=min(others, default=None),
            stage_predecessor=partial(self._stage_aside, predecessor)
            if predecessor and not self._guards.is_lifted(Guard.MAYBE_A_PART)
            else None,
            settles_at=self._files.settles_at(self._name),
            lost_parts=repeats.lost_parts(self.step, self._files.content(self._name)) if is_folder else 0,
            must_end_with_line_end=loads.last_ended_with_line_end(self._connection, run.table_id),
        )

    def _stage_aside(self, listed_file: ListedFile) -> tuple[str, str] | None:
        """Stage the keys of the snapshot before this one, and return its name and its stage's.

        Returns None if it cannot be read, since a broken older file must not hold this one up.
        """
        with Load(
            self._run, listed_file.name, options=replace(self._options, max_rejected=float("inf"), children=None)
        ) as load:
            try:
                stage = self._files.with_source_aside(listed_file.name, partial(load.stage_aside, self._connection))
            except Refusal:
                return None
        return (listed_file.name, stage) if stage else None

    def _append(self, plan: ColumnPlan) -> Append:
        run, delivery, content = self._run, self.step.delivery, self._files.content(self._name)
        verdict = repeats.before_appending(self.step, content, self._options, run.table_name)
        self._guards.raise_unless_lifted(verdict.refusal)
        self._verdict = replace(verdict, repeats={**verdict.repeats, **self._verdict.repeats})
        self._summaries = {n: RowSummary() for n in range(len(content.parts)) if n not in self._verdict.repeats}
        loaded_parts = self.runner.loaded_parts

        def summarise(accepted: CheckedRows) -> None:
            part = int(accepted.rows[0]) // ROWS_PER_PART
            self._summaries[part].add(
                row_hashes(plan.columns, accepted.values, content.parts[part].label), loaded_parts
            )

        unknown_before = run.state.unknown_before
        may_be_there = (
            unknown_before and delivery.arrived_at <= unknown_before and not (delivery.was_loaded or delivery.follows)
        )
        return Append(
            left_out=self._verdict.repeats,
            on_rows=summarise,
            replaces=self._earlier_rows([*verdict.corrects, delivery]),
            known_loads=loads.ids_of_table(run.table_id) if may_be_there else None,
        )

    def _earlier_rows(self, deliveries: Sequence[Delivery]) -> EarlierRows | None:
        """The rows that these deliveries appended, if any of them has loaded."""
        ids = {each.delivery_id or 0 for each in deliveries if each.load_ids}
        if not ids:
            return None
        past = loads.of_deliveries(self._connection, ids)
        standing = {load_id for each in deliveries if each.is_in_table for load_id in each.load_ids}
        last_written = {
            each.delivery_id: each for each in past if each.load_id in standing and each.outcome == "success"
        }
        return EarlierRows(
            load_ids=[each.load_id for each in past],
            count=sum(each.inserted for each in last_written.values()),
            are_untraced=any(each.is_in_table and each.delivery_id not in last_written for each in deliveries),
            are_corrected=not self.step.delivery.was_loaded,
        )

    # Whether it only repeats another.

    def _is_appended(self, load: Load) -> bool:
        return bool(load.written and isinstance(load.written[1], Append))

    def _is_a_copy(self, load: Load) -> bool:
        parts = len(self._files.content(self._name).parts) if self._is_appended(load) else 1
        return len(self._verdict.repeats) >= parts

    def _find_repeats(self, load: Load, changes: Changes) -> dict[int, Delivery]:
        """The parts to leave out, by position, each with the delivery that it repeats. Raises if that is in doubt."""
        runner, content = self.runner, self._files.content(self._name)
        if self._is_appended(load):
            for summary in self._summaries.values() if load.rejects.count else ():
                summary.row_digest = None
            verdict = repeats.after_appending(
                self.step,
                content,
                self._summaries,
                runner.loaded_parts,
                runner.relevant.get,
                self._verdict.corrects,
                self._on_repeat,
            )
        elif self._options.period:
            return {}  # However often a period is sent, the table has it once.
        else:
            twins = [each for each in runner.by_digest.get(content.digest, ()) if each.delivery_id != self.delivery_id]
            verdict = repeats.after_merging(self.step, twins, self._on_repeat, has_changed_rows=not changes.are_none)
            if twins and changes.are_none and not self.step.delivery.was_loaded and load.checker and load.checker.read:
                load.context.note(f"{self._name} has the same content as {twins[0].name}, and changes nothing")
        self._guards.raise_unless_lifted(verdict.refusal)
        return dict(verdict.repeats)

    # What the ledger learns.

    def _record(self, load: Load, changes: Changes) -> Receipt:
        run, step, content = self._run, self.step, self._files.content(self._name)
        for position, twin in self._verdict.repeats.items():
            load.context.note(
                f"{self._name}, {content.parts[position].name} has the same content as {twin.name}, already loaded"
            )
        corrected = [each.delivery_id for each in self._verdict.corrects if each.delivery_id]
        origin = replace(self._origin, digest=content.digest, replaces=corrected or None, is_sized=not step.mends)
        outdated = [] if step.mends else self._loads_with_outdated_rejects(corrected)
        receipt = load.record(self._connection, self.load_id, changes, origin, is_mending=bool(step.mends))
        rejects.close_all(self._connection, outdated, by=self.load_id)
        decisions.decide(
            self._connection, [each.load_id for each in self._guards.acceptances], decisions.Decision.USED_UP
        )
        self._save_delivery(content, has_loaded=True)
        self._save_parts(load, content)
        for delivery_id in corrected:
            self.runner.relevant[delivery_id] = replace(
                self.runner.relevant.get(delivery_id, self._delivery), is_replaced=True
            )
        loaded = replace(self._delivery, digest=content.digest, load_ids=[*step.delivery.load_ids, self.load_id])
        self.runner.note_loaded(loaded, load, changes)
        run.loads_with_rejects = [each for each in run.loads_with_rejects if each.load_id not in outdated]
        return receipt

    def _loads_with_outdated_rejects(self, corrected: Sequence[int]) -> list[int]:
        """The loads with open rejects whose delivery this one takes the place of."""
        replaced = {self.delivery_id, *corrected}
        return [
            each.load_id
            for each in self._run.loads_with_rejects
            if self._options.snapshot or each.delivery_id in replaced
        ]

    def _record_copy(self, load: Load) -> Receipt:
        """Record a file that was skipped as a copy of another delivery."""
        original, listed_file = next(iter(self._verdict.repeats.values())), self.step.listed_file
        note = f"{self._name} has the same content as {original.name}, already loaded"
        if len({each.delivery_id for each in self._verdict.repeats.values()}) > 1 or self.step.delivery.was_loaded:
            return self._record_as_there(load, note)
        assert listed_file
        self.runner.ledger.save_paths(
            [
                LastSeenAtPath(
                    self._name, self._options.selector, listed_file.etag, original.delivery_id or 0, is_copy=True
                )
            ]
        )
        # If the newest snapshot is only a copy of an old one, the one before it is the newest after all.
        self.runner.must_plan_again = bool(self._options.snapshot)
        return load.record_skip(self._connection, self.load_id, note, replace(self._origin, delivery_id=None))

    def _record_no_load(self, load: Load, reason: NoLoad) -> Receipt | None:
        if reason.waits:
            self._run.notes.append(reason.note)
            return None
        return self._record_as_there(load, reason.note)

    def _record_as_there(self, load: Load, note: str) -> Receipt:
        """Record a delivery as loaded without writing it, since the table has its rows already."""
        content = self._files.content(self._name)
        self._save_delivery(content, has_loaded=True)
        self._save_parts(load, content)
        return load.record_skip(self._connection, self.load_id, note, self._origin)

    def _save_delivery(self, content: Content | None, *, has_loaded: bool) -> None:
        if listed_file := self.step.listed_file:
            self.runner.ledger.save(self._delivery, content, has_loaded=has_loaded)
            if not self.step.delivery.delivery_id:
                self.runner.ledger.save_paths(
                    [LastSeenAtPath(listed_file.name, self._options.selector, listed_file.etag, self.delivery_id)]
                )

    def _save_parts(self, load: Load, content: Content) -> None:
        parts = []
        for position, part in enumerate(content.parts):
            rows = self._summaries.get(position, RowSummary(np.empty(0, np.int64), row_digest=None))
            is_left_out = position in self._verdict.repeats
            parts.append(
                LoadedPart(self.delivery_id, part.name, part.digest, rows.row_digest, rows.sample.tolist(), is_left_out)
            )
        self.runner.ledger.save_parts(self.delivery_id, parts)
        if self._is_appended(load):
            self.runner.loaded_parts.add(parts)
