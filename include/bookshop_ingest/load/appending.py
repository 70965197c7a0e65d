"""Deciding what a file adds to a table with no key, where a mistake doubles rows or drops them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from bookshop_ingest.cells.deliveries import Part
from bookshop_ingest.common.errors import Doubt, Guard, Refusal
from bookshop_ingest.common.file_names import hold_different_dates, lie_side_by_side
from bookshop_ingest.contract.table import LOAD_ID
from bookshop_ingest.load.history import Arrival, FileHistory
from bookshop_ingest.load.modes import Append, NotNew
from bookshop_ingest.postgres.ledger.deliveries import STANDING, Deliveries, KnownDelivery, KnownFile, KnownPart, State


class Copy(NotNew):
    """The file repeats a whole delivery, and is taken as another name for it."""

    def __init__(self, name: str, original: KnownDelivery) -> None:
        super().__init__(f"{name} has the same content as {original.name}, already loaded")
        self.original = original


def doubtful_repeat(name: str, original: KnownDelivery) -> Refusal:
    return Doubt(
        Guard.REPEAT,
        f"{name} has the same content as {original.name}, so it may be a resend or a new delivery; "
        'pass on_repeat="skip" or "load", or tell such files apart by their names, as in pattern="sales_{day}.csv"',
    )


@dataclass
class AppendDecision:
    """
    :param previous: what the file's name held before, if that was other content
    :param rows_carry_dates: so that two days cannot have the very same rows
    """

    history: FileHistory
    ledger: Deliveries
    arrival: Arrival
    previous: KnownFile | None
    rows_carry_dates: bool
    on_repeat: str | None
    notes: list[str] = field(default_factory=list)
    left_out: set[int] = field(default_factory=set)
    replaced: list[KnownDelivery] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._run, self._options, self._offer = self.history.run, self.history.run.options, self.arrival.offer
        self._content = self._offer.content()

    def mode(self) -> Append:
        again = self.arrival.delivery
        settled_parts = self._parts_of(again or (self.previous.delivery if self.previous else None))
        versions = [] if again else self._earlier_versions()
        if self._options.on_change == "replace":
            self.replaced = versions
        twins = self._leave_out_repeats(settled_parts)
        if len(self.left_out) == len(self._content.parts):
            original = twins[0]
            is_whole = original.digest in (None, self._content.digest) and not again
            raise Copy(self._offer.name, original) if is_whole else NotNew(self.notes[0])
        if not again:
            self._refuse_unclear_change(versions, settled_parts)

        table, state = self._run.table, self._run.state
        making_way = [each for each in [*self.replaced, *filter(None, [again])] if each.state != State.FORGOTTEN]
        if LOAD_ID not in table.columns and all(each.state == State.DUE for each in making_way):
            making_way = []  # Their rows are lost, so none need be found.
        is_from_unknown_past = state.unknown_before is not None and self.arrival.arrived_at <= state.unknown_before
        may_be_there = is_from_unknown_past and not again and not self.previous
        return Append(
            left_out=self.left_out,
            replaces=self.ledger.appended_rows([each.delivery_id for each in making_way]) if making_way else None,
            unknown_to=self._run.table_id if may_be_there else None,
        )

    def _parts_of(self, delivery: KnownDelivery | None) -> list[KnownPart]:
        return self.ledger.parts(delivery.delivery_id) if delivery else []

    def _earlier_versions(self) -> list[KnownDelivery]:
        """The deliveries under this name that had the same sheets or members, and have changed since."""
        candidates = {each.delivery_id: each for each in self.ledger.named(self._offer.name)}
        if self.previous and not self.previous.is_copy:
            candidates[self.previous.delivery.delivery_id] = self.previous.delivery  # It may have been moved here.
        names = {part.name for part in self._content.parts}
        versions = []
        for delivery in candidates.values():
            if delivery.state == State.REPLACED:
                continue
            if delivery.selector in (None, self.history.selector):
                versions.append(delivery)
                continue
            theirs = [Part(part.name, part.digest) for part in self._parts_of(delivery)]
            shared = [part for part in theirs if part.name in names]
            if shared and (self.previous or not set(shared) <= set(self._content.parts)):
                if len(shared) < len(theirs) and self._options.on_change == "replace":
                    raise Refusal(
                        f"{self._offer.name} was loaded with other sheets or members than are chosen now, so a "
                        "correction cannot tell their rows apart; truncate the table, which loads every file again"
                    )
                versions.append(delivery)
        return versions

    def _leave_out_repeats(self, settled_parts: Sequence[KnownPart]) -> list[KnownDelivery]:
        """Returns the delivery that each of the parts left out repeats."""
        content, twins = self._content, []
        known = self.ledger.with_parts([part.digest for part in content.parts])
        if self.history.has_undigested and len(content.parts) == 1:
            alike = self.ledger.undigested_like(self._offer.etag, content.packed_digest())
            known += [
                (KnownPart(content.parts[0].name, content.parts[0].digest, True), delivery)
                for delivery in alike
                if not self.history.sheet_is_unknown(delivery, self._offer)
            ]
        own = [*self.replaced, *filter(None, [self.arrival.delivery])]
        for position, part in enumerate(content.parts):
            if self.arrival.delivery and (
                not settled_parts or KnownPart(part.name, part.digest, True) in settled_parts
            ):
                continue  # When it first came, it was found to be no repeat.
            candidates = [
                (theirs, delivery)
                for theirs, delivery in known
                if theirs.digest == part.digest and delivery not in own and delivery.state != State.FORGOTTEN
            ]
            if twin := self._repeated(part, candidates, settled_parts):
                self.left_out.add(position)
                twins.append(twin)
                where = ", ".join(filter(None, [self._offer.name, part.name]))
                self.notes.append(f"{where} has the same content as {twin.name}, already loaded")
        return twins

    def _repeated(
        self, part: Part, candidates: Sequence[tuple[KnownPart, KnownDelivery]], settled_parts: Sequence[KnownPart]
    ) -> KnownDelivery | None:
        """The delivery of which a part is a mere repeat. It is refused if that cannot be told."""
        name = self._offer.name
        was_here_last = any((each.name, each.digest) == (part.name, part.digest) for each in settled_parts)
        for theirs, delivery in candidates:
            is_same_part = delivery.name == name and theirs.name == part.name and delivery.state in STANDING
            if is_same_part and (was_here_last or delivery.selector not in (None, self.history.selector)):
                return delivery

        elsewhere = [delivery for _, delivery in candidates if delivery.name != name and delivery.state != State.DUE]
        if not elsewhere or self.on_repeat == "load" or self._has_no_rows(elsewhere[0]):
            return None
        standing = [delivery for delivery in elsewhere if delivery.state in STANDING]
        if self.replaced and not was_here_last:
            if not standing:
                return None
            raise Doubt(
                Guard.REPEAT,
                f"{name} now has the same content as {standing[0].name}, and so cannot be its own correction; "
                'ask for the file again, list it in skip=, or pass on_repeat="load" if it is right',
            )
        if self.on_repeat == "skip":
            return (standing or elsewhere)[0]
        if resent := next(filter(self._is_resent, standing), None):
            return resent
        raise doubtful_repeat(name, (standing or elsewhere)[0])

    def _has_no_rows(self, delivery: KnownDelivery) -> bool:
        return delivery.load_id is not None and self.ledger.rows_read(delivery.load_id) == 0

    def _is_resent(self, original: KnownDelivery) -> bool:
        name = self._offer.name
        if not self.rows_carry_dates or hold_different_dates(name, original.name):
            return False
        return not (lie_side_by_side(name, original.name) and self.history.is_in_store(self.ledger, original))

    def _refuse_unclear_change(self, versions: Sequence[KnownDelivery], settled_parts: Sequence[KnownPart]) -> None:
        name, previous, on_change = self._offer.name, self.previous, self._options.on_change
        if on_change == "append":
            return
        if previous and previous.delivery.state != State.FORGOTTEN:
            own = {part.digest for each in versions for part in self._parts_of(each) if part.is_distinct}
            own |= {part.digest for part in self._content.parts}
            if previous.is_copy or any(part.digest not in own for part in settled_parts):
                raise Refusal(
                    f"{name} came as a copy of another file and has changed since, so it may correct that file or "
                    "be new; remove it, and send it again under that file's name or under a new one"
                )
        standing = [each for each in versions if each.state in STANDING]
        if standing and on_change is None:
            raise Refusal(
                f"{name} has changed since it was appended to {self._run.table.name}; "
                'pass on_change="replace" if it is a correction, or on_change="append" if it holds new rows'
            )
        if not self._options.reload and any(self.history.sheet_is_unknown(each, self._offer) for each in standing):
            raise unknown_sheet(name)


def unknown_sheet(name: str) -> Refusal:
    return Refusal(
        f"{name} has several sheets that fit, and Bookshop 1.1 did not record which one it loaded; "
        "run once with reload=True, or list the file in skip="
    )
