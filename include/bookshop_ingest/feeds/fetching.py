"""Fetching and unpacking a feed's files, each only when it is needed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property, partial

from bookshop_ingest.cells.batches import Batch, ReadContext, Source
from bookshop_ingest.cells.deliveries import Content, Offer, digest_of
from bookshop_ingest.common.errors import room_on_disk
from bookshop_ingest.common.limits import MIB
from bookshop_ingest.common.options import Options
from bookshop_ingest.feeds.downloads import Downloads
from bookshop_ingest.feeds.listing import Scope
from bookshop_ingest.sources.files.name_values import NameValues, could_fill
from bookshop_ingest.sources.files.parts import FileParts
from bookshop_ingest.sources.files.patterns import folder_values
from bookshop_ingest.sources.files.shelf import Shelf
from bookshop_ingest.sources.files.stores import StoredFile

_LARGE = 4 * MIB


@dataclass
class Fetched:
    """A delivery's files on local disk or on their way there, so that they can be read twice."""

    name: str
    files: Sequence[FileParts]

    @cached_property
    def content(self) -> Content:
        contents = [file.content() for file in self.files]
        if not self.name.endswith("/"):
            return contents[0]
        parts = [part for content in contents for part in content.parts]
        named = [replace(part, name=name) for part, name in zip(parts, self.source.parts, strict=True)]
        return replace(contents[0], parts=named)

    @cached_property
    def source(self) -> Source:
        names = [
            ", ".join(filter(None, [file.source.removeprefix(self.name), part]))
            for file in self.files
            for part in file.names
        ]
        return Source(self.name, self._read, names)

    def _read(self, context: ReadContext) -> Iterator[Batch]:
        first_part, endings = 0, []
        for file in self.files:
            yield from file.read(context, first_part)
            first_part += len(file.names)
            endings.append(context.ends_with_line_end)
        context.ends_with_line_end = False if False in endings else endings[-1]


class Fetcher(AbstractContextManager["Fetcher"]):
    """Keeps the last delivery that it fetched, as one that was fetched to be told apart is often loaded next.

    :param context: names the table's columns
    """

    def __init__(self, scope: Scope, context: ReadContext, options: Options) -> None:
        self._scope, self._context, self._options = scope, context, options
        self._files: dict[str, Sequence[StoredFile]] = {}
        self._shelf = Shelf()
        self._last: Fetched | None = None
        self._downloads = Downloads()

    def offer(self, name: str, files: Sequence[StoredFile]) -> Offer:
        """A file under its own name, or several under their folder's."""
        self._files[name] = files
        is_folder = name.endswith("/")
        etag = digest_of(file.name.removeprefix(name) + file.etag for file in files) if is_folder else files[0].etag
        # A folder is as old as its first part, so that a part which comes late does not make it the newest.
        modified = min(file.modified for file in files)
        return Offer(name, etag, modified, sum(file.size for file in files), lambda: self.fetch(name).content)

    def expect(self, names: Iterable[str]) -> None:
        """These deliveries are about to be fetched, in this order."""
        self._downloads.close()
        self._downloads = Downloads([file for name in names for file in self._files[name]])

    def fetch(self, name: str) -> Fetched:
        if self._last is None or self._last.name != name:
            self.close()
            self._last = Fetched(name, list(map(self._parts, self._files[name])))
        return self._last

    def aside(self, name: str) -> Fetcher:
        """Another fetcher for one of these deliveries, which leaves the one in hand where it is."""
        other = Fetcher(self._scope, self._context, self._options)
        other.offer(name, self._files[name])
        return other

    def close(self) -> None:
        self._shelf.close()
        self._shelf, self._last = Shelf(), None

    def __exit__(self, *_: object) -> None:
        self._downloads.close()
        self.close()

    def _parts(self, file: StoredFile) -> FileParts:
        pattern, rest = self._scope.pattern, self._scope.rest(file.name)
        declared = pattern.values(pattern.matched_in(rest) or rest, partial(could_fill, self._context))
        values = NameValues(declared, folder_values(file.name))
        with room_on_disk(file.name):
            # A lone large file loads while it arrives. A folder may have too many for a descriptor and a thread each.
            if file.size > _LARGE and file.is_fetched_side_by_side and file.name in self._files:
                opener = self._shelf.put_as_it_comes(file.name, file.fetch(), file.size)
            else:
                opener = self._shelf.put(self._downloads.blocks(file))
        return FileParts(file.name, opener, self._shelf, values, self._context, self._options)
