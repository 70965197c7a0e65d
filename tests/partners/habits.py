"""Draws a partner's habits, and leaves out the combinations whose truth no file could show."""

from dataclasses import dataclass, fields
from datetime import date, timedelta

from tests.partners.naming import ONE_NAME, Naming, draw_naming
from tests.partners.sending import KINDS, CatalogueExport, Lines

EVENTS = [
    "a backlog",
    "a correction",
    "a resend",
    "a voided sale",
    "archiving",
    "quiet days",
    "the year's end",
    "a very small shop",
    "weekend offers",
    "titles that come and go",
    "a late list",
]
DATED_ARCHIVES = ["archive/{today}/{name}.csv", "archive/{name}_{today}.csv"]
PLAIN_ARCHIVES = ["archive/{name}.csv", "{name}_processed.csv"]
OUT_OF_SIGHT = "out of sight"


@dataclass(frozen=True, kw_only=True)
class Habits:
    """
    :param updated_at: how a list or its changes keep that column, or None if they have none
    :param correction_suffix: what a correction adds to its file's name, which may be nothing
    :param resends_under_a_new_name: otherwise it uploads the same file again
    :param archive: where old files go
    :param sends_when_quiet: it sends a file even when the shop was closed, or the file has no rows
    :param uploads_by_name: a backlog goes up in the order of the alphabet, and not in the order in which it was written
    """

    sends: str
    is_hourly: bool
    naming: Naming
    events: tuple
    first_day: date
    updated_at: str | None
    correction_suffix: str
    resends_under_a_new_name: bool
    archive: str | None
    sends_when_quiet: bool
    uploads_by_name: bool
    keeps_history: bool
    has_load_id: bool

    def __str__(self):
        shown = {field.name: getattr(self, field.name) for field in fields(self)}
        shown |= {"naming": self.naming.template, "events": ", ".join(self.events)}
        return "; ".join(name if value is True else f"{name}: {value}" for name, value in shown.items() if value)


def draw_habits(random):
    def chance(share):
        return random.random() < share

    # Lists and changes have the most habits to combine, so they are drawn more often.
    sends = random.choice([*KINDS, "a whole list", "a whole list", "changes", "changes", "a weekly list and changes"])
    exports = KINDS[sends]
    is_keyed, is_plain_lines = issubclass(exports[0], CatalogueExport), exports == [Lines]
    has_two_feeds = len(exports) == 2
    is_hourly = sends == "hourly lines" or (is_keyed and not has_two_feeds and chance(0.2))
    naming = draw_naming(random, is_hourly=is_hourly)
    keeps_history = is_keyed and chance(0.5)
    events = {event for event in EVENTS if chance(0.4)}

    if is_keyed or sends == "a forecast":
        events -= {"a voided sale"}
    if not is_keyed:
        events -= {"weekend offers", "titles that come and go"}
    if "a voided sale" in events and exports[0].stays_current:
        # A file of one day's lines can tell of a void only by coming again.
        events |= {"a correction"}
    if naming == ONE_NAME:
        # The next file would overwrite these before any run had seen them.
        events -= {"a backlog", "a correction"}
    if is_plain_lines and naming.is_reused:
        # Nothing would tell a corrected Monday from the next Monday.
        events -= {"a correction"}
    if has_two_feeds and keeps_history:
        # One feed would have moved the history on before the other's older file came, and it grows only at its end.
        events -= {"a backlog", "a correction", "a late list"}
    if not (has_two_feeds and naming.is_dated) or "a correction" in events:
        # Only a date can show that a list is older than the changes that came before it.
        events -= {"a late list"}

    updated_at = None
    if is_keyed and sends != "a price list and stock changes":
        updated_at = random.choice([None, None, "always moved", "sometimes forgotten", "on every version"])

    # Plain lines are corrected under their own name. Under another, the remedy is an undo, and no option.
    can_add_a_suffix = "a correction" in events and not is_plain_lines and not naming.is_reused
    archives = [OUT_OF_SIGHT, *DATED_ARCHIVES] if naming.is_reused else [OUT_OF_SIGHT, *DATED_ARCHIVES, *PLAIN_ARCHIVES]
    # A counter orders the files of its own feed, but only a date orders those of two.
    names_give_the_order = naming.is_dated if has_two_feeds else naming.is_ordered

    # The engine goes by the real clock, so every month lies well in the past.
    if "the year's end" in events:
        first_day = date(random.choice([2023, 2024]), 12, random.randint(8, 28))
    else:
        first_day = date(2024, 1, 1) + timedelta(days=random.randrange(330))

    return Habits(
        sends=sends,
        is_hourly=is_hourly,
        naming=naming,
        events=tuple(event for event in EVENTS if event in events),
        first_day=first_day,
        updated_at=updated_at,
        correction_suffix=random.choice(["", "-v2", "-corrected"]) if can_add_a_suffix else "",
        resends_under_a_new_name="a resend" in events and not naming.is_reused and chance(0.6),
        archive=random.choice(archives) if "archiving" in events else None,
        sends_when_quiet=chance(0.5),
        uploads_by_name="a backlog" in events and names_give_the_order,
        keeps_history=keeps_history,
        # Without `_load_id`, nothing says which plain lines a correction replaces.
        has_load_id=chance(0.8) or (is_plain_lines and "a correction" in events),
    )
