"""The ways in which a feed can fail without the ledger hearing of it."""

import os
import signal

from airflow.sdk import DAG, Asset, BaseOperator, get_current_context

from bookshop import BookshopApiToWarehouseOperator, HasRowsOperator
from bookshop_feed_tasks import load_tasks
from bookshop_plugins.notifiers import BookshopSlackNotifier


def entry(name, **options):
    return {"prefix": f"tests/{name}/", "table": "prices.sql", "params": {"table": name}} | options


class MayBeKilled(BookshopApiToWarehouseOperator):
    template_fields = ("since", "table")

    def given_options(self):
        if self.since == get_current_context()["params"]["lost"]:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().given_options()


with DAG("months", schedule=None, params={"lost": ""}):
    MayBeKilled.partial(
        task_id="load",
        endpoint="returns",
        table="monthly",
        map_index_template="{{ task.since[:7] }}",
    ).expand_kwargs([{"since": f"2020-0{month}-01", "until": f"2020-0{month + 1}-01"} for month in (1, 2)])

with DAG("newcomers", schedule=None, on_failure_callback=BookshopSlackNotifier()) as dag:
    loads = load_tasks(
        {
            "awaited": entry("never_sent", wait_for="*"),
            "templated": entry("templated", prefix="{{ no_such_name }}", channel="#acme", slack_conn_id="missing"),
            "misdirected": entry("misdirected", warehouse_conn_id="no_such_warehouse"),
            "mistimed": entry("mistimed", schedule="0 6 * MON"),
            "checked": entry("checked", outlets=[Asset("checked")]),
        }
    )
    dag.get_task("wait_for_awaited").timeout = 1
    loads["checked"] >> HasRowsOperator(task_id="check", table="no_such_table")

with DAG("elsewhere", schedule=None):
    HasRowsOperator(task_id="model", table="no_such_table", inlets=[Asset("checked")])

with DAG("never_starts", schedule="@yearly"):
    load_tasks({"paused": entry("paused"), "pooled": entry("pooled", pool="no_such_pool")})

with DAG("never_triggered", schedule=None):
    load_tasks({"by_hand": entry("by_hand")})


class Model(BaseOperator):
    def execute(self, context):
        pass


with DAG("mixture", schedule=None):
    [load] = load_tasks({"mixture": entry("mixture", wait_for="*")}).values()
    load >> Model(task_id="check") >> Model(task_id="model")
