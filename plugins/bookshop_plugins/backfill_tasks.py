"""The tasks that come before and after the loads of a backfill."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from airflow.providers.standard.operators.python import PythonOperator
from airflow.sdk import task

from bookshop_feed_tasks import Entry, create_tables
from bookshop_plugins.backfill import checked_days, month_slices


@task(retries=0)
def plan_slices(**context: Any) -> list[dict[str, str]]:
    """Checks the range again, for a run that came from the command line or from another DAG."""
    return month_slices(*checked_days(context["params"]))


def create_missing_tables(feeds: Iterable[Entry]) -> PythonOperator:
    """A task that creates these feeds' tables, since the marts read them and the feeds may not have run yet."""

    def create() -> None:
        for entry in feeds:
            create_tables(entry)

    return PythonOperator(task_id="create_missing_tables", python_callable=create)
