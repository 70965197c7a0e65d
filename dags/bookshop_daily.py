"""
### The nightly run

Loads orders and returns from the shop's API, and three partners' files from S3, then builds the marts.
Each load takes up where the last one ended, so it is safe to run again, and a missed night heals itself.

**When a task is red,** press *View in warehouse* for its error and its rejected rows.

**When a wait times out,** the partner is late. Only the marts that need that file are held up.
Clear the wait once the file is there.
"""

from datetime import datetime, timedelta
from typing import Any

from airflow.providers.amazon.aws.sensors.s3 import S3KeySensor
from airflow.providers.smtp.notifications.smtp import SmtpNotifier
from airflow.sdk import DAG, Asset

from bookshop import BookshopApiToWarehouseOperator, BookshopFilesToWarehouseOperator, HasRowsOperator
from bookshop_marts import marts_group
from bookshop_plugins.calendar import BookshopTradingCalendar
from bookshop_plugins.notifiers import BookshopSlackNotifier

ENDPOINTS: dict[str, dict[str, Any]] = {
    "orders": {"children": {"lines": "load_order_lines.sql"}, "expect_every": timedelta(days=4)},
    "returns": {"expect_every": timedelta(days=14)},
}
FEEDS: dict[str, dict[str, Any]] = {
    "catalogue": {"max_rejected": 0.01, "expect_every": timedelta(days=8)},
    "stock": {"snapshot": True, "expect_every": timedelta(days=4)},
    "till_sales": {"on_change": "replace", "expect_every": timedelta(days=4)},
}
MARTS = ["daily_web_sales", "daily_sales", "bestsellers", "reorders"]

with DAG(
    "bookshop_daily",
    schedule=BookshopTradingCalendar(at="02:00", timezone="Europe/London", closed=["sunday"], country="GB"),
    start_date=datetime(2026, 1, 1),
    catchup=False,
    max_active_runs=1,
    default_args={"retries": 2, "retry_delay": timedelta(minutes=5)},
    on_failure_callback=[
        BookshopSlackNotifier(slack_conn_id="slack_default", channel="#data-alerts"),
        SmtpNotifier(
            to="{{ var.value.get('bookshop_alert_email', 'data-alerts@example.com') }}",
            subject="{{ dag.dag_id }} failed",
            html_content="The run {{ run_id | e }} of {{ dag.dag_id }} failed. #data-alerts has the details.",
        ),
    ],
    on_success_callback=BookshopSlackNotifier("slack_default", "#data-alerts", only_with_rejects=True),
    doc_md=__doc__,
    tags=["bookshop"],
):
    marts = marts_group("marts")
    loads = {}

    for name, options in ENDPOINTS.items():
        loads[name] = BookshopApiToWarehouseOperator(
            task_id=f"load_{name}",
            endpoint=name,
            table=f"load_{name}.sql",
            outlets=[Asset(f"raw.{name}")],
            full_read_every=timedelta(days=7),
            **options,
        )

    for name, options in FEEDS.items():
        wait = S3KeySensor(
            task_id=f"wait_for_{name}",
            aws_conn_id="bookshop_storage_default",
            bucket_name="{{ conn.bookshop_storage_default.extra_dejson.bucket }}",
            # Not `ds`, which a run without a logical date lacks.
            bucket_key=f"partners/{name}/{name}-{{{{ dag_run.run_after | ds }}}}*",
            wildcard_match=True,
            deferrable=True,
            poke_interval=60,
            timeout=timedelta(hours=4),
            retries=0,  # Each retry would wait the four hours again.
        )
        loads[name] = wait >> BookshopFilesToWarehouseOperator(
            task_id=f"load_{name}",
            prefix=f"partners/{name}/",
            table=f"load_{name}.sql",
            outlets=[Asset(f"raw.{name}")],
            **options,
        )

    for name, load in loads.items():
        check = HasRowsOperator(task_id=f"check_{name}", table=f"raw.{name}")
        load >> check >> marts.tasks_map[f"model.bookshop.stg_{name}"]

    for name in MARTS:
        marts.tasks_map[f"model.bookshop.{name}"].add_outlets([Asset(f"marts.{name}")])
