"""The order of a table's deliveries: by their dates, and then by when they came."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import date, datetime, timedelta

from bookshop_ingest.planning.facts import Delivery
from bookshop_ingest.planning.names import date_in

# A sender's clock may be in any time zone, and tomorrow's list may come tonight.
MOST_AHEAD = timedelta(days=2)


def own_date(delivery: Delivery) -> date | None:
    """The date that the pattern declares for a delivery, or else the one in its name."""
    return delivery.declared_date or date_in(delivery.name)


def is_ahead(day: date | None, uploaded: datetime) -> bool:
    """Whether a date lies so far ahead of its file's upload that it is likely a mistake."""
    return day is not None and day > (uploaded + MOST_AHEAD).date()


def in_order(deliveries: Iterable[Delivery], *, by_date: bool) -> list[Delivery]:
    """Sort deliveries into the order in which they apply.

    A delivery with no date, or with one that is too far ahead, takes the latest date of those that came before it.
    """
    # Of two contents of one name with one time, the one that the ledger had first came first.
    by_arrival = sorted(deliveries, key=lambda each: (each.arrived_at, each.name, each.delivery_id or float("inf")))
    if not by_date:
        return by_arrival
    latest, dates = date.min, []
    for delivery in by_arrival:
        day = own_date(delivery)
        if day is None or is_ahead(day, delivery.arrived_at):
            day = latest
        dates.append(day)
        latest = max(latest, day)
    return [by_arrival[position] for position in sorted(range(len(dates)), key=dates.__getitem__)]
