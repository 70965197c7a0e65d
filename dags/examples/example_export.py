"""
### A long export

Asks the shop to export its orders, waits in the triggerer without holding a worker, and merges the
result. Press *Bookshop console* on the task to see the job.
"""

from datetime import timedelta

from airflow.sdk import DAG

from bookshop import BookshopExportToWarehouseOperator
from bookshop_plugins.notifiers import BookshopSlackNotifier

with DAG(
    "example_export",
    schedule=None,
    on_failure_callback=BookshopSlackNotifier("slack_default", "#data-alerts"),
    doc_md=__doc__,
    tags=["example"],
):
    BookshopExportToWarehouseOperator(
        task_id="export_orders",
        endpoint="orders",
        table="load_orders.sql",
        children={"lines": "load_order_lines.sql"},
        deferrable=True,
        poll_interval=5,
        export_timeout=timedelta(hours=1),
        retries=2,
    )
