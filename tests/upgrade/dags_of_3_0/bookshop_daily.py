"""
### The nightly run

Loads the `NIGHTLY` feeds in `bookshop_feeds.py`, and builds each dbt model once the tables that it reads are in.
Each load takes up where the last one ended, so it is safe to run again, and a missed night heals itself.

**When a task is red,** press *View in warehouse* for its error and its rejected rows.

**When a wait times out,** the partner is late. Only the marts that need that file are held up.
Clear the wait once the file is there.
"""

from datetime import timedelta

from airflow.providers.smtp.notifications.smtp import SmtpNotifier
from airflow.sdk import DAG

from bookshop_feed_tasks import load_tasks
from bookshop_feeds import HOURLY, NIGHTLY
from bookshop_marts import marts_group
from bookshop_plugins.calendar import BookshopTradingCalendar
from bookshop_plugins.notifiers import BookshopSlackNotifier

with DAG(
    "bookshop_daily",
    schedule=BookshopTradingCalendar(at="02:00", timezone="Europe/London", closed=["sunday"], country="GB"),
    catchup=False,
    max_active_runs=1,
    default_args={"retries": 2, "retry_delay": timedelta(minutes=5)},
    on_failure_callback=BookshopSlackNotifier(
        slack_conn_id="slack_default",
        channel="#data-alerts",
        also=SmtpNotifier(
            to="{{ var.value.get('bookshop_alert_email', 'data-alerts@example.com') }}",
            subject="{{ dag.dag_id }} failed",
            html_content="The run {{ run_id | e }} of {{ dag.dag_id }} failed. #data-alerts has the details.",
        ),
    ),
    on_success_callback=BookshopSlackNotifier("slack_default", "#data-alerts", only_with_rejects=True),
    doc_md=__doc__,
    tags=["bookshop"],
):
    marts_group("marts", after=load_tasks(NIGHTLY), feeds=NIGHTLY | HOURLY)
