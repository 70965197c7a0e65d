"""Takes events from the listener to the warehouse, on a thread of its own.

Connections are looked up on that thread too: on the scheduler's own thread, a lookup would detach the objects of
the scheduler's database session.
"""

from __future__ import annotations

import logging
import os
import threading
import time
from collections import deque

from bookshop_ingest import upgrade_ledger
from bookshop_plugins.audit import store
from bookshop_plugins.audit.connections import Connections
from bookshop_plugins.audit.events import Event
from bookshop_plugins.error_text import error_line

log = logging.getLogger(__name__)

LONGEST_FLUSH = 0.9
_MOST_WAITING = 10_000
_RETRY_SECONDS = 5
# The connection to the warehouse stays open for this long after an event, in case another follows.
_LINGER_SECONDS = 2


class Handoff:
    """A queue of events, and the thread that stores them."""

    def __init__(self) -> None:
        # In a long outage of the warehouse, the oldest events are dropped. The sweep finds those outcomes again.
        self._events: deque[Event] = deque(maxlen=_MOST_WAITING)
        self._changed = threading.Condition()
        self._is_storing = self._is_failing = False
        self._thread: threading.Thread | None = None
        self._connections = Connections()

    def submit(self, event: Event) -> None:
        with self._changed:
            self._events.append(event)
            if self._thread is None:
                self._thread = threading.Thread(target=self._work, name="bookshop-audit", daemon=True)
                self._thread.start()
            self._changed.notify_all()

    def flush(self, seconds: float = LONGEST_FLUSH) -> None:
        """Wait until every event is stored, for at most `seconds`. While storing is failing, do not wait at all."""
        with self._changed:
            self._changed.wait_for(lambda: self._is_failing or not (self._events or self._is_storing), seconds)

    def _work(self) -> None:
        while True:
            self._wait_for_events(None)
            try:
                self._store_waiting()
            except Exception as error:
                if not self._is_failing:
                    log.warning("Audit events wait for the warehouse: %s", error_line(error))
                self._connections.expire()
                self._finish_storing(failing=True)
                time.sleep(_RETRY_SECONDS)

    def _store_waiting(self) -> None:
        if (destinations := self._connections.current()) is None:
            self._take_events()  # With no lineage connection the audit trail is off, so the events are dropped.
            self._finish_storing(failing=False)
            return
        with destinations.warehouse.connect() as connection:
            upgrade_ledger(connection)
            while self._wait_for_events(_LINGER_SECONDS):
                events = self._take_events()
                try:
                    store.add(connection, events)
                except Exception:
                    self._events.extendleft(reversed(events))
                    raise
                self._finish_storing(failing=False)

    def _wait_for_events(self, seconds: float | None) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: bool(self._events), seconds)

    def _take_events(self) -> list[Event]:
        with self._changed:
            self._is_storing = True
            return [self._events.popleft() for _ in range(len(self._events))]

    def _finish_storing(self, *, failing: bool) -> None:
        with self._changed:
            self._is_storing, self._is_failing = False, failing
            self._changed.notify_all()


_by_process: dict[int, Handoff] = {}


def current() -> Handoff:
    """This process's handoff. A forked process needs a new one, as it inherits the events but not the thread."""
    return _by_process.get(os.getpid()) or _by_process.setdefault(os.getpid(), Handoff())
