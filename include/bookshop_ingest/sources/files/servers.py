"""What SFTP and FTP servers have in common: folders to walk, and files that are listed before their upload ends."""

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

TIMEOUT_SECONDS = 60
# An upload is listed under its final name while it is still being written, so a file must stay unchanged this long.
_SETTLING_TIME = timedelta(minutes=1)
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
            return {entry.key: self._file(entry) for entry in self._walk(folder.encode(), name_prefix, depth=0)}

    def file(self, key: str) -> StoredFile:
        with self.errors(self.url(key)):
            return self._file(self.look_up(self._path(key).encode()))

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
                yield from self._walk(entry.path, "", depth + 1)

    def _file(self, entry: Entry) -> StoredFile:
        modified = datetime.fromtimestamp(entry.modified, UTC)
        return StoredFile(
            name=self.origin + entry.key,
            etag=entry.etag,
            modified=modified,
            size=entry.size,
            fetch=partial(self._download, entry),
            may_be_growing=abs(datetime.now(UTC) - modified) < _SETTLING_TIME,
        )

    def _download(self, listed: Entry) -> Iterator[bytes]:
        name, received = self.origin + listed.key, 0
        with self.errors(name):
            for block in self.blocks(listed):
                received += len(block)
                yield block
            if self.look_up(listed.path).etag != listed.etag or received != listed.size:
                raise Outage(f"{name} was replaced while it was read; try again")
