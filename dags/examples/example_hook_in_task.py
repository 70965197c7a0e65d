"""
### A hook in a task

When records need Python on their way in, fetch and load them with the hook. For a plain load,
prefer the operator, which streams and keeps a watermark.
"""

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.sdk import DAG, task

from bookshop import BookshopApiHook, CountRowsOperator
from bookshop_plugins.notifiers import BookshopSlackNotifier

YESTERDAY = "{{ macros.ds_add(dag_run.run_after | ds, -1) }}"

with DAG(
    "example_hook_in_task",
    schedule=None,
    on_failure_callback=BookshopSlackNotifier("slack_default", "#data-alerts"),
    doc_md=__doc__,
    tags=["example"],
):
    create = SQLExecuteQueryOperator(
        task_id="create_table",
        conn_id="bookshop_warehouse_default",
        sql="""
            create table if not exists public.order_values (
                order_id text primary key, order_date date, value numeric(12, 2), currency char(3)
            )
        """,
        params={"table": "public.order_values"},  # What "View in warehouse" opens.
    )

    @task
    def load_order_values(since: str) -> int:
        hook = BookshopApiHook()
        orders = hook.fetch("orders", since=since)
        values = (order | {"value": order["quantity"] * order["unit_price"]} for order in orders)
        return hook.load_to_warehouse(values, table="public.order_values")

    count = CountRowsOperator(task_id="count_yesterday", table="public.order_values", day=YESTERDAY)

    create >> load_order_values(YESTERDAY) >> count
