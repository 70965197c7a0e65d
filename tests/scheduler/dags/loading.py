from datetime import timedelta

from airflow.sdk import DAG, task

from bookshop import BookshopApiToWarehouseOperator, BookshopExportToWarehouseOperator

ENDINGS = ["cleared", "marked", "timeout", "execution_timeout", "failed"]

for deferrable, own_endings in {True: ["ready"], False: ["terminated", "retried", "killed", "waiting"]}.items():
    for ending in ENDINGS + own_endings:
        name = f"{ending}_{'deferred' if deferrable else 'worker'}"
        with DAG(f"export_{name}", schedule=None):
            BookshopExportToWarehouseOperator(
                task_id="export",
                endpoint=name,
                table="shop_orders.sql",
                deferrable=deferrable,
                poll_interval=0.5,
                export_timeout=timedelta(seconds=4 if ending == "timeout" else 600),
                execution_timeout=timedelta(seconds=6) if ending == "execution_timeout" else None,
                retries=int(ending in ("retried", "waiting")),
                retry_delay=timedelta(seconds=600 if ending == "waiting" else 1),
            )

with DAG("links", schedule=None, params={"name": "a b&c"}):

    @task
    def table_names():
        return ["raw.from_xcom", "shop_orders.sql"]

    templated = BookshopApiToWarehouseOperator(
        task_id="templated", endpoint="x/{{ params.name }}?key=1", table="raw.{{ params.name }}"
    )
    templated >> BookshopApiToWarehouseOperator(task_id="never_ran", endpoint="orders", table="shop_orders.sql")
    BookshopApiToWarehouseOperator.partial(task_id="mapped", endpoint="orders").expand(table=table_names())
