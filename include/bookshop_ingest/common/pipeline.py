"""Moving work between threads and to disk, in bounded memory."""

from __future__ import annotations

import gc
import pickle
import queue
import tempfile
import threading
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any, Generic, Self, TypeVar

from bookshop_ingest.common.limits import MIB

T = TypeVar("T")
_DONE = object()
_RARELY = 200_000


def read_ahead(
    producers: Sequence[Iterable[T]], *, threads: int = 1, depth: int = 1, wait: bool = True
) -> Generator[T, None, None]:
    """Yield what the producers yield, while other threads work a few items ahead. They start at once.

    The first error in any producer is raised here. Closing the generator stops the threads.

    :param depth: how many items may lie ready
    :param wait: on closing, wait for the item in hand, as a file that will be read again requires
    """
    items = _read_ahead(producers, threads, depth, wait)
    next(items)
    return items


def _read_ahead(producers: Sequence[Iterable[Any]], threads: int, depth: int, wait: bool) -> Generator[Any, None, None]:
    """The generator behind `read_ahead`. Its first item says only that the threads have started."""
    waiting = list(reversed(producers))
    items: queue.Queue[tuple[Any, BaseException | None]] = queue.Queue(maxsize=depth)
    closed = threading.Event()

    def hand_over(item: Any, error: BaseException | None = None) -> bool:
        while not closed.is_set():
            try:
                items.put((item, error), timeout=0.05)
            except queue.Full:
                continue
            return True
        return False

    def work() -> None:
        try:
            while not closed.is_set():
                try:
                    producer = waiting.pop()
                except IndexError:
                    break
                all(map(hand_over, producer))
                if isinstance(producer, Generator):
                    producer.close()  # It may have threads of its own.
        except BaseException as error:
            hand_over(None, error)
        hand_over(_DONE)

    workers = [threading.Thread(target=work, daemon=True) for _ in range(min(threads, len(waiting)))]
    for worker in workers:
        worker.start()
    try:
        yield None
        for _ in workers:
            while (handed := items.get())[0] is not _DONE:
                if handed[1] is not None:
                    raise handed[1]
                yield handed[0]
    finally:
        closed.set()
        if wait:
            for worker in workers:
                worker.join()


@contextmanager
def rare_garbage_collection() -> Iterator[None]:
    """Collect garbage rarely. Records hold no cycles, but their number has Python walk all of Airflow's heap."""
    before = gc.get_threshold()
    gc.set_threshold(_RARELY)
    try:
        yield
    finally:
        if before[0] != _RARELY:  # Otherwise a load on another thread has the original.
            gc.set_threshold(*before)


class Spool(Generic[T]):
    """A list that moves to a nameless temporary file as it grows."""

    def __init__(self, in_memory: int = 4 * MIB) -> None:
        self._file = tempfile.SpooledTemporaryFile(max_size=in_memory)  # noqa: SIM115
        self._length = 0
        self._reading = threading.Lock()

    def append(self, item: T) -> None:
        self._file.seek(0, 2)
        pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
        self._length += 1

    def clear(self) -> None:
        self._file.truncate(0)
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[T]:
        position = 0
        for _ in range(self._length):
            item, position = self._item_at(position)
            yield item

    def _item_at(self, position: int) -> tuple[T, int]:
        """An item, and where the next begins."""
        with self._reading:  # Two passes may be under way at once, on two threads.
            self._file.seek(position)
            return pickle.load(self._file), self._file.tell()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()


class Replay(Spool[T]):
    """Items that can be had only once, kept as they come, so that a second pass can begin before the first ends."""

    def __init__(self, items: Iterator[T]) -> None:
        super().__init__()
        self._items = items

    def from_the_start(self) -> Iterator[T]:
        position = 0
        for number in count():
            if number < len(self):
                item, position = self._item_at(position)
            elif (arrived := next(self._items, None)) is not None:
                self.append(item := arrived)
                position = self._file.tell()
            else:
                return
            yield item
