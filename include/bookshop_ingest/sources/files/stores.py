"""The interface of every store of files (S3, SFTP, FTP), and the store for local files."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Protocol

from bookshop_ingest.common.errors import NotFound, Refusal
from bookshop_ingest.sources.files.shelf import blocks_of, digest_of_blocks


@dataclass(frozen=True)
class StoredFile:
    """A file in a store, as it was when it was listed.

    :param name: its URL, or its path on this machine
    :param etag: changes whenever its bytes do
    :param fetch: gives its bytes, block by block
    :param may_be_growing: it changed so recently that its upload may not have ended
    :param can_be_fetched_in_parallel: its store lets several threads fetch at once
    """

    name: str
    etag: str
    modified: datetime
    size: int
    fetch: Callable[[], Iterator[bytes]]
    may_be_growing: bool = False
    can_be_fetched_in_parallel: bool = False


class Store(Protocol):
    def url(self, key: str) -> str: ...

    def key(self, name: str) -> str | None:
        """The reverse of `url`, or None for a name in another store."""

    def files(self, prefix: str) -> dict[str, StoredFile]:
        """The files under a prefix, by key."""

    def file(self, key: str) -> StoredFile:
        """Look up one file. Raises a refusal if it is not there."""


def has_match(store: Store, pattern: str) -> bool:
    """Whether a file whose key matches a shell pattern is there, and no longer growing."""
    prefix = re.split(r"[*?\[]", pattern, maxsplit=1)[0]
    try:
        files = store.files(prefix).values()
    except NotFound:  # The day's folder may come with its file.
        return False
    start, rest = store.url(prefix), pattern.removeprefix(prefix)
    return any(fnmatchcase(file.name.removeprefix(start), rest) and not file.may_be_growing for file in files)


class LocalFiles:
    """The local file system as a store. A file's key is its full path."""

    def url(self, key: str) -> str:
        return key

    def key(self, name: str) -> str | None:
        return name if name.startswith("/") else None

    def files(self, prefix: str) -> dict[str, StoredFile]:
        """The file at this path, if any. Local files are loaded one at a time, so a prefix is always a whole path."""
        return {prefix: self.file(prefix)} if Path(prefix).is_file() else {}

    def file(self, key: str) -> StoredFile:
        path = Path(key).absolute()
        try:
            etag, status = digest_of_blocks(blocks_of(path.open("rb"))), path.stat()
        except OSError as error:
            raise Refusal(f"Cannot read {key}: {error.strerror}; check the path") from None
        modified = datetime.fromtimestamp(status.st_mtime, UTC)
        return StoredFile(str(path), etag, modified, status.st_size, lambda: blocks_of(path.open("rb")))
