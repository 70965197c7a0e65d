"""One delivery of files, as its load meets the history."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property, partial
from typing import Any

from bookshop_ingest.cells.batches import Batch, ReadContext, matches
from bookshop_ingest.cells.column_types import TIME_TYPES
from bookshop_ingest.cells.deliveries import Content
from bookshop_ingest.common.errors import Guard, Refusal
from bookshop_ingest.contract.mapping import Mapper, Plan, keyless
from bookshop_ingest.contract.rows import RowChecker
from bookshop_ingest.contract.values.conventions import Reread
from bookshop_ingest.load.appending import AppendDecision, Copy, doubtful_repeat, unknown_sheet
from bookshop_ingest.load.history import Arrival, FileHistory
from bookshop_ingest.load.modes import AlreadyInTable, Changes, Merge, Mode, NotNew, Snapshot
from bookshop_ingest.load.ordering import merge_in_order
from bookshop_ingest.load.progress import Progress
from bookshop_ingest.postgres.database import Connection
from bookshop_ingest.postgres.ledger import loads
from bookshop_ingest.postgres.ledger.deliveries import (
    STANDING,
    Deliveries,
    KnownDelivery,
    KnownFile,
    KnownPart,
    NewerDelivery,
    State,
)

OUTDATED_NOTE = "A newer snapshot is already loaded"


class Outdated(NotNew):
    """A snapshot that is older than the one in the table."""


@dataclass
class FileProgress(Progress):
    """
    :param stage_rival: for a snapshot, stages the new file before it and returns that file's name
    :param settles_at: for a snapshot, the time until which more of its parts may come
    :param reserved_id: the id that a new delivery is to have, if that was taken beforehand
    """

    history: FileHistory
    arrival: Arrival
    context: ReadContext
    stage_rival: Callable[[str], str | None] | None = None
    settles_at: datetime | None = None
    reserved_id: int | None = None
    _known: list[KnownFile] = field(default_factory=list)
    _previous: KnownFile | None = None
    _append: AppendDecision | None = None
    _find_twin: Callable[[], KnownDelivery | None] | None = None
    _planned_for: tuple[Mapper, set[str]] | None = None
    _overlapping: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._run, self._options, self._offer = self.history.run, self.history.run.options, self.arrival.offer
        self._on_repeat = "load" if Guard.REPEAT in self.context.accepted else self._options.on_repeat
        # A merge needs the content's digest only at its end. An append needs it first, and waits for it with no lock.
        if not self._run.table.key:
            _ = self.content

    @cached_property
    def content(self) -> Content:
        return self._offer.content()

    @property
    def is_sized(self) -> bool:
        return True

    def is_done(self, connection: Connection) -> bool:
        self._known = self._ledger(connection).files([self._offer.name]).get(self._offer.name, [])
        own = self.history.own_file(self._known)
        if own and (own.etag == self._offer.etag or own.delivery.digest == self.content.digest):
            self.arrival = replace(self.arrival, arrived_at=own.delivery.arrived_at, delivery=own.delivery)
            return not self.history.must_load_again(own.delivery)
        self._previous = own
        # Another task has loaded a newer version of this file since it was listed here.
        return bool(own and own.delivery.arrived_at > self.arrival.arrived_at)

    def mode(self, connection: Connection, plan: Plan, mapper: Mapper, first: Batch) -> Mode:
        ledger = self._ledger(connection)
        self._refuse_unknown_sheet()
        if not plan.key:
            if self._options.snapshot:
                raise keyless(self._run.table, self._offer.name, need="a snapshot cannot tell which rows are gone")
            dated = _carries_dates(mapper, first)
            self._append = AppendDecision(self.history, ledger, self.arrival, self._previous, dated, self._on_repeat)
            mode = self._append.mode()
            for note in self._append.notes:
                self.context.note(note)
            return mode
        self._find_twin = partial(self._known_content, ledger)
        return self._snapshot(ledger) if self._options.snapshot else self._merge(ledger, plan, mapper)

    def approve(self, changes: Changes) -> None:
        if self._planned_for and self._planned_for[0].filled != self._planned_for[1]:
            raise Reread  # Later records had more fields, which newer deliveries may have too.
        twin = self._find_twin() if self._find_twin and self._on_repeat != "load" else None
        if not twin:
            return
        if changes.are_none:
            self.context.note(f"{self._offer.name} has the same content as {twin.name}, and changes nothing")
        elif self._on_repeat == "skip":
            raise Copy(self._offer.name, twin)
        else:
            raise doubtful_repeat(self._offer.name, twin)

    def advance(
        self, connection: Connection, load_id: int, result: Changes | NotNew, checker: RowChecker | None
    ) -> dict[str, Any]:
        ledger, offer, again = self._ledger(connection), self._offer, self.arrival.delivery
        entry = {"modified_at": offer.modified, "digest": self.content.digest}
        if isinstance(result, Copy):
            ledger.point(offer.name, self.history.selector, offer.etag, result.original.delivery_id, is_copy=True)
            if again:
                ledger.set_state([again.delivery_id], State.PASSED)
            return entry

        state = State.PASSED if isinstance(result, Outdated) else State.LOADED
        values = self.history.describe(self.arrival, self.content, state) | {"load_id": load_id}
        left_out = self._append.left_out if self._append and not isinstance(result, AlreadyInTable) else set()
        parts = [KnownPart(part.name, part.digest, n not in left_out) for n, part in enumerate(self.content.parts)]
        if again:
            ledger.update(delivery_id := again.delivery_id, values, parts)
        else:
            delivery_id = ledger.add(values, parts, self.reserved_id)
            ledger.point(offer.name, self.history.selector, offer.etag, delivery_id)

        if isinstance(result, Changes):
            if self._append and self._append.replaced:
                ledger.replace([each.delivery_id for each in self._append.replaced], delivery_id)
            if self._options.snapshot:
                ledger.pass_over_all_but(delivery_id)
            elif not self._append and not result.are_none:
                self.history.make_due(ledger, self._overlapping if result.overwrote_newer else ())
        return entry | {"delivery_id": delivery_id}

    def _ledger(self, connection: Connection) -> Deliveries:
        return Deliveries(connection, self._run.table_id)

    def _refuse_unknown_sheet(self) -> None:
        for known in () if self.arrival.delivery else self._known:
            is_unchanged = known.etag == self._offer.etag and known.delivery.state in STANDING
            if is_unchanged and self.history.sheet_is_unknown(known.delivery, self._offer):
                raise unknown_sheet(self._offer.name)

    def _known_content(self, ledger: Deliveries) -> KnownDelivery | None:
        """The delivery whose content has come again under this name, which is new."""
        if again := self.arrival.delivery:
            if all(part.is_distinct for part in ledger.parts(again.delivery_id)):
                return None
        elif self._known:
            return None
        alike = ledger.with_digest(self.content.digest)
        if self.history.has_undigested:
            undigested = ledger.undigested_like(self._offer.etag, self.content.packed_digest())
            alike += [each for each in undigested if not self.history.sheet_is_unknown(each, self._offer)]
        known = (State.LOADED, State.DOUBTED, State.PASSED, State.UNDONE)
        return next((each for each in alike if each.state in known and each != again), None)

    def _merge(self, ledger: Deliveries, plan: Plan, mapper: Mapper) -> Merge:
        standing = [each for each in self.history.standing_after(ledger, self.arrival) if not self._is_own(each)]
        self._planned_for = (mapper, mapper.filled) if standing else None
        merge, self._overlapping = merge_in_order(self.history, ledger, standing, plan, mapper)
        if plan.version and self._options.reload and not self._overlapping and self._lost_to_no_other(ledger):
            merge.precedence = replace(merge.precedence, falling=self._run.falling_versions)
        merge.has_sequel = self.arrival.offer is not self.history.last_offer
        return merge

    def _is_own(self, newer: NewerDelivery) -> bool:
        """A file that was moved here may have had a name that sorts later."""
        return bool(self._previous and newer.delivery_id == self._previous.delivery.delivery_id)

    def _lost_to_no_other(self, ledger: Deliveries) -> bool:
        """Whether each higher version in the table can only be this reload's own, misread."""
        load_id = self.arrival.delivery.load_id if self.arrival.delivery else None
        if not self.history.has_rows_from_elsewhere:
            return True
        return load_id is not None and loads.superseded_rows(ledger.connection, load_id) == 0

    def _snapshot(self, ledger: Deliveries) -> Snapshot:
        run, name = self._run, self._offer.name
        for source, selector in loads.sources_of_other_feeds(ledger.connection, run.table_id, run.known.feed_id):
            has_other_sheets = selector and self.history.selector and selector != self.history.selector
            if has_other_sheets or not self.history.covers(source):
                raise Refusal(
                    f"{run.table.name} also holds rows from {source}, which a snapshot would delete; "
                    "give each feed a table of its own, or truncate this one if that feed has ended"
                )
        newest = ledger.newest_loaded()
        is_within = newest and (newest.name == name or (name.endswith("/") and newest.name.startswith(name)))
        is_newer = newest and not is_within and (newest.arrived_at, newest.name) > self.arrival.age
        if newest and is_newer and (not self._options.reload or self.history.is_in_store(ledger, newest)):
            raise Outdated(OUTDATED_NOTE)
        return Snapshot(
            stage_rival=self.stage_rival,
            settles_at=self.settles_at,
            must_end_with_line_end=loads.last_ended_with_line_end(ledger.connection, run.table_id, run.known.feed_id),
        )


def _carries_dates(mapper: Mapper, first: Batch) -> bool:
    return any(
        mapper.type_for(name) in TIME_TYPES and matches(cells.text, r".*\d.*").any()
        for name, cells in first.columns.items()
    )
