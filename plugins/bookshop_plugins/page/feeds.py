"""The feeds' states, with what only Airflow knows: that a task failed and could not tell the ledger."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime
from typing import Any

from bookshop_ingest.ledger.status import FeedStatus, of_feeds
from bookshop_plugins import task_records
from bookshop_plugins.page.queries import Ledger

_UNRECORDED = "The task {task_id} failed without reaching the ledger. Its log has the cause."


def visible_feeds(ledger: Ledger, feed_id: int | None = None) -> list[FeedStatus]:
    """All that the reader may see, or one, those that need attention first."""
    feeds = of_feeds(ledger.connection, dag_ids=ledger.dag_ids, feed_id=feed_id)
    scheduled = [feed for feed in feeds if feed.last_start["dag_id"]]
    if not scheduled:
        return feeds
    failures = task_records.failures({feed.last_start["dag_id"] for feed in scheduled}, min(map(_started, scheduled)))
    last_failures = {(task.dag_id, task.task_id, task.map_index): task for task in reversed(failures)}
    return sorted((_with_failure(feed, last_failures) for feed in feeds), key=lambda feed: feed.urgency)


def _started(feed: FeedStatus) -> datetime:
    return datetime.fromisoformat(feed.last_start["started_at"])


def _with_failure(feed: FeedStatus, last_failures: dict[tuple[str, str, int], Any]) -> FeedStatus:
    run = feed.last_start
    if not (task := last_failures.get((run["dag_id"], run["task_id"], run["map_index"]))):
        return feed
    is_same_try = (task.run_id, task.try_number) == (run["run_id"], run["try_number"])
    was_killed = is_same_try and run["outcome"] == "running"
    never_began = not is_same_try and task.start_date > _started(feed)
    if not (was_killed or never_began):
        return feed
    return replace(feed, outcome="failed", error=_UNRECORDED.format(**run), last_start=run | {"run_id": task.run_id})
