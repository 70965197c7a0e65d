from airflow.sdk import DAG

from bookshop import BookshopExportToWarehouseOperator

with DAG("bench_exports", schedule=None, max_active_tasks=1_000):
    BookshopExportToWarehouseOperator.partial(task_id="export", table="exported", deferrable=True).expand(
        endpoint=["empty"] * 1_000
    )
