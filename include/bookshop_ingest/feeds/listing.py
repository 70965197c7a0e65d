"""From what a store lists to the deliveries that a feed is offered."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property

from bookshop_ingest.common.errors import Refusal
from bookshop_ingest.common.file_names import ends_with_date, file_name
from bookshop_ingest.sources.files.patterns import Pattern
from bookshop_ingest.sources.files.stores import StoredFile

SUCCESS_MARKER = "_SUCCESS"
_STILL_FOR = timedelta(minutes=5)
# What Hadoop, Office and upload tools write beside the data, or on the way to it.
_NOT_DATA = re.compile(
    r"(^|/)(\.|~\$|_temporary/|_(SUCCESS|metadata|common_metadata|started_\d+|committed_\d+)$)|\.(filepart|part|tmp|crc)$",
    re.IGNORECASE,
)
_DIGIT = re.compile(r"\d")
_TEMPLATE = re.compile(r"\{\{.*?\}\}|\{%.*%\}", re.DOTALL)


@dataclass(frozen=True)
class Scope:
    """The names that a feed reads.

    :param base: what they start with
    :param root: what the names of all the store's files start with
    :param written: the prefix and the pattern before they were rendered
    """

    base: str
    pattern: Pattern
    root: str = ""
    skip: Collection[str] = ()
    written: tuple[str, str] = ("", "")

    def rest(self, name: str) -> str:
        """A name without the feed's prefix."""
        return name.removeprefix(self.base).lstrip("/")

    def matches(self, name: str) -> bool:
        return name.startswith(self.base) and self.pattern.matched_in(self.rest(name)) is not None

    def covers(self, name: str) -> bool:
        """Whether the feed reads this file or folder, or did on another day, by its templates."""
        return self._covers_today(name) or any(each.matches(name) for each in self._on_any_day)

    def looks_at(self, name: str) -> bool:
        """Whether this run is responsible for a name. Only a template leaves some of the feed's names to other runs."""
        return self._covers_today(name) or not any(map(_TEMPLATE.search, self.written))

    def _covers_today(self, name: str) -> bool:
        return self.matches(name) or (name.endswith("/") and (name.startswith(self.base) or self.base.startswith(name)))

    def is_skipped(self, name: str) -> bool:
        spellings = {name, name.removeprefix(self.root), self.rest(name), file_name(name)}
        is_matched = any(pattern.matches(each) for pattern in self._skipped_patterns for each in spellings)
        return is_matched or not spellings.isdisjoint(self.skip)

    @cached_property
    def _skipped_patterns(self) -> list[Pattern]:
        """Only a `*` makes a pattern of one, as brackets are common in real names."""
        return [Pattern(each, "skip") for each in self.skip if "*" in each]

    def is_data(self, name: str) -> bool:
        """Whether a file is no marker or temporary file. The prefix is not judged, nor what the pattern spells out."""
        within = name[self.base.rfind("/") + 1 :]
        is_asked_for = _NOT_DATA.search(self.pattern.text) and file_name(name) != SUCCESS_MARKER
        return bool(is_asked_for) or not _NOT_DATA.search(within)

    @cached_property
    def _on_any_day(self) -> list[Pattern]:
        """The feed's prefix and pattern with `*` for each template, or nothing if they have none."""
        prefix, pattern = (_TEMPLATE.sub("*", each) for each in self.written)
        if (prefix, pattern) == self.written or not prefix.strip("*/"):
            return []
        start = prefix if "://" in prefix else self.root + prefix
        return [Pattern(start + between + pattern) for between in ("", "*/")]


@dataclass(frozen=True)
class Folder:
    """The files of one snapshot."""

    name: str
    files: Sequence[StoredFile]
    has_marker: bool

    @property
    def settles_at(self) -> datetime | None:
        """The time until which another part may still come, if that is still ahead."""
        moment = max(file.modified for file in self.files).astimezone(UTC) + _STILL_FOR
        return None if self.has_marker or moment <= datetime.now(UTC) else moment


def group_in_folders(
    files: Sequence[StoredFile], all_names: Collection[str], is_column: Callable[[str], object]
) -> list[Folder]:
    grouped = defaultdict(list)
    for file in sorted(files, key=lambda file: file.name):
        grouped[_snapshot_folder(file.name, all_names, is_column)].append(file)
    folders = [Folder(name, parts, name + SUCCESS_MARKER in all_names) for name, parts in grouped.items()]
    # Spark writes an empty part for a task that had no rows. Only the marker shows that it is no broken upload.
    return [
        replace(folder, files=[file for file in folder.files if file.size] or folder.files)
        if folder.has_marker
        else folder
        for folder in folders
    ]


def _snapshot_folder(name: str, all_names: Collection[str], is_column: Callable[[str], object]) -> str:
    """The nearest folder that has a marker or a date. With neither, the one above any such as `region=uk/`."""
    *folders, _ = name.split("/")
    may_be_a_part = True
    for depth in range(len(folders), 0, -1):
        path = "/".join(folders[:depth])
        if f"{path}/{SUCCESS_MARKER}" in all_names or (may_be_a_part and ends_with_date(path)):
            return path + "/"
        if ends_with_date(path):
            break
        # A numbered folder, such as `run-2/`, is one of a series even under a date.
        may_be_a_part &= "=" in folders[depth - 1] or not _DIGIT.search(folders[depth - 1])
    while len(folders) > 1 and "=" in folders[-1]:
        key, _, value = folders.pop().partition("=")
        if _DIGIT.search(value) and not is_column(key):
            raise Refusal(
                f"{name} is in a folder that may be a whole snapshot or a part of one; put a {SUCCESS_MARKER} file in "
                "each snapshot's top folder, or name that folder by its date"
            )
    return "/".join(folders) + "/"
