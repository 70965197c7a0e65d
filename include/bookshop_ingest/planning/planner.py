"""The plan of one run: for each listed file, whether to load it, skip it, wait for it or refuse it, and why."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from bookshop_ingest.common.options import Options
from bookshop_ingest.common.questions import Question
from bookshop_ingest.planning.dating import Dating
from bookshop_ingest.planning.facts import Delivery, DeliveryLog, Due, LastSeenAtPath, ListedFile, Listing
from bookshop_ingest.planning.identity import Matcher
from bookshop_ingest.planning.names import folder_series
from bookshop_ingest.planning.order import in_order, is_ahead, own_date, rising_times, valid_from
from bookshop_ingest.planning.series import Names
from bookshop_ingest.planning.snapshots import Snapshots
from bookshop_ingest.planning.steps import Action, RunPlan, Skip, Step, disputing, out_of_order


def plan(listing: Listing, delivery_log: DeliveryLog, options: Options) -> RunPlan:
    """Decide what to do with each listed file, and with each delivery that must load but is not listed."""
    return _Planner(listing, delivery_log, options).plan()


class _Planner:
    def __init__(self, listing: Listing, delivery_log: DeliveryLog, options: Options) -> None:
        self.listing, self.delivery_log, self.options = listing, delivery_log, options
        self.matcher = Matcher(listing, delivery_log, options)
        self.matches = self.matcher.matches()
        self.moves = [match.last_seen for match in self.matches if match.last_seen]
        self.paths_by_delivery: dict[int | None, list[LastSeenAtPath]] = defaultdict(list)
        self.paths_by_name: dict[str, list[LastSeenAtPath]] = defaultdict(list)
        for last_seen in (*delivery_log.known_paths, *self.moves):
            self.paths_by_delivery[last_seen.delivery_id].append(last_seen)
            self.paths_by_name[last_seen.name].append(last_seen)
        self.new = {match.listed_file.name: match for match in self.matches if not match.delivery.delivery_id}
        # A delivery that is listed twice is read from the name under which it came.
        self.known = {
            match.delivery.delivery_id: match
            for match in sorted(self.matches, key=lambda match: match.listed_file.name == match.delivery.name)
            if match.delivery.delivery_id
        }
        self.deliveries = [
            *map(self._with_declared_date, delivery_log.deliveries.values()),
            *(match.delivery for match in self.new.values() if not match.is_half_moved),
        ]
        # Names are read only if something is to load, which spares a run that finds nothing new most of its work.
        has_work = options.reload or any(self._is_wanted(match.delivery) for match in self.matches)
        own = [each for each in self.deliveries if has_work and (not each.delivery_id or listing.is_own(each))]
        self.dating = Dating.of(own, listing.read_name, options.date_order)
        self.names = Names(self.dating.readings)
        self.order = self._in_order(self.dating.orders[0])

    def plan(self) -> RunPlan:
        steps = self._ask_about_day_or_month(self._each_by_itself())
        # These have no place among the others until their day has come.
        early = [step for step in steps if step.waits_for_its_day]
        steps = [step for step in steps if not step.waits_for_its_day]
        has_history = self.delivery_log.states_after is not None
        if self.options.snapshot:
            snapshots = Snapshots(self.listing, self.options, self.order, self.names)
            if self.delivery_log.states_after is None:
                steps = snapshots.only_the_newest(steps)
            else:
                steps = snapshots.each_in_turn(steps, self.delivery_log.states_after)
        if has_history:
            steps = self._ask_about_order_before_history(steps)

        reload, stored = self.options.reload, self.delivery_log.deliveries
        given_up = [step.delivery for step in steps if step.listed_file is None and reload]
        steps = [*self._waits(), *(step for step in steps if step.listed_file or not reload), *early]
        # A name whose file is refused must be looked into again by the next run.
        refused = {step.name for step in steps if step.action is Action.REFUSE}
        return RunPlan(
            steps=steps,
            order=self.order,
            names=self.names,
            known_paths=[last_seen for last_seen in self.moves if last_seen.name not in refused],
            redated=[each for each in self.order if each.delivery_id and each.dated != stored[each.delivery_id].dated],
            given_up=given_up,
            listed=frozenset(self.known),
        )

    def _in_order(self, date_order: str) -> list[Delivery]:
        dated = [self.dating.dated(each, date_order) for each in self.deliveries]
        return in_order(dated, self.options, lambda each: self.names.place(each) if each in self.names else None)

    def _each_by_itself(self) -> list[Step]:
        """A step for each delivery that is listed or missed, in their order."""
        times = rising_times(self.order, self.options) if self.delivery_log.states_after is not None else None
        disputed = self.names.perhaps_disputed(self.order) if self.options.order_by in (None, "date") else set()
        followed = {each.follows for each in self.order}
        steps, earliest_after = [], None
        for rank, delivery in reversed(list(enumerate(self.order))):
            if match := self.known.get(delivery.delivery_id) if delivery.delivery_id else self.new[delivery.name]:
                step = self._step(match.listed_file, delivery)
                steps.append(
                    replace(
                        step,
                        rank=rank,
                        valid_from=times[rank] if times else None,
                        is_late_for_its_date=earliest_after is not None and earliest_after < delivery.arrived_at,
                        may_be_disputed=rank in disputed and step.is_new,
                    )
                )
            elif missing := self._missing(delivery, was_sent_again=delivery.delivery_id in followed):
                steps.append(replace(missing, rank=rank))
            earliest_after = min(delivery.arrived_at, earliest_after or delivery.arrived_at)
        return steps[::-1]

    def _step(self, listed_file: ListedFile, delivery: Delivery) -> Step:
        """Decide on one file by itself, before the rules for snapshots are applied."""
        skip = Step(action=Action.SKIP, listed_file=listed_file, delivery=delivery, skip=Skip.ALREADY_LOADED)
        if delivery.is_set_aside:
            reason = ""
            if self.options.reload and delivery.undone_load_id:
                reason = (
                    f"{listed_file.name} was undone, and stays out even of a reload; "
                    f"`accept {delivery.undone_load_id}` lets it load again"
                )
            return replace(skip, skip=Skip.SET_ASIDE, reason=reason)
        if not self._is_wanted(delivery):
            return skip
        if self._is_before_its_day(delivery):
            reason = f"{listed_file.name} waits for its day, {own_date(delivery)}"
            return replace(skip, action=Action.WAIT, skip=None, reason=reason, waits_for_its_day=True)

        only_fills_children = bool(delivery.load_ids) and self._due(delivery) is Due.CHILDREN
        step = Step(
            action=Action.LOAD,
            listed_file=listed_file,
            delivery=delivery,
            only_fills_children=only_fills_children and not self.options.reload,
            earlier_versions=self._earlier_versions(delivery),
            other_readings=[
                self.delivery_log.deliveries[last_seen.delivery_id]
                for last_seen in self.paths_by_name.get(listed_file.name, ())
                if last_seen.selector != self.options.selector and last_seen.delivery_id != delivery.delivery_id
            ],
            lost_namesake=None if delivery.was_loaded else self._lost_namesake(listed_file),
        )
        dated, uploaded = own_date(delivery), max(listed_file.modified, delivery.arrived_at)
        if self.options.order_by in (None, "date", "name") and not delivery.was_loaded and is_ahead(dated, uploaded):
            return step.asking(Question.DATED_AHEAD, f"is dated {dated}, well after it came")
        return step

    def _is_wanted(self, delivery: Delivery) -> bool:
        must_load = self._due(delivery) or self.options.reload or not delivery.load_ids
        return bool(must_load) and not delivery.is_withdrawn

    def _is_before_its_day(self, delivery: Delivery, moment: datetime | None = None) -> bool:
        """Whether a list that was sent ahead is not yet valid, now or at another moment."""
        if self.options.order_by != "valid_from" or delivery.was_loaded or not own_date(delivery):
            return False
        return valid_from(delivery, self.options) > (moment or self.listing.seen_at)

    def _missing(self, delivery: Delivery, *, was_sent_again: bool) -> Step | None:
        """A refusal for a delivery that is not listed, if the table cannot be right without it."""
        was_sent_ahead = self._is_before_its_day(delivery, delivery.arrived_at) and not was_sent_again
        if not (delivery.due or was_sent_ahead) or delivery.is_withdrawn or not self.listing.is_missed(delivery):
            return None
        problem = f"The table has lost the rows of {delivery.name}, which this run does not find as it was"
        if not delivery.due:
            problem = f"{delivery.name} was waiting for its day, {own_date(delivery)}, and has gone"
        return Step(
            action=Action.REFUSE,
            listed_file=None,
            delivery=delivery,
            reason=f"{problem}; put it back, or set it aside to go on without it",
            waits_for_its_day=self._is_before_its_day(delivery),
        )

    def _ask_about_day_or_month(self, steps: list[Step]) -> list[Step]:
        """Refuse the new files whose dates can be read in two ways, if that would make any difference."""
        in_doubt = {step.rank for step in steps if step.is_new and self.dating.is_in_doubt(step.delivery)}
        if not in_doubt or self.options.order_by == "arrival":
            return steps
        sequences = {
            tuple((each.name, each.delivery_id) for each in self._in_order(order)) for order in self.dating.orders
        }
        goes_by_the_day_itself = self.delivery_log.states_after is not None or self.options.order_by == "valid_from"
        if len(sequences) == 1 and not goes_by_the_day_itself:
            return steps
        answers = [each for each in Question.DAY_OR_MONTH.answers if each.options["date_order"] in self.dating.orders]
        return [
            replace(step, waits_for_its_day=False).asking(
                Question.DAY_OR_MONTH, "has a date that can be read in two ways", answers
            )
            if step.rank in in_doubt and step.listed_file and Question.DAY_OR_MONTH not in step.delivery.accepted
            else step
            for step in steps
        ]

    def _ask_about_order_before_history(self, steps: Sequence[Step]) -> list[Step]:
        """A history grows only at its end, so no file loads past one whose place is in question."""
        planned, blocker = [], None
        for step in steps:
            if blocker and step.action is Action.LOAD:
                step = replace(step, action=Action.WAIT, reason=f"{step.name} waits for {blocker}")
            elif step.action is Action.LOAD and (rivals := disputing(step, self.order, self.names)):
                step = step.asking(Question.ORDER, out_of_order(self.order[rivals[-1]].name))
            if step.question in (Question.ORDER, Question.DAY_OR_MONTH):
                blocker = blocker or step.name
            planned.append(step)
        return planned

    def _with_declared_date(self, delivery: Delivery) -> Delivery:
        """Give a known delivery the date that the pattern declares, if the pattern declared none when it came."""
        match = self.known.get(delivery.delivery_id or 0)
        declared = match.listed_file.declared_date if match and match.listed_file.name == delivery.name else None
        return replace(delivery, declared_date=declared) if declared and not delivery.declared_date else delivery

    def _waits(self) -> list[Step]:
        reasons = {listed_file: listed_file.unready for listed_file in self.listing.listed_files if listed_file.unready}
        for match in self.matches:
            if match.is_half_moved:
                reasons[match.listed_file] = "holds part of a snapshot that is being moved, and is passed over"
        return [
            Step(
                action=Action.WAIT,
                listed_file=listed_file,
                delivery=Delivery(name=listed_file.name, arrived_at=listed_file.modified),
                reason=f"{listed_file.name} {reason}",
            )
            for listed_file, reason in reasons.items()
        ]

    def _due(self, delivery: Delivery) -> Due | None:
        """Why a delivery that has loaded must load again, if it must. That may be for a new or emptied child table."""
        lacks_children = bool(delivery.load_ids) and any(
            name not in delivery.child_tables or delivery.load_ids[-1] <= emptied_after
            for name, emptied_after in self.listing.child_tables.items()
        )
        if not lacks_children or delivery.due is Due.CHILDREN:
            return delivery.due
        return Due.LOST if delivery.due else Due.CHILDREN

    def _was_moved(self, delivery: Delivery) -> bool:
        known_paths = self.paths_by_delivery.get(delivery.delivery_id, ())
        return any(last_seen.name != delivery.name and not last_seen.is_copy for last_seen in known_paths)

    def _earlier_versions(self, delivery: Delivery) -> list[Delivery]:
        """The deliveries that this one may correct, which are what its name held before, the newest first.

        An undated name such as `sales.csv` starts afresh once its last file has been archived.
        """
        versions = []
        while (earlier := self.delivery_log.deliveries.get(delivery.follows or 0)) and not delivery.follows_a_copy:
            is_freed = earlier.name == delivery.name and not own_date(delivery) and self._was_moved(earlier)
            if is_freed and not earlier.is_replaced:
                break
            versions.append(delivery := earlier)
        return versions

    def _lost_namesake(self, listed_file: ListedFile) -> Delivery | None:
        """A vanished delivery that this file may correct, if the file lies in an archive or in an unknown folder."""
        namesake = self.matcher.lost_namesake(listed_file)
        if not namesake or self._was_moved(namesake):
            return None
        here = folder_series(listed_file.name)
        arrivals = [each for each in self.delivery_log.deliveries.values() if each.was_loaded]
        is_archive = any(
            last_seen.name != each.name and folder_series(last_seen.name) == here
            for each in arrivals
            for last_seen in self.paths_by_delivery.get(each.delivery_id, ())
        )
        return namesake if is_archive or all(folder_series(each.name) != here for each in arrivals) else None
