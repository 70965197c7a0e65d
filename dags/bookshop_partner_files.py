"""
### Partners' files

Each hour, loads the new files of every feed. A new partner is one entry in `FEEDS` and one file in
`dags/sql`; `docs/feeds.md` shows how.

A refused file fails its feed, by name, until it is replaced, removed or listed in the feed's `skip`.
The feed's other files, and the other feeds, still load.
"""

from datetime import datetime, timedelta
from typing import Any

from airflow.sdk import DAG

from bookshop import BookshopFilesToWarehouseOperator
from bookshop_plugins.notifiers import BookshopSlackNotifier

FEEDS: list[dict[str, Any]] = [
    {
        "prefix": "partners/supplier_prices/",
        "table": "load_supplier_prices.sql",
        "max_rejected": 0.01,
        "encoding": "cp1252",
        "expect_every": timedelta(days=8),
    },
    {
        "prefix": "partners/reviews/",
        "table": "load_reviews.sql",
        "columns": {"book.isbn": "isbn"},
        "expect_every": timedelta(days=8),
    },
    {"prefix": "partners/publisher_titles/", "table": "load_publisher_titles.sql", "expect_every": timedelta(days=35)},
]

with DAG(
    "bookshop_partner_files",
    schedule="@hourly",
    start_date=datetime(2026, 1, 1),
    catchup=False,
    max_active_runs=1,
    default_args={"retries": 2, "retry_delay": timedelta(minutes=5)},
    on_failure_callback=BookshopSlackNotifier("slack_default", "#data-alerts"),
    on_success_callback=BookshopSlackNotifier("slack_default", "#data-alerts", only_with_rejects=True),
    doc_md=__doc__,
    tags=["bookshop"],
):
    BookshopFilesToWarehouseOperator.partial(task_id="load", map_index_template="{{ task.prefix }}").expand_kwargs(
        FEEDS
    )
