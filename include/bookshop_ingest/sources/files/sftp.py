"""Files on an SFTP server."""

from __future__ import annotations

import posixpath
import stat
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from typing import Any

import paramiko
from paramiko.sftp import CMD_CLOSE, CMD_OPENDIR, CMD_READDIR

from bookshop_ingest.common.errors import NotFound, Outage, Refusal
from bookshop_ingest.common.limits import MIB
from bookshop_ingest.sources.files.servers import TIMEOUT_SECONDS, Entry, Server

_READ_AHEAD_BLOCKS = 8


class SftpServer(Server):
    """An SFTP server as a store of files.

    :param connect: opens paramiko's client
    """

    def __init__(self, origin: str, connect: Callable[[], AbstractContextManager[Any]]) -> None:
        super().__init__(origin)
        self._connect = connect

    @cached_property
    def _client(self) -> Any:
        with self.errors(self.origin):
            client = self.enter_context(self._connect())
        client.get_channel().settimeout(TIMEOUT_SECONDS)
        return client

    def home_folder(self) -> str:
        return str(self._client.normalize("."))

    def entries(self, folder: bytes) -> Iterator[Entry]:
        for name, attributes in self._listing(folder):
            path = posixpath.join(folder, name)
            with suppress(FileNotFoundError):
                target = self._client.stat(path) if stat.S_ISLNK(attributes.st_mode) else attributes
                if name not in (b".", b"..") and (stat.S_ISREG(target.st_mode) or stat.S_ISDIR(target.st_mode)):
                    yield _entry(path, target)

    def _listing(self, folder: bytes) -> list[tuple[bytes, Any]]:
        """List each name in a folder as bytes, with its attributes.

        This sends the SFTP requests itself, because paramiko's listing fails as a whole if one name is not UTF-8.
        """
        request, found = self._client._request, list[tuple[bytes, Any]]()
        handle = request(CMD_OPENDIR, folder)[1].get_binary()
        while True:
            try:
                reply = request(CMD_READDIR, handle)[1]
            except EOFError:
                # A lost connection raises EOFError just as the listing's end does, but then this fails too.
                request(CMD_CLOSE, handle)
                return found
            for _ in range(reply.get_int()):
                name, _long_name = reply.get_binary(), reply.get_binary()
                found.append((name, paramiko.SFTPAttributes._from_msg(reply)))

    def look_up(self, path: bytes) -> Entry:
        return _entry(path, self._client.stat(path))

    def blocks(self, entry: Entry) -> Iterator[bytes]:
        ranges = [(start, min(MIB, entry.size - start)) for start in range(0, entry.size, MIB)]
        with self._client.open(entry.path, "rb") as file:
            # A few blocks are asked for at once. paramiko's own prefetch would hold the whole file in memory.
            for first in range(0, len(ranges), _READ_AHEAD_BLOCKS):
                yield from file.readv(ranges[first : first + _READ_AHEAD_BLOCKS])

    @contextmanager
    def errors(self, name: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise NotFound(f"{name} is not on the server; check the path, and the connection's key file") from None
        except PermissionError:
            raise Refusal(f"The server denies {name}; check the account's rights") from None
        except paramiko.BadHostKeyException:
            raise Refusal(
                f"{self.origin} shows another host key than is known; ask its owner whether that has changed, "
                "and only then correct the connection's extra host_key"
            ) from None
        except paramiko.AuthenticationException:
            raise Refusal(f"{self.origin} refused the login; check the connection's user, password or key") from None
        except paramiko.ssh_exception.IncompatiblePeer as error:
            problem = f"{self.origin} offers only ciphers or keys that are no longer safe; ask its owner to update it"
            raise Refusal(problem, str(error)) from None
        except (paramiko.SSHException, paramiko.SFTPError, OSError, EOFError) as error:
            if "known_hosts" in str(error):
                raise Refusal(
                    f"The host key of {self.origin} is not known; put it in the connection's extra host_key, "
                    "as `ssh-keyscan` prints it after the host's name"
                ) from None
            raise Outage(f"{name} could not be read ({type(error).__name__}); try again", str(error)) from None


def _entry(path: bytes, attributes: Any) -> Entry:
    return Entry(path, stat.S_ISDIR(attributes.st_mode), attributes.st_size, attributes.st_mtime)
