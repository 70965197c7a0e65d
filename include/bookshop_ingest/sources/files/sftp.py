"""Files on an SFTP server."""

from __future__ import annotations

import posixpath
import stat
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from functools import cached_property, partial
from typing import Any
from urllib.parse import urlsplit

import paramiko

from bookshop_ingest.common.errors import NotFound, Outage, Refusal
from bookshop_ingest.common.limits import MIB
from bookshop_ingest.sources.files.stores import StoredFile

# An upload shows under its final name while it is still being written.
_STILL_FOR = timedelta(minutes=1)
_SILENCE_SECONDS = 60
_READ_AHEAD_BLOCKS = 8
_DEEPEST_FOLDER = 30


class SftpServer(ExitStack):
    """A key is a path, which starts in the account's own folder unless it starts with a slash.

    :param origin: `sftp://user@host:port`
    :param connect: opens paramiko's client
    """

    def __init__(self, origin: str, connect: Callable[[], AbstractContextManager[Any]]) -> None:
        super().__init__()
        self._origin, self._connect = origin, connect

    def url(self, key: str) -> str:
        return self._origin + self._path(key)

    def key(self, name: str) -> str | None:
        return name.removeprefix(self._origin) if name.startswith(self._origin + "/") else None

    def key_in(self, written: str) -> str:
        """The key of a path or of an `sftp://` URL, as a user wrote it."""
        if not written.startswith("sftp://"):
            return written
        address, _, path = written.removeprefix("sftp://").partition("/")
        if urlsplit(f"sftp://{address}").hostname != urlsplit(self._origin).hostname:
            raise Refusal(f"The connection leads to {self._origin}, not to the prefix's host; give the path alone")
        return f"/{path}"

    def files(self, prefix: str) -> dict[str, StoredFile]:
        folder, start = posixpath.split(self._path(prefix))
        with self._errors(self.url(prefix)):
            return {path: self._file(path, entry) for path, entry in self._walk(folder, start, depth=0)}

    def file(self, key: str) -> StoredFile:
        with self._errors(self.url(key)):
            return self._file(self._path(key), self._client.stat(self._path(key)))

    @cached_property
    def _client(self) -> Any:
        with self._errors(self._origin):
            client = self.enter_context(self._connect())
        client.get_channel().settimeout(_SILENCE_SECONDS)
        return client

    @cached_property
    def _home(self) -> str:
        with self._errors(self._origin):
            return str(self._client.normalize("."))

    def _path(self, key: str) -> str:
        return posixpath.join(self._home, key.removeprefix("./"))

    def _walk(self, folder: str, start: str, depth: int) -> Iterator[tuple[str, Any]]:
        if depth > _DEEPEST_FOLDER:
            raise Refusal(f"{self._origin}{folder} is over {_DEEPEST_FOLDER} folders deep; look for a link in a loop")
        for entry in self._client.listdir_attr(folder):
            if entry.filename.startswith(start):
                path = posixpath.join(folder, entry.filename)
                target = self._client.stat(path) if stat.S_ISLNK(entry.st_mode) else entry
                if stat.S_ISREG(target.st_mode):
                    yield path, target
                elif stat.S_ISDIR(target.st_mode) and not entry.filename.startswith("."):
                    yield from self._walk(path, "", depth + 1)

    def _file(self, path: str, entry: Any) -> StoredFile:
        modified = datetime.fromtimestamp(entry.st_mtime, UTC)
        return StoredFile(
            name=self._origin + path,
            etag=_etag(entry),
            modified=modified,
            size=entry.st_size,
            fetch=partial(self._download, path, entry),
            may_be_growing=abs(datetime.now(UTC) - modified) < _STILL_FOR,
        )

    def _download(self, path: str, listed: Any) -> Iterator[bytes]:
        name, received = self._origin + path, 0
        blocks = [(start, min(MIB, listed.st_size - start)) for start in range(0, listed.st_size, MIB)]
        with self._errors(name), self._client.open(path, "rb") as file:
            # A few blocks are asked for at once. paramiko's own prefetch would hold the whole file in memory.
            for first in range(0, len(blocks), _READ_AHEAD_BLOCKS):
                for block in file.readv(blocks[first : first + _READ_AHEAD_BLOCKS]):
                    received += len(block)
                    yield block
            if _etag(self._client.stat(path)) != _etag(listed) or received != listed.st_size:
                raise Outage(f"{name} was replaced while it was read; try again")

    @contextmanager
    def _errors(self, name: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise NotFound(f"{name} is not on the server; check the path, and the connection's key file") from None
        except PermissionError:
            raise Refusal(f"The server denies {name}; check the account's rights") from None
        except paramiko.BadHostKeyException:
            raise Refusal(
                f"{self._origin} shows another host key than is known; ask its owner whether that has changed, "
                "and only then correct the connection's extra host_key"
            ) from None
        except paramiko.AuthenticationException:
            raise Refusal(f"{self._origin} refused the login; check the connection's user, password or key") from None
        except (paramiko.SSHException, paramiko.SFTPError, OSError, EOFError) as error:
            if "known_hosts" in str(error):
                raise Refusal(
                    f"The host key of {self._origin} is not known; put it in the connection's extra host_key, "
                    "as `ssh-keyscan` prints it after the host's name"
                ) from None
            raise Outage(f"{name} could not be read ({type(error).__name__}); try again", str(error)) from None


def _etag(entry: Any) -> str:
    return f"{entry.st_size} bytes at {entry.st_mtime}"
