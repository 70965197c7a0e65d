"""The progress of a feed of files: which of them are new, and in what order they came."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from bookshop_ingest.cells.deliveries import Content, Offer
from bookshop_ingest.common.errors import DiskFull, Refusal
from bookshop_ingest.common.file_names import are_numbered_apart, file_name
from bookshop_ingest.common.limits import MIB
from bookshop_ingest.load.run import FeedRun
from bookshop_ingest.postgres.ledger import loads
from bookshop_ingest.postgres.ledger.deliveries import (
    TO_LOAD_AGAIN,
    Deliveries,
    KnownDelivery,
    KnownFile,
    KnownPart,
    NewerDelivery,
    State,
)

# Snapshots that are passed over are read this far, so that each is known if it is packed afresh or moved.
_PASSED_OVER_FILES_READ = 10
_PASSED_OVER_BYTES_READ = 256 * MIB


@dataclass(frozen=True)
class Arrival:
    """An offer, and its place in the history.

    :param delivery: the one that it holds, or None if it is new
    """

    offer: Offer
    arrived_at: datetime
    delivery: KnownDelivery | None = None

    @property
    def age(self) -> tuple[datetime, str]:
        return self.arrived_at, self.delivery.name if self.delivery else self.offer.name


@dataclass
class FileHistory:
    """A table's deliveries, as one run of a feed sees them.

    :param still_holds: whether a name is in the store with this ETag
    :param covers: whether the feed would read a file of this name
    """

    run: FeedRun
    still_holds: Callable[[str, str], bool]
    covers: Callable[[str], bool]

    def __post_init__(self) -> None:
        self.selector = self.run.options.selector
        # The known deliveries whose files are listed, and those of them that this run has yet to load.
        self.available: set[int] = set()
        self.coming: set[int] = set()
        self.last_offer: Offer | None = None
        self._has_made_due = False
        self._newer: dict[int, NewerDelivery] = {}
        self._newest_load_seen = 0

    @contextmanager
    def ledger(self) -> Iterator[Deliveries]:
        with self.run.warehouse.connect() as connection:
            yield Deliveries(connection, self.run.table_id)

    @cached_property
    def has_undigested(self) -> bool:
        with self.ledger() as ledger:
            return ledger.has_undigested()

    @cached_property
    def has_rows_from_elsewhere(self) -> bool:
        """Whether the table has had rows that this run cannot load again."""
        with self.ledger() as ledger:
            return loads.has_rows_from_elsewhere(ledger.connection, ledger.table_id, self.available)

    def sort(self, offers: Sequence[Offer]) -> list[Arrival]:
        """Each distinct delivery once, the oldest first. Only a file that may be a known one is fetched for this."""
        with self.ledger() as ledger:
            known = ledger.files([offer.name for offer in offers])
            arrivals, unmatched = [], []
            for offer in offers:
                own = self.own_file(known.get(offer.name, []))
                if own and own.etag == offer.etag:
                    arrivals.append(Arrival(offer, own.delivery.arrived_at, own.delivery))
                else:
                    unmatched.append(offer)
            unmatched = [offer for offer in unmatched if not self._is_half_moved(ledger, offer, offers)]
            gone = self._gone(ledger, unmatched)
            unmatched.sort(key=lambda offer: offer.modified)
            arrivals += [self._identify(ledger, offer, known.get(offer.name, []), gone) for offer in unmatched]

        distinct: dict[int | str, Arrival] = {}
        for arrival in sorted(arrivals, key=lambda each: (each.age, each.offer.name != each.age[1], each.offer.name)):
            distinct.setdefault(arrival.delivery.delivery_id if arrival.delivery else arrival.offer.name, arrival)
        listed = [arrival.delivery for arrival in distinct.values() if arrival.delivery]
        self.available = {delivery.delivery_id for delivery in listed}
        self.coming = {delivery.delivery_id for delivery in listed if self.must_load_again(delivery)}
        self._has_made_due, self._newer, self._newest_load_seen = False, {}, 0
        self.last_offer = next((arrival.offer for arrival in reversed(distinct.values())), None)
        return list(distinct.values())

    def needs_load(self, arrival: Arrival) -> bool:
        return arrival.delivery is None or arrival.delivery.delivery_id in self.coming

    def must_load_again(self, delivery: KnownDelivery) -> bool:
        return delivery.state in TO_LOAD_AGAIN or (
            self.run.options.reload and delivery.state not in (State.REPLACED, State.UNDONE)
        )

    def standing_after(self, ledger: Deliveries, arrival: Arrival) -> list[NewerDelivery]:
        """The newer deliveries that this run will not load again.

        Arrivals ask oldest first, so each need only look for what has loaded since. That keeps a reload linear.
        """
        for newer in ledger.newer_than(*arrival.age, after_load=self._newest_load_seen):
            self._newest_load_seen = max(self._newest_load_seen, newer.load_id)
            if newer.delivery_id not in self.coming:
                self._newer[newer.delivery_id] = newer
        return [
            newer
            for newer in self._newer.values()
            if (newer.arrived_at, newer.name) > arrival.age and newer.delivery_id not in self.coming
        ]

    def make_due(self, ledger: Deliveries, overwritten: Collection[int]) -> None:
        """Have these deliveries and those still to come load again, even if this run breaks off before them."""
        if overwritten or (self.coming and not self._has_made_due):
            self.coming.update(overwritten)
            ledger.make_due(self.coming)
            self._has_made_due = True

    def own_file(self, known: Sequence[KnownFile]) -> KnownFile | None:
        return next((each for each in known if each.selector == self.selector), None)

    def is_in_store(self, ledger: Deliveries, delivery: KnownDelivery) -> bool:
        names = ledger.names_of([delivery.delivery_id])[delivery.delivery_id]
        return any(self.still_holds(name, etag) for name, etag in names.items())

    def sheet_is_unknown(self, delivery: KnownDelivery, offer: Offer) -> bool:
        """Version 1 did not record which sheet it loaded."""
        is_unrecorded = delivery.selector is None and self.run.options.sheet is not None
        return is_unrecorded and offer.content().has_other_sheets()

    def pass_over(self, arrivals: Sequence[Arrival]) -> None:
        """Record new snapshots that a newer one has made needless, so that they keep their ages."""
        bytes_read = 0
        with self.ledger() as ledger:
            for number, arrival in enumerate(reversed([each for each in arrivals if each.delivery is None])):
                bytes_read += arrival.offer.size
                is_read = number < _PASSED_OVER_FILES_READ and bytes_read <= _PASSED_OVER_BYTES_READ
                content = _readable_content(arrival.offer) if is_read else None
                delivery_id = ledger.add(self.describe(arrival, content, State.PASSED), [])
                ledger.point(arrival.offer.name, self.selector, arrival.offer.etag, delivery_id)

    def describe(self, arrival: Arrival, content: Content | None, state: State) -> dict[str, Any]:
        """Values for the delivery's row in the ledger."""
        return {
            "feed_id": self.run.known.feed_id,
            "arrived_at": arrival.arrived_at,
            "name": arrival.age[1],
            "selector": self.selector,
            "digest": content.digest if content else None,
            "bare_digest": content.bare_digest if content else None,
            "etag": arrival.offer.etag,
            "state": state.value,
        }

    def refuse_missing(self, is_skipped: Callable[[str], bool]) -> None:
        """Refuse to go on as if nothing had happened when lost rows cannot be had again."""
        with self.ledger() as ledger:
            missing = [
                delivery
                for delivery in ledger.due()
                if delivery.delivery_id not in self.available and delivery.selector in (None, self.selector)
                if delivery.feed_id == self.run.known.feed_id or self.covers(delivery.name)
            ]
            if given_up := [each for each in missing if self.run.options.reload or is_skipped(each.name)]:
                ledger.set_state([each.delivery_id for each in given_up], State.FORGOTTEN)
                self.run.notes.append(f"Files whose rows are lost, and which do not load again: {len(given_up):,}")
        if missing := [each for each in missing if each not in given_up]:
            more = f" and {len(missing) - 1:,} more" if len(missing) > 1 else ""
            raise Refusal(
                f"{self.run.table.name} has lost the rows of {missing[-1].name}{more}, which this run does not find "
                "as it was; put it back, or run once with reload=True to go on without it",
                *(each.name for each in missing[:20]),
            )

    def _identify(
        self, ledger: Deliveries, offer: Offer, known: Sequence[KnownFile], gone: dict[str, list[KnownDelivery]]
    ) -> Arrival:
        """A file is no new delivery if its name held this content last, or it has been moved here."""
        moved_here = [
            delivery
            for delivery in gone.get(file_name(offer.name), ())
            if delivery.name != offer.name and not are_numbered_apart(delivery.name, offer.name)
        ]
        own = self.own_file(known)
        held = [each.delivery for each in ([own] if own else known)]
        if (held or moved_here) and (content := _readable_content(offer)):
            held = [each for each in held if own or self._has_same_sheets(ledger, each, offer)]
            moved_here = [each for each in moved_here if self._may_adopt(each, offer)]
            for delivery in [*held, *moved_here]:
                if _holds(offer, content, delivery):
                    is_copy = bool(own and own.is_copy and own.delivery == delivery)
                    ledger.point(offer.name, self.selector, offer.etag, delivery.delivery_id, is_copy=is_copy)
                    return Arrival(offer, delivery.arrived_at, delivery)
        return Arrival(offer, max(offer.modified, own.delivery.arrived_at) if own else offer.modified)

    def _is_half_moved(self, ledger: Deliveries, offer: Offer, offers: Sequence[Offer]) -> bool:
        """Whether a folder has only some parts of a known snapshot, while a folder of the same name has others."""
        folder = offer.name.endswith("/") and file_name(offer.name[:-1])
        namesakes = [each.name for each in offers if file_name(each.name[:-1]) == folder] if folder else []
        if all(name == offer.name or are_numbered_apart(name, offer.name) for name in namesakes):
            return False
        digests = {part.digest for part in content.parts} if (content := _readable_content(offer)) else set()
        holders = {delivery.delivery_id for _, delivery in ledger.with_parts(digests) if delivery.name in namesakes}
        if is_half := any(digests < {part.digest for part in ledger.parts(each)} for each in holders):
            self.run.notes.append(f"{offer.name} holds part of a snapshot that is being moved, and is passed over")
        return is_half

    def _has_same_sheets(self, ledger: Deliveries, delivery: KnownDelivery, offer: Offer) -> bool:
        """Whether another `sheet=` or `member=` chose the very parts that this feed does."""
        if delivery.selector is None:
            return self._may_adopt(delivery, offer)
        parts: Sequence[KnownPart] = ledger.parts(delivery.delivery_id)
        return [part.name for part in parts] == [part.name for part in offer.content().parts]

    def _may_adopt(self, delivery: KnownDelivery, offer: Offer) -> bool:
        return self.must_load_again(delivery) or not self.sheet_is_unknown(delivery, offer)

    def _gone(self, ledger: Deliveries, offers: Sequence[Offer]) -> dict[str, list[KnownDelivery]]:
        """By file name, the deliveries that these offers could be, as the name they had holds them no longer."""
        offered = defaultdict(list)
        for offer in offers:
            offered[file_name(offer.name)].append(offer.name)
        namesakes = [
            delivery
            for delivery in (ledger.with_file_names(offered) if offers else ())
            if delivery.selector in (None, self.selector)
            if any(
                name != delivery.name and not are_numbered_apart(delivery.name, name)
                for name in offered[file_name(delivery.name)]
            )
        ]
        names = ledger.names_of([each.delivery_id for each in namesakes]) if namesakes else {}
        gone = defaultdict(list)
        for delivery in namesakes:
            etag = names[delivery.delivery_id].get(delivery.name)
            if etag is None or not self.still_holds(delivery.name, etag):
                gone[file_name(delivery.name)].append(delivery)
        return gone


def _readable_content(offer: Offer) -> Content | None:
    """None for a file that is at fault itself. Its load will meet the fault again, and record it."""
    try:
        return offer.content()
    except (Refusal, DiskFull):
        return None


def _holds(offer: Offer, content: Content, delivery: KnownDelivery) -> bool:
    if delivery.digest:
        # A name may gain or lose its values, as by a new pattern or a move. With other values, it is other content.
        return delivery.digest in (content.digest, content.bare_digest) or delivery.bare_digest == content.digest
    return delivery.etag == offer.etag or (
        delivery.packed_digest is not None and delivery.packed_digest == content.packed_digest()
    )
