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
from bookshop_ingest.planning.planner import Step
from bookshop_ingest.planning.resends import Likeness, LoadedParts, RowSummary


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
    if options.on_change == "append":
        return Verdict(None, (), repeats)
    return Verdict(_unclear_change(step, corrects, options, table), corrects, repeats)


def _unclear_change(step: Step, corrects: Sequence[Delivery], options: Options, table: str) -> Refusal | None:
    """A refusal, if nothing says whether the file corrects an earlier one or adds to it."""
    name = step.delivery.name
    if options.on_change is None and any(each.is_in_table for each in corrects):
        return Refusal(
            f"{name} has changed since it was appended to {table}; pass replace_by= if each file has all of a period, "
            'on_change="replace" if it is a correction, or on_change="append" if it holds new rows'
        )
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
            f"if so, first run `undo {namesake.load_ids[0]}`, or pass replace_by=",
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
) -> Verdict:
    """Judge a file for a table with no key by its rows, which show a resend however it was saved or sorted.

    :param rows: for each part that was read, by position
    :param earlier: gives a delivery by its id, if repeating it would matter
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
            Doubt(Question.REPEAT, f"{delivery.name} {problem}; ask for the file again, or list it in skip=")
        )
    return Verdict(repeats=repeats)


def _likely_resend(name: str, likeness: Likeness, twin: Delivery) -> Doubt:
    likeness_in_words = "has the same rows as" if likeness.is_proven else "shares most rows with"
    if_resent = 'on_repeat="skip" if such files are resends' if likeness.is_proven else ""
    if twin.load_ids and not if_resent:
        if_resent = f"first run `undo {twin.load_ids[0]}` if it corrects that file"
    otherwise = f", or {if_resent}" if if_resent else ""
    return Doubt(
        Question.REPEAT,
        f"{name} {likeness_in_words} {twin.name}, so it may be a resend that would double them; pass replace_by= if "
        f'each file has all of a period, on_repeat="load" if such files are new{otherwise}',
    )


def after_merging(step: Step, twins: Sequence[Delivery], on_repeat: str | None, *, has_changed_rows: bool) -> Verdict:
    """Judge known content that has come under a new name, and has changed the table.

    It may be a resend, or it may be prices that have gone from 5 to 6 and back to 5.

    :param twins: the table's other deliveries that have the very same content
    """
    delivery, day = step.delivery, own_date(step.delivery)
    twin = next((each for each in twins if not (day and own_date(each) not in (None, day))), None)
    if not twin or not has_changed_rows or delivery.was_loaded or delivery.follows or on_repeat == "load":
        return Verdict()
    if on_repeat == "skip":
        return Verdict(repeats={0: twin})
    return Verdict(
        Doubt(
            Question.REPEAT,
            f"{delivery.name} has the same content as {twin.name}, so it may be a resend or a new delivery; "
            'pass on_repeat="skip" or "load", or have such files dated in their names, as in prices_2026-01-31.csv',
        )
    )


def lost_parts(step: Step, content: Content) -> int:
    """How many parts a snapshot's folder has lost since it was last loaded, or 0 if any part is new or changed."""
    loaded = next((each for each in step.earlier_versions if each.is_in_table), None)
    before, now = ({part.digest for part in parts} for parts in (loaded.parts if loaded else (), content.parts))
    return len(before - now) if now < before else 0
