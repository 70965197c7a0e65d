"""Temporary storage on local disk for the files of one load."""

from __future__ import annotations

import hashlib
import io
import os
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any, TypeAlias

from bookshop_ingest.common.errors import Outage, room_on_disk
from bookshop_ingest.common.limits import MIB

# An opener returns a new stream at each call, positioned at the start of its content.
Opener: TypeAlias = Callable[[], IO[bytes]]


@dataclass(frozen=True)
class Shelved:
    """Content that is stored on a shelf. Calling it opens a new stream, so it serves as an `Opener`.

    :param wait_for: blocks until the given number of bytes has been downloaded
    """

    file: IO[bytes]
    start: int
    size: int
    digest: Callable[[], str]
    wait_for: Callable[[int], None] = lambda size: None

    def __call__(self) -> IO[bytes]:
        return io.BufferedReader(_Region(self))


class Shelf:
    """Stores contents end to end in one nameless temporary file.

    A thousand parts then need only one file descriptor, and a killed process leaves nothing behind.
    """

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._downloads: list[_Download] = []

    def put(self, blocks: Iterable[bytes]) -> Shelved:
        return self.put_written(lambda write: deque(map(write, blocks), maxlen=0))

    def put_written(self, fill: Callable[[Callable[[bytes], None]], object]) -> Shelved:
        """Store what a function writes.

        :param fill: is called once, with a function that writes the next block
        """
        file = self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        start, digest = file.seek(0, os.SEEK_END), hashlib.sha256()

        def write(block: bytes) -> None:
            file.write(block)
            digest.update(block)

        fill(write)
        file.flush()
        return Shelved(file, start, file.tell() - start, digest.hexdigest)

    def put_in_background(self, name: str, blocks: Iterable[bytes], size: int) -> Shelved:
        """Download in the background, and return content that can be read meanwhile. Reads raise any download error."""
        download = _Download(name, blocks, size)
        self._downloads.append(download)
        return Shelved(download.file, 0, size, download.digest, download.wait_for)

    def close(self) -> None:
        for download in self._downloads:
            download.file.close()
        if self._file:
            # Closing the raw file skips the buffer's flush, which would fail again if the disk is full.
            self._file.raw.close()  # type: ignore[attr-defined]


class _Download:
    """A thread that writes and hashes blocks, until they end or the file is closed."""

    def __init__(self, name: str, blocks: Iterable[bytes], size: int) -> None:
        self.file: IO[bytes] = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._size, self._written, self._has_ended = size, 0, False
        self._digest, self._progress = hashlib.sha256(), threading.Condition()
        self._error: BaseException | None = None
        threading.Thread(target=self._fetch, args=[name, blocks], daemon=True).start()

    def wait_for(self, size: int) -> None:
        """Block until this many bytes are on disk.

        A wait for the last byte lasts until the download has ended, so no reader finishes a file whose download then
        fails.
        """
        with self._progress:
            self._progress.wait_for(lambda: self._has_ended or size <= min(self._written, self._size - 1))
        if self._error:
            raise self._error

    def digest(self) -> str:
        self.wait_for(self._size)
        return self._digest.hexdigest()

    def _fetch(self, name: str, blocks: Iterable[bytes]) -> None:
        try:
            with room_on_disk(name):
                for block in blocks:
                    self._digest.update(block)
                    unwritten = memoryview(block)
                    while unwritten:
                        unwritten = unwritten[self.file.write(unwritten) :]
                    with self._progress:
                        self._written += len(block)
                        self._progress.notify_all()
            if self._written != self._size:
                raise Outage(f"{name} changed while it was read; try again")
        except BaseException as error:
            self._error = error
        with self._progress:
            self._has_ended = True
            self._progress.notify_all()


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

    def __init__(self, content: Shelved) -> None:
        self._file, self._start, self._size, self._position = content.file, content.start, content.size, 0
        self._wait_for = content.wait_for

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
        self._wait_for(self._position + len(wanted))
        count = os.preadv(self._file.fileno(), [wanted], self._start + self._position) if len(wanted) else 0
        self._position += count
        return count

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(16 * MIB), b""))
