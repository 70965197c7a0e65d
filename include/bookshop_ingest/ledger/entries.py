"""On whose behalf an entry is made in the ledger. Each parse of a DAG imports this, so it imports little."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Task:
    """The Airflow task that a load belongs to, if any. A declared feed that is run by hand has only a `task_id`."""

    dag_id: str | None = None
    run_id: str | None = None
    task_id: str | None = None
    map_index: int | None = None
    try_number: int | None = None


@dataclass(frozen=True)
class Feed:
    """Where a table's rows come from, as the DAG writes it. A template's value makes no new feed.

    :param location: a prefix or an endpoint
    :param selector: the sheets and members that it reads, or "" for whichever fits
    """

    conn_id: str
    location: str
    pattern: str = "*"
    selector: str = ""
