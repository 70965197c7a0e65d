"""The plan of one run: for each listed file, whether to load it, skip it, wait for it or refuse it, and why."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.common.options import Options
from bookshop_ingest.planning.facts import Delivery, DeliveryLog, Due, LastSeenAtPath, ListedFile, Listing
from bookshop_ingest.planning.identity import Match, Matcher
from bookshop_ingest.planning.names import series_of
from bookshop_ingest.planning.order import in_order, is_ahead, own_date

BY_ARRIVAL = 'to go by upload time alone, pass order_by="arrival"'


class Action(Enum):
    LOAD = auto()
    SKIP = auto()
    WAIT = auto()
    REFUSE = auto()


class Skip(Enum):
    """Why a file is skipped, as the run's notes put it before the count of such files."""

    ALREADY_LOADED = "Files already loaded"
    SET_ASIDE = "Files that were set aside or undone"
    OLDER_SNAPSHOT = "Older snapshots passed over"


@dataclass(frozen=True, kw_only=True)
class Step:
    """What to do with one delivery.

    :param listed_file: None if it is refused for being missing
    :param skip: why it is skipped, if it is
    :param reason: a sentence on why this one file does not load, if it deserves one
    :param rank: its position in the order of all the table's deliveries
    :param only_fills_children: it loads again only because a child table lacks its rows
    :param is_late_for_its_date: a delivery that came before it has a later date
    :param earlier_versions: what its name held before, the newest first
    :param other_readings: the deliveries that other choices of sheets or members have made of its file
    :param lost_namesake: a delivery of which it may be a correction that was archived before any run saw it
    :param predecessor: for a snapshot, the new file before it, of which it may be only another part
    """

    action: Action
    listed_file: ListedFile | None
    delivery: Delivery
    skip: Skip | None = None
    reason: str = ""
    rank: int = 0
    only_fills_children: bool = False
    is_late_for_its_date: bool = False
    earlier_versions: Sequence[Delivery] = ()
    other_readings: Sequence[Delivery] = ()
    lost_namesake: Delivery | None = None
    predecessor: ListedFile | None = None

    @property
    def name(self) -> str:
        return self.listed_file.name if self.listed_file else self.delivery.name


@dataclass(frozen=True)
class RunPlan:
    """All that one run is to do.

    :param steps: in the order in which to take them
    :param order: all of the table's deliveries, so that each one's position is its rank
    :param known_paths: the names that now hold a known delivery, as after a move
    :param given_up: missing deliveries that `reload=True` goes on without
    :param listed: the ids of the known deliveries that are listed
    """

    steps: Sequence[Step]
    order: Sequence[Delivery]
    known_paths: Sequence[LastSeenAtPath] = ()
    given_up: Sequence[Delivery] = ()
    listed: frozenset[int | None] = frozenset()

    def is_relevant(self, delivery: Delivery) -> bool:
        """Whether a new file that repeats this delivery counts as a repeat.

        It does not once the table has been emptied and the delivery's file is gone, as its rows cannot come twice.
        """
        is_awaited = delivery.delivery_id in self.listed or delivery.is_withdrawn
        return bool(delivery.load_ids) or (delivery.was_loaded and is_awaited)


def plan(listing: Listing, delivery_log: DeliveryLog, options: Options) -> RunPlan:
    """Decide what to do with each listed file, and with each delivery that must load again but is not listed."""
    matcher = Matcher(listing, delivery_log, options.selector)
    return _Planner(listing, delivery_log, options, matcher, matcher.matches()).plan()


@dataclass
class _Planner:
    listing: Listing
    delivery_log: DeliveryLog
    options: Options
    matcher: Matcher
    matches: Sequence[Match]
    paths_by_delivery: Mapping[int | None, list[LastSeenAtPath]] = field(default_factory=lambda: defaultdict(list))
    paths_by_name: Mapping[str, list[LastSeenAtPath]] = field(default_factory=lambda: defaultdict(list))

    def __post_init__(self) -> None:
        self.moves = [match.last_seen for match in self.matches if match.last_seen]
        for last_seen in (*self.delivery_log.known_paths, *self.moves):
            self.paths_by_delivery[last_seen.delivery_id].append(last_seen)
            self.paths_by_name[last_seen.name].append(last_seen)

    def plan(self) -> RunPlan:
        new = {match.listed_file.name: match for match in self.matches if not match.delivery.delivery_id}
        # A delivery that is listed twice is read from the name under which it came.
        known = {
            match.delivery.delivery_id: match
            for match in sorted(self.matches, key=lambda match: match.listed_file.name == match.delivery.name)
            if match.delivery.delivery_id
        }
        deliveries = [self._with_declared_date(each, known) for each in self.delivery_log.deliveries.values()]
        deliveries += [match.delivery for match in new.values() if not match.is_half_moved]
        order = in_order(deliveries, by_date=self.options.order_by != "arrival")

        steps, earliest_after = [], None
        for rank, delivery in reversed(list(enumerate(order))):
            if match := known.get(delivery.delivery_id) if delivery.delivery_id else new[delivery.name]:
                is_late = earliest_after is not None and earliest_after < delivery.arrived_at
                steps.append(replace(self._step(match.listed_file, delivery), rank=rank, is_late_for_its_date=is_late))
            elif delivery.due and not delivery.is_withdrawn and self.listing.is_missed(delivery):
                steps.append(Step(action=Action.REFUSE, listed_file=None, delivery=delivery, rank=rank))
            earliest_after = min(delivery.arrived_at, earliest_after or delivery.arrived_at)
        steps.reverse()
        if self.options.snapshot and self.delivery_log.states_after is not None and not self.options.reload:
            steps = self._each_in_turn(steps, order, self.delivery_log.states_after)
        elif self.options.snapshot:
            steps = self._only_the_newest(steps, order)

        given_up = [step.delivery for step in steps if step.listed_file is None and self.options.reload]
        steps = [step for step in steps if step.listed_file or not self.options.reload]
        # A name whose file is refused must be looked into again by the next run.
        refused = {step.name for step in steps if step.action is Action.REFUSE}
        moves = [last_seen for last_seen in self.moves if last_seen.name not in refused]
        return RunPlan([*self._waits(), *steps], order, moves, given_up, frozenset(known))

    def _with_declared_date(self, delivery: Delivery, known: Mapping[int, Match]) -> Delivery:
        """Give a known delivery the date that the pattern declares, if the pattern declared none when it came."""
        match = known.get(delivery.delivery_id or 0)
        if (
            match
            and match.listed_file.declared_date
            and not delivery.declared_date
            and match.listed_file.name == delivery.name
        ):
            return replace(delivery, declared_date=match.listed_file.declared_date)
        return delivery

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
        due = self._due(delivery)
        is_wanted = not delivery.is_replaced and (due or self.options.reload or not delivery.load_ids)
        if not is_wanted:
            return skip

        day = own_date(delivery) if self.options.order_by != "arrival" and not delivery.was_loaded else None
        if is_ahead(day, max(listed_file.modified, delivery.arrived_at)):
            problem = f"is dated {day}, well after it came, and would hide every file until then"
            return _refused(skip, f"{problem}; have it renamed or, {BY_ARRIVAL}")
        return Step(
            action=Action.LOAD,
            listed_file=listed_file,
            delivery=delivery,
            only_fills_children=bool(delivery.load_ids) and due is Due.CHILDREN and not self.options.reload,
            earlier_versions=self._earlier_versions(delivery),
            other_readings=[
                self.delivery_log.deliveries[last_seen.delivery_id]
                for last_seen in self.paths_by_name.get(listed_file.name, ())
                if last_seen.selector != self.options.selector and last_seen.delivery_id != delivery.delivery_id
            ],
            lost_namesake=None if delivery.was_loaded else self._lost_namesake(listed_file),
        )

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
        here = series_of(listed_file.name)
        arrivals = [each for each in self.delivery_log.deliveries.values() if each.was_loaded]
        is_archive = any(
            last_seen.name != each.name and series_of(last_seen.name) == here
            for each in arrivals
            for last_seen in self.paths_by_delivery.get(each.delivery_id, ())
        )
        return namesake if is_archive or all(series_of(each.name) != here for each in arrivals) else None

    def _only_the_newest(self, steps: Sequence[Step], order: Sequence[Delivery]) -> list[Step]:
        """Keep only the newest snapshot to load, as it replaces the table, and none if the table has a newer one."""
        current = _current_snapshot(order)
        if self.options.reload and current >= 0 and self._is_removed(order[current], steps):
            current = -1
        candidates = [
            step for step in steps if not step.delivery.is_withdrawn and (step.listed_file or not self.options.reload)
        ]
        newest = candidates[-1] if candidates and candidates[-1].rank >= current else None
        if newest and newest.action is Action.SKIP and newest.rank > current:
            newest = replace(newest, action=Action.LOAD, skip=None)
        if newest and self.options.snapshot is True and len(candidates) > 1:
            newest = replace(
                newest, predecessor=None if candidates[-2].delivery.delivery_id else candidates[-2].listed_file
            )

        def passed_over(step: Step) -> Step:
            reason = ""
            if step.is_late_for_its_date and not step.delivery.delivery_id:
                reason = f"{step.delivery.name} is new, but a snapshot of a later date has come before it; {BY_ARRIVAL}"
            return (
                step
                if step.delivery.is_withdrawn
                else replace(step, action=Action.SKIP, skip=Skip.OLDER_SNAPSHOT, reason=reason)
            )

        others = [step for step in steps if not newest or step.rank != newest.rank]
        missing = [step for step in others if not step.listed_file and self.options.reload]
        return [*filter(None, [newest]), *(passed_over(step) for step in others if step.listed_file), *missing]

    def _each_in_turn(self, steps: Sequence[Step], order: Sequence[Delivery], states_after: int) -> list[Step]:
        """For a table with a history, load each snapshot that is newer than the table's, and refuse a new older one."""
        current, planned = _current_snapshot(order), []
        for step in steps:
            delivery = step.delivery
            if delivery.is_withdrawn or (step.rank == current and step.listed_file):
                planned.append(step)
            elif not step.listed_file:
                if step is steps[-1] and step.rank >= current:
                    planned.append(step)
            elif step.rank > current:
                planned.append(replace(step, action=Action.LOAD, skip=None) if step.action is Action.SKIP else step)
            elif delivery.was_loaded or (delivery.delivery_id or states_after + 1) <= states_after:
                planned.append(replace(step, action=Action.SKIP, skip=Skip.OLDER_SNAPSHOT))
            else:
                remedy = "list it in skip=, or set it aside"
                planned.append(_refused(step, f"is older than states that the table's history has; {remedy}"))
        return planned

    def _is_removed(self, delivery: Delivery, steps: Sequence[Step]) -> bool:
        is_listed = any(step.listed_file and step.delivery.delivery_id == delivery.delivery_id for step in steps)
        return not is_listed and (self.listing.would_list(delivery.name) or delivery.name in self.listing.vacated)


def _current_snapshot(order: Sequence[Delivery]) -> int:
    """The rank of the snapshot that was loaded last, or -1 if none was."""
    loaded = [(each.load_ids[-1], rank) for rank, each in enumerate(order) if each.is_in_table]
    return max(loaded, default=(0, -1))[1]


def _refused(step: Step, problem: str) -> Step:
    return replace(step, action=Action.REFUSE, reason=f"{step.name} {problem}")


def refusal_of(step: Step, table: str) -> Refusal:
    """The error for a step whose action is to refuse."""
    if step.listed_file:
        return Refusal(step.reason)
    return Refusal(
        f"{table} has lost the rows of {step.delivery.name}, which this run does not find as it was; "
        "put it back, or set it aside to go on without it"
    )
