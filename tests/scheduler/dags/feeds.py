"""A DAG for each thing that the page and the alerts must tell of a feed."""

from airflow.sdk import DAG

from bookshop import BookshopApiToWarehouseOperator, BookshopFilesToWarehouseOperator
from bookshop_feed_tasks import load_tasks
from bookshop_plugins.notifiers import BookshopSlackNotifier

FEEDS = {
    "bad_file": {"retries": 3},
    "private_file": {"table": "prices.sql", "params": {"table": "bad_file"}},
    "private_table": {},
    "mixed": {},
    "mended": {},
    "many": {"max_rejected": 3_000},
    "changing": {"snapshot": True, "max_deleted": 1},
    "no_bucket": {"prefix": "s3://no-such-bucket/x/"},
    "no_table": {"table": "no_such_table"},
    "no_file_yet": {},
    "asked": {"min_rows": 2},
    "repaired": {"min_rows": 2},
    "own_connection": {"warehouse_conn_id": "own"},
}

for name, options in FEEDS.items():
    with DAG(name, schedule=None, params={"table": name}):
        usual = {"prefix": f"tests/{name}/", "table": "prices.sql"}
        BookshopFilesToWarehouseOperator(task_id="load", **usual | options)

with DAG(
    "hourly",
    schedule=None,
    params={"table": "hourly"},
    on_failure_callback=BookshopSlackNotifier(),
    on_success_callback=BookshopSlackNotifier(only_with_rejects=True),
):
    BookshopFilesToWarehouseOperator.partial(task_id="load", table="prices.sql").expand(prefix=["tests/hourly/"])

with DAG("awaited", schedule=None, params={"table": "awaited", "file": "*"}) as dag:
    load_tasks({"prices": {"prefix": "tests/awaited/", "wait_for": "{{ params.file }}", "table": "prices.sql"}})
    dag.get_task("wait_for_prices").timeout = 1

with DAG("regions", schedule=None, params={"region": "", "since": "", "until": ""}):
    BookshopApiToWarehouseOperator(
        task_id="load",
        endpoint="regional/{{ params.region }}",
        table="regional",
        since="{{ params.since }}",
        until="{{ params.until }}",
    )

with DAG("mirrored", schedule=None):
    load_tasks({"floor": {"conn_id": "bookshop_warehouse_default", "schema": "shop_floor", "into": "floor"}})
