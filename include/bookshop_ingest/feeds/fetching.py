"""Fetching and unpacking a feed's files, each only when it is needed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import date, datetime
from functools import cached_property, partial

from bookshop_ingest.cells.batches import Batch, ReadContext, Source
from bookshop_ingest.cells.column_types import TIME_TYPES
from bookshop_ingest.cells.contents import Content, digest_of
from bookshop_ingest.common.errors import DiskFull, LoadError, Refusal, room_on_disk
from bookshop_ingest.common.limits import MIB
from bookshop_ingest.common.options import Options
from bookshop_ingest.contract.values.dates import day_in
from bookshop_ingest.feeds.downloads import Downloads
from bookshop_ingest.feeds.listing import Scope
from bookshop_ingest.planning.facts import ListedFile
from bookshop_ingest.sources.files.name_values import NameValues, could_fill
from bookshop_ingest.sources.files.parts import FileParts
from bookshop_ingest.sources.files.patterns import folder_values
from bookshop_ingest.sources.files.pgp import Keyring
from bookshop_ingest.sources.files.shelf import Shelf
from bookshop_ingest.sources.files.stores import StoredFile
from bookshop_ingest.sources.files.unpacking import whole_file

_LARGE = 4 * MIB


@dataclass
class Fetched:
    """A delivery's files on local disk or on their way there, so that they can be read twice."""

    name: str
    files: Sequence[FileParts]
    name_values: Mapping[str, str]

    @cached_property
    def content(self) -> Content:
        contents = [file.content() for file in self.files]
        if not self.name.endswith("/"):
            return contents[0]
        parts = [part for content in contents for part in content.parts]
        named = [replace(part, name=name) for part, name in zip(parts, self.source.parts, strict=True)]
        return Content(named)

    @cached_property
    def source(self) -> Source:
        names = [
            ", ".join(filter(None, [file.source.removeprefix(self.name), part]))
            for file in self.files
            for part in file.names
        ]
        return Source(self.name, self._read, names, name_values=self.name_values)

    def _read(self, context: ReadContext) -> Iterator[Batch]:
        first_part, endings = 0, []
        for file in self.files:
            yield from file.read(context, first_part)
            first_part += len(file.names)
            endings.append(context.ends_with_line_end)
        context.ends_with_line_end = False if False in endings else endings[-1]


class Fetcher(AbstractContextManager["Fetcher"]):
    """Fetches a feed's deliveries. It keeps the last one, as a file that was read for planning is often loaded next.

    :param context: names the table's columns
    """

    def __init__(self, scope: Scope, context: ReadContext, options: Options) -> None:
        self._scope, self._context, self._options = scope, context, options
        self._files: dict[str, Sequence[StoredFile]] = {}
        self._settles_at: dict[str, datetime | None] = {}
        self._shelf = Shelf()
        self._keyring = Keyring(options.pgp_keys)
        self._last: Fetched | None = None
        self._downloads = Downloads()

    def listed_file(self, name: str, files: Sequence[StoredFile], settles_at: datetime | None = None) -> ListedFile:
        """Describe one file, or all the files of a snapshot's folder, for planning."""
        self._files[name], self._settles_at[name] = files, settles_at
        is_folder = name.endswith("/")
        return ListedFile(
            name,
            digest_of(file.name.removeprefix(name) + file.etag for file in files) if is_folder else files[0].etag,
            # A folder is as old as its first part, so that a part which comes late does not make it the newest.
            min(file.modified for file in files),
            sum(file.size for file in files),
            self._declared_date(files[0].name),
            "changed in the last minute, and waits for the next run"
            if any(file.may_be_growing for file in files)
            else None,
        )

    def settles_at(self, name: str) -> datetime | None:
        return self._settles_at[name]

    def expect(self, names: Iterable[str]) -> None:
        """Start fetching the small files among these deliveries, which will be asked for in this order."""
        self._downloads.close()
        self._downloads = Downloads([file for name in names for file in self._files[name]])

    def source(self, name: str) -> Source:
        return self._fetch(name).source

    def content(self, name: str) -> Content:
        return self._fetch(name).content

    def content_in_hand(self, name: str) -> Content | None:
        with suppress(LoadError):
            return self._last.content if self._last and self._last.name == name else None
        return None

    def readable_content(self, name: str) -> Content | None:
        """The file's content, or None if it cannot be read. Its load will meet the fault again, and record it."""
        with suppress(Refusal, DiskFull):
            return self.content(name)
        return None

    @contextmanager
    def source_aside(self, name: str) -> Iterator[Source]:
        with Fetcher(self._scope, self._context, self._options) as other:
            other.listed_file(name, self._files[name])
            yield other.source(name)

    def _fetch(self, name: str) -> Fetched:
        if self._last is None or self._last.name != name:
            self.close()
            values = {} if name.endswith("/") else self._values_in(name).spelt(self._context, self._options.date_order)
            self._last = Fetched(name, list(map(self._parts, self._files[name])), values)
        return self._last

    def close(self) -> None:
        self._shelf.close()
        self._shelf, self._last = Shelf(), None

    def __exit__(self, *_: object) -> None:
        self._downloads.close()
        self._keyring.close()
        self.close()

    def _values_in(self, name: str) -> NameValues:
        pattern, rest = self._scope.pattern, self._scope.rest(name)
        declared = pattern.values(pattern.matched_in(rest) or rest, partial(could_fill, self._context))
        return NameValues(declared, folder_values(name))

    def _declared_date(self, name: str) -> date | None:
        """The date that the file's name gives for the first `{name}` that fills a column of dates or times."""
        dated = [each for each in self._scope.pattern.names if self._context.type_for(each) in TIME_TYPES]
        with suppress(Refusal):  # The file's load will say what is wrong with its name.
            if dated and (text := self._values_in(name).spelt(self._context, self._options.date_order).get(dated[0])):
                return day_in(text, self._options.date_order)
        return None

    def _parts(self, file: StoredFile) -> FileParts:
        values = self._values_in(file.name)
        with room_on_disk(file.name):
            # A lone large file loads while it arrives. A folder may have too many for a descriptor and a thread each.
            if file.size > _LARGE and file.can_be_fetched_in_parallel and file.name in self._files:
                opener = self._shelf.put_in_background(file.name, file.fetch(), file.size)
            else:
                opener = self._shelf.put(self._downloads.blocks(file))
        return FileParts(
            whole_file(file.name, opener, self._shelf, self._keyring), values, self._context, self._options
        )
