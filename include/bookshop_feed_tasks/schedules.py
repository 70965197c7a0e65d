"""Which feeds have a DAG of their own."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from airflow.sdk import DAG

Entry = Mapping[str, Any]


class ClashingEntry(dict[str, Any]):
    """An entry that does not fit the others of its DAG, which only `own_schedules` can see."""

    def __init__(self, entry: Entry, clash: str) -> None:
        super().__init__(entry)
        self.clash = clash


def own_schedules(*feed_lists: Mapping[str, Entry]) -> dict[str, tuple[Any, dict[str, Entry]]]:
    """The schedule and the feeds of each extra DAG, by the DAG's id.

    A feed with a `schedule` gets a DAG of its own, which it shares with any such feeds of the same `group`.
    One whose schedule is wrong gets none, and fails in the DAG of its list.
    """
    dags: dict[str, tuple[Any, dict[str, Entry]]] = {}
    for name, entry in (feed for feeds in feed_lists for feed in feeds.items() if has_own_dag(feed[1])):
        dag_id = f"bookshop_feed_{as_id(entry.get('group') or name)}"
        schedule, members = dags.setdefault(dag_id, (entry["schedule"], {}))
        member = {option: value for option, value in entry.items() if option not in ("schedule", "group")}
        if schedule != entry["schedule"] or name in members:
            clash = f"{dag_id} has a feed of that name or of another schedule; give it another group"
            member = ClashingEntry(member, clash)
        members[name] = member
    return dags


def has_own_dag(entry: Entry) -> bool:
    return "schedule" in entry and not fault_in_schedule(entry)


def fault_in_schedule(entry: Entry) -> str | None:
    """Why Airflow would not take an entry's schedule, or why it cannot share its DAG."""
    if isinstance(entry, ClashingEntry):
        return entry.clash
    if "schedule" not in entry:
        return None
    try:
        DAG("trial", schedule=entry["schedule"]).validate()
    except Exception as error:  # Airflow has many kinds of error for an argument that it does not take.
        return f"its schedule {entry['schedule']!r} cannot be used ({error}); correct it"
    return None


def as_id(label: object) -> str:
    return re.sub(r"\W+", "_", str(label)).lower()
