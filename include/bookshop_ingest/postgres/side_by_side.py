"""Doing many small jobs on a few connections at once, so that their round trips overlap."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import TypeVar

from bookshop_ingest.common.errors import LoadError
from bookshop_ingest.postgres.database import Warehouse

T = TypeVar("T")

MOST_CONNECTIONS = 4
# Fewer jobs than this do not repay a connection.
_JOBS_PER_CONNECTION = 4


def side_by_side(warehouse: Warehouse, job: Callable[[T], None], items: Sequence[T]) -> None:
    """Do the job for each item, on this thread and a few others. Once a job has raised, no other is begun."""
    waiting = deque(items)

    def work() -> None:
        try:
            while True:
                try:
                    item = waiting.popleft()
                except IndexError:
                    return
                job(item)
        finally:
            waiting.clear()

    def work_on_another_connection() -> None:
        with ExitStack() as stack:
            try:
                stack.enter_context(warehouse.connect())
            except LoadError:
                return  # The role may have no more connections, and the first one can do all the work.
            work()

    with ThreadPoolExecutor(MOST_CONNECTIONS - 1) as threads:
        connections = min(MOST_CONNECTIONS, len(items) // _JOBS_PER_CONNECTION)
        others = [threads.submit(work_on_another_connection) for _ in range(connections - 1)]
        try:
            work()
            for other in others:
                other.result()
        except LoadError:
            raise
        except BaseException:
            # A task's timeout reaches only this thread, and another may be waiting for a lock.
            while wait(others, timeout=0.1).not_done:
                warehouse.cancel()
            raise
