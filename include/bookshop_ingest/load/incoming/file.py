"""One file, or one snapshot's folder, that a plan has chosen to load or to refuse."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bookshop_ingest.cells.batches import Source
from bookshop_ingest.cells.column_types import TIME_TYPES
from bookshop_ingest.cells.contents import Content
from bookshop_ingest.common.errors import Doubt, LoadError, Refusal
from bookshop_ingest.common.questions import Question
from bookshop_ingest.contract.mapping import ColumnPlan, keyless
from bookshop_ingest.contract.values.conventions import Reread
from bookshop_ingest.ledger import decisions, loads
from bookshop_ingest.ledger.decisions import Decision
from bookshop_ingest.ledger.deliveries import Deliveries
from bookshop_ingest.ledger.loads import Origin
from bookshop_ingest.load import unchanged
from bookshop_ingest.load.guards import Guards
from bookshop_ingest.load.incoming import file_modes
from bookshop_ingest.load.incoming.base import Incoming
from bookshop_ingest.load.incoming.earlier_files import EarlierFiles
from bookshop_ingest.load.incoming.file_modes import Files
from bookshop_ingest.load.modes.append import Append
from bookshop_ingest.load.modes.base import AlreadyThere, Applied, Mode
from bookshop_ingest.load.ranking import Ranking
from bookshop_ingest.load.relatives import Relatives
from bookshop_ingest.load.tracing import PartSummaries
from bookshop_ingest.planning import repeats
from bookshop_ingest.planning.facts import Delivery, LastSeenAtPath
from bookshop_ingest.planning.repeats import Verdict
from bookshop_ingest.planning.resends import LoadedPart
from bookshop_ingest.planning.steps import Action, Step, out_of_order
from bookshop_ingest.postgres.stage import empty_used_tables
from bookshop_ingest.tables.traced_keys import Traced


class MereCopy(AlreadyThere):
    """A new file only repeats one other delivery, and so is no delivery of its own."""

    def __init__(self, note: str, original: Delivery) -> None:
        super().__init__(note)
        self.original = original


@dataclass(kw_only=True)
class IncomingFile(Incoming):
    """One step of a plan.

    :param delivery_id: that of the step's delivery, or a new one if the ledger does not have it yet
    :param is_own: whether the run's feed has brought a delivery
    """

    step: Step
    delivery_id: int
    files: Files
    is_own: Callable[[Delivery], bool]
    ranking: Ranking
    earlier: EarlierFiles
    # What the file turns out to correct or to repeat. Its name tells some of that, and its rows the rest.
    _verdict: Verdict = field(default_factory=Verdict, init=False)
    _are_rows_judged: bool = field(default=False, init=False)
    # These are kept only while its rows are being appended.
    _summaries: PartSummaries | None = field(default=None, init=False)
    was_a_mere_copy: bool = field(default=False, init=False)

    @cached_property
    def guards(self) -> Guards:
        return Guards(self.locked.facts.acceptances.get(self.delivery_id, ()))

    @property
    def is_long(self) -> bool:
        return bool(self.step.listed_file and self.step.listed_file.size >= unchanged.SMALLEST_FILE)

    @property
    def only_fills_children(self) -> bool:
        return self.step.only_fills_children

    @property
    def corrected_loads(self) -> Sequence[int]:
        of_its_name = self._relatives.of_its_name if self._relatives.corrects_a_dated_file else []
        return [*of_its_name, *self.step.delivery.load_ids]

    @property
    def is_replay(self) -> bool:
        delivery = self.step.delivery
        return delivery.was_loaded and not delivery.undone_load_id and (bool(delivery.due) or not delivery.load_ids)

    def fetch(self) -> Source:
        if self.step.action is Action.REFUSE:
            raise self.step.refusal()
        # The last file's record is written while this one is read.
        empty_used_tables(self.locked.connection)
        self.locked.connection.send_meanwhile()
        return self.files.source(self.step.name)

    def mode_for(self, plan: ColumnPlan) -> Mode:
        step, self._summaries = self.step, None
        if self.run.options.snapshot:
            if not plan.key:
                raise keyless(self.locked.table, step.name, need="a snapshot cannot tell which rows are gone")
            if self.guards.is_lifted(Question.MAYBE_A_PART):
                step = replace(step, predecessor=None)
            return file_modes.snapshot(
                self.run, self.locked, step, self.ranking.order_of(step, plan), self.files, self._own_ids
            )
        if plan.period:
            return file_modes.replace_periods(self.run, self.locked, self._relatives, self.ranking.order_of(step, plan))
        if plan.key:
            return file_modes.merge(self.run, self.locked, step, self.ranking.order_of(step, plan))
        return self._append()

    def review(self, applied: Applied | None) -> None:
        """Take the rows back if they only repeat an earlier delivery's, or start again without the parts that do."""
        repeated = {}
        if not self._are_rows_judged:
            self._are_rows_judged = True
            repeated = self._find_repeats(applied)
            self._verdict = replace(self._verdict, repeats={**self._verdict.repeats, **repeated})
        parts = len(self._content.parts) if self._summaries else 1
        if len(self._verdict.repeats) >= parts:
            raise self._as_a_skip()
        if repeated:
            raise Reread
        if applied:
            self._ask_if_order_matters(applied)
        for position, twin in self._verdict.repeats.items():
            part = self._content.parts[position].name
            self.reader.context.note(f"{self.step.name}, {part} has the same content as {twin.name}, already loaded")

    def origin(self) -> Origin:
        return replace(
            self._origin_as_listed,
            digest=self._content.digest,
            replaces=self._corrected_ids or None,
            is_sized=not self.only_fills_children,
        )

    def after_loading(self, applied: Applied | None) -> None:
        if not self.only_fills_children:
            replaced = {self.delivery_id, *self._corrected_ids, *(self._own_ids if self.run.options.snapshot else ())}
            outdated = [
                each.load_id
                for each in self.locked.facts.loads_with_rejects
                if each.load_id != self.load_id and each.delivery_id in replaced
            ]
            self.locked.close_rejects(outdated, by=self.load_id)
        decisions.decide(self.locked.connection, [each.load_id for each in self.guards.acceptances], Decision.USED_UP)
        self._save_as_loaded()
        for corrected in self._verdict.corrects:
            self.earlier.note_corrected(corrected)
        load_ids = [*self.step.delivery.load_ids, self.load_id]
        self.earlier.add(replace(self._delivery, digest=self._content.digest, load_ids=load_ids))
        self.ranking.note_loaded(self.step, self.load_id, applied)
        if self.run.options.snapshot:
            self.locked.remember_feed(replace(self.locked.feed, delete_others=self.run.options.delete_others))

    def after_skipping(self, skip: AlreadyThere) -> Origin:
        if not isinstance(skip, MereCopy):
            self._save_as_loaded()
            return self._origin_as_listed
        self.was_a_mere_copy = True
        self._save_path(skip.original.delivery_id or 0, is_copy=True)
        return replace(self._origin_as_listed, delivery_id=None)

    def after_failing(self, error: LoadError) -> Origin:
        """Give a refused file its place among the deliveries, and return the origin for the failed load's row."""
        if not isinstance(error, Refusal):
            return replace(self._origin_as_listed, delivery_id=None)
        self._save_delivery(self.files.content_in_hand(self.step.name), has_loaded=False)
        return self._origin_as_listed

    # Whether it corrects or repeats another.

    def _append(self) -> Append:
        locked, delivery, content = self.locked, self.step.delivery, self._content
        verdict = repeats.before_appending(self.step, content, self.run.options, locked.tables.name)
        self.guards.raise_unless_lifted(verdict.refusal)
        self._verdict = replace(verdict, repeats={**verdict.repeats, **self._verdict.repeats})
        self._summaries = PartSummaries(content.parts, self._verdict.repeats, self.earlier.appended_parts)
        unknown_before = locked.state.unknown_before
        is_new = not (delivery.was_loaded or delivery.follows)
        may_be_there = is_new and unknown_before and delivery.arrived_at <= unknown_before
        return Append(
            left_out=self._verdict.repeats,
            summaries=self._summaries,
            replaces=file_modes.earlier_rows(locked, self.step, verdict.corrects),
            known_loads=loads.ids_of_table(locked.table_id) if may_be_there else None,
        )

    def _find_repeats(self, applied: Applied | None) -> dict[int, Delivery]:
        """The parts to leave out, by position, each with the delivery that it repeats. Raises if that is in doubt."""
        step, content = self.step, self._content
        is_accepted = self.guards.is_lifted(Question.REPEAT) or self.guards.is_lifted(Question.OVERLAP)
        on_repeat = "load" if is_accepted else self.run.options.on_repeat
        if self._summaries:
            if self.reader.rejects.count:
                self._summaries.forget_digests()
            verdict = repeats.after_appending(
                step,
                content,
                self._summaries.by_position,
                self.earlier.appended_parts,
                self.earlier.with_id,
                self._verdict.corrects,
                on_repeat,
                has_dates=bool(applied and any(each.type.name in TIME_TYPES for each in applied.staged.stage.columns)),
            )
        else:
            has_changed_rows = bool(applied and applied.changes.make_a_difference)
            twins = [each for each in self.earlier.with_content(content.digest) if each.delivery_id != self.delivery_id]
            verdict = repeats.after_merging(
                step, twins if has_changed_rows else (), self.ranking.loads.plan.names, on_repeat
            )
            if twins and self.reader.rows_read and not (has_changed_rows or step.delivery.was_loaded):
                self.reader.context.note(f"{step.name} has the same content as {twins[0].name}, and changes nothing")
        self.guards.raise_unless_lifted(verdict.refusal)
        return dict(verdict.repeats)

    def _ask_if_order_matters(self, applied: Applied) -> None:
        """Refuse a file whose place is disputed, if it has met the rows of a file that the dispute is about."""
        changes, stage, locked = applied.changes, applied.staged.stage, self.locked
        has_met_rows = changes.gave_way or (changes.make_a_difference and bool(changes.updated or changes.deleted))
        if self.run.options.snapshot or not has_met_rows or not (rivals := self._relatives.disputing()):
            return
        tracer, place = applied.staged.tracer, (locked.connection, locked.table, locked.table_id)
        own = [(Traced.periods(*place, stage.period), tracer.period_hashes())] if stage.period else []
        if stage.key:
            own.append((Traced.keys(*place), np.concatenate([np.empty(0, np.int64), *tracer.key_hashes()])))
        for traced, hashes in own:
            theirs = traced.by_load(rivals)
            for load_id, name in rivals.items():
                if not traced.label or np.isin(theirs.get(load_id, []), hashes).any():
                    raise Doubt(Question.ORDER, f"{self.step.name} {out_of_order(name)}")

    def _as_a_skip(self) -> AlreadyThere:
        originals = list(self._verdict.repeats.values())
        note = f"{self.step.name} has the same content as {originals[0].name}, already loaded"
        if self.step.delivery.was_loaded or len({each.delivery_id for each in originals}) > 1:
            return AlreadyThere(note)
        return MereCopy(note, originals[0])

    # What the ledger learns.

    @property
    def _content(self) -> Content:
        return self.files.content(self.step.name)

    @property
    def _relatives(self) -> Relatives:
        return Relatives(self.ranking.loads, self.step)

    @property
    def _own_ids(self) -> set[int]:
        """The ids of the deliveries that this feed has brought, in this run too."""
        known = (each.delivery_id for each in self.ranking.loads.plan.order if self.is_own(each))
        rejecting = (
            each.delivery_id for each in self.locked.facts.loads_with_rejects if each.feed_id == self.run.feed_id
        )
        return {each for each in (*known, *rejecting) if each}

    @property
    def _ledger(self) -> Deliveries:
        return Deliveries(self.locked.connection, self.locked.table_id)

    @property
    def _corrected_ids(self) -> list[int]:
        return [each.delivery_id for each in self._verdict.corrects if each.delivery_id]

    @cached_property
    def _delivery(self) -> Delivery:
        """The step's delivery, as the ledger is to have it."""
        delivery = self.step.delivery
        feed_id = delivery.feed_id or self.run.feed_id
        return replace(delivery, delivery_id=self.delivery_id, selector=self.run.options.selector, feed_id=feed_id)

    @property
    def _origin_as_listed(self) -> Origin:
        listed_file = self.step.listed_file
        return Origin(
            delivery_id=self.delivery_id,
            etag=listed_file.etag if listed_file else None,
            modified_at=listed_file.modified if listed_file else None,
            valid_from=self.step.valid_from,
        )

    def _save_as_loaded(self) -> None:
        self._save_delivery(self._content, has_loaded=True)
        summaries = self._summaries.by_position if self._summaries else {}
        parts = [
            LoadedPart.of(
                self.delivery_id, part, summaries.get(position), was_left_out=position in self._verdict.repeats
            )
            for position, part in enumerate(self._content.parts)
        ]
        self._ledger.save_parts(self.delivery_id, parts)
        if self._summaries:
            self.earlier.appended_parts.add(parts)

    def _save_delivery(self, content: Content | None, *, has_loaded: bool) -> None:
        if not self.step.listed_file:
            return
        self._ledger.save(self._delivery, content, has_loaded=has_loaded)
        if not self.step.delivery.delivery_id:
            self._save_path(self.delivery_id)

    def _save_path(self, delivery_id: int, *, is_copy: bool = False) -> None:
        assert self.step.listed_file
        etag, selector = self.step.listed_file.etag, self.run.options.selector
        self._ledger.save_paths([LastSeenAtPath(self.step.name, selector, etag, delivery_id, is_copy)])
