"""Every guess on which a load may be refused, with the answers that settle it for good.

A guess may refuse, but never skip, delete or write. `accept` lets one delivery past any of these questions. Where
the cause may be the sender's habit, each answer is an option for the feed's entry, after which it is not asked again.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum
from typing import Self


@dataclass(frozen=True)
class Answer:
    """One way to settle a question.

    :param if_so: what is true of the sender then, as words that follow "if"
    """

    options: Mapping[str, object]
    if_so: str

    @property
    def as_arguments(self) -> str:
        """As an operator takes it, such as `on_repeat="skip"`."""
        return ", ".join(f"{name}={_as_written(value)}" for name, value in self.options.items())

    @property
    def as_entry_line(self) -> str:
        """As it stands in a feed's entry, such as `"on_repeat": "skip",`."""
        return " ".join(f'"{name}": {_as_written(value)},' for name, value in self.options.items())


class Question(StrEnum):
    """A doubt about a delivery. Its value is what the ledger stores, and so must not change.

    The answer that loses no rows comes first.
    """

    answers: Sequence[Answer]

    def __new__(cls, value: str, *answers: Answer) -> Self:
        question = str.__new__(cls, value)
        question._value_, question.answers = value, answers
        return question

    # Is it whole?
    TOO_SHORT = "too short", Answer({"min_rows": 0}, "its deliveries may be of any size")
    MAYBE_CUT = "perhaps cut"
    MAYBE_A_PART = (
        "perhaps a part",
        Answer({"snapshot": "folder"}, "a folder's files are parts of one snapshot"),
        Answer({"max_deleted": 1}, "each file is a whole list, however much it differs"),
    )
    DELETIONS = "too many deletions", Answer({"max_deleted": 1}, "any number of rows may go")

    # Are its rows and values what they seem?
    TOTALS = (
        "perhaps totals",
        Answer({"totals": False}, "such rows are data"),
        Answer({"totals": True}, "each file has a total of its rows"),
    )
    VALUES_JUMP = "values that jump", Answer({"watch_values": False}, "its values may change by any factor")

    # Is it new?
    REPEAT = (
        "a repeat",
        Answer({"on_repeat": "load"}, "such files are new"),
        Answer({"on_repeat": "skip"}, "they are resends"),
        Answer({"replace_by": "day"}, "each file has all of a period, such as a day"),
    )
    CHANGED = (
        "changed since it was appended",
        Answer({"on_change": "append"}, "such a file holds only new rows"),
        Answer({"on_change": "replace"}, "it is a correction"),
        Answer({"replace_by": "day"}, "each file has all of a period, such as a day"),
    )
    OVERLAP = (
        "overlapping",
        Answer({"on_repeat": "load"}, "such rows are new"),
        Answer({"replace_by": "day"}, "each file has all of its periods, such as days"),
    )
    MAYBE_A_CORRECTION = "perhaps a correction", Answer({"on_change": "append"}, "files are never corrected")

    # Where does it stand in the order?
    ORDER = (
        "perhaps out of order",
        Answer({"order_by": "name"}, "the dates and numbers in the names give the order"),
        Answer({"order_by": "arrival"}, "the last upload is the newest"),
    )
    DAY_OR_MONTH = (
        "dated in two ways",
        Answer({"date_order": "dmy"}, "the day comes first"),
        Answer({"date_order": "mdy"}, "the month comes first"),
        Answer({"date_order": "ymd"}, "the year comes first"),
    )
    DATED_AHEAD = (
        "dated ahead",
        Answer({"order_by": "valid_from"}, "such files are to wait for their day"),
        Answer({"order_by": "arrival"}, "the last upload is the newest, whatever its name"),
    )
    OLD_DATE = (
        "dated long ago",
        Answer({"order_by": "arrival"}, "the last upload is the newest, whatever its name"),
        Answer({"order_by": "name"}, "such files are old, and are to be passed over"),
    )
    MAYBE_OLDER = "perhaps older"
    BEFORE_HISTORY = "older than the history"

    # Whose rows does it replace?
    OTHER_ROWS = (
        "other rows",
        Answer({"replace_by": ["day", "store"], "one_sender": True}, "a further column tells the senders apart"),
        Answer({"one_sender": True}, "all the files are one sender's"),
    )
    GAP = (
        "lacking days",
        Answer({"whole_range": False}, "a file has only the days that have changed"),
        Answer({"whole_range": True}, "a file has every day from its first to its last"),
    )
    OTHER_FEED = (
        "another feed's rows",
        Answer({"delete_others": False}, "such rows are to stay"),
        Answer({"delete_others": True}, "this list decides which rows there are"),
    )

    # How is a database to be read?
    MISSING_ROWS = (
        "lacking stored rows",
        Answer({"snapshot": False}, "the rows that the source has lost are to stay"),
        Answer({"snapshot": True}, "they are to go"),
    )
    LARGE_SOURCE = (
        "a large source",
        Answer({"full_read_every": timedelta()}, "each run is to read all of it"),
        Answer({"full_read_every": timedelta(days=7)}, "it is to be read by its watermark between full reads"),
    )

    TABLE_CHANGED = "a changed table"


def _as_written(value: object) -> str:
    """A value as Python code, with the double quotes that the manual uses."""
    if isinstance(value, timedelta):
        return f"timedelta(days={value.days})"
    if isinstance(value, list):
        return f"[{', '.join(map(_as_written, value))}]"
    return f'"{value}"' if isinstance(value, str) else str(value)
