"""Which of a feed's snapshots load. Only the feed's own files count, so another feed's never pass one over."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from bookshop_ingest.common.options import Options
from bookshop_ingest.common.questions import Question
from bookshop_ingest.planning.facts import Delivery, Listing
from bookshop_ingest.planning.order import own_date
from bookshop_ingest.planning.series import Names
from bookshop_ingest.planning.steps import Action, Skip, Step, disputing, out_of_order

BY_ARRIVAL = 'to go by upload time alone, pass order_by="arrival"'
START_HISTORY_AGAIN = (
    "if all the files are still there, truncate the table and its history and run again, which builds both afresh"
)
# A list may come a few days late. One that is later than this more likely has last year in its name.
_LATEST = timedelta(days=31)


@dataclass(frozen=True)
class Snapshots:
    """Applies the rules for snapshots to steps that were each planned by itself."""

    listing: Listing
    options: Options
    order: Sequence[Delivery]
    names: Names

    def only_the_newest(self, steps: Sequence[Step]) -> list[Step]:
        """Keep only the newest snapshot to load, as it replaces the table, and none if the table has a newer one."""
        current, reload = self._current_rank(), self.options.reload
        if reload and current >= 0 and self._is_removed(self.order[current], steps):
            current = -1
        candidates = [step for step in steps if not step.delivery.is_withdrawn and (step.listed_file or not reload)]
        newest = candidates[-1] if candidates and candidates[-1].rank >= current else None
        if newest and newest.action is Action.SKIP and newest.rank > current:
            newest = replace(newest, action=Action.LOAD, skip=None)
        if newest and len(candidates) > 1 and self._may_be_parts(candidates[-2], newest):
            newest = replace(newest, predecessor=candidates[-2].listed_file)
        if newest and newest.action is Action.LOAD and (rivals := disputing(newest, self.order, self.names)):
            newest = newest.asking(Question.ORDER, out_of_order(self.order[rivals[-1]].name))

        others = [step for step in steps if not newest or step.rank != newest.rank]
        # While a newer list is on its way in, nothing that is passed over can be the one that the table should have.
        in_force = self.order[current] if current >= 0 and not (newest and newest.rank > current) else None
        passed_over = [self._passed_over(step, in_force) for step in others if step.listed_file]
        missing = [step for step in others if not step.listed_file and reload]
        return [*filter(None, [newest]), *passed_over, *missing]

    def each_in_turn(self, steps: Sequence[Step], states_after: int) -> list[Step]:
        """For a table with a history, load each snapshot that is newer than the table's, and refuse a new older one.

        :param states_after: the id of the last delivery from before the table had a history
        """
        loaded = (rank for rank, each in enumerate(self.order) if each.is_in_table and self.listing.is_own(each))
        current, planned = max(loaded, default=-1), []
        for step in steps:
            delivery = step.delivery
            if delivery.is_withdrawn or (step.rank == current and step.listed_file):
                planned.append(step)
            elif not step.listed_file:
                if step is steps[-1] and step.rank >= current:
                    planned.append(step)
            elif step.rank > current:
                planned.append(replace(step, action=Action.LOAD, skip=None) if step.action is Action.SKIP else step)
            elif (delivery.delivery_id or states_after + 1) <= states_after:
                planned.append(_as_skipped(step))
            elif delivery.was_loaded:
                # A reload of it writes nothing, but shows whether it now reads differently from its states.
                planned.append(replace(step, is_only_compared=True) if self.options.reload else _as_skipped(step))
            elif self._is_a_copy(step):
                planned.append(_as_skipped(step))
            else:
                problem = f"is older than states that the table's history has; set it aside or, {START_HISTORY_AGAIN}"
                asked = self._asked_if_misdated(_as_skipped(step), self.order[current])
                planned.append(asked if asked.question else asked.asking(Question.BEFORE_HISTORY, problem))
        return planned

    def _passed_over(self, step: Step, in_force: Delivery | None) -> Step:
        if step.delivery.is_withdrawn or step.question is Question.DAY_OR_MONTH:
            return step
        skipped = _as_skipped(step)
        if step.is_late_for_its_date and not step.delivery.delivery_id:
            reason = f"{step.delivery.name} is new, but a snapshot of a later date has come before it; {BY_ARRIVAL}"
            skipped = replace(skipped, reason=reason)
        return self._asked_if_misdated(skipped, in_force) if in_force else skipped

    def _asked_if_misdated(self, step: Step, in_force: Delivery) -> Step:
        """Ask about a list that would be passed over for its date, though it came after the one in force."""
        own, theirs = own_date(step.delivery), own_date(in_force)
        came_later = step.delivery.arrived_at > in_force.arrived_at
        if not (step.is_new and came_later and own and theirs) or self.options.order_by not in (None, "date"):
            return step
        is_routine = self.names.is_another_time_of(step.delivery, in_force) and theirs.moment - own.moment <= _LATEST
        if is_routine or self._is_a_copy(step):
            return step
        return step.asking(
            Question.OLD_DATE, f"came after {in_force.name}, and would be passed over for its older date"
        )

    def _may_be_parts(self, before: Step, newest: Step) -> bool:
        """Whether two new files may be parts of one list. Those of two dates in one series are two lists."""
        is_series = self.names.is_another_day_of(before.delivery, newest.delivery)
        return self.options.snapshot is True and not (before.delivery.delivery_id or is_series)

    def _is_a_copy(self, step: Step) -> bool:
        """Whether a file has the very content of an earlier one of the same date."""
        content = self.listing.contents.get(step.name)
        twins = (each for each in self.order if content and each.digest == content.digest and each is not step.delivery)
        return any(own_date(each) == own_date(step.delivery) for each in twins)

    def _current_rank(self) -> int:
        """The rank of the feed's snapshot that is in force, or -1 if none has loaded."""
        own = [(rank, each) for rank, each in enumerate(self.order) if each.is_in_table and self.listing.is_own(each)]
        return max(((each.load_ids[-1], rank) for rank, each in own), default=(0, -1))[1]

    def _is_removed(self, delivery: Delivery, steps: Sequence[Step]) -> bool:
        is_listed = any(step.listed_file and step.delivery.delivery_id == delivery.delivery_id for step in steps)
        return not is_listed and (self.listing.would_list(delivery.name) or delivery.name in self.listing.vacated)


def _as_skipped(step: Step) -> Step:
    return replace(step, action=Action.SKIP, skip=Skip.OLDER_SNAPSHOT, reason="", question=None)
