"""Keeping a source's rows on local disk, so that it is read at its own speed and not at the warehouse's."""

from __future__ import annotations

import pickle
import tempfile
import threading
from typing import Self

from bookshop_ingest.cells.batches import Batch


class BatchFile:
    """Batches in one nameless temporary file. One thread may add to it while others read."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._turn = threading.Lock()

    def add(self, batch: Batch) -> int:
        """Store a batch, and return its place."""
        with self._turn:
            place = self._file.seek(0, 2)
            pickle.dump(batch, self._file, pickle.HIGHEST_PROTOCOL)
            return place

    def at(self, place: int) -> Batch:
        with self._turn:
            self._file.seek(place)
            batch: Batch = pickle.load(self._file)
            return batch

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._turn:
            self._file.close()
