"""How one feed's names are related: which are a series, and which say another order than the uploads do."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime

from bookshop_ingest.planning.facts import Delivery, NameReading
from bookshop_ingest.planning.names import numbers_in, without_numbers
from bookshop_ingest.planning.order import own_date

_START_OF_A_SUFFIX = re.compile(r"[-_. (]+")


class Names:
    """The names of one feed's deliveries.

    A *series* is the names that are alike but for their dates and times. Any other number may be a store's.
    A *family* is a series together with the names that only add a suffix to one of it, such as `-corrected`.
    """

    def __init__(self, readings: Mapping[str, NameReading]) -> None:
        self._readings = readings
        series = {each.series for each in readings.values()}
        self._families = {each: _root(each, series) for each in series}
        shapes = {without_numbers(each) for each in series}
        self._kinds = {each: _root(without_numbers(each), shapes) for each in series}

    def __contains__(self, delivery: Delivery) -> bool:
        return delivery.name in self._readings

    def family(self, delivery: Delivery) -> str:
        return self._families[self._readings[delivery.name].series]

    def kind(self, delivery: Delivery) -> str:
        """What its name shares with those that differ only in numbers or a suffix, as `d_9` and `d_10-v2` do."""
        return self._kinds[self._readings[delivery.name].series]

    def place(self, delivery: Delivery) -> tuple[tuple[int, ...], bool]:
        """What `order_by="name"` sorts by, after the date. A name with a suffix comes after the one without."""
        series = self._readings[delivery.name].series
        return numbers_in(series), series != self._families[series]

    def is_another_day_of(self, one: Delivery, other: Delivery) -> bool:
        """Whether two deliveries are of one family, and of different dates."""
        own, theirs = own_date(one), own_date(other)
        return bool(own and theirs and own.moment.date() != theirs.moment.date()) and self._are_family(one, other)

    def is_another_time_of(self, one: Delivery, other: Delivery) -> bool:
        own, theirs = own_date(one), own_date(other)
        return bool(own and theirs and own != theirs) and self._are_family(one, other)

    def dispute(self, earlier: Delivery, later: Delivery) -> bool:
        """Whether the names and the uploads disagree about two deliveries, which stand in this order by default."""
        if earlier not in self or later not in self or earlier.name == later.name:
            return False
        if own_date(earlier) == own_date(later):
            return self.kind(earlier) == self.kind(later) and self.place(earlier) > self.place(later)
        return earlier.arrived_at > later.arrived_at and not self._are_family(earlier, later)

    def perhaps_disputed(self, order: Sequence[Delivery]) -> set[int]:
        """The ranks of all deliveries that are in a dispute, and of a few more. This spares comparing every pair."""
        own = [(rank, each) for rank, each in enumerate(order) if each in self]
        has_several_families = len(set(self._families.values())) > 1
        ranks = set()
        for sign, sequence in ((1, own), (-1, own[::-1])):
            furthest_place: dict[object, tuple[tuple[int, ...], bool]] = {}
            furthest_arrival: datetime | None = None
            pick = max if sign > 0 else min
            for rank, each in sequence:
                group, place = (self.kind(each), own_date(each)), self.place(each)
                furthest_place[group] = pick(furthest_place.get(group, place), place)
                furthest_arrival = pick(furthest_arrival or each.arrived_at, each.arrived_at)
                if furthest_place[group] != place or (has_several_families and furthest_arrival != each.arrived_at):
                    ranks.add(rank)
        return ranks

    def _are_family(self, one: Delivery, other: Delivery) -> bool:
        return one in self and other in self and self.family(one) == self.family(other)


def _root(name: str, known: Collection[str]) -> str:
    """The shortest known name to which this one only adds a suffix, or else itself."""
    last_folder = name.rfind("/") + 1
    starts = (name[: found.start()] for found in _START_OF_A_SUFFIX.finditer(name, last_folder))
    return next((start for start in starts if start in known), name)
