"""What a plan is made from: the files that a store lists, and the deliveries that the ledger has recorded."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from enum import StrEnum

from bookshop_ingest.cells.contents import Content, Part


@dataclass(frozen=True)
class Dated:
    """The date in a name, at its time of day or else at midnight, in the feed's zone."""

    moment: datetime
    has_time: bool = False

    def __str__(self) -> str:
        return f"{self.moment:%Y-%m-%d %H:%M}" if self.has_time else f"{self.moment:%Y-%m-%d}"


@dataclass(frozen=True)
class NameReading:
    """What one name says by itself.

    :param path: the name in lower case, without its server and its extensions
    :param series: the same, with a mark in place of each date and its time
    :param dates: for each order of day, month and year that fits its date, that date
    :param is_year_first: its date starts with a year of four digits, which no other number is likely to resemble
    """

    path: str
    series: str
    dates: Mapping[str, Dated]
    is_year_first: bool

    @classmethod
    def undated(cls, path: str) -> NameReading:
        return cls(path, path, {}, False)


@dataclass(frozen=True)
class ListedFile:
    """A file as its store lists it, or a snapshot's folder, whose name ends in a slash.

    :param etag: changes whenever the stored bytes do
    :param declared_date: the date that a `{name}` of the pattern takes from its name
    :param unready: why it cannot be read yet, if it cannot
    """

    name: str
    etag: str
    modified: datetime
    size: int = 0
    declared_date: date | None = None
    unready: str | None = None


@dataclass(frozen=True)
class Listing:
    """What a run has seen of its store.

    :param read_name: finds the date in a name
    :param is_own: whether a known delivery is this feed's
    :param replaces_rows: the table has a key or periods, so that a file which comes again may change it
    :param contents: of the files that `names_to_read` asked for, unless they are unreadable
    :param vacated: those of `names_to_look_for` that no longer hold their delivery
    :param would_list: whether a file of this name would be among the files, if it were there
    :param is_missed: whether the feed should fail if this delivery must load again and is not among the files
    :param child_tables: those that the feed fills, each with the id of the last load before it was emptied
    """

    listed_files: Sequence[ListedFile]
    read_name: Callable[[str], NameReading]
    contents: Mapping[str, Content] = field(default_factory=dict)
    vacated: Collection[str] = ()
    would_list: Callable[[str], bool] = lambda name: True
    is_missed: Callable[[Delivery], bool] = lambda delivery: True
    child_tables: Mapping[str, int] = field(default_factory=dict)
    is_own: Callable[[Delivery], bool] = lambda delivery: True
    replaces_rows: bool = True
    seen_at: datetime = field(default_factory=lambda: datetime.now(UTC))


class Due(StrEnum):
    """Why a delivery that has loaded must load again."""

    LOST = "lost"  # A restore has taken its rows, or an older file's reload has overwritten them.
    CHILDREN = "children"  # A child table lacks its rows.


@dataclass(frozen=True, kw_only=True)
class Delivery:
    """One distinct file or snapshot's folder, and what its loads and people's decisions say of it.

    :param delivery_id: None until the ledger has it
    :param name: the name under which it first came
    :param dated: what its name says, as its feed last read it
    :param keeps_date: it came when names were read differently, and keeps the date and the place that it had
    :param accepted: the questions despite which a person has let it past
    :param selector: the `sheet=` and `member=` that chose its parts, or None if Bookshop 1 did not record them
    :param follows: the delivery that its name held before
    :param follows_a_copy: that name held only a copy of the other delivery
    :param parts: those that it brought into the table, where planning needs them
    :param load_ids: its loads that count as done, the oldest first
    :param child_tables: those that the last of these filled
    :param was_loaded: it has been in the table, even if it is not now
    :param is_set_aside: a person has undone it or set it aside
    :param undone_load_id: the last of its loads that was undone
    :param is_replaced: a correction has taken its place
    """

    delivery_id: int | None = None
    name: str
    arrived_at: datetime
    declared_date: date | None = None
    dated: Dated | None = None
    keeps_date: bool = False
    accepted: Collection[str] = ()
    selector: str | None = ""
    etag: str | None = None
    digest: str | None = None
    bare_digest: str | None = None
    feed_id: int | None = None
    follows: int | None = None
    follows_a_copy: bool = False
    parts: Sequence[Part] = ()
    load_ids: Sequence[int] = ()
    child_tables: Collection[str] = ()
    was_loaded: bool = False
    due: Due | None = None
    is_set_aside: bool = False
    undone_load_id: int | None = None
    is_replaced: bool = False

    @property
    def is_withdrawn(self) -> bool:
        return self.is_set_aside or self.is_replaced

    @property
    def is_in_table(self) -> bool:
        return bool(self.load_ids) and not self.is_withdrawn


@dataclass(frozen=True)
class LastSeenAtPath:
    """The delivery that was last seen under one file name.

    :param is_copy: it came as a repeat of the delivery, and was skipped
    """

    name: str
    selector: str
    etag: str
    delivery_id: int
    is_copy: bool = False


@dataclass(frozen=True)
class DeliveryLog:
    """All of one table's deliveries, by their ids, whichever feeds brought them.

    :param states_after: if the table keeps its rows' states, the id of the last delivery from before it did
    """

    deliveries: Mapping[int, Delivery] = field(default_factory=dict)
    known_paths: Sequence[LastSeenAtPath] = ()
    states_after: int | None = None
