"""The order of a table's deliveries, and the time from which each counts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from bookshop_ingest.common.options import Options
from bookshop_ingest.common.questions import Question
from bookshop_ingest.planning.facts import Dated, Delivery

# A sender's clock may be in any time zone, and tomorrow's list may come tonight.
MOST_AHEAD = timedelta(days=2)
_AT_ONCE = timedelta(microseconds=1)


def own_date(delivery: Delivery) -> Dated | None:
    """The date that the pattern declares for a delivery, or else the one in its name."""
    declared, in_its_name = delivery.declared_date, delivery.dated
    if declared and not (in_its_name and in_its_name.moment.date() == declared):
        return Dated(datetime.combine(declared, time()))
    return in_its_name


def is_ahead(dated: Dated | None, uploaded: datetime) -> bool:
    """Whether a date lies so far ahead of its file's upload that it is likely a mistake."""
    return dated is not None and dated.moment.date() > (uploaded + MOST_AHEAD).date()


def date_that_counts(delivery: Delivery, options: Options) -> Dated | None:
    """The date that gives a delivery its place, or None if its upload does."""
    dated = own_date(delivery)
    if options.order_by == "arrival" or Question.OLD_DATE in delivery.accepted:
        return None
    return None if options.order_by != "valid_from" and is_ahead(dated, delivery.arrived_at) else dated


def in_order(
    deliveries: Iterable[Delivery], options: Options, place_by_name: Callable[[Delivery], Any] = lambda delivery: None
) -> list[Delivery]:
    """Sort deliveries into the order in which they apply. One with no date takes the latest of those before it.

    :param place_by_name: what `order_by="name"` sorts by among files of one date. It is None for another feed's.
    """
    # Of two contents of one name with one time, the one that the ledger had first came first.
    by_arrival = sorted(deliveries, key=lambda each: (each.arrived_at, each.name, each.delivery_id or float("inf")))
    latest, with_moments = datetime.min, []
    for delivery in by_arrival:
        dated = date_that_counts(delivery, options)
        moment = dated.moment if dated else latest
        with_moments.append((moment, delivery))
        latest = max(latest, moment)
    with_moments.sort(key=lambda pair: pair[0])
    ordered = [delivery for _, delivery in with_moments]
    if options.order_by == "name":
        # The feed's own files change places only with each other, as its numbers say nothing of another feed's.
        ranks_by_moment = defaultdict(list)
        for rank, (moment, delivery) in enumerate(with_moments):
            if place_by_name(delivery) is not None:
                ranks_by_moment[moment].append(rank)
        for ranks in ranks_by_moment.values():
            for rank, delivery in zip(ranks, sorted((ordered[each] for each in ranks), key=place_by_name), strict=True):
                ordered[rank] = delivery
    return ordered


def valid_from(delivery: Delivery, options: Options) -> datetime:
    """When a delivery's states begin: at its date and time, in the feed's zone, or else at its arrival."""
    dated = date_that_counts(delivery, options)
    return dated.moment.replace(tzinfo=ZoneInfo(options.timezone)) if dated else delivery.arrived_at


def rising_times(order: Sequence[Delivery], options: Options) -> list[datetime]:
    """When each delivery's states begin. One with no date counts from after the one before it, whenever it came."""
    times: list[datetime] = []
    for delivery in order:
        moment = valid_from(delivery, options)
        if times and not date_that_counts(delivery, options):
            moment = max(moment, times[-1] + _AT_ONCE)
        times.append(moment)
    return times
