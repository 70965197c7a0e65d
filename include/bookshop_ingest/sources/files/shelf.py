"""Room on local disk for the files of one load."""

from __future__ import annotations

import hashlib
import io
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any, TypeAlias

from bookshop_ingest.limits import MIB

# Gives a new stream from the start of some content, at each call.
Opener: TypeAlias = Callable[[], IO[bytes]]


@dataclass(frozen=True)
class Shelved:
    """Content on a shelf. Calling it opens it."""

    file: IO[bytes]
    start: int
    size: int
    digest: Callable[[], str]

    def __call__(self) -> IO[bytes]:
        return io.BufferedReader(_Region(self.file, self.start, self.size))


class Shelf:
    """One nameless temporary file, so that a thousand parts need one descriptor and a kill leaves nothing behind."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None

    def put(self, blocks: Iterable[bytes]) -> Shelved:
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        start, digest = self._file.seek(0, os.SEEK_END), hashlib.sha256()
        for block in blocks:
            self._file.write(block)
            digest.update(block)
        self._file.flush()
        return Shelved(self._file, start, self._file.tell() - start, digest.hexdigest)

    def close(self) -> None:
        if self._file:
            # What could not be written to a full disk would be tried again on closing.
            self._file.raw.close()  # type: ignore[attr-defined]


def blocks_of(stream: IO[bytes]) -> Iterator[bytes]:
    with stream:
        while block := stream.read(MIB):
            yield block


def digest_of_blocks(blocks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for block in blocks:
        digest.update(block)
    return digest.hexdigest()


class _Region(io.RawIOBase):
    """Part of a file, with a position of its own."""

    def __init__(self, file: IO[bytes], start: int, size: int) -> None:
        self._file, self._start, self._size, self._position = file, start, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        if position < 0:
            raise OSError("A seek went past the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        wanted = memoryview(buffer).cast("B")[: max(self._size - self._position, 0)]
        count = os.preadv(self._file.fileno(), [wanted], self._start + self._position) if len(wanted) else 0
        self._position += count
        return count

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(16 * MIB), b""))
