"""Work that repeats for as long as the API server runs."""

from __future__ import annotations

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from bookshop_plugins.error_text import error_line

log = logging.getLogger(__name__)


@asynccontextmanager
async def repeating(step: Callable[[], object], *, seconds: float, name: str) -> AsyncIterator[None]:
    """Call `step` on a thread until the context ends, with `seconds` between calls. Its errors are only logged."""
    stopped = threading.Event()

    def repeat() -> None:
        last_problem = None
        while not stopped.is_set():
            try:
                step()
                last_problem = None
            except Exception as error:
                # An outage is logged once, and not again at each try.
                if (problem := error_line(error)) != last_problem:
                    log.warning("%s will try again: %s", name, problem)
                last_problem = problem
            stopped.wait(seconds)

    thread = threading.Thread(target=repeat, name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        await asyncio.to_thread(thread.join, 0.3)
