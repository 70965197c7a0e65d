"""Fetching small files ahead of their loads, as waiting for each in turn would take longer than loading it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from bookshop_ingest.sources.files.stores import StoredFile

SMALL_BYTES = 512 * 1024
# So many files share a transaction. Each has a subtransaction, and more than 64 would slow the server's readers.
MOST_FILES = 50
# boto3 keeps ten connections.
_THREADS = 8
_FILES_AHEAD = MOST_FILES


class Downloads:
    """Holds the next few files in memory.

    :param files: in the order in which they will be asked for
    """

    def __init__(self, files: Sequence[StoredFile] = ()) -> None:
        self._files = [file for file in files if file.can_be_fetched_in_parallel and file.size <= SMALL_BYTES]
        self._positions = {file.name: position for position, file in enumerate(self._files)}
        self._held: dict[int, Future[list[bytes]]] = {}
        self._next = 0
        self._pool = ThreadPoolExecutor(_THREADS)

    def blocks(self, file: StoredFile) -> Iterable[bytes]:
        """A file's content. A failure to fetch it is raised here, when its turn has come."""
        position = self._positions.get(file.name)
        if position is None:
            return file.fetch()
        for ahead in range(max(self._next, position), min(position + _FILES_AHEAD, len(self._files))):
            self._held[ahead], self._next = self._pool.submit(list, self._files[ahead].fetch()), ahead + 1
        for behind in [each for each in self._held if each < position]:
            del self._held[behind]
        return self._held[position].result() if position in self._held else file.fetch()

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
