"""The feeds' states from the ledger, with the failures that only Airflow knows of.

A red task is one that failed, or was blocked by one that did. It may never have reached the ledger.
"""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime
from typing import Any

from bookshop_ingest.inspection import MIRROR, FeedStatus, of_feeds
from bookshop_plugins import task_records
from bookshop_plugins.page.queries import Ledger

# The last red task, by its DAG, its id and its index.
RedTasks = dict[tuple[str, str, int], Any]


def visible_feeds(ledger: Ledger, feed_id: int | None = None) -> list[FeedStatus]:
    """The feeds that the reader may see, or only `feed_id`. Those that need attention come first."""
    feeds = of_feeds(ledger.connection, dag_ids=ledger.dag_ids, feed_id=feed_id)
    if not (dag_ids := {feed.last_task["dag_id"] for feed in feeds if feed.last_task}):
        return feeds
    found = task_records.failed_or_blocked_tasks(dag_ids, min(_started(feed) for feed in feeds if feed.last_task))
    red = {(task.dag_id, task.task_id, task.map_index): task for task in found}
    # Among equals, a mirror's tables come last, as there may be hundreds of them.
    return sorted(
        (_with_red_task(feed, red) for feed in feeds), key=lambda feed: (feed.urgency, feed.selector == MIRROR)
    )


def _started(feed: FeedStatus) -> datetime:
    return datetime.fromisoformat(feed.last_start["started_at"])


def _with_red_task(feed: FeedStatus, red: RedTasks) -> FeedStatus:
    """The feed's state, with an error added if its task has gone red since the ledger last heard from it."""
    if not (run := feed.last_task) or feed.problem:
        return feed
    # A mapped task that is blocked has no index yet.
    own = [red.get((run["dag_id"], run["task_id"], index)) for index in (run["map_index"], -1)]
    task = next((each for each in own if each and each.end_date > _started(feed)), None)
    if not task:
        return feed
    if task.state == "upstream_failed":
        wait = red.get((task.dag_id, f"wait_for_{task.task_id.removeprefix('load_')}", -1))
        if wait and (wait.run_id, wait.state) == (task.run_id, "failed"):
            return replace(feed, is_overdue=True, error="The wait for its file has failed.", red_task=wait._asdict())
        return replace(feed, error="Its task did not run, as one before it failed.", red_task=task._asdict())
    is_same_try = (task.run_id, task.try_number) == (run["run_id"], run["try_number"])
    if is_same_try and run["outcome"] in ("refused", "failed"):
        return feed  # The ledger has the cause.
    if is_same_try and run["outcome"] == "success" and feed.selector == MIRROR:
        return feed  # This table has loaded, and another of the mirror's has not.
    error = f"The task {task.task_id} failed without reaching the ledger. Its log has the cause."
    return replace(feed, outcome="failed", error=error, red_task=task._asdict())
