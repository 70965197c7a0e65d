"""What a plan is made of."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from enum import Enum, auto

from bookshop_ingest.common.errors import Doubt, Refusal
from bookshop_ingest.common.questions import Answer, Question
from bookshop_ingest.planning.facts import Delivery, LastSeenAtPath, ListedFile
from bookshop_ingest.planning.series import Names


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
    :param reason: a sentence on why this one file does not load, if it deserves one
    :param question: what its refusal asks, if that rests on a guess
    :param answers: those of the question's answers that fit, if not all do
    :param rank: its position in the order of all the table's deliveries
    :param valid_from: when its states begin, if the table has a history
    :param waits_for_its_day: it is dated ahead, and the ledger is to know of it until then
    :param only_fills_children: it loads again only because a child table lacks its rows
    :param is_only_compared: it is an old snapshot that is reloaded only to be compared with the history
    :param is_late_for_its_date: a delivery that came before it has a later date
    :param may_be_disputed: its name and its upload may disagree about its place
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
    question: Question | None = None
    answers: Sequence[Answer] | None = None
    rank: int = 0
    valid_from: datetime | None = None
    waits_for_its_day: bool = False
    only_fills_children: bool = False
    is_only_compared: bool = False
    is_late_for_its_date: bool = False
    may_be_disputed: bool = False
    earlier_versions: Sequence[Delivery] = ()
    other_readings: Sequence[Delivery] = ()
    lost_namesake: Delivery | None = None
    predecessor: ListedFile | None = None

    @property
    def name(self) -> str:
        return self.listed_file.name if self.listed_file else self.delivery.name

    @property
    def is_new(self) -> bool:
        """Whether it has yet to be judged. A file that has had its place once is not asked about again."""
        return not (self.delivery.was_loaded or self.delivery.keeps_date or self.delivery.is_withdrawn)

    def asking(self, question: Question, problem: str, answers: Sequence[Answer] | None = None) -> Step:
        """The same step as a refusal, unless a person has accepted its file despite this question."""
        if question in self.delivery.accepted:
            return self
        return replace(self, action=Action.REFUSE, reason=f"{self.name} {problem}", question=question, answers=answers)

    def refusal(self) -> Refusal:
        """The error for a step whose action is to refuse."""
        return Doubt(self.question, self.reason, answers=self.answers) if self.question else Refusal(self.reason)


@dataclass(frozen=True, kw_only=True)
class RunPlan:
    """All that one run is to do.

    :param steps: in the order in which to take them
    :param order: all of the table's deliveries, so that each one's position is its rank
    :param names: those of the feed's own deliveries
    :param known_paths: the names that now hold a known delivery, as after a move
    :param redated: the known deliveries whose dates are read differently now, as later names have settled that
    :param given_up: missing deliveries that `reload=True` goes on without
    :param listed: the ids of the known deliveries that are listed
    """

    steps: Sequence[Step]
    order: Sequence[Delivery]
    names: Names
    known_paths: Sequence[LastSeenAtPath] = ()
    redated: Sequence[Delivery] = ()
    given_up: Sequence[Delivery] = ()
    listed: Collection[int | None] = ()

    def is_relevant(self, delivery: Delivery) -> bool:
        """Whether a new file that repeats this delivery counts as a repeat.

        It does not once the table has been emptied and the delivery's file is gone, as its rows cannot come twice.
        """
        is_awaited = delivery.delivery_id in self.listed or delivery.is_withdrawn
        return bool(delivery.load_ids) or (delivery.was_loaded and is_awaited)

    def disputing(self, step: Step) -> list[int]:
        """The ranks of the deliveries about whose order with this one the names and the uploads disagree."""
        return disputing(step, self.order, self.names)

    def neighbours_in_its_series(self, step: Step, with_later_dates: bool) -> list[int]:
        """The ranks of the files of the last date before this one in its series, and perhaps of all its later dates."""
        if not step.delivery.dated and not step.delivery.declared_date:
            return []
        ranks: list[int] = []
        for rank in reversed(range(step.rank)):
            delivery = self.order[rank]
            if delivery.is_withdrawn or not self.names.is_another_day_of(delivery, step.delivery):
                continue
            if ranks and self.names.is_another_day_of(delivery, self.order[ranks[0]]):
                break
            ranks.append(rank)
        later = range(step.rank + 1, len(self.order)) if with_later_dates else ()
        return [*ranks, *(rank for rank in later if self.names.is_another_day_of(self.order[rank], step.delivery))]


def disputing(step: Step, order: Sequence[Delivery], names: Names) -> list[int]:
    if not step.may_be_disputed or Question.ORDER in step.delivery.accepted:
        return []
    return [
        rank
        for rank, other in enumerate(order)
        if rank != step.rank and not other.is_withdrawn and Question.ORDER not in other.accepted
        if (names.dispute(other, step.delivery) if rank < step.rank else names.dispute(step.delivery, other))
    ]


def out_of_order(other: str) -> str:
    """What is wrong with a disputed file, as words that follow its name."""
    return f"and {other} are in one order by their names, and in the other by their uploads"
