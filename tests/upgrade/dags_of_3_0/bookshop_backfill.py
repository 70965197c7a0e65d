"""
### Load a region's orders again

Reads the orders that were last changed from the first day to the last, a month at a time, and then
rebuilds the marts. Each month commits on its own, so clear a red month alone.

It is safe beside `bookshop_daily`: an older version of an order never replaces a newer one, and the
nightly watermark does not move. The two take turns at building the marts.
"""

from datetime import timedelta
from typing import Any

from airflow.sdk import DAG, Asset, Param, task

from bookshop import BookshopApiToWarehouseOperator
from bookshop_feed_tasks import create_tables
from bookshop_feeds import HOURLY, NIGHTLY
from bookshop_marts import all_marts_task
from bookshop_plugins.backfill import BACKFILL_DAG_ID, DEFAULT_DAYS, checked_days, month_slices
from bookshop_plugins.notifiers import BookshopSlackNotifier

with DAG(
    BACKFILL_DAG_ID,
    schedule=None,
    params={
        "region": Param("eu", type="string", enum=["eu", "us", "apac"], title="Region"),
        "start": Param(DEFAULT_DAYS["start"], type="string", format="date", title="First day"),
        "end": Param(DEFAULT_DAYS["end"], type="string", format="date", title="Last day"),
    },
    default_args={"retries": 2, "retry_delay": timedelta(minutes=5)},
    on_failure_callback=BookshopSlackNotifier("slack_default", "#data-alerts"),
    on_success_callback=BookshopSlackNotifier("slack_analysts", "#analytics"),
    doc_md=__doc__,
    tags=["bookshop"],
):

    @task(retries=0)
    def plan_slices(**context: Any) -> list[dict[str, str]]:
        """Checks the range again, for a run that came from the command line or from another DAG."""
        return month_slices(*checked_days(context["params"]))

    @task
    def create_missing_tables() -> None:
        """Creates every feed's tables, since the marts read them and `bookshop_daily` may not have run yet."""
        for feed in (*NIGHTLY.values(), *HOURLY.values()):
            create_tables(feed)

    load_orders = BookshopApiToWarehouseOperator.partial(
        task_id="load_orders",
        endpoint="orders/{{ params.region }}",
        table="load_orders.sql",
        children={"lines": "load_order_lines.sql"},
        outlets=[Asset("raw.orders"), Asset("raw.order_lines")],
        max_active_tis_per_dag=2,
        map_index_template="{{ params.region }}, {{ task.since[:7] }}",
    ).expand_kwargs(plan_slices())

    load_orders >> create_missing_tables() >> all_marts_task("refresh_marts")
