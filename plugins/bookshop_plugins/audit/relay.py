"""Posts stored events to the lineage service."""

from __future__ import annotations

import logging
import time

import httpx

from bookshop_ingest import Connection, Outage
from bookshop_plugins.audit import store

log = logging.getLogger(__name__)

TIMEOUT = 10
# These statuses blame the event itself. Any other failure, such as a wrong token, would befall every event alike.
_REJECTIONS = (400, 410, 413, 415, 422)
_MOST_FAILURES_IN_A_ROW = 3


def relay(connection: Connection, http: httpx.Client, url: str, *, seconds: float) -> bool:
    """Deliver the events that are due, oldest first, for about `seconds`. Returns whether more are due."""
    deadline, failures = time.monotonic() + seconds, 0
    while events := store.due(connection, 200):
        delivered: list[str] = []
        try:
            for event in events:
                if time.monotonic() > deadline:
                    return True
                status, problem = _post(http, url, event)
                if problem is None:
                    delivered.append(event["event_id"])
                    failures = 0
                elif status in _REJECTIONS:
                    log.error("The audit event %s is set aside: %s", event["event_id"], problem)
                    store.settle(connection, [event["event_id"]], "set_aside", problem)
                else:
                    store.postpone(connection, event["event_id"], problem)
                    if status is None or (failures := failures + 1) >= _MOST_FAILURES_IN_A_ROW:
                        raise Outage(problem)
        finally:
            store.settle(connection, delivered, "delivered")
    return False


def _post(http: httpx.Client, url: str, event: object) -> tuple[int | None, str | None]:
    """Send one event. Returns the reply's status, if there was a reply, and what went wrong, if anything did."""
    try:
        response = http.post(url, json=event, timeout=TIMEOUT)
    except httpx.HTTPError as error:
        return None, f"The lineage service gave no reply ({type(error).__name__})"
    # A conflict means that the service has this id already.
    is_delivered = response.is_success or response.status_code == 409
    return response.status_code, None if is_delivered else f"The lineage service answered {response.status_code}"
