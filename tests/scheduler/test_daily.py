"""The project's own DAGs. These tests run in order, on one warehouse."""

import sys
from urllib.parse import quote

import httpx
import pytest

from bookshop_ingest.sources.api.client import Client
from bookshop_ingest.sources.api.fetch import fetch
from bookshop_ingest.sources.api.settings import Api, ApiSettings
from tests.support.airflow import run_id
from tests.support.audit import assert_events_match_airflow
from tests.support.marts import assert_marts_match_the_shop, records

MARTS = ["daily_web_sales", "daily_sales", "bestsellers", "reorders"]


def marts(warehouse):
    return {name: warehouse.run(f"select * from marts.{name} m order by m") for name in MARTS}


def slack_about(airflow, catchers, run):
    return airflow.wait_until(lambda: [each for each in catchers.slack if run_id(run) in each["text"]], "Slack")


def test_the_scheduled_run_fills_an_empty_warehouse_and_a_late_partner_holds_up_only_its_mart(
    airflow, stack, warehouse, catchers
):
    warehouse.run("drop schema if exists raw, staging, marts cascade")
    stack.standins.storage.late.add("stock")
    airflow.wait_for_dag("bookshop_daily")
    airflow.call("PATCH", "dags/bookshop_daily", is_paused=False)
    [scheduled] = airflow.wait_until(lambda: airflow.call("GET", "dags/bookshop_daily/dagRuns")["dag_runs"], "the run")
    assert scheduled["run_type"] == "scheduled"
    run = f"dags/bookshop_daily/dagRuns/{quote(scheduled['dag_run_id'], safe='')}"

    for name in MARTS[:-1]:
        airflow.await_state(run, f"marts.{name}_model_build", "success")
    states = airflow.states(run)
    assert (states["wait_for_stock"], states["marts.reorders_model_build"]) == ("deferred", None)

    stack.standins.storage.late.clear()
    airflow.clear(run, "wait_for_stock")  # Sooner than its next look.
    airflow.finish(run)
    assert_marts_match_the_shop(stack, warehouse)
    assert_events_match_airflow(airflow, catchers, run)
    assets = {
        event["name"]: event["extra"]
        for event in airflow.call("GET", "assets/events?source_dag_id=bookshop_daily")["asset_events"]
    }
    assert {f"marts.{name}" for name in MARTS} <= assets.keys()
    assert assets["raw.orders"]["inserted"] == len(records(stack, "orders"))
    assert [message for message in catchers.slack if "bookshop_daily" in message["text"]] == []


def test_a_backfill_beside_a_manual_run_mends_its_region_and_tells_the_analysts(airflow, stack, warehouse, catchers):
    warehouse.run(
        "update raw.orders set quantity = 99 "
        "where region = 'us' and updated_at::date between '2026-02-10' and '2026-04-05'"
    )
    daily, backfill = (
        airflow.trigger("bookshop_daily"),
        airflow.trigger("bookshop_backfill", region="us", start="2026-02-10", end="2026-04-05"),
    )
    airflow.finish(backfill), airflow.finish(daily)
    assert [task for task in airflow.states(backfill) if "[" in task] == [f"load_orders[{n}]" for n in range(3)]
    assert {task["try_number"] for run in (daily, backfill) for task in airflow.tasks(run)} == {1}
    assert_marts_match_the_shop(stack, warehouse)
    [message] = slack_about(airflow, catchers, backfill)
    assert (message["path"], message["channel"], message["text"].count("updated")) == (
        "/slack/analysts",
        "#analytics",
        3,
    )


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere, tasks are not forked")
def test_the_scheduler_alone_imports_dbt_for_its_tasks(airflow):
    def has_dbt(name):
        return any("dbt_extractor" in region.path for region in airflow.processes[name].family()[0].memory_maps())

    assert (has_dbt("scheduler"), has_dbt("triggerer")) == (True, False)


def test_a_second_run_changes_nothing(airflow, warehouse):
    before = marts(warehouse)
    run = airflow.finish(airflow.trigger("bookshop_daily"))
    assert marts(warehouse) == before
    assert (
        warehouse.one(
            "select sum(inserted + updated + deleted) from bookshop_meta.loads where run_id = %s", [run_id(run)]
        )
        == 0
    )


@pytest.mark.parametrize(
    ("conf", "cause"),
    [
        ({"region": "mars"}, "param region"),
        ({"start": "31/01/2026"}, "param start"),
        ({"end": "2026-02-30"}, "param end"),
        ({"end": None}, "param end"),
        ({"start": "2026-03-02", "end": "2026-03-01"}, "is before the first"),
        ({"start": "2026-03-02"}, "is before the first"),
        ({"start": "0026-03-01", "end": "2026-03-02"}, "check the years"),
    ],
)
def test_the_backfills_form_is_checked_before_a_run_starts(airflow, conf, cause):
    airflow.wait_for_dag("bookshop_backfill")
    before = airflow.call("GET", "dags/bookshop_backfill/dagRuns")["total_entries"]
    with pytest.raises(httpx.HTTPStatusError, match="400") as refused:
        airflow.trigger("bookshop_backfill", **conf)
    assert cause in refused.value.response.json()["detail"]
    assert airflow.call("GET", "dags/bookshop_backfill/dagRuns")["total_entries"] == before


def test_partner_feeds_load_and_their_rejects_are_reported(airflow, warehouse, catchers):
    airflow.wait_for_dag("bookshop_partner_files")
    airflow.call("PATCH", "dags/bookshop_partner_files", is_paused=False)
    [message] = airflow.wait_until(
        lambda: [m for m in catchers.slack if "bookshop_partner_files" in m["text"]], "Slack"
    )
    airflow.call("PATCH", "dags/bookshop_partner_files", is_paused=True)
    assert "succeeded with 1 rejected row" in message["text"]
    assert "210 read = 209 inserted + 1 rejected" in message["text"]
    assert warehouse.one("select count(*) from raw.reviews") == 30


def test_the_examples_run(airflow, stack, warehouse):
    stack.standins.api.exports.seconds = 1
    sensors, hook, export = map(airflow.trigger, ["example_sensor_modes", "example_hook_in_task", "example_export"])
    assert airflow.states(airflow.finish(sensors)) == {
        "poke": "success",
        "reschedule": "skipped",
        "deferrable": "success",
    }
    yesterday = warehouse.one("select count(*) from raw.orders where order_date = current_date - 1")
    assert airflow.xcom(airflow.finish(hook), "count_yesterday") == yesterday > 0
    assert airflow.xcom(airflow.finish(export), "export_orders", "receipt")["unchanged"] > 0
    assert airflow.links(hook, "create_table")["View in warehouse"].endswith("name=public.order_values")


def test_airflows_own_api_pages_by_offset_up_to_its_total(airflow):
    settings = ApiSettings(paging="offset", data_path="dags", total_path="total_entries")
    client = Client(Api(f"{airflow.url}/api/v2", settings, token=airflow.token()))
    fetched = [dag["dag_id"] for dag in fetch(client, "dags?limit=3&order_by=dag_id", None)]
    assert len(fetched) > 9
    assert sorted(fetched) == sorted(dag_id for (dag_id,) in airflow.query("select dag_id from dag where not is_stale"))


def test_the_repair_form_shows_what_it_would_do_and_then_undoes_a_load(airflow, warehouse):
    warehouse.run("drop table if exists repaired; create table repaired (id integer primary key, _load_id bigint)")
    [load_id] = warehouse.load_records([{"id": 1}], "repaired").load_ids
    for form, rows in (({}, 1), ({"apply": True}, 0)):
        run = airflow.finish(airflow.trigger("bookshop_repair", load_id=load_id, **form))
        assert f"before load {load_id}" in airflow.xcom(run, "repair")
        assert warehouse.one("select count(*) from repaired") == rows
