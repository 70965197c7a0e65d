"""What SFTP and FTP servers have in common: folders to walk, and files that are listed before their upload ends."""

from __future__ import annotations

import posixpath
from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property, partial
from urllib.parse import urlsplit

from bookshop_ingest.common.errors import NotFound, Outage, Refusal
from bookshop_ingest.sources.files.stores import StoredFile

TIMEOUT_SECONDS = 60
# An upload is listed under its final name while it is still being written, so a file must stay unchanged this long.
SETTLING_TIME = timedelta(minutes=1)
_DEEPEST_FOLDER = 30


@dataclass(frozen=True)
class Entry:
    """A file or a folder.

    :param path: the server's own bytes, since old servers have names in any code page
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
    """An SFTP or FTP server as a store of files.

    A key is a path, which starts in the account's home folder unless it starts with a slash.

    :param origin: the start of each file's URL, such as `sftp://user@host:port`
    """

    def __init__(self, origin: str) -> None:
        super().__init__()
        self.origin = origin

    def url(self, key: str) -> str:
        return self.origin + self._path(key)

    def key(self, name: str) -> str | None:
        return name.removeprefix(self.origin) if name.startswith(self.origin + "/") else None

    def key_in(self, written: str) -> str:
        """Turn a path or a URL that a user wrote into a key."""
        scheme, is_url, rest = written.partition("://")
        if not (is_url and scheme.isalnum()):
            return written
        address, _, path = rest.partition("/")
        if urlsplit(f"//{address}").hostname != urlsplit(self.origin).hostname:
            raise Refusal(f"The connection leads to {self.origin}, not to the prefix's host; give the path alone")
        return f"/{path}"

    def files(self, prefix: str) -> dict[str, StoredFile]:
        folder, name_prefix = posixpath.split(self._path(prefix))
        with self.errors(self.url(prefix)):
            entries = list(self._walk(folder.encode(), name_prefix, depth=0))
            growing = self.growing(entries)
        return {entry.key: self._file(entry, growing) for entry in entries}

    def file(self, key: str) -> StoredFile:
        with self.errors(self.url(key)):
            entry = self.look_up(self._path(key).encode())
            return self._file(entry, self.growing([entry]))

    def growing(self, entries: Sequence[Entry]) -> set[Entry]:
        """The files whose upload may not have ended."""
        now = datetime.now(UTC).timestamp()
        return {entry for entry in entries if abs(now - entry.modified) < SETTLING_TIME.total_seconds()}

    @abstractmethod
    def home_folder(self) -> str: ...

    @abstractmethod
    def entries(self, folder: bytes) -> Iterator[Entry]:
        """List a folder's files and folders. Links are followed, and broken ones are left out."""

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
            return self.home_folder()

    def _path(self, key: str) -> str:
        return posixpath.join(self._home, key.removeprefix("./"))

    def _walk(self, folder: bytes, name_prefix: str, depth: int) -> Iterator[Entry]:
        if depth > _DEEPEST_FOLDER:
            where = self.origin + Entry(folder).key
            raise Refusal(f"{where} is over {_DEEPEST_FOLDER} folders deep; look for a link in a loop")
        for entry in list(self.entries(folder)):
            name = posixpath.basename(entry.key)
            if name.startswith(name_prefix) and not entry.is_folder:
                yield entry
            elif name.startswith(name_prefix) and not name.startswith("."):
                yield from self._walk_into(entry, depth + 1)

    def _walk_into(self, folder: Entry, depth: int) -> list[Entry]:
        """The files in a folder that was listed. It is there, so it must not pass for a prefix that is yet to come."""
        name = self.origin + folder.key
        try:
            with self.errors(name):
                return list(self._walk(folder.path, "", depth))
        except NotFound:
            raise unreadable_folder(name) from None

    def _file(self, entry: Entry, growing: Collection[Entry]) -> StoredFile:
        return StoredFile(
            name=self.origin + entry.key,
            etag=entry.etag,
            modified=datetime.fromtimestamp(entry.modified, UTC),
            size=entry.size,
            fetch=partial(self._download, entry),
            may_be_growing=entry in growing,
        )

    def _download(self, listed: Entry) -> Iterator[bytes]:
        name, received = self.origin + listed.key, 0
        with self.errors(name):
            for block in self.blocks(listed):
                received += len(block)
                yield block
            if self.look_up(listed.path).etag != listed.etag or received != listed.size:
                raise Outage(f"{name} was replaced while it was read; try again")


def unreadable_folder(name: str) -> Refusal:
    return Refusal(
        f"The folder {name} cannot be read; ask its owner for the right, or give a prefix that leaves it out"
    )
