"""Giving a feed's deliveries their dates. Its names settle day-first or month-first as a column's values do."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from bookshop_ingest.planning.facts import Dated, Delivery, NameReading
from bookshop_ingest.planning.names import without_numbers


@dataclass(frozen=True)
class Dating:
    """How one feed's names are read.

    :param orders: the orders of day, month and year that fit all its names, the likeliest first
    """

    readings: Mapping[str, NameReading]
    orders: Sequence[str]

    @classmethod
    def of(cls, own: Sequence[Delivery], read: Callable[[str], NameReading], date_order: str | None) -> Dating:
        readings = _without_chance_dates({each.name: read(each.name) for each in own})
        if date_order:
            return cls(readings, [date_order])
        fitting = [set(each.dates) for each in readings.values() if each.dates]
        # Names that contradict each other settle nothing.
        orders = (set.intersection(*fitting) or set.union(*fitting)) if fitting else {"ymd"}

        def distance_from_uploads(order: str) -> timedelta:
            pairs = ((readings[each.name].dates.get(order), each.arrived_at) for each in own)
            return sum((abs(dated.moment - at.replace(tzinfo=None)) for dated, at in pairs if dated), timedelta())

        is_in_doubt = any(len(set(each.dates.values())) > 1 for each in readings.values())
        return cls(readings, sorted(sorted(orders), key=distance_from_uploads) if is_in_doubt else [min(orders)])

    def dated(self, delivery: Delivery, order: str) -> Delivery:
        """A delivery with the date that its name has in this order. Another feed's keeps the date that it has."""
        if delivery.keeps_date or delivery.name not in self.readings:
            return delivery
        dated = self._date_of(delivery.name, order)
        return delivery if dated == delivery.dated else replace(delivery, dated=dated)

    def is_in_doubt(self, delivery: Delivery) -> bool:
        """Whether the orders that fit give a delivery different dates."""
        if delivery.keeps_date or delivery.declared_date or delivery.name not in self.readings:
            return False
        return len({self._date_of(delivery.name, order) for order in self.orders}) > 1

    def _date_of(self, name: str, order: str) -> Dated | None:
        dates = self.readings[name].dates
        is_plain = len(set(dates.values())) == 1
        return next(iter(dates.values())) if is_plain else dates.get(order)


def _without_chance_dates(readings: Mapping[str, NameReading]) -> dict[str, NameReading]:
    """A number such as 10112045 is no date if names that are just like it have numbers that cannot be one."""
    has_dates = defaultdict(set)
    for each in readings.values():
        has_dates[without_numbers(each.path)].add(bool(each.dates))
    return {
        name: each
        if each.is_year_first or all(has_dates[without_numbers(each.path)])
        else NameReading.undated(each.path)
        for name, each in readings.items()
    }
