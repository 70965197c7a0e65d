"""What SFTP and FTP servers have in common: folders to walk, and files that show before they are whole."""

from __future__ import annotations

import posixpath
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property, partial
from urllib.parse import urlsplit

from bookshop_ingest.common.errors import Outage, Refusal
from bookshop_ingest.sources.files.stores import StoredFile

SILENCE_SECONDS = 60
# An upload shows under its final name while it is still being written.
_STILL_FOR = timedelta(minutes=1)
_DEEPEST_FOLDER = 30


@dataclass(frozen=True)
class Entry:
    """A file or a folder.

    :param path: as the server has it, since old servers have names in any code page
    :param modified: in seconds since 1970
    """

    path: bytes
    is_folder: bool = False
    size: int = 0
    modified: int = 0

    @property
    def key(self) -> str:
        return self.path.decode(errors="backslashreplace")

    @property
    def etag(self) -> str:
        return f"{self.size} bytes at {self.modified}"


class Server(ExitStack):
    """A key is a path, which starts in the account's own folder unless it starts with a slash.

    :param origin: as in `sftp://user@host:port`
    """

    def __init__(self, origin: str) -> None:
        super().__init__()
        self.origin = origin

    def url(self, key: str) -> str:
        return self.origin + self._path(key)

    def key(self, name: str) -> str | None:
        return name.removeprefix(self.origin) if name.startswith(self.origin + "/") else None

    def key_in(self, written: str) -> str:
        """The key of a path or of a URL, as a user wrote it."""
        scheme, is_url, rest = written.partition("://")
        if not (is_url and scheme.isalnum()):
            return written
        address, _, path = rest.partition("/")
        if urlsplit(f"//{address}").hostname != urlsplit(self.origin).hostname:
            raise Refusal(f"The connection leads to {self.origin}, not to the prefix's host; give the path alone")
        return f"/{path}"

    def files(self, prefix: str) -> dict[str, StoredFile]:
        folder, start = posixpath.split(self._path(prefix))
        with self.errors(self.url(prefix)):
            return {entry.key: self._file(entry) for entry in self._walk(folder.encode(), start, depth=0)}

    def file(self, key: str) -> StoredFile:
        with self.errors(self.url(key)):
            return self._file(self.look_up(self._path(key).encode()))

    @abstractmethod
    def own_folder(self) -> str: ...

    @abstractmethod
    def entries(self, folder: bytes) -> Iterator[Entry]:
        """Its files and folders. A link stands for what it leads to, and one that leads nowhere is left out."""

    @abstractmethod
    def look_up(self, path: bytes) -> Entry: ...

    @abstractmethod
    def blocks(self, entry: Entry) -> Iterator[bytes]: ...

    @abstractmethod
    def errors(self, name: str) -> AbstractContextManager[None]:
        """Turns the protocol's errors into refusals and outages."""

    @cached_property
    def _home(self) -> str:
        with self.errors(self.origin):
            return self.own_folder()

    def _path(self, key: str) -> str:
        return posixpath.join(self._home, key.removeprefix("./"))

    def _walk(self, folder: bytes, start: str, depth: int) -> Iterator[Entry]:
        if depth > _DEEPEST_FOLDER:
            where = self.origin + Entry(folder).key
            raise Refusal(f"{where} is over {_DEEPEST_FOLDER} folders deep; look for a link in a loop")
        for entry in list(self.entries(folder)):
            name = posixpath.basename(entry.key)
            if name.startswith(start) and not entry.is_folder:
                yield entry
            elif name.startswith(start) and not name.startswith("."):
                yield from self._walk(entry.path, "", depth + 1)

    def _file(self, entry: Entry) -> StoredFile:
        modified = datetime.fromtimestamp(entry.modified, UTC)
        return StoredFile(
            name=self.origin + entry.key,
            etag=entry.etag,
            modified=modified,
            size=entry.size,
            fetch=partial(self._download, entry),
            may_be_growing=abs(datetime.now(UTC) - modified) < _STILL_FOR,
        )

    def _download(self, listed: Entry) -> Iterator[bytes]:
        name, received = self.origin + listed.key, 0
        with self.errors(name):
            for block in self.blocks(listed):
                received += len(block)
                yield block
            if self.look_up(listed.path).etag != listed.etag or received != listed.size:
                raise Outage(f"{name} was replaced while it was read; try again")
