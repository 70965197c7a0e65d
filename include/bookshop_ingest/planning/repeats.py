"""The decisions that must wait until a file has been read: what it corrects, and whether it only repeats another."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from bookshop_ingest.cells.contents import Content
from bookshop_ingest.common.errors import Doubt, Refusal
from bookshop_ingest.common.options import Options
from bookshop_ingest.common.questions import Question
from bookshop_ingest.planning.facts import Delivery
from bookshop_ingest.planning.order import own_date
from bookshop_ingest.planning.resends import Likeness, LoadedParts, RowSummary
from bookshop_ingest.planning.series import Names
from bookshop_ingest.planning.steps import Step

IS_NEW, IS_A_RESEND, _ = Question.REPEAT.answers


@dataclass(frozen=True)
class Verdict:
    """What a file turns out to be once it has been read.

    :param refusal: why the file may not load as it is
    :param corrects: the deliveries whose place it takes
    :param repeats: for each of its parts that is to be left out, by position, the delivery that has the same rows
    """

    refusal: Refusal | None = None
    corrects: Sequence[Delivery] = ()
    repeats: Mapping[int, Delivery] = field(default_factory=dict)


def before_appending(step: Step, content: Content, options: Options, table: str) -> Verdict:
    """Judge a file for a table with no key by its name: what it corrects, and which parts have loaded already."""
    name, delivery = step.delivery.name, step.delivery
    corrects, repeats = list(step.earlier_versions), dict[int, Delivery]()
    own_parts = {part.name: (position, part.digest) for position, part in enumerate(content.parts)}
    for reading in (each for each in step.other_readings if each.is_in_table):
        shared = [part for part in reading.parts if part.name in own_parts]
        if all(own_parts[part.name][1] == part.digest for part in shared):
            repeats |= {own_parts[part.name][0]: reading for part in shared}
        elif len(shared) == len(reading.parts) or options.on_change != "replace":
            corrects.append(reading)
        else:
            problem = "was loaded with other sheets or members than are chosen now, so a correction cannot tell"
            return Verdict(
                Refusal(f"{name} {problem} their rows apart; truncate the table, which loads every file again")
            )

    if delivery.was_loaded:
        return Verdict(None, [each for each in corrects if each.is_replaced], repeats)
    if options.on_change == "append" or Question.CHANGED in delivery.accepted:
        return Verdict(None, (), repeats)
    return Verdict(_unclear_change(step, corrects, options, table), corrects, repeats)


def _unclear_change(step: Step, corrects: Sequence[Delivery], options: Options, table: str) -> Refusal | None:
    """A refusal, if nothing says whether the file corrects an earlier one or adds to it."""
    name = step.delivery.name
    if options.on_change is None and any(each.is_in_table for each in corrects):
        return Doubt(Question.CHANGED, f"{name} has changed since it was appended to {table}")
    if step.delivery.follows_a_copy:
        return Doubt(
            Question.MAYBE_A_CORRECTION,
            f"{name} came as a copy of another file and has changed since, so it may correct that file or be new; "
            "if it is a correction, remove it and send it again under that file's name",
        )
    if namesake := step.lost_namesake:
        return Doubt(
            Question.MAYBE_A_CORRECTION,
            f"{name} may be a correction of {namesake.name}, which has gone, and would then add its rows twice; "
            f"if so, first run `undo {namesake.load_ids[0]}`",
        )
    return None


def after_appending(
    step: Step,
    content: Content,
    rows: Mapping[int, RowSummary],
    loaded: LoadedParts,
    earlier: Callable[[int], Delivery | None],
    corrects: Collection[Delivery],
    on_repeat: str | None,
    *,
    has_dates: bool,
) -> Verdict:
    """Judge a file for a table with no key by its rows, which show a resend however it was saved or sorted.

    :param rows: for each part that was read, by position
    :param earlier: gives a delivery by its id, if repeating it would matter
    :param has_dates: its rows have a date or a time, so that a few which came before are unlikely to be chance
    """
    delivery, repeats = step.delivery, {}
    own_ids = {each.delivery_id for each in (delivery, *corrects, *step.other_readings)}
    for position, summary in rows.items():
        part = content.parts[position]
        digests = [part.digest]
        if len(content.parts) == 1 and part.digest == part.bare_digest:
            digests.append(content.packed_digest)
        alike = [
            (likeness, twin)
            for likeness in loaded.like(digests, summary)
            if likeness.part.delivery_id not in own_ids and (twin := earlier(likeness.part.delivery_id))
            # A correction shares most rows with the wrong file that was undone, and is what the sender was asked for.
            if likeness.is_proven or not twin.is_withdrawn
        ]
        if not alike and has_dates and on_repeat != "load" and not delivery.was_loaded:
            others = (
                earlier(each.delivery_id) for each in loaded.overlapping(summary) if each.delivery_id not in own_ids
            )
            if other := next((each for each in others if each and not each.is_withdrawn), None):
                return Verdict(
                    Doubt(Question.OVERLAP, f"{delivery.name} has rows that {other.name} had, and would double them")
                )
        if not alike:
            continue
        (likeness, twin), was_left_out = alike[0], (delivery.delivery_id, part.digest) in loaded.left_out
        if likeness.is_proven and (was_left_out or (on_repeat == "skip" and not delivery.was_loaded)):
            repeats[position] = twin
        elif not delivery.was_loaded and on_repeat != "load":
            return Verdict(_likely_resend(", ".join(filter(None, [delivery.name, part.name])), likeness, twin))
    if repeats and len(repeats) == len(content.parts) and any(each.is_in_table for each in corrects):
        problem = f"now has the same content as {repeats[0].name}, and so cannot be its own correction"
        return Verdict(
            Doubt(
                Question.REPEAT,
                f"{delivery.name} {problem}; ask for the file again, or list it in skip=",
                answers=[IS_NEW],
            )
        )
    return Verdict(repeats=repeats)


def _likely_resend(name: str, likeness: Likeness, twin: Delivery) -> Doubt:
    if likeness.is_proven:
        return Doubt(
            Question.REPEAT, f"{name} has the same rows as {twin.name}, so it may be a resend that would double them"
        )
    problem = f"{name} shares most rows with {twin.name}, and would double them"
    if twin.load_ids:
        problem += f"; first run `undo {twin.load_ids[0]}` if it corrects that file"
    return Doubt(Question.OVERLAP, problem)


def after_merging(step: Step, twins: Sequence[Delivery], names: Names, on_repeat: str | None) -> Verdict:
    """Judge known content that has come again, and has changed the table.

    It may be a resend, or it may be prices that have gone from 5 to 6 and back to 5.

    :param twins: the table's other deliveries that have the very same content
    """
    delivery = step.delivery
    if delivery.was_loaded or on_repeat == "load":
        return Verdict()
    # Another date in a series is a delivery of its own, and so is a name that has gone from one content to another.
    if any(names.is_another_time_of(delivery, each) for each in twins):
        twins = [each for each in twins if own_date(each) == own_date(delivery)]
    twin = next((each for each in twins if delivery.follows in (None, each.delivery_id)), None)
    if not twin:
        return Verdict()
    if on_repeat == "skip":
        return Verdict(repeats={0: twin})
    before = "it had before" if twin.name == delivery.name else twin.name
    return Verdict(
        Doubt(
            Question.REPEAT,
            f"{delivery.name} has the same content as {before}, so it may be a resend or a new delivery",
            answers=[IS_NEW, IS_A_RESEND],
        )
    )


def lost_parts(step: Step, content: Content) -> int:
    """How many parts a snapshot's folder has lost since it was last loaded, or 0 if any part is new or changed."""
    loaded = next((each for each in step.earlier_versions if each.is_in_table), None)
    before, now = ({part.digest for part in parts} for parts in (loaded.parts if loaded else (), content.parts))
    return len(before - now) if now < before else 0
